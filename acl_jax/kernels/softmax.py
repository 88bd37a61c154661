"""Softmax of 8-bit values in fixed point, with gemmlowp's exponential and reciprocal."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from acl_jax.quant.fixed_point import (
    INT32_MAX,
    INT32_MIN,
    high_multiply,
    rounding_shift,
    saturating_shift_left,
    scale,
    split_multiplier,
)
from acl_jax.quant.table import look_up

_INPUT_FRACTION_BITS = 26
_SUM_INTEGER_BITS = 12


def _q31(real: float) -> np.int32:
    return np.int32(round(real * 2**31))


def quantized_softmax(x: Any, step: float) -> Any:
    """Softmax over the last axis, in 256ths above the type's minimum. `step` is beta times the scale of `x`."""
    stored = x.astype(np.int32)
    exponentials = look_up(_exponential_table(step), stored.max(axis=-1, keepdims=True) - stored)
    total = rounding_shift(exponentials, _SUM_INTEGER_BITS).sum(axis=-1, dtype=np.int32, keepdims=True)
    inverse, bits_over_one = reciprocal(total, _SUM_INTEGER_BITS)
    bits = bits_over_one + 31 - 8
    # A shift past 31, where LiteRT aborts, means that no class reaches half a step.
    shares = jnp.where(bits > 31, 0, rounding_shift(high_multiply(inverse, exponentials), jnp.minimum(bits, 31)))
    return (jnp.minimum(shares, 255) + np.iinfo(x.dtype).min).astype(x.dtype)


def _exponential_table(step: float) -> NDArray[np.int32]:
    """exp(-step * d) for each distance d below the row's maximum."""
    multiplier, shift = split_multiplier(min(step * 2**_INPUT_FRACTION_BITS, INT32_MAX))
    differences = -np.arange(256, dtype=np.int32)
    in_range = differences >= -int(np.floor(31 * 2.0 ** (_INPUT_FRACTION_BITS - int(shift))))
    return np.where(in_range, exp_of_negative(scale(differences, multiplier, shift)), np.int32(0))


def exp_of_negative(x: NDArray[np.int32]) -> NDArray[np.int32]:
    """exp(x) with 31 fraction bits, for x <= 0 with 26."""
    quarter = 1 << (_INPUT_FRACTION_BITS - 2)
    near_zero = (x & (quarter - 1)) - quarter  # In [-1/4, 0); the rest of x is whole quarters.

    # Four terms of the Taylor series around -1/8.
    t = near_zero * 32 + _q31(1 / 8)
    t2 = high_multiply(t, t)
    t3, t4 = high_multiply(t2, t), high_multiply(t2, t2)
    series = t + rounding_shift(high_multiply(rounding_shift(t4, 2) + t3, _q31(1 / 3)) + t2, 1)
    result = _q31(np.exp(-1 / 8)) + high_multiply(_q31(np.exp(-1 / 8)), series)

    for bit in range(7):
        result = np.where(
            (near_zero - x) & (quarter << bit), high_multiply(result, _q31(np.exp(-(2**bit) / 4))), result
        )
    return np.where(x == 0, np.int32(INT32_MAX), result)


def reciprocal(x: Any, integer_bits: int) -> tuple[Any, Any]:
    """(r, n) with 1/x = r / 2**n, where r has 31 fraction bits and x > 0 has `integer_bits` integer bits."""
    headroom = lax.clz(x)
    fraction = (x << headroom) ^ np.int32(INT32_MIN)  # x / 2**n - 1, in [0, 1).
    half_denominator = (fraction >> 1) + 2**30

    # Three steps of Newton's method, with 29 fraction bits.
    estimate = _q31(48 / 17 / 4) + high_multiply(half_denominator, _q31(-32 / 17 / 4))
    for _ in range(3):
        error = 2**29 - high_multiply(half_denominator, estimate)
        estimate += saturating_shift_left(high_multiply(estimate, error), 2)
    return saturating_shift_left(estimate, 1), integer_bits - headroom
