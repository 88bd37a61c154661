"""Exact fixed-point arithmetic on int32 arrays, NumPy's or JAX's. None of it needs `jax_enable_x64`.

A real multiplier is a pair (multiplier, shift) that stands for multiplier * 2**(shift - 31).
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike, NDArray

from acl_jax.core.primitives import wide
from acl_jax.core.quantization import round_half_away

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
NARROW = 2**29  # A value of smaller magnitude still fits when it is quadrupled.


def split_multiplier(real: ArrayLike, *, flush: bool = True) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """(multiplier, shift) with the multiplier in [2**30, 2**31). With `flush`, a shift below -31 gives (0, 0)."""
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    multiplier = round_half_away(fraction * 2.0**31)
    carried = multiplier == 2.0**31
    multiplier, shift = np.where(carried, 2.0**30, multiplier), shift + carried
    vanishes = flush & (shift < -31)
    return np.where(vanishes, 0, multiplier).astype(np.int32), np.where(vanishes, 0, shift).astype(np.int32)


def short_multiplier(multiplier: ArrayLike) -> NDArray[np.int64]:
    """A multiplier with 31 fraction bits as one with 15, by which LiteRT scales a 64-bit value."""
    return np.minimum((np.asarray(multiplier, np.int64) + 2**15) >> 16, 2**15 - 1)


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


def saturating_shift_left(x: Any, bits: Any) -> Any:
    """x * 2**bits, held within int32."""
    limit = INT32_MAX >> bits
    return jnp.where(x > limit, INT32_MAX, jnp.maximum(x, -limit - 1) << bits)


def scale(
    x: Any, multiplier: Any, shift: Any, *, twice: bool = True, negatives_matter: bool = True, narrow: bool = False
) -> Any:
    """x * multiplier * 2**(shift - 31), rounded, and saturated to int32. The multiplier is not negative.

    With `twice` this is `rounding_shift(high_multiply(x << max(shift, 0), multiplier), max(-shift, 0))`, and without
    it one rounding with ties up. Either is a single floor,

        (x*multiplier + nudge) >> (31 - shift),

    where the nudge is half the divisor. Rounding twice adds 2**30 to it, or for a negative x takes 2**30 away. A caller
    that clamps negative results anyway can skip that case. One that promises |x| < `NARROW` gets shorter code.
    """
    by_sign = twice and negatives_matter
    if isinstance(multiplier, jax.Array) or isinstance(shift, jax.Array):
        return wide(partial(_scale_in_64_bits, twice=twice, by_sign=by_sign))(jnp.asarray(x), multiplier, shift)
    multiplier = np.asarray(multiplier, np.int32)
    shift = np.where(multiplier == 0, -1, shift).astype(np.int32)
    if isinstance(x, jax.Array) and ((shift >= -31) & (shift <= -1)).all():
        return (_scale_narrow if narrow else _scale_down)(x, multiplier, -shift, twice=twice, by_sign=by_sign)
    return wide(partial(_scale_in_64_bits, multiplier=multiplier, shift=shift, twice=twice, by_sign=by_sign))(x)


def _scale_in_64_bits(x: Any, multiplier: Any, shift: Any, *, twice: bool, by_sign: bool) -> Any:
    xp = jnp if isinstance(shift, jax.Array) else np
    shift = shift.astype(np.int64)
    multiplier = xp.where(shift < -32, 0, multiplier.astype(np.int64))  # Too small for any result to reach 1/2.
    bits = (31 - shift).clip(0, 63)
    half = xp.where(bits > 0, np.int64(1) << (bits - 1).clip(0), 0)
    first_half = xp.where((shift < 0) & twice, np.int64(2**30), np.int64(0))
    total = x.astype(np.int64) * multiplier + (half + first_half)
    if by_sign:
        total = total - ((x >> 31).astype(np.int64) & (2 * first_half))
    result = (total >> bits).clip(INT32_MIN, INT32_MAX)
    return (result << (shift - 31).clip(0, 31)).clip(INT32_MIN, INT32_MAX).astype(np.int32)


def _scale_down(x: Any, multiplier: NDArray[np.int32], bits: NDArray[np.int32], *, twice: bool, by_sign: bool) -> Any:
    """The usual case, a ratio below 1/2, in 32-bit lanes, where vector units are several times as fast.

    The result lies in the product's high word. The nudge is a whole number of 2**30s, so of the low word only the top
    two bits can carry into it.
    """
    nudge = (np.int64(1) << bits) + twice  # In units of 2**30.
    low_quarters = lax.shift_right_logical(x * multiplier, np.int32(30)) + _compact(nudge & 3)
    if by_sign:
        low_quarters += 2 * (x >> 31)
    return (_high_word(x, multiplier) + (low_quarters >> 2) + _compact(nudge >> 2)) >> _compact(bits - 1)


def _scale_narrow(x: Any, multiplier: NDArray[np.int32], bits: NDArray[np.int32], *, twice: bool, by_sign: bool) -> Any:
    """With x quadrupled, the nudge is a whole number of 2**32s, and the low word has no say."""
    bits = bits.clip(max=30)  # Every result is 0 by then.
    total = _high_word(x << 2, multiplier) + _compact((1 << bits) + twice)
    return (total + 2 * (x >> 31) if by_sign else total) >> _compact(bits + 1)


def _high_word(x: Any, multiplier: NDArray[np.int32]) -> Any:
    # XLA would widen a constant to 64 bits, and the code generator would no longer see a 32-bit multiplication.
    return _upper_half_of_product(x, lax.optimization_barrier(multiplier) if multiplier.size > 1 else multiplier)


@wide
def _upper_half_of_product(a: Any, b: Any) -> Any:
    return ((a.astype(np.int64) * b.astype(np.int64)) >> 32).astype(np.int32)


def _compact(values: NDArray[Any]) -> NDArray[np.int32]:
    """One scalar if all the values are the same, which saves the loop a load."""
    return np.asarray(values.flat[0] if (values == values.flat[0]).all() else values, np.int32)


def scale_by(x: Any, real: ArrayLike, *, twice: bool = True) -> Any:
    """`scale` by a real number that is known on the host."""
    return scale(x, *split_multiplier(real), twice=twice)
