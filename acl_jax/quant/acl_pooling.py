"""How ACL's Neon kernels round a quantized pool. Which kernel runs depends on the layout and the window."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from acl_jax.core.primitives import wide
from acl_jax.core.quantization import Quantization, round_half_away
from acl_jax.quant.fixed_point import split_multiplier


def mean_fixed_point(total: Any, count: NDArray[np.int32]) -> Any:
    """total / count as the assembly kernel has it: a product that floors, then a shift with ties up."""
    # Counts up to 9 come from a table of the exact reciprocals, in which those of 3 and 6 are rounded up.
    multiplier, shift = split_multiplier(np.where(count > 9, _reciprocal(count), 1 / count))
    multiplier = np.where(count == 1, 2**31, multiplier.astype(np.int64) + np.isin(count, (3, 6)))
    bits = np.maximum(-shift, 0)
    product = wide(lambda sums: ((sums.astype(np.int64) * multiplier) >> 31).astype(np.int32))(total)
    return (product + (np.int32(1) << bits) // 2) >> bits


def mean_float32(total: Any, count: NDArray[np.int32], *, truncate: bool) -> Any:
    """total * float32(1 / count), towards zero or with ties away from it."""
    mean = total.astype(np.float32) * _reciprocal(count)
    return (mean if truncate else round_half_away(mean)).astype(np.int32)


def requantize_folded(total: Any, count: Any, before: Quantization, after: Quantization, dtype: np.dtype) -> Any:
    """total / count in another quantization, with the two zero points folded into one truncated offset."""
    limits = np.iinfo(dtype)
    with np.errstate(all="ignore"):
        ratio = after.scales / before.scales
        divisor = ratio / _reciprocal(count)
        offset = after.zero_point - np.trunc(np.float32(before.zero_point) / ratio).astype(np.float64)

    def formula(sums: Any) -> Any:
        # XLA may multiply by a reciprocal. In float64 that error is too small to change the float32 quotient.
        quotient = (sums.astype(np.float32).astype(np.float64) / np.asarray(divisor, np.float64)).astype(np.float32)
        return jnp.clip(round_half_away(quotient).astype(np.float64) + offset, limits.min, limits.max).astype(dtype)

    return wide(formula)(total)


def _reciprocal(count: Any) -> NDArray[np.float32]:
    return np.float32(1) / np.asarray(count, np.float32)
