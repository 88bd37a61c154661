"""What each tap of a sliding kernel reads, as slices of the padded image."""

from typing import Any

import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry, Span


def pad_image(x: Any, geometry: Geometry, layout: str, value: Any = 0) -> Any:
    """Surround an image with `value`, as far as any tap reaches."""
    rows, cols = ((span.before, max(0, span.overhang), 0) for span in geometry.spans)
    if not any(rows + cols):
        return x
    return lax.pad(x, np.asarray(value, x.dtype), layouts.arrange(layout, (0, 0, 0), H=rows, W=cols))


def tap(padded: Any, span: Span, index: Any, axis: int) -> Any:
    """What tap `index`, which may be traced, reads for each output along one axis."""
    start, length = index * span.dilation, (span.output - 1) * span.stride + 1
    if isinstance(index, int):
        return lax.slice_in_dim(padded, start, start + length, span.stride, axis)
    return lax.slice_in_dim(lax.dynamic_slice_in_dim(padded, start, length, axis), 0, length, span.stride, axis)


def taps(padded: Any, span: Span, axis: int) -> list[Any]:
    """`tap` for each position of the kernel along one axis."""
    return [tap(padded, span, index, axis) for index in range(span.kernel)]
