"""Depthwise convolution with no test for the edges, after ACL's OpenCL kernel for NHWC.

Each tap's offset is clamped, so that one outside the image lands in the row of memory padding that follows an image
row. That row holds the zero point, so the tap adds what a padded one would.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry, Span
from acl_jax.core.layout import NHWC
from acl_jax.core.tensor import Tensor
from acl_jax.core.tensor_info import TensorInfo

_UNROLLED_TAPS = 8


def clamped_offsets(info: TensorInfo, geometry: Geometry) -> Any:
    """int32 [OH, OW, KH, KW]: where each tap reads channel 0, in elements from the sample's first element."""
    rows, cols = geometry.spans
    # The strides are the buffer's, so they are right even where the height or the batch is 1.
    row_stride, pixel_stride = (info.strides_in_bytes[layouts.axis(NHWC, axis)] // info.dtype.itemsize for axis in "HW")
    after_last_pixel = (rows.size - 1) * row_stride + cols.size * pixel_stride
    down, across = _clamped(rows) * row_stride, _clamped(cols) * pixel_stride
    return jnp.minimum(down[:, None, :, None] + across[None, :, None, :], after_last_pixel)


def depthwise_clamped(x: Tensor, offsets: Any, weights: Any) -> Any:
    """Accumulators [N, OH, OW, C*M] in the type of `weights` [KH, KW, C*M], for an `x` whose border is filled."""
    batch, _, _, channels = x.shape
    memory = x.buffer.reshape(batch, np.prod(x.buffer.shape[1:])).astype(weights.dtype)
    starts = offsets + x.info.offset_first_element // x.dtype.itemsize
    starts = jnp.moveaxis(starts.reshape(*offsets.shape[:2], -1, 1), 2, 0)
    weights = jnp.asarray(weights).reshape(len(starts), channels, -1)
    all_channels = lax.GatherDimensionNumbers(offset_dims=(0, 3), collapsed_slice_dims=(), start_index_map=(1,))

    def term(start: Any, weight: Any) -> Any:
        pixels = lax.gather(memory, start, all_channels, (batch, channels), mode="promise_in_bounds")
        return pixels[..., None] * weight

    first, rest = term(starts[0], weights[0]), (starts[1:], weights[1:])
    total, _ = lax.scan(lambda total, tap: (total + term(*tap), None), first, rest, unroll=_UNROLLED_TAPS)
    return total.reshape(*total.shape[:3], weights[0].size)


def _clamped(span: Span) -> Any:
    """[outputs, taps] coordinates. As an unsigned number a negative one is huge, so one minimum serves both ends."""
    outputs, taps = jnp.arange(span.output, dtype=np.int32), jnp.arange(span.kernel, dtype=np.int32)
    coordinates = outputs[:, None] * span.stride - span.before + taps * span.dilation
    return jnp.minimum(coordinates.view(np.uint32), span.size).astype(np.int32)
