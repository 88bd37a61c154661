"""Direct convolution: dot products straight from the image, with no im2col matrix.

Images and weights [KH, KW, C/groups, O] come in the accumulators' type with their zero points removed, so a tap
outside the image adds nothing. The NHWC forms leave such taps out; the NCHW form reads them from a border.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import groupby
from operator import add
from typing import Any

import jax.numpy as jnp
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry, Span
from acl_jax.core.layout import NCHW, NHWC
from acl_jax.kernels.taps import tap

_ROWS, _COLS, _CHANNELS = (layouts.axis(NHWC, letter) for letter in "HWC")


def direct_per_pixel(x: Any, weights: Any, geometry: Geometry, precision: Any = None) -> Any:
    """NHWC. A dot product over the channels for each tap, for just the outputs where that tap is inside."""
    cols = geometry.spans[1]
    segments = [(_outputs_inside(cols, col), range(col, col + 1)) for col in range(cols.kernel)]
    return _clipped(x, weights, geometry, segments, precision)


def direct_flat_row(x: Any, weights: Any, geometry: Geometry, precision: Any = None) -> Any:
    """NHWC. One dot product for all that is left of a kernel row, whose pixels lie end to end in memory."""
    return _clipped(x, weights, geometry, list(_alike_outputs(geometry.spans[1])), precision)


def direct_bordered(bordered: Any, weights: Any, geometry: Geometry, precision: Any = None) -> Any:
    """NCHW, for an image with the convolution's padding around it. No tap is checked against the edges."""
    rows, cols = geometry.spans
    pixels = layouts.convert(bordered, NCHW, NHWC)
    terms = (
        _dot([tap(tap(pixels, rows, row, _ROWS), cols, col, _COLS)], weights[row, col : col + 1], precision)
        for row, col in geometry.taps()
    )
    return layouts.convert(reduce(add, terms), NHWC, NCHW)


def _clipped(x: Any, weights: Any, geometry: Geometry, segments: list[tuple[range, range]], precision: Any) -> Any:
    """Sum over kernel rows and `segments`: pairs of some output columns, and taps that are inside for all of them."""
    rows, cols = geometry.spans
    # Zeros that are shaped from x keep its sharding.
    total = jnp.broadcast_to(jnp.zeros_like(x[:, :1, :1, :1]), (x.shape[0], *geometry.output, weights.shape[-1]))
    for row in range(rows.kernel):
        output_rows = _outputs_inside(rows, row)
        for output_cols, taps in segments:
            if not (output_rows and output_cols and taps):
                continue
            lines = _read(x, rows, row, output_rows, _ROWS)
            pixels = [_read(lines, cols, col, output_cols, _COLS) for col in taps]
            product = _dot(pixels, weights[row, taps.start : taps.stop], precision)
            corner = layouts.arrange(NHWC, 0, H=output_rows.start, W=output_cols.start)
            so_far = total[:, output_rows.start : output_rows.stop, output_cols.start : output_cols.stop]
            total = lax.dynamic_update_slice(total, so_far + product, corner)
    return total


def _dot(pixels: list[Any], weights: Any, precision: Any) -> Any:
    """T images [N, H, W, C] times weights [T, C/groups, O]."""
    count, per_group, outputs = weights.shape
    *positions, channels = pixels[0].shape
    groups = channels // per_group
    # XLA's GPU compiler aborts on some slices that it fuses into a product.
    flat = jnp.concatenate(lax.optimization_barrier(pixels), axis=_CHANNELS)
    if groups == 1:
        return jnp.matmul(flat, weights.reshape(-1, outputs), precision=precision)
    by_group = flat.reshape(*positions, count, groups, per_group), weights.reshape(count, per_group, groups, -1)
    return jnp.einsum("nhwtgi,tigo->nhwgo", *by_group, precision=precision).reshape(*positions, outputs)


def _input_index(span: Span, output: int, index: int) -> int:
    return output * span.stride - span.before + index * span.dilation


def _read(x: Any, span: Span, index: int, outputs: range, axis: int) -> Any:
    first, last = (_input_index(span, output, index) for output in (outputs[0], outputs[-1]))
    return lax.slice_in_dim(x, first, last + 1, span.stride, axis)


def _outputs_inside(span: Span, index: int) -> range:
    """The outputs for which tap `index` lands on the image."""
    first = _input_index(span, 0, index)
    return range(max(0, -(first // span.stride)), min(span.output, (span.size - 1 - first) // span.stride + 1))


def _alike_outputs(span: Span) -> Iterator[tuple[range, range]]:
    """Runs of outputs that keep the same taps, with those taps: a few at each edge, and one for the interior."""

    def surviving(output: int) -> range:
        first = _input_index(span, output, 0)
        return range(max(0, -(first // span.dilation)), min(span.kernel, (span.size - 1 - first) // span.dilation + 1))

    for taps, run in groupby(range(span.output), surviving):
        outputs = list(run)
        yield range(outputs[0], outputs[-1] + 1), taps
