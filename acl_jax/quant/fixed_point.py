"""Exact fixed-point arithmetic on int32 arrays, NumPy's or JAX's. None of it needs `jax_enable_x64`.

A real multiplier is a pair (multiplier, shift) that stands for multiplier * 2**(shift - 31).
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from acl_jax.core.affine import round_half_away
from acl_jax.core.primitives import wide

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def split_multiplier(real: ArrayLike, *, flush: bool = True) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """(multiplier, shift) with the multiplier in [2**30, 2**31). With `flush`, a shift below -31 gives (0, 0)."""
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    multiplier = round_half_away(fraction * 2.0**31)
    carried = multiplier == 2.0**31
    multiplier, shift = np.where(carried, 2.0**30, multiplier), shift + carried
    vanishes = flush & (shift < -31)
    return np.where(vanishes, 0, multiplier).astype(np.int32), np.where(vanishes, 0, shift).astype(np.int32)


@wide
def high_multiply(a: Any, b: Any) -> Any:
    """a*b / 2**31 with ties up, saturated: gemmlowp's doubling high multiply, Arm's SQRDMULH."""
    product = a.astype(np.int64) * b.astype(np.int64)
    return ((product + 2**30) >> 31).clip(max=INT32_MAX).astype(np.int32)


def rounding_shift(x: Any, bits: Any) -> Any:
    """x / 2**bits with ties away from zero, for 0 <= bits <= 31."""
    mask = ~(np.int32(-1) << bits)
    # Comparing the remainder cannot overflow, as adding a half first could.
    return (x >> bits) + ((x & mask) > (mask >> 1) + (x < 0)).astype(np.int32)


def saturating_shift_left(x: Any, bits: int) -> Any:
    """x * 2**bits, held within int32."""
    limit = INT32_MAX >> bits
    return jnp.where(x > limit, INT32_MAX, jnp.maximum(x, -limit - 1) << bits)


def scale(x: Any, multiplier: Any, shift: Any, *, twice: bool = True, negatives_matter: bool = True) -> Any:
    """x * multiplier * 2**(shift - 31), rounded, and saturated to int32. The multiplier is not negative.

    With `twice` this is `rounding_shift(high_multiply(x << max(shift, 0), multiplier), max(-shift, 0))`, and without
    it one rounding with ties up. Either is a single floor,

        (x*multiplier + nudge) >> (31 - shift),

    where the nudge is half the divisor. Rounding twice adds 2**30 to it, or for a negative x takes 2**30 away. A caller
    that clamps negative results anyway can skip that case.
    """
    on_host = not isinstance(multiplier, jnp.ndarray) and not isinstance(shift, jnp.ndarray)

    def formula(x: Any, multiplier: Any = multiplier, shift: Any = shift) -> Any:
        xp = np if on_host else jnp
        shift = xp.asarray(shift).astype(np.int64)
        multiplier = xp.where(shift < -32, 0, xp.asarray(multiplier).astype(np.int64))  # Too small to reach 1/2.
        bits = xp.clip(31 - shift, 0, 63)
        first_nudge = xp.where((shift < 0) & twice, np.int64(2**30), np.int64(0))
        nudge = xp.where(bits > 0, np.int64(1) << xp.maximum(bits - 1, 0), 0) + first_nudge
        total = x.astype(np.int64) * multiplier + nudge
        if twice and negatives_matter:
            total = total - ((x >> 31).astype(np.int64) & (2 * first_nudge))
        if on_host and (bits >= 32).all():  # The usual case: only the high word counts, and it cannot overflow.
            return (total >> 32).astype(np.int32) >> (bits - 32).astype(np.int32)
        result = (total >> bits).clip(INT32_MIN, INT32_MAX)
        if not on_host or (shift > 31).any():
            result = (result << xp.clip(shift - 31, 0, 31)).clip(INT32_MIN, INT32_MAX)
        return result.astype(np.int32)

    return wide(formula)(x) if on_host else wide(formula)(x, multiplier, shift)


def scale_by(x: Any, real: ArrayLike, *, twice: bool = True) -> Any:
    """`scale` by a real number that is known on the host."""
    return scale(x, *split_multiplier(real), twice=twice)
