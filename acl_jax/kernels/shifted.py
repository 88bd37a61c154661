"""Depthwise convolution as a sum of shifted, strided slices, which XLA fuses into one vectorised loop."""

import math
from functools import reduce
from operator import add
from typing import Any

import jax.numpy as jnp
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry
from acl_jax.kernels.taps import pad_image, tap

# Compile time grows with the slices in a fusion, so larger kernels loop.
_MOST_UNROLLED_TAPS = 128


def depthwise_shifted(x: Any, weights: Any, geometry: Geometry, layout: str, fill: Any = 0) -> Any:
    """Accumulators, in the type of `weights` [KH, KW, C*M]. Output channel c*M + m reads input channel c."""
    rows, cols = geometry.spans
    row_axis, col_axis, channel_axis = (layouts.axis(layout, letter) for letter in "HWC")
    padded = _repeat_channels(pad_image(x, geometry, layout, fill), weights.shape[-1], channel_axis)

    def term(row: Any, col: Any) -> Any:
        shifted = tap(tap(padded, rows, row, row_axis), cols, col, col_axis)
        return shifted.astype(weights.dtype) * layouts.per_channel(weights[row, col], layout)

    count = math.prod(geometry.kernel)
    if count <= _MOST_UNROLLED_TAPS:
        return reduce(add, (term(row, col) for row, col in geometry.taps()))
    weights = jnp.asarray(weights)
    return lax.fori_loop(1, count, lambda index, total: total + term(*divmod(index, cols.kernel)), term(0, 0))


def _repeat_channels(x: Any, channels: int, axis: int) -> Any:
    if x.shape[axis] == channels:
        return x
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    repeated = jnp.broadcast_to(jnp.expand_dims(x, axis + 1), (*before, channels // x.shape[axis], *after))
    return repeated.reshape(*before[:-1], channels, *after)
