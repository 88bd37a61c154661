"""Float depthwise convolution of an NHWC image on a CPU, with no padded copy of it and no branch for its edges.

A tap outside the image wraps around to the other side, and a mask clears what it read there. Writing the padded image
out would take as long as a 3x3 kernel does.
"""

from functools import reduce
from operator import add
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry, Span
from acl_jax.core.layout import NHWC

_MOST_TAPS = 7  # Along an axis. The masks of a row of taps stay in registers.
_LEAST_CHANNELS = 32  # Each pixel has addresses to work out, which its channels share.


def is_worthwhile(geometry: Geometry, inputs: int, outputs: int) -> bool:
    is_small = all(span.kernel <= _MOST_TAPS and span.reach <= span.size for span in geometry.spans)
    return geometry.is_padded and is_small and inputs == outputs >= _LEAST_CHANNELS


def depthwise_wrapped(x: Any, weights: Any, geometry: Geometry) -> Any:
    """[N, OH, OW, C] from x [N, H, W, C] and weights [KH, KW, C]."""
    rows, cols = geometry.spans
    row_axis, col_axis = (layouts.axis(NHWC, letter) for letter in "HW")

    def row_sum(row: int) -> Any:
        # XLA writes out an array that more than 15 taps read, so each row gets repeats of its own length.
        lines = _tap(x, rows, row, row_axis, spare=row)
        terms = (
            _cleared(_tap(lines, cols, col, col_axis), cols, col, col_axis) * weights[row, col]
            for col in range(cols.kernel)
        )
        return _cleared(reduce(add, terms), rows, row, row_axis)

    return reduce(add, map(row_sum, range(rows.kernel)))


def _positions(span: Span, index: int) -> np.ndarray:
    return np.arange(span.output) * span.stride - span.before + index * span.dilation


def _tap(x: Any, span: Span, index: int, axis: int, spare: int = 0) -> Any:
    """What a tap reads if the image repeats along an axis. The repeats never exist in memory."""
    first, last = map(int, _positions(span, index)[[0, -1]])
    if first < 0 or last >= span.size:
        first, last = (position - first // span.size * span.size for position in (first, last))
        shape = (*x.shape[:axis], last // span.size + 2 + spare, *x.shape[axis:])
        x = lax.collapse(jnp.broadcast_to(jnp.expand_dims(x, axis), shape), axis, axis + 2)
    return lax.slice_in_dim(x, first, last + 1, span.stride, axis)


def _cleared(values: Any, span: Span, index: int, axis: int) -> Any:
    """Zero where a tap is outside, even if it read a NaN. A `where` would compile to a branch."""
    positions = _positions(span, index)
    inside = (positions >= 0) & (positions < span.size)
    if inside.all():
        return values
    mask = np.where(inside, -1, 0).astype(f"i{values.dtype.itemsize}").reshape(-1, *[1] * (values.ndim - 1 - axis))
    return (values.view(mask.dtype) & mask).view(values.dtype)
