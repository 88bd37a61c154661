"""What LiteRT's hybrid kernels do to floats: each row is quantized to 8 bits, at a scale of its own, as it is used."""

from enum import Enum, auto

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.core.primitives import wide
from acl_jax.core.quantization import round_half_away
from acl_jax.core.tensor import Array
from acl_jax.kernels.rescale import separately_rounded


class Order(Enum):
    """In which a sum, the scale of its row and that of its weights are multiplied. Each product is rounded."""

    SCALES_FIRST = auto()
    WEIGHTS_FIRST = auto()
    ROW_FIRST = auto()


def dequantize_sums(sums: Array, scale: Array, w_scale: Array, order: Order = Order.SCALES_FIRST) -> Array:
    """From int32 to float32."""
    real = sums.astype(np.float32)
    if order is Order.SCALES_FIRST:
        return separately_rounded(real * separately_rounded(scale * w_scale))
    first, second = (scale, w_scale) if order is Order.ROW_FIRST else (w_scale, scale)
    return separately_rounded(separately_rounded(real * first) * second)


def quantize_rows(x: jax.Array, *, asymmetric: bool) -> tuple[jax.Array, jax.Array]:
    """(steps, scale) for float32 x [..., K]: int16 steps from real zero, within +-255, and float32 scales [..., 1].

    A row of zeros has a scale of 1. Symmetric steps are within +-127.
    """
    low, high = _ends(x)
    if not asymmetric:
        reach, most = jnp.where(low == high, 127, jnp.maximum(-low, high)), jnp.float32(127)
        steps = round_half_away(x * _quotient(most, reach)).clip(-127, 127)
        return steps.astype(np.int16), _quotient(reach, most)
    scale, zero_point = _asymmetric_scale(low, high), _zero_point(low, high)
    steps = round_half_away(x * _quotient(jnp.float32(1), scale)).clip(-128 - zero_point, 127 - zero_point)
    return steps.astype(np.int16), scale


def quantize_rows_as_xnnpack(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """It is always asymmetric, works in float32 and sends ties to even."""
    low, high = _ends(x)
    inverse = _quotient(jnp.float32(255), jnp.where(low == high, 255, high - low))
    below, above = separately_rounded(low * inverse), separately_rounded(high * inverse)
    is_nearer_low = separately_rounded(below - 128) + separately_rounded(above + 127) > 0
    zero_point = jnp.where(is_nearer_low, -128 - below, 127 - above).clip(-128, 127).round()
    steps = (x * inverse).round().clip(-128 - zero_point, 127 - zero_point)
    return steps.astype(np.int16), _quotient(jnp.float32(1), inverse)


def _ends(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jnp.min(x, -1, keepdims=True, initial=0), jnp.max(x, -1, keepdims=True, initial=0)


@wide
def _quotient(a: jax.Array, b: jax.Array) -> jax.Array:
    """XLA may multiply by a reciprocal. In float64 that error is too small to change the float32 quotient."""
    return (a.astype(np.float64) / b.astype(np.float64)).astype(np.float32)


def _step(low: jax.Array, high: jax.Array) -> jax.Array:
    span = (high - low).astype(np.float64)
    # A divisor that is no constant stays a divisor. Where zero lies half way between two steps, the last bit decides.
    return jnp.where(span == 0, 1, span) / jnp.where(span == 0, 1, 255)


@wide
def _asymmetric_scale(low: jax.Array, high: jax.Array) -> jax.Array:
    return _step(low, high).astype(np.float32)


@wide
def _zero_point(low: jax.Array, high: jax.Array) -> jax.Array:
    """Counted from the nearer end of the range."""
    step = jax.lax.optimization_barrier(_step(low, high))
    below, above = -low.astype(np.float64) / step, high.astype(np.float64) / step
    exact = jnp.where(128 + below < 127 + above, below - 128, 127 - above)
    return round_half_away(exact).clip(-128, 127).astype(np.float32)
