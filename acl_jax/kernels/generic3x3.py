"""ACL's generic 3x3 depthwise kernel: NCHW, a vector of outputs at each position of its window.

Every iteration loads three whole rows of vectors and gives a whole vector of outputs, even at the end of an image row.
That overshoot is why the input and the output need memory padding on the right.
"""

from functools import reduce
from operator import add
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.access import Rectangle
from acl_jax.core.geometry import Geometry, Span
from acl_jax.core.layout import NCHW
from acl_jax.core.tensor import Tensor
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.core.window import Window
from acl_jax.kernels.taps import tap, taps

_CHANNELS, _ROWS, _COLS = (layouts.axis(NCHW, letter) for letter in "CHW")


def outputs_per_step(geometry: Geometry) -> int:
    """8, 4 or 2 for a horizontal stride of 1, 2 or 3."""
    return 16 >> geometry.stride[1]


def input_access(x: TensorInfo, geometry: Geometry) -> Rectangle:
    """What an iteration loads from each of three rows: one vector of 16 bytes, or three of 4 floats."""
    rows, cols = geometry.spans
    loaded = 16 if x.dtype.itemsize == 1 else 12
    return Rectangle(x, -cols.before, -rows.before, loaded, 3, cols.stride, rows.stride)


def depthwise_generic3x3(x: Tensor, weights: Any, geometry: Geometry, window: Window) -> Any:
    """The accumulators under `window`, overshoot included, for an `x` whose border holds its zero point.

    `weights` [3, 3, C*M] are in the accumulators' type, with their zero point removed.
    """
    cols, rows, channels, samples = (slice(start, end) for start, end, _ in window.dimensions[:4])
    weights, multiplier = weights[..., channels], weights.shape[-1] // x.shape[_CHANNELS]
    shape = (len(range(x.shape[0])[samples]), weights.shape[-1], rows.stop - rows.start, cols.stop - cols.start)
    if not window.iterations:
        return jnp.zeros(shape, weights.dtype)

    access, padding, step = input_access(x.info, geometry), x.memory_padding, window[0].step
    (left, right), (top, bottom) = access.footprint(window)
    memory = x.buffer[samples, :, padding.top + top : padding.top + bottom, padding.left + left : padding.left + right]
    memory = memory.astype(weights.dtype) - np.asarray(x.info.zero_point, weights.dtype)
    memory = lax.slice_in_dim(jnp.repeat(memory, multiplier, _CHANNELS), channels.start, channels.stop, axis=_CHANNELS)

    row_stride, col_stride = geometry.stride
    # [N, C, rows, steps, loaded]: what each iteration has in its registers.
    loads = jnp.stack(taps(memory, Span(right - left, access.width, step * col_stride), _COLS), axis=-1)
    down, lanes = Span(bottom - top, 3, row_stride), Span((step - 1) * col_stride + 3, 3, col_stride)
    terms = (
        tap(tap(loads, down, row, _ROWS), lanes, col, _COLS + 1) * weights[row, col].reshape(-1, 1, 1, 1)
        for row, col in geometry.taps()
    )
    return reduce(add, terms).reshape(shape)
