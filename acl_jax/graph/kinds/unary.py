"""Elementwise functions of one tensor. For 8-bit types each is a table."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.kernel import INDEX_TYPES, Context, Kernel, require_number, require_real, require_type, single_quant
from acl_jax.kernels import rescale, unary
from acl_jax.ops.layer import FLOAT_TYPES, INTEGER_TYPES
from acl_jax.quant.output_stage import clamp_range
from acl_jax.quant.table import apply_table

# From the input's steps and scale, and the output's scale, to the output's steps.
Formula = Callable[[unary.Steps, float, float], rescale.Integers]


def elementwise(context: Context, x: TensorInfo, plain: Callable[[jax.Array], jax.Array], quantized: Formula) -> Kernel:
    output = context.output(x)
    if x.dtype not in INTEGER_TYPES:
        return Kernel((output,), plain, batched=True)
    before, after = single_quant("x", x), single_quant("the output", output)

    def table(codes: np.ndarray) -> rescale.Integers:
        steps = np.asarray(quantized(np.asarray(rescale.centred(codes, before)), before.scale, after.scale))
        return rescale.stored(steps, after, clamp_range(None, after, x.dtype), x.dtype)

    return Kernel((output,), partial(apply_table, table), batched=True)


def abs_(context: Context, x: TensorInfo) -> Kernel:
    require_number("x", x)
    return elementwise(context, x, jnp.abs, partial(unary.leaky_relu, slope=-1, rounding=context.rounding))


def neg(context: Context, x: TensorInfo) -> Kernel:
    """Of stored values, whatever their quantization, as in LiteRT."""
    require_type("x", x, (*FLOAT_TYPES, np.int8, *INDEX_TYPES))
    return Kernel((context.output(x),), jnp.negative, batched=True)


def rsqrt(context: Context, x: TensorInfo) -> Kernel:
    require_real("x", x)
    return elementwise(context, x, lax.rsqrt, partial(unary.rsqrt, rounding=context.rounding))


def ceil(context: Context, x: TensorInfo) -> Kernel:
    return _real_function("ceil", context, x)


def exp(context: Context, x: TensorInfo) -> Kernel:
    return _real_function("exp", context, x)


def log(context: Context, x: TensorInfo) -> Kernel:
    return _real_function("log", context, x)


def sin(context: Context, x: TensorInfo) -> Kernel:
    return _real_function("sin", context, x)


def sqrt(context: Context, x: TensorInfo) -> Kernel:
    require_real("x", x)
    return elementwise(context, x, jnp.sqrt, unary.sqrt)


def square(context: Context, x: TensorInfo) -> Kernel:
    return _real_function("square", context, x)


def _real_function(name: str, context: Context, x: TensorInfo) -> Kernel:
    require_real("x", x)
    return elementwise(context, x, getattr(jnp, name), partial(unary.through_reals, unary.REAL_FUNCTIONS[name]))
