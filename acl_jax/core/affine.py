"""Real values to stored integers and back, with the same bits in NumPy and in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.primitives import wide
from acl_jax.core.quantization import Quantization


def round_half_away(values: Any) -> Any:
    """Round ties away from zero, as C's `round` does. NumPy's and JAX's `round` send them to even."""
    if isinstance(values, jax.Array):
        return lax.round(values, lax.RoundingMethod.AWAY_FROM_ZERO)
    fraction, whole = np.modf(values)
    return whole + np.where(np.abs(fraction) >= 0.5, np.sign(fraction), 0).astype(whole.dtype)


def quantize(real: Any, quant: Quantization, dtype: np.dtype) -> Any:
    """clamp(round(real / scale) + zero_point), dividing in float32. NaN becomes the zero point."""
    scale, zero_point = quant.broadcast(np.ndim(real))
    limits = np.iinfo(dtype)

    def formula(values: Any) -> Any:
        xp = jnp if isinstance(values, jax.Array) else np
        # XLA may multiply by a reciprocal. In float64 that error is too small to change the float32 quotient.
        quotient = (values.astype(np.float64) / scale.astype(np.float64)).astype(np.float32)
        steps = xp.where(xp.isnan(quotient), 0, round_half_away(quotient))
        total = steps.astype(np.float64 if limits.bits > 16 else np.float32)
        return xp.clip(total + zero_point.astype(total.dtype), float(limits.min), float(limits.max)).astype(dtype)

    if isinstance(real, jax.Array):
        return wide(formula)(real.astype(np.float32))
    with np.errstate(over="ignore"):
        return formula(np.asarray(real, np.float32))


def dequantize(stored: Any, quant: Quantization) -> Any:
    """scale * (stored - zero_point), in float32."""
    stored = stored if isinstance(stored, jax.Array) else np.asarray(stored)
    scale, zero_point = quant.broadcast(stored.ndim)
    return (stored.astype(np.int32) - zero_point).astype(np.float32) * scale
