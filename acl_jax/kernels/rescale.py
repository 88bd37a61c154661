"""Arithmetic on quantized values that have different scales, as LiteRT's reference kernels do it."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.primitives import wide
from acl_jax.core.quantization import Quantization, round_half_away
from acl_jax.quant import elementary
from acl_jax.quant.fixed_point import (
    INT32_MAX,
    INT32_MIN,
    high_multiply,
    scale,
    scale_by,
    short_multiplier,
    split_multiplier,
)
from acl_jax.quant.table import apply_table

# Tables are filled on the host by the same code that runs in a model.
Integers: TypeAlias = jax.Array | np.ndarray

ADD_HEADROOM_BITS = {1: 20, 2: 15}  # By the size of a stored value.
_BEYOND_ANY_RANGE = 2**17


def centred(stored: Integers, quant: Quantization) -> Integers:
    """Steps from real zero, as int32."""
    return stored.astype(np.int32) - np.int32(quant.zero_point)


def stored(steps: Integers, quant: Quantization, clamp: tuple[int, int], dtype: np.dtype) -> Integers:
    """The inverse of `centred`, clamped to stored values."""
    low, high = (min(max(bound - quant.zero_point, INT32_MIN), INT32_MAX) for bound in clamp)
    return (steps.clip(low, high) + quant.zero_point).astype(dtype)


def add_steps(
    a: Integers, a_scale: float, b: Integers, b_scale: float, out_scale: float, *, twice: bool, subtract: bool = False,
    headroom: int = ADD_HEADROOM_BITS[1],
) -> Integers:  # fmt: skip
    """a + b or a - b in steps of `out_scale`. Both are first brought to one scale, `headroom` bits finer."""
    common = 2 * max(a_scale, b_scale)

    def refined(steps: Integers, ratio: float) -> Integers:
        if ratio == 0.5:  # Always so for one of the two, and exact.
            return steps << (headroom - 1)
        return scale_by(steps << headroom, ratio, twice=twice)

    fine_a, fine_b = refined(a, a_scale / common), refined(b, b_scale / common)
    return scale_by(fine_a - fine_b if subtract else fine_a + fine_b, common / (2**headroom * out_scale), twice=twice)


def add_steps_as_xnnpack(a: Integers, a_ratio: float, b: Integers, b_ratio: float) -> Integers:
    """a * a_ratio + b * b_ratio, with multipliers of 21 bits that share a shift, and one rounding with ties up."""
    bits = 21 - int(np.frexp(max(a_ratio, b_ratio))[1])
    a_multiplier, b_multiplier = (round(ratio * 2**bits) for ratio in (a_ratio, b_ratio))
    return (a * a_multiplier + b * b_multiplier + (1 << (bits - 1))) >> bits


def squared_difference_steps(
    a: Integers, a_scale: float, b: Integers, b_scale: float, out_scale: float, *, twice: bool
) -> Integers:
    """(a - b)**2 in steps of `out_scale`. The common scale is only 7 bits finer, so that the square fits."""
    common = 2 * max(a_scale, b_scale)
    difference = scale_by(a << 7, a_scale / common, twice=twice) - scale_by(b << 7, b_scale / common, twice=twice)
    return scale_by(difference * difference, common * common / (2**14 * out_scale), twice=twice)


def quotient_steps(a: Integers, b: Integers, ratio: float, *, twice: bool) -> Integers:
    """a / b * ratio, by way of the reciprocal of b. Dividing by zero saturates."""
    a = jnp.where(b < 0, -a, a)
    inverse, bits = elementary.reciprocal(jnp.maximum(jnp.abs(b), 1), 31)
    headroom = lax.clz(a ^ (a >> 31)) - 1
    multiplier, shift = split_multiplier(ratio)
    quotient, shift = high_multiply(a << headroom, inverse), shift - bits - headroom
    steps = scale(quotient, multiplier, shift, twice=twice)
    if twice:  # For a small quotient LiteRT shifts by 32 bits or more, which its processors take modulo 32.
        product = high_multiply(quotient, multiplier)
        steps = jnp.where(shift < -31, (product >> (-shift & 31)) + (product >= 0), steps)
    return jnp.where(b == 0, jnp.sign(a) * _BEYOND_ANY_RANGE, steps)


def product_steps(factors: Integers, ratio: float, *, twice: bool) -> Integers:
    """The product along axis 0, scaled by `ratio` once for each factor so that it stays small."""
    multiplier, shift = map(int, split_multiplier(ratio))
    bits = 31 - shift
    if twice:  # LiteRT scales a 64-bit value by only the top 16 bits of the multiplier.
        multiplier, bits = int(short_multiplier(multiplier)), bits - 16
    bits = min(max(bits, 1), 62)

    @wide
    def times(product: Integers, factor: Integers) -> Integers:
        return ((product.astype(np.int64) * factor * multiplier + (1 << (bits - 1))) >> bits).astype(np.int32)

    product, _ = lax.scan(lambda product, factor: (times(product, factor), None), factors[0], factors[1:])
    return times(product, np.int32(1))


def unit_length_steps(x: Integers, *, shift_first: bool, twice: bool) -> Integers:
    """x / |x| along the last axis, in 128ths. LiteRT applies the 128 to x for uint8, and to the shift for int8."""
    multiplier, shift = elementary.inverse_sqrt((x * x).sum(-1, dtype=np.int32, keepdims=True))
    if shift_first:
        return scale(x << 7, multiplier, shift, twice=twice)
    return scale(x, multiplier, shift + 7, twice=twice)


def float32_ratio(numerator: float, denominator: float) -> float:
    """The quotient as float32 arithmetic gives it, but always finite."""
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.float32(numerator) / np.float32(denominator)))


def separately_rounded(product: jax.Array | np.ndarray) -> jax.Array | np.ndarray:
    """Keep XLA from regrouping a float product or fusing it into an addition, which would change its last bit."""
    is_safe = product.dtype.kind == "i" or isinstance(product, np.ndarray)
    # It changes only the sign of a zero. A test for NaN would be dropped wherever LLVM can prove that there is none.
    return product if is_safe else jnp.where(product == 0, 0, product)


def mean_steps(total: Integers, count: int, ratio: float, *, twice: bool) -> Integers:
    """total * ratio / count, with the division folded into the multiplier."""
    return scale(total, *mean_multiplier(count, ratio), twice=twice)


def mean_multiplier(count: int, ratio: float) -> tuple[int, int]:
    multiplier, shift = map(int, split_multiplier(ratio))
    extra = min(count.bit_length() - 1, 32, 31 + shift)
    return (multiplier << extra) // count, shift - extra


def rescale_in_float32(x: Integers, before: Quantization, after: Quantization) -> Integers:
    """What CONCATENATION does to a uint8 input whose quantization is not the output's."""
    ratio = before.scales * (np.float32(1) / after.scales)
    offset = np.float32(-before.zero_point) * ratio
    limits = np.iinfo(x.dtype)

    def formula(codes: Integers) -> Integers:
        steps = round_half_away(codes.astype(np.float32) * ratio + offset)
        return (steps + after.zero_point).clip(limits.min, limits.max).astype(x.dtype)

    return apply_table(formula, x)
