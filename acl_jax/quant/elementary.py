"""Elementary functions in fixed point, with the approximations and roundings of gemmlowp and LiteRT.

A value "with n fraction bits" is an int32 that stands for value / 2**n.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from acl_jax.quant.fixed_point import INT32_MAX, INT32_MIN, high_multiply, rounding_shift, saturating_shift_left


def _q31(real: float) -> np.int32:
    return np.int32(round(real * 2**31))


def exp_of_negative(x: NDArray[np.int32], fraction_bits: int) -> NDArray[np.int32]:
    """exp(x) with 31 fraction bits, for -32 <= x <= 0."""
    quarter = 1 << (fraction_bits - 2)
    near_zero = (x & (quarter - 1)) - quarter  # In [-1/4, 0); the rest of x is whole quarters.

    # Four terms of the Taylor series around -1/8.
    t = (near_zero << (31 - fraction_bits)) + _q31(1 / 8)
    t2 = high_multiply(t, t)
    t3, t4 = high_multiply(t2, t), high_multiply(t2, t2)
    series = t + rounding_shift(high_multiply(rounding_shift(t4, 2) + t3, _q31(1 / 3)) + t2, 1)
    result = _q31(np.exp(-1 / 8)) + high_multiply(_q31(np.exp(-1 / 8)), series)

    for bit in range(33 - fraction_bits):
        result = np.where(
            (near_zero - x) & (quarter << bit), high_multiply(result, _q31(np.exp(-(2**bit) / 4))), result
        )
    return np.where(x == 0, np.int32(INT32_MAX), result)


def one_over_one_plus(x: jax.Array | np.ndarray) -> jax.Array:
    """1 / (1 + x) with 30 fraction bits, for 0 <= x < 1 with 31: three steps of Newton's method."""
    half_denominator = (x >> 1) + 2**30
    estimate = _q31(48 / 17 / 4) + high_multiply(half_denominator, _q31(-32 / 17 / 4))
    for _ in range(3):
        error = 2**29 - high_multiply(half_denominator, estimate)
        estimate += saturating_shift_left(high_multiply(estimate, error), 2)
    return estimate


def reciprocal(x: jax.Array | np.ndarray, integer_bits: int) -> tuple[jax.Array, jax.Array]:
    """(r, n) with 1/x = r / 2**n, where r has 31 fraction bits and x > 0 has `integer_bits` integer bits."""
    headroom = lax.clz(x)
    fraction = (x << headroom) ^ np.int32(INT32_MIN)  # x / 2**n - 1, in [0, 1).
    return saturating_shift_left(one_over_one_plus(fraction), 1), integer_bits - headroom


def inverse_sqrt(x: jax.Array | np.ndarray) -> tuple[jax.Array, jax.Array]:
    """1 / sqrt(x) as (multiplier, shift), for an integer x >= 0. Zero counts as one."""
    # Move x into [2**27, 2**29) by whole pairs of bits, so that its root moves by whole bits.
    pairs = (lax.clz(x) - 1) // 2 - 1
    normal = jnp.where(pairs < 0, x >> 2, x << (2 * jnp.maximum(pairs, 0)))

    # Five steps of Newton's method, with 28 fraction bits.
    half = rounding_shift(normal >> 1, 1)

    def step(_: int, root: jax.Array) -> jax.Array:
        cube = saturating_shift_left(high_multiply(high_multiply(root, root), root), 6)
        return saturating_shift_left(high_multiply(root, np.int32(3 << 27)) - high_multiply(half, cube), 3)

    root = high_multiply(lax.fori_loop(0, 5, step, jnp.full_like(x, 1 << 28)), _q31(0.5**0.5))
    shift = pairs - 11
    return jnp.where(x > 1, root << jnp.maximum(shift, 0), INT32_MAX), jnp.where(x > 1, jnp.minimum(shift, 0), 0)


def log(x: jax.Array, integer_bits: int) -> jax.Array:
    """ln(x) with 26 fraction bits, for x >= 1 with `integer_bits` integer bits."""
    # x = r * 2**power, where the power is an odd number of quarters, with 25 fraction bits, and r is near 2**-0.25.
    root_half, centre, fourth_root = _q31(0.5**0.5), _q31(0.5**0.25), 2**0.25
    headroom, scaled_headroom = lax.clz(x) - 1, lax.clz(high_multiply(x, root_half)) - 1
    r = jnp.minimum(
        saturating_shift_left(high_multiply(x << headroom, root_half), 1), saturating_shift_left(x, scaled_headroom)
    )
    power = jnp.maximum(4 * (integer_bits - headroom) - 3, 4 * (integer_bits - scaled_headroom) - 1) << 23

    # A rational approximation around that centre.
    mean, q = (r >> 1) + (centre >> 1) + ((r | centre) & 1), 2 * (r - centre)
    q2 = high_multiply(q, q)
    numerator = high_multiply(q, r) + high_multiply(high_multiply(q, q2), _q31(11 / 240 * fourth_root))
    polynomial = _q31(2 / fourth_root - fourth_root) + q + high_multiply(q2, _q31(fourth_root / 20))
    denominator_less_one = high_multiply(mean, polynomial) + high_multiply(q, _q31(fourth_root / 4))
    inverse = saturating_shift_left(one_over_one_plus(denominator_less_one), 1)
    total = high_multiply(power, _q31(np.log(2))) + high_multiply(rounding_shift(numerator, 6), inverse)
    return saturating_shift_left(total, 1)
