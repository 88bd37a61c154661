"""What one output pixel of a convolution reads: its im2col row, its clamped offsets, or its clipped kernel."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.kernels.clamped import clamped_offsets
from acl_jax.kernels.im2col import column_order
from acl_jax.ops.convolution import Convolution
from acl_jax.viz import page
from acl_jax.viz.grid import Axis, Box, Cell, edges, grid, is_inside, number, visible
from acl_jax.viz.page import BLUE, GREY, ORANGE, PALE_BLUE, PALE_ORANGE, Above, Beside, Layout, Panel

Position = tuple[int, ...]
Picture = tuple[Layout, dict[str, str]]  # With its legend.

_CHANNEL_COLOURS = ((PALE_BLUE, BLUE), (page.PALE_GREEN, page.GREEN), (page.PALE_PURPLE, page.PURPLE))
_OTHER_CHANNELS = ("#eef0f2", "#bfc5cc")
_MOST_TAPS_LISTED = 9


def im2col_matrix(layer: Convolution, image: np.ndarray | None, at: Position) -> Picture:
    """The matrix of one image [H, W, C] beside its first channels. Without one, cells hold their pixel's number."""
    geometry, channels = layer.geometry, layer.input_channels
    order = column_order(layer.layout)
    column_shape = layouts.convert_shape((*geometry.kernel, channels), "HWI", order)
    chosen_row, read = at[0] * geometry.output[1] + at[1], _reads(geometry, at)

    def entry(y: int, x: int, channel: int, is_chosen: bool) -> Cell:
        if not is_inside(_pixels(geometry), y, x):
            return Cell(ORANGE if is_chosen else PALE_ORANGE, "" if image is None else str(layer.x.zero_point))
        shades = _CHANNEL_COLOURS[channel] if channel < len(_CHANNEL_COLOURS) else _OTHER_CHANNELS
        return Cell(shades[is_chosen], str(y * geometry.size[1] + x) if image is None else number(image[y, x, channel]))

    def pixel(channel: int, y: int, x: int) -> Cell:
        return entry(y, x, channel, is_inside(read, y, x))

    def element(row: int, column: int) -> Cell:
        down, across, channel = layouts.convert_shape(np.unravel_index(column, column_shape), order, "HWI")
        rows, columns = _reads(geometry, divmod(row, geometry.output[1]))
        return entry(rows[down], columns[across], int(channel), row == chosen_row)

    shown = range(min(channels, len(_CHANNEL_COLOURS)))
    images = Above(_image(f"channel {channel}", geometry, read, partial(pixel, channel), limit=8) for channel in shown)
    count, depth = int(np.prod(geometry.output)), int(np.prod(column_shape))
    names = {"H": "kernel row", "W": "kernel column", "I": "channel"}
    matrix = grid(
        f"the im2col matrix, {count:,} x {depth:,}: " + ("pixel numbers" if image is None else "values"),
        Axis("output pixel", visible(range(count), [chosen_row], limit=25)),
        Axis(", then ".join(names[letter] for letter in order), visible(range(depth), limit=27 if count < 99 else 19)),
        element,
        (range(chosen_row, chosen_row + 1), range(depth)),
    )
    legend = {f"channel {channel}": _CHANNEL_COLOURS[channel][1] for channel in shown}
    if channels > len(shown):
        legend["other channels"] = _OTHER_CHANNELS[1]
    if geometry.is_padded:
        legend["padding: real zero"] = ORANGE
    return Beside((images, matrix)), legend


def clamped_taps(geometry: Geometry, x: TensorInfo, at: Position) -> Picture:
    """Where the taps point in the image, beside where their offsets land in the buffer of one sample."""
    offsets = np.asarray(jax.jit(lambda: clamped_offsets(x, geometry)[at])())
    sizes = dict(zip(layouts.NHWC, x.buffer_shape, strict=True))
    landed = defaultdict(list)
    for tap, offset in enumerate(offsets.ravel().tolist()):
        landed[divmod(offset // sizes["C"], sizes["W"])].append(tap)

    def cell(row: int, column: int) -> Cell:
        shades = (PALE_BLUE, BLUE) if is_inside(_pixels(geometry), row, column) else (GREY, ORANGE)
        taps = landed.get((row, column), [])
        return Cell(shades[bool(taps)], _listed(taps))

    hit_rows, hit_columns = zip(*landed, strict=True)
    rows, columns = _pixels(geometry)
    in_memory = range(-x.memory_padding.top, len(columns) + x.memory_padding.bottom)
    buffer = grid(
        "where their offsets land",
        Axis("height", visible(rows, hit_rows, limit=14)),
        Axis("width", visible(in_memory, [*hit_columns, *edges(columns)], limit=14)),
        cell,
    )
    legend = {"tap on a pixel": BLUE, "tap outside: reads real zero": ORANGE, "padding: not stored": PALE_ORANGE}
    return Beside((_taps("where the taps point", geometry, at, ORANGE), buffer)), legend | {"memory padding": GREY}


def clipped_kernel(geometry: Geometry, at: Position) -> Picture:
    """The taps that are left when the kernel is clipped to the image."""
    legend = {"tap on a pixel": BLUE, "tap outside: skipped": GREY, "padding: not stored": PALE_ORANGE}
    return _taps("the kernel, clipped to the image", geometry, at, GREY), legend


def _pixels(geometry: Geometry) -> Box:
    return range(geometry.size[0]), range(geometry.size[1])


def _reads(geometry: Geometry, output: Position) -> Box:
    """The input rows and columns under the kernel."""
    firsts = [index * span.stride - span.before for index, span in zip(output, geometry.spans, strict=True)]
    rows, columns = (
        range(first, first + span.reach, span.dilation) for first, span in zip(firsts, geometry.spans, strict=True)
    )
    return rows, columns


def _image(title: str, geometry: Geometry, read: Box, cell: Callable[[int, int], Cell], limit: int) -> Panel:
    rows, columns = (
        Axis(name, visible(range(-span.before, span.size + span.after), [0, span.size - 1, *taps[:7], taps[-1]], limit))
        for name, span, taps in zip(("height", "width"), geometry.spans, read, strict=True)
    )
    return grid(title, rows, columns, cell, read)


def _taps(title: str, geometry: Geometry, at: Position, outside: str) -> Panel:
    read = rows, columns = _reads(geometry, at)

    def cell(y: int, x: int) -> Cell:
        shades = (PALE_BLUE, BLUE) if is_inside(_pixels(geometry), y, x) else (PALE_ORANGE, outside)
        if not is_inside(read, y, x):
            return Cell(shades[0])
        return Cell(shades[1], str(rows.index(y) * len(columns) + columns.index(x)))

    return _image(title, geometry, read, cell, limit=14)


def _listed(taps: Sequence[int]) -> str:
    if len(taps) > _MOST_TAPS_LISTED:
        return f"{len(taps)}\ntaps"
    return "\n".join(" ".join(map(str, taps[first : first + 3])) for first in range(0, len(taps), 3))
