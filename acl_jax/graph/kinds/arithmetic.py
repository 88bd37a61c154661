"""Arithmetic, comparisons and `where`, element by element, with NumPy's broadcasting."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from acl_jax.core.activation import Activation, ActivationLike, as_activation
from acl_jax.core.errors import flag, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import (
    INDEX_TYPES,
    INT16,
    broadcast_shape,
    is_quantized,
    require_real,
    require_type,
    single_quant,
)
from acl_jax.graph.opdef import Computation, Context, Scales, op
from acl_jax.kernels import rescale, xnnpack
from acl_jax.kernels.rescale import Integers
from acl_jax.ops.layer import EIGHT_BIT_TYPES, FLOAT_TYPES, QUANTIZED_TYPES
from acl_jax.quant.fixed_point import INT32_MAX, rounding_shift, scale_by
from acl_jax.quant.plane import Plane
from acl_jax.quant.rounding import clamp_range

_Binary = Callable[[jax.Array, jax.Array], jax.Array]
# From a's steps and scale, b's, and the output's scale, to the output's steps.
_Formula = Callable[[Integers, float, Integers, float, float], Integers]

_arithmetic_op = partial(op, elementwise=True, absorbs_activation=True, clamps_floats=True, takes_out_quant=True)


@_arithmetic_op(scales=Scales.OWN, internal_options=("by_shifts",))
def add(
    context: Context, a: TensorInfo, b: TensorInfo, *, activation: ActivationLike = None, by_shifts: bool = False
) -> Computation:
    """activation(a + b)."""
    steps = _sum_steps(context, a, by_shifts, subtract=False)
    computation = _arithmetic(context, a, b, operator.add, steps, activation, xnnpack.add_steps)
    out_quant = computation.outputs[0].quant
    if context.target is None or not (a.dtype in EIGHT_BIT_TYPES and a.quant and b.quant and out_quant):
        return computation
    slopes = a.quant.scale / out_quant.scale, b.quant.scale / out_quant.scale
    return replace(computation, run=lambda x, y: (Plane.fit(computation.run, slopes, a.dtype) or computation.run)(x, y))


@_arithmetic_op(scales=Scales.OWN, internal_options=("by_shifts",))
def sub(
    context: Context, a: TensorInfo, b: TensorInfo, *, activation: ActivationLike = None, by_shifts: bool = False
) -> Computation:
    """activation(a - b)."""
    steps = _sum_steps(context, a, by_shifts, subtract=True)
    return _arithmetic(context, a, b, operator.sub, steps, activation, xnnpack.difference_steps)


def _sum_steps(context: Context, a: TensorInfo, by_shifts: bool, *, subtract: bool) -> _Formula:
    """`by_shifts` is LiteRT's kernel for int16 scales that are powers of 2, the output's being the largest."""

    def shifted(x: Integers, x_scale: float, y: Integers, y_scale: float, out_scale: float) -> Integers:
        x, y = (rounding_shift(z, round(math.log2(out_scale / scale))) for z, scale in ((x, x_scale), (y, y_scale)))
        return x - y if subtract else x + y

    if by_shifts and context.rounding.name != "tflite_micro":
        return shifted
    headroom = rescale.ADD_HEADROOM_BITS.get(a.dtype.itemsize, 0)
    return partial(rescale.add_steps, twice=context.rounding.twice, subtract=subtract, headroom=headroom)


@_arithmetic_op(scales=Scales.OWN)
def mul(context: Context, a: TensorInfo, b: TensorInfo, *, activation: ActivationLike = None) -> Computation:
    """activation(a * b)."""

    def steps(x: Integers, x_scale: float, y: Integers, y_scale: float, out_scale: float) -> Integers:
        return scale_by(x * y, context.rounding.quotient([x_scale, y_scale], [out_scale]), twice=context.rounding.twice)

    return _arithmetic(context, a, b, operator.mul, steps, activation, xnnpack.product_steps)


@_arithmetic_op()
def div(context: Context, a: TensorInfo, b: TensorInfo, *, activation: ActivationLike = None) -> Computation:
    """activation(a / b). int32 and int64 round towards zero, as in C."""

    def steps(x: Integers, x_scale: float, y: Integers, y_scale: float, out_scale: float) -> Integers:
        ratio = context.rounding.quotient([x_scale], [y_scale, out_scale])
        return rescale.quotient_steps(x, y, ratio, twice=context.rounding.twice)

    def plain(x: jax.Array, y: jax.Array) -> jax.Array:
        quotient = lax.div(*jnp.broadcast_arrays(x, y))
        if a.dtype in FLOAT_TYPES:
            return quotient
        limits = np.iinfo(quotient.dtype)  # As in LiteRT, the one quotient that does not fit saturates.
        return jnp.where((x == limits.min) & (y == -1), limits.max, quotient)

    return _arithmetic(context, a, b, plain, steps, activation)


@op(elementwise=True, takes_out_quant=True)
def squared_difference(context: Context, a: TensorInfo, b: TensorInfo) -> Computation:
    """(a - b) ** 2."""
    require_real("a", a, or_else=INDEX_TYPES)
    steps = partial(rescale.squared_difference_steps, twice=context.rounding.twice)
    return _arithmetic(context, a, b, lambda x, y: jnp.square(x - y), steps)


@op(elementwise=True, scales=Scales.OWN, takes_out_quant=True)
def prelu(context: Context, x: TensorInfo, slope: TensorInfo) -> Computation:
    """x where it is not negative, and elsewhere x * slope."""
    require_real("x", x, or_else=INT16)
    if x.dtype == np.int16:  # Its slope is int8, as a layer's weights are.
        require_type("slope", slope, (np.int8, np.int16))
        slope = replace(slope, dtype=x.dtype)

    def steps(x: Integers, x_scale: float, slope: Integers, slope_scale: float, out_scale: float) -> Integers:
        quotient, twice = context.rounding.quotient, context.rounding.twice
        above = scale_by(x, quotient([x_scale], [out_scale]), twice=twice)
        below = scale_by(x * slope, quotient([x_scale, slope_scale], [out_scale]), twice=twice)
        return jnp.where(x >= 0, above, below)

    return _arithmetic(context, x, slope, lambda x, slope: jnp.where(x >= 0, x, x * slope), steps)


@op(elementwise=True, scales=Scales.JOINED)
def maximum(context: Context, a: TensorInfo, b: TensorInfo) -> Computation:
    """The larger stored value, whatever the quantizations, as in LiteRT. If either is NaN, it is b."""
    return _on_stored_values(context, a, b, lambda x, y: jnp.where(x > y, x, y))


@op(elementwise=True, scales=Scales.JOINED)
def minimum(context: Context, a: TensorInfo, b: TensorInfo) -> Computation:
    """The smaller stored value, whatever the quantizations, as in LiteRT. If either is NaN, it is b."""
    return _on_stored_values(context, a, b, lambda x, y: jnp.where(x < y, x, y))


@op(elementwise=True)
def floor_div(context: Context, a: TensorInfo, b: TensorInfo) -> Computation:
    """a // b, of stored values, whatever their quantization, as in LiteRT."""

    def floats(x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.where((y == 0) | jnp.isinf(x) | jnp.isinf(y), jnp.floor(x / y), x // y)

    return _on_stored_values(context, a, b, floats if a.dtype in FLOAT_TYPES else jnp.floor_divide)


@op(elementwise=True)
def power(context: Context, a: TensorInfo, b: TensorInfo) -> Computation:
    """a ** b, for floats, int32 and int64."""
    require_type("a", a, FLOAT_TYPES + INDEX_TYPES)
    return _on_stored_values(context, a, b, jnp.power)


def broadcast_output(context: Context, a: TensorInfo, b: TensorInfo, dtype: DTypeLike | None = None) -> TensorInfo:
    require(a.dtype == b.dtype, f"a and b must have the same type, got {a.dtype} and {b.dtype}")
    return context.output(a if a.ndim >= b.ndim else b, broadcast_shape("a and b", a.shape, b.shape), dtype)


def _on_stored_values(context: Context, a: TensorInfo, b: TensorInfo, function: _Binary) -> Computation:
    require_type("a", a, FLOAT_TYPES + QUANTIZED_TYPES + INDEX_TYPES)
    return Computation((broadcast_output(context, a, b),), function, batched=a.shape == b.shape)


def _arithmetic(
    context: Context,
    a: TensorInfo,
    b: TensorInfo,
    plain: _Binary,
    quantized: _Formula,
    activation: ActivationLike = None,
    as_xnnpack: Callable[..., Any] | None = None,
) -> Computation:
    """`as_xnnpack` is a `_Formula` that gives None for the scales that XNNPACK does not take."""
    require_real("a", a, or_else=INDEX_TYPES + INT16)
    output, function, batched = broadcast_output(context, a, b), as_activation(activation), a.shape == b.shape
    if a.dtype in FLOAT_TYPES:
        return Computation((output,), lambda x, y: function(plain(x, y)), batched=batched)

    require(function.bounds, f"the activation of {a.dtype} values must be a ReLU, got {function.name!r}")
    if not (is_quantized(a) or is_quantized(b)):
        return Computation((output,), lambda x, y: jnp.clip(plain(x, y), *_whole_bounds(function)), batched=batched)
    a_quant, b_quant, out_quant = single_quant("a", a), single_quant("b", b), single_quant("the output", output)
    clamp = clamp_range(function.bounds, out_quant, output.dtype)
    if as_xnnpack and context.rounding.name == "xnnpack" and a.dtype in EIGHT_BIT_TYPES:
        zero = np.zeros(1, np.int32)
        if as_xnnpack(zero, a_quant.scale, zero, b_quant.scale, out_quant.scale) is not None:
            quantized, clamp = as_xnnpack, context.rounding.fused_range(function.bounds, out_quant, output.dtype)

    def run(x: Integers, y: Integers) -> Integers:
        x, y = rescale.centred(x, a_quant), rescale.centred(y, b_quant)
        steps = quantized(x, a_quant.scale, y, b_quant.scale, out_quant.scale)
        return rescale.stored(steps, out_quant, clamp, output.dtype)

    return Computation((output,), run, batched=batched)


def _whole_bounds(function: Activation) -> list[int | None]:
    return [int(bound) if np.abs(bound) <= INT32_MAX else None for bound in function.bounds or ()]


def _define_comparison(name: str, symbol: str) -> None:
    def define(context: Context, a: TensorInfo, b: TensorInfo) -> Computation:
        return _comparison(getattr(jnp, name), context, a, b)

    define.__name__, define.__doc__ = name, f"a {symbol} b, as booleans."
    op(elementwise=True)(define)


_define_comparison("equal", "==")
_define_comparison("not_equal", "!=")
_define_comparison("greater", ">")
_define_comparison("greater_equal", ">=")
_define_comparison("less", "<")
_define_comparison("less_equal", "<=")


def _comparison(
    compare: Callable[[jax.Array, jax.Array], jax.Array], context: Context, a: TensorInfo, b: TensorInfo
) -> Computation:
    """As in LiteRT, quantized values are compared as real numbers rounded to 256ths, but int16 is ordered as stored."""
    output = broadcast_output(context, a, b, np.bool_)
    scaled_types = QUANTIZED_TYPES if compare in (jnp.equal, jnp.not_equal) else EIGHT_BIT_TYPES
    if (a.quant is None and b.quant is None) or a.dtype not in scaled_types:
        return Computation((output,), compare, batched=a.shape == b.shape)
    quants = single_quant("a", a), single_quant("b", b)

    def run(*operands: jax.Array) -> jax.Array:
        x, y = (
            scale_by(rescale.centred(codes, quant) << 8, quant.scale, twice=context.rounding.twice)
            for codes, quant in zip(operands, quants, strict=True)
        )
        return compare(x, y)

    return Computation((output,), run, batched=a.shape == b.shape)


@op(elementwise=True)
def logical_not(context: Context, x: TensorInfo) -> Computation:
    """The opposite of each boolean."""
    require_type("x", x, (np.bool_,))
    return Computation((context.output(x),), jnp.logical_not, batched=True)


@op(scales=Scales.JOINED)
def where(
    context: Context, condition: TensorInfo, a: TensorInfo, b: TensorInfo, *, by_row: bool = False
) -> Computation:
    """The stored values of a where the condition holds, else of b. With `by_row`, a 1-D condition runs along axis 0."""
    require_type("condition", condition, (np.bool_,))
    values, shape = broadcast_output(context, a, b), condition.shape
    if flag("by_row", by_row):
        require(shape == values.shape[:1], f"by_row needs one condition for each row of {values.shape}, got {shape}")
        shape = (*shape, *[1] * (values.ndim - 1))
    output = context.output(values, broadcast_shape("the condition and the values", shape, values.shape))
    return Computation((output,), lambda chosen, x, y: jnp.where(chosen.reshape(shape), x, y))
