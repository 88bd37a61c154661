"""The one method of `pool2d`."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from acl_jax.kernels.pooling import window_counts, window_max, window_sum
from acl_jax.ops.pooling import Pooling
from acl_jax.ops.recipe import Method, Recipe, Step
from acl_jax.quant.output_stage import OutputStage, clamp_range
from acl_jax.quant.rounding import Arithmetic


def _pool(layer: Pooling, x: Any) -> Any:
    if layer.kind == "max":
        largest = window_max(x, layer.geometry, layer.layout)
        return _requantize(layer, largest.astype(np.int32), 1) if layer.requantizes else largest

    inside = window_counts(layer.geometry, layer.layout, with_padding=False)
    counted = inside if layer.exclude_padding else window_counts(layer.geometry, layer.layout, with_padding=True)
    divisor = np.maximum(counted, 1)  # A window with nothing to count gives real zero.
    values = x.astype(layer.accumulator_type)
    total = window_sum(values * values if layer.kind == "l2" else values, layer.geometry, layer.layout)
    if not layer.is_integer:
        mean = total / divisor.astype(total.dtype)
        return (_root(mean) if layer.kind == "l2" else mean).astype(x.dtype)

    total += (divisor - inside) * np.int32(layer.x.zero_point)  # Counted padding holds real zeros.
    if layer.requantizes:
        return _requantize(layer, total, divisor)
    return (jnp.sign(total) * ((jnp.abs(total) + divisor // 2) // divisor)).astype(x.dtype)


def _root(mean_square: Any) -> Any:
    """A square root whose slope at 0 is 0, so that a window of zeros does not make the gradient NaN."""
    is_zero = mean_square == 0
    return jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, mean_square)))


def _requantize(layer: Pooling, total: Any, divisor: Any) -> Any:
    """The real value total / divisor in the output's quantization, rounded once."""
    before, after = layer.x.quant, layer.output.quant
    assert before is not None
    assert after is not None
    ratio = np.asarray(before.scale / after.scale / divisor)
    clamp = clamp_range(None, after, layer.output.dtype)
    stage = OutputStage(ratio, Arithmetic.FLOAT64, after.zero_point, clamp, layer.output.dtype)
    return stage(total - divisor * np.int32(before.zero_point))


POOL = Method(lambda layer: Recipe((Step("pool", lambda run: _pool(layer, run.x.array)),)))
