"""8-bit operators as XNNPACK, LiteRT's default delegate, computes them on x86-64.

It takes an operator only if its ratios of scales are in a certain range, and leaves the others to LiteRT's own kernels.
For those, the functions here give None. Steps are int32 distances from a zero point.
"""

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.core.quantization import Quantization
from acl_jax.kernels.rescale import Integers, add_steps_as_xnnpack, float32_ratio, separately_rounded
from acl_jax.kernels.unary import RealFunction, Steps

_BEYOND_ANY_RANGE = 512


def add_steps(a: Integers, a_scale: float, b: Integers, b_scale: float, out_scale: float) -> Integers | None:
    a_ratio, b_ratio = float32_ratio(a_scale, out_scale), float32_ratio(b_scale, out_scale)
    if all(2**-10 <= ratio < 2**8 for ratio in (a_ratio, b_ratio)):
        return add_steps_as_xnnpack(a, a_ratio, b, b_ratio)
    return None


def difference_steps(a: Integers, a_scale: float, b: Integers, b_scale: float, out_scale: float) -> Integers | None:
    return add_steps(a, a_scale, -b, b_scale, out_scale)


def product_steps(a: Integers, a_scale: float, b: Integers, b_scale: float, out_scale: float) -> Integers | None:
    ratio = float32_ratio(a_scale * b_scale, out_scale)
    return _nearest((a * b).astype(np.float32) * np.float32(ratio)) if 2**-16 <= ratio < 2**8 else None


def rescaled_steps(x: Integers, in_scale: float, out_scale: float, slope: float = 1) -> Integers | None:
    """QUANTIZE within one type, or with a `slope` LEAKY_RELU. Their multipliers have only 8 fraction bits."""
    above = float32_ratio(in_scale, out_scale)
    below = float32_ratio(above * float32_ratio(slope, 1), 1)
    if not all(2**-8 <= abs(ratio) <= 2**7 for ratio in (above, below)) or below < -32767 / 256:
        return None
    return (x.clip(min=0) * round(256 * above) + x.clip(max=0) * round(256 * below) + 128) >> 8


def quantized_steps(real: jax.Array, after: Quantization, dtype: np.dtype) -> Integers:
    """Of float32 or float16 values. NaN gives real zero."""
    is_half = real.dtype == np.float16
    with np.errstate(over="ignore"):
        inverse = np.nan_to_num((1 / after.scales).astype(real.dtype if dtype == np.int8 else np.float32))
    scaled = jnp.nan_to_num(real.astype(np.float32) * np.float32(inverse))
    early = after.zero_point if is_half and dtype == np.uint8 else 0  # That pair has only the generic kernel.
    return _nearest(scaled + early) - early


def through_reals(function: RealFunction, x: Steps, in_scale: float, out_scale: float, zero_point: int) -> Integers:
    """For a table. The zero point is added before rounding, so it decides which way a tie goes."""
    real = np.asarray(function(x.astype(np.float32) * np.float32(in_scale)), np.float32)
    return _nearest(real * (1 / np.float32(out_scale)) + np.float32(zero_point)) - zero_point


def sum_steps(total: Integers, count: int, before: Quantization, after: Quantization, *, divisor: int) -> Integers:
    """The `total` of `count` steps, over `divisor`. XNNPACK scales the stored values' sum and the zero points apart."""
    with np.errstate(all="ignore"):
        ratio = before.scales / after.scales * (1 / np.float32(divisor))
        offset = np.float32(after.zero_point) - np.float32(count * before.zero_point) * ratio
    scaled = separately_rounded((total + count * before.zero_point).astype(np.float32) * ratio)
    return _nearest(scaled + offset) - after.zero_point


def _nearest(real: jax.Array | np.ndarray) -> Integers:
    """Ties go to even."""
    return real.clip(-_BEYOND_ANY_RANGE, _BEYOND_ANY_RANGE).round().astype(np.int32)
