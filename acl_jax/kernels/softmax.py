"""Softmax and its logarithm for quantized values, in fixed point."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from acl_jax.quant import elementary
from acl_jax.quant.fixed_point import INT32_MAX, high_multiply, rounding_shift, scale, split_multiplier
from acl_jax.quant.interpolation import interpolate, sample
from acl_jax.quant.rounding import Rounding
from acl_jax.quant.table import look_up

_INPUT_FRACTION_BITS = 26
_SUM_INTEGER_BITS = 12


def quantized_softmax(x: jax.Array, step: float, dtype: np.dtype) -> jax.Array:
    """Softmax of 8-bit values over the last axis, over all the range of `dtype`. `step` is beta times x's scale."""
    limits = np.iinfo(dtype)
    exponentials = look_up(tables(step)[1], _below_maximum(x))
    inverse, bits_over_one = elementary.reciprocal(_row_sums(exponentials), _SUM_INTEGER_BITS)
    bits = bits_over_one + 31 - limits.bits
    # A shift past 31, where LiteRT aborts, means that no class reaches half a step.
    shares = jnp.where(bits > 31, 0, rounding_shift(high_multiply(inverse, exponentials), jnp.minimum(bits, 31)))
    return jnp.minimum(shares + limits.min, limits.max).astype(dtype)


def softmax16(x: jax.Array, step: float, rounding: Rounding) -> jax.Array:
    """Softmax of int16 values over the last axis, in 32,768ths."""
    powers, inverses = tables16(rounding)
    exponents = scale(-_below_maximum(x), *multiplier16(step), twice=rounding.twice)
    exponentials = interpolate(powers, exponents.clip(min=1 - 2**16) + (2**15 - 1))
    total = exponentials.sum(axis=-1, dtype=np.int32, keepdims=True)
    headroom = lax.clz(total)
    fraction = ((total << headroom - 1 >> 13) + 1 >> 1) - 3 * 2**15  # The total is 1 + this, times a power of 2.
    shares = (exponentials * interpolate(inverses, fraction.clip(-(2**15), 2**15 - 1)) >> 30 - headroom) + 1 >> 1
    return shares.clip(0, 2**15 - 1).astype(np.int16)


def multiplier16(step: float) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """From a distance below the maximum to steps of the table of exponentials, which spans 10."""
    return split_multiplier(step / (10 / 65535))


@cache
def tables16(rounding: Rounding) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Those of exp(x) from -10 to 0, and of 1 / (1 + x) from 0 to 1."""
    after, real = (2 / 65535, 0), np.float32 if rounding.name == "tflite_micro" else np.float64
    return (
        sample(lambda x: np.exp(x.astype(np.float64)).astype(real), (10 / 65535, 2**15 - 1), after, real),
        sample(lambda x: 1 / (1 + x), (1 / 65535, -(2**15)), after, real),
    )


def quantized_log_softmax(x: jax.Array, step: float) -> jax.Array:
    """Log-softmax over the last axis, in 16ths below the type's maximum. `step` is the scale of `x`."""
    distances, (exponents, exponentials) = _below_maximum(x), tables(step)
    log_total = elementary.log(_row_sums(look_up(exponentials, distances)), _SUM_INTEGER_BITS)
    # Anything from -16 down gives the type's minimum; holding it there keeps the difference within int32.
    exponents = np.maximum(exponents, -16 << _INPUT_FRACTION_BITS)
    sixteenths = rounding_shift(look_up(exponents, distances) - log_total, _INPUT_FRACTION_BITS - 4)
    return (sixteenths.clip(-255, 0) + np.iinfo(x.dtype).max).astype(x.dtype)


def _below_maximum(x: jax.Array) -> jax.Array:
    stored = x.astype(np.int32)
    return stored.max(axis=-1, keepdims=True) - stored


def _row_sums(exponentials: jax.Array) -> jax.Array:
    return rounding_shift(exponentials, _SUM_INTEGER_BITS).sum(axis=-1, dtype=np.int32, keepdims=True)


def tables(step: float) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """-step * d and its exponential, for each distance d below the row's maximum."""
    multiplier, shift = split_multiplier(min(step * 2**_INPUT_FRACTION_BITS, INT32_MAX))
    differences = -np.arange(256, dtype=np.int32)
    in_range = differences >= -int(np.floor(31 * 2.0 ** (_INPUT_FRACTION_BITS - int(shift))))
    exponents = scale(differences, multiplier, shift)
    exponentials = elementary.exp_of_negative(exponents, _INPUT_FRACTION_BITS)
    return np.where(in_range, exponents, np.int32(-INT32_MAX)), np.where(in_range, exponentials, np.int32(0))
