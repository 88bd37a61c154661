"""Window maxima and sums, one axis after the other, and the divisors of an average."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry, Span
from acl_jax.kernels.taps import pad_image, taps


def lowest(dtype: np.dtype) -> float:
    """The value that never wins a maximum."""
    return np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def window_max(x: jax.Array, geometry: Geometry, layout: str) -> jax.Array:
    """The largest input in each window; `lowest` for a window that lies wholly in the padding."""
    x = pad_image(x, geometry, layout, lowest(x.dtype))
    for span, axis in _spatial_axes(geometry, layout):
        x = x.max(axis, keepdims=True) if x.shape[axis] == span.kernel else reduce(jnp.maximum, taps(x, span, axis))
    return x


def window_sum(x: jax.Array, geometry: Geometry, layout: str) -> jax.Array:
    """The sum of the inputs in each window, in the type of `x`."""
    x = pad_image(x, geometry, layout)
    for span, axis in _spatial_axes(geometry, layout):
        is_global = x.shape[axis] == span.kernel
        x = x.sum(axis, dtype=x.dtype, keepdims=True) if is_global else reduce(jnp.add, taps(x, span, axis))
    return x


def window_counts(geometry: Geometry, layout: str, *, with_padding: bool) -> NDArray[np.int32]:
    """The elements in each window, shaped to broadcast against the output. Ceil mode's overhang never counts."""

    def along(span: Span) -> NDArray[np.int64]:
        low, high = (-span.before, span.size + span.after) if with_padding else (0, span.size)
        starts = np.arange(span.output) * span.stride - span.before
        counts = np.maximum(np.minimum(starts + span.kernel, high) - np.maximum(starts, low), 0)
        return counts[:1] if (counts == counts[0]).all() else counts

    rows, cols = map(along, geometry.spans)
    return np.outer(rows, cols).astype(np.int32).reshape(layouts.arrange(layout, 1, H=rows.size, W=cols.size))


def _spatial_axes(geometry: Geometry, layout: str) -> list[tuple[Span, int]]:
    return [(span, layouts.axis(layout, letter)) for span, letter in zip(geometry.spans, "HW", strict=True)]
