"""The one method of `pool2d`."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from acl_jax.core.layout import NHWC
from acl_jax.core.quantization import Quantization
from acl_jax.kernels.pooling import window_counts, window_max, window_sum
from acl_jax.kernels.unfused import written_out
from acl_jax.ops.layer import Method, Recipe, Step
from acl_jax.ops.pooling import Pooling
from acl_jax.quant import acl_pooling
from acl_jax.quant.rounding import Arithmetic, OutputStage, clamp_range
from acl_jax.quant.table import apply_table


def _pool(layer: Pooling, x: Any) -> Any:
    if layer.is_integer and 1 in layer.geometry.output:
        x = written_out(x)  # Inside a reduction, XLA does not vectorise what makes x.
    if layer.kind == "max":
        largest = window_max(layer.widen(x), layer.geometry, layer.layout).astype(x.dtype)
        if not layer.requantizes:
            return largest
        return (
            _rescaled_as_acl(layer, largest) if layer.rounds_as_acl else _requantize(layer, largest.astype(np.int32), 1)
        )

    inside = window_counts(layer.geometry, layer.layout, with_padding=False)
    counted = inside if layer.exclude_padding else window_counts(layer.geometry, layer.layout, with_padding=True)
    divisor = np.maximum(counted, 1)  # A window with nothing to count gives real zero.
    values = x.astype(layer.accumulator_type)
    total = window_sum(values * values if layer.kind == "l2" else values, layer.geometry, layer.layout)
    if not layer.is_integer:
        mean = total / divisor.astype(total.dtype)
        return (_root(mean) if layer.kind == "l2" else mean).astype(x.dtype)

    total += (divisor - inside) * np.int32(layer.x.zero_point)  # Counted padding holds real zeros.
    if layer.rounds_as_acl:
        return _mean_as_acl(layer, total, divisor)
    if layer.requantizes:
        return _requantize(layer, total, divisor)
    return (jnp.sign(total) * ((jnp.abs(total) + divisor // 2) // divisor)).astype(x.dtype)


def _root(mean_square: Any) -> Any:
    """A square root whose slope at 0 is 0, so that a window of zeros does not make the gradient NaN."""
    is_zero = mean_square == 0
    return jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, mean_square)))


def _requantize(layer: Pooling, total: Any, divisor: Any) -> Any:
    """The real value total / divisor in the output's quantization, rounded once."""
    before, after = _quantizations(layer)
    ratio = np.asarray(before.scale / after.scale / divisor)
    clamp = clamp_range(None, after, layer.output.dtype)
    stage = OutputStage(ratio, Arithmetic.FLOAT64, after.zero_point, clamp, layer.output.dtype)
    return stage(total - divisor * np.int32(before.zero_point))


def _mean_as_acl(layer: Pooling, total: Any, divisor: Any) -> Any:
    dtype = layer.output.dtype
    if layer.layout == NHWC and layer.requantizes:
        return acl_pooling.requantize_folded(total, divisor, *_quantizations(layer), dtype)
    if layer.layout == NHWC:
        mean = acl_pooling.mean_fixed_point(total, divisor)
    else:
        mean = acl_pooling.mean_float32(total, divisor, truncate=_has_own_nchw_kernel(layer))
    stored = jnp.clip(mean, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    return _rescaled_as_acl(layer, stored) if layer.requantizes else stored


def _rescaled_as_acl(layer: Pooling, stored: Any) -> Any:
    """Values in the input's quantization, rounded again for the output's."""
    if layer.layout == NHWC or _has_own_nchw_kernel(layer):
        return acl_pooling.requantize_folded(stored, 1, *_quantizations(layer), layer.output.dtype)
    return apply_table(lambda codes: layer.output.quantize(layer.x.dequantize(codes)), stored)


def _has_own_nchw_kernel(layer: Pooling) -> bool:
    return layer.geometry.kernel in ((2, 2), (3, 3)) and layer.geometry.stride[1] < 3


def _quantizations(layer: Pooling) -> tuple[Quantization, Quantization]:
    assert layer.x.quant is not None
    assert layer.output.quant is not None
    return layer.x.quant, layer.output.quant


POOL = Method(lambda layer, target: Recipe((Step("pool", lambda run: _pool(layer, run.x.array)),)))
