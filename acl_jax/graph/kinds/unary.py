"""Elementwise functions of one tensor. For 8-bit types each is a table."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import INDEX_TYPES, require_real, require_type, single_quant
from acl_jax.graph.opdef import Computation, Context, op
from acl_jax.kernels import rescale, unary
from acl_jax.ops.layer import EIGHT_BIT_TYPES, FLOAT_TYPES
from acl_jax.quant.output_stage import clamp_range
from acl_jax.quant.table import apply_table

# From the input's steps and scale, and the output's scale, to the output's steps.
Formula = Callable[[unary.Steps, float, float], rescale.Integers]


def elementwise(
    context: Context, x: TensorInfo, plain: Callable[[jax.Array], jax.Array], quantized: Formula
) -> Computation:
    output = context.output(x)
    if x.dtype not in EIGHT_BIT_TYPES:
        return Computation((output,), plain, batched=True)
    before, after = single_quant("x", x), single_quant("the output", output)

    def table(codes: np.ndarray) -> rescale.Integers:
        steps = np.asarray(quantized(np.asarray(rescale.centred(codes, before)), before.scale, after.scale))
        return rescale.stored(steps, after, clamp_range(None, after, x.dtype), x.dtype)

    return Computation((output,), partial(apply_table, table), batched=True)


@op(elementwise=True, takes_out_quant=True)
def abs_(context: Context, x: TensorInfo) -> Computation:
    """The absolute value."""
    require_real("x", x, or_else=INDEX_TYPES)
    return elementwise(context, x, jnp.abs, partial(unary.leaky_relu, slope=-1, rounding=context.rounding))


@op(elementwise=True, takes_out_quant=True)
def neg(context: Context, x: TensorInfo) -> Computation:
    """-x, of stored values, whatever their quantization, as in LiteRT."""
    require_type("x", x, (*FLOAT_TYPES, np.int8, *INDEX_TYPES))
    return Computation((context.output(x),), jnp.negative, batched=True)


@op(elementwise=True, takes_out_quant=True)
def rsqrt(context: Context, x: TensorInfo) -> Computation:
    """1 / sqrt(x)."""
    require_real("x", x)
    return elementwise(context, x, lax.rsqrt, partial(unary.rsqrt, rounding=context.rounding))


@op(elementwise=True, takes_out_quant=True)
def ceil(context: Context, x: TensorInfo) -> Computation:
    """Round up to a whole number."""
    return _real_function("ceil", context, x)


@op(elementwise=True, takes_out_quant=True)
def exp(context: Context, x: TensorInfo) -> Computation:
    """e to the power of x."""
    return _real_function("exp", context, x)


@op(elementwise=True, takes_out_quant=True)
def log(context: Context, x: TensorInfo) -> Computation:
    """The natural logarithm."""
    return _real_function("log", context, x)


@op(elementwise=True, takes_out_quant=True)
def sin(context: Context, x: TensorInfo) -> Computation:
    """The sine, of radians."""
    return _real_function("sin", context, x)


@op(elementwise=True, takes_out_quant=True)
def sqrt(context: Context, x: TensorInfo) -> Computation:
    """The square root."""
    require_real("x", x)
    return elementwise(context, x, jnp.sqrt, unary.sqrt)


@op(elementwise=True, takes_out_quant=True)
def square(context: Context, x: TensorInfo) -> Computation:
    """x * x."""
    return _real_function("square", context, x)


def _real_function(name: str, context: Context, x: TensorInfo) -> Computation:
    require_real("x", x)
    return elementwise(context, x, getattr(jnp, name), partial(unary.through_reals, unary.REAL_FUNCTIONS[name]))
