"""Elementwise functions of one tensor. For quantized types each is a table."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import INDEX_TYPES, INT16, is_quantized, require_real, require_type, single_quant
from acl_jax.graph.opdef import Computation, Context, op
from acl_jax.kernels import rescale, unary
from acl_jax.ops.layer import FLOAT_TYPES, QUANTIZED_TYPES
from acl_jax.quant.interpolation import interpolate, sample
from acl_jax.quant.rounding import clamp_range
from acl_jax.quant.table import apply_table

# From the input's steps and scale, and the output's scale, to the output's steps.
Formula = Callable[[unary.Steps, float, float], rescale.Integers]


def elementwise(
    context: Context, x: TensorInfo, plain: Callable[[jax.Array], jax.Array], quantized: Formula,
    sampled: unary.RealFunction | None = None,
) -> Computation:  # fmt: skip
    """For int16, `sampled` is the function if LiteRT interpolates between samples of it."""
    output = context.output(x)
    if x.dtype not in QUANTIZED_TYPES:
        return Computation((output,), plain, batched=True)
    before, after = single_quant("x", x), single_quant("the output", output)

    def table(codes: np.ndarray) -> rescale.Integers:
        if sampled and x.dtype == np.int16:
            entries = sample(sampled, (before.scale, before.zero_point), (after.scale, after.zero_point))
            return interpolate(entries, codes).astype(x.dtype)
        steps = np.asarray(quantized(np.asarray(rescale.centred(codes, before)), before.scale, after.scale))
        return rescale.stored(steps, after, clamp_range(None, after, x.dtype), x.dtype)

    return Computation((output,), partial(apply_table, table), batched=True)


@op(elementwise=True, takes_out_quant=True)
def abs_(context: Context, x: TensorInfo) -> Computation:
    """The absolute value."""
    require_real("x", x, or_else=INDEX_TYPES + INT16)
    if not is_quantized(x):
        return Computation((context.output(x),), jnp.abs, batched=True)
    return elementwise(context, x, jnp.abs, partial(unary.leaky_relu, slope=-1, rounding=context.rounding))


@op(elementwise=True, takes_out_quant=True)
def neg(context: Context, x: TensorInfo) -> Computation:
    """-x, of stored values, whatever their quantization, as in LiteRT."""
    require_type("x", x, (*FLOAT_TYPES, np.int8, np.int16, *INDEX_TYPES))
    return Computation((context.output(x),), jnp.negative, batched=True)


@op(elementwise=True, takes_out_quant=True)
def rsqrt(context: Context, x: TensorInfo) -> Computation:
    """1 / sqrt(x)."""
    require_real("x", x, or_else=INT16)
    sampled = _on_positive(lambda real: 1 / np.sqrt(real), 2**15 - 1, context.output(x))
    formula = partial(unary.rsqrt, rounding=context.rounding)
    return elementwise(context, x, lax.rsqrt, formula, None if context.rounding.name == "tflite_micro" else sampled)


def _on_positive(function: unary.RealFunction, otherwise: int, output: TensorInfo) -> unary.RealFunction:
    """`function`, and outside its domain the real value of the stored one `otherwise`."""
    return lambda real: np.where(real > 0, function(real), output.dequantize(np.int16(otherwise)))


@op(elementwise=True, takes_out_quant=True)
def sqrt(context: Context, x: TensorInfo) -> Computation:
    """The square root."""
    require_real("x", x, or_else=INT16)
    return elementwise(context, x, jnp.sqrt, unary.sqrt)


def _define_real_function(name: str, description: str) -> None:
    def define(context: Context, x: TensorInfo) -> Computation:
        require_real("x", x, or_else=INT16)
        function = unary.REAL_FUNCTIONS[name]
        sampled = {"exp": function, "log": _on_positive(function, -(2**15), context.output(x))}.get(name)
        return elementwise(context, x, getattr(jnp, name), partial(unary.through_reals, function), sampled)

    define.__name__, define.__doc__ = name, description
    op(elementwise=True, takes_out_quant=True)(define)


_define_real_function("ceil", "Round up to a whole number.")
_define_real_function("exp", "e to the power of x.")
_define_real_function("log", "The natural logarithm.")
_define_real_function("sin", "The sine, of radians.")
_define_real_function("square", "x * x.")
