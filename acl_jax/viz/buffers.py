"""A tensor's buffer: its valid region, border and memory padding."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from acl_jax.core.errors import require
from acl_jax.core.tensor import Tensor
from acl_jax.core.tensor_info import NO_MEMORY_PADDING, PaddingSize, TensorInfo, check_padding_size
from acl_jax.core.window import ValidRegion
from acl_jax.viz.grid import Axis, Box, Cell, checked_position, edges, grid, is_inside, number, visible
from acl_jax.viz.page import BLUE, GREY, ORANGE, PALE_BLUE, Page

_AXIS_NAMES = {"H": "height", "W": "width", "C": "channel", "I": "input channel", "O": "output channel"}


def describe(
    tensor: Tensor | TensorInfo,
    *,
    border: PaddingSize | None = None,
    region: ValidRegion | None = None,
    at: int | Sequence[int] | None = None,
) -> Page:
    info = tensor.info if isinstance(tensor, Tensor) else tensor
    border = NO_MEMORY_PADDING if border is None else border
    check_padding_size("border", border)
    require(isinstance(region, ValidRegion | None), f"region must be a ValidRegion, got {type(region).__name__}")
    front = checked_position(at, info.shape[:-2])
    elements, allocation = plane(info), grown(plane(info), info.memory_padding)
    valid = elements if region is None else _box_of(region)
    zones = {"valid region": (valid, BLUE)}
    if border:
        zones["border"] = grown(valid, border), ORANGE
    if valid != elements:
        zones["undefined elements"] = elements, PALE_BLUE
    if info.memory_padding:
        zones["memory padding"] = allocation, GREY

    contents = _contents(tensor, front)
    first_byte = sum(index * stride for index, stride in zip(front, info.strides_in_bytes, strict=False))

    def cell(row: int, column: int) -> Cell:
        colour = next(colour for box, colour in zones.values() if is_inside(box, row, column))
        down, across = row - allocation[0].start, column - allocation[1].start
        if contents is not None:
            return Cell(colour, number(contents[down, across]))
        offset = first_byte + (down * len(allocation[1]) + across) * info.dtype.itemsize
        return Cell(colour, str(offset) if info.total_size else "")

    rows, columns = (
        Axis(name, visible(allocation[side], edges(*(box[side] for box, _ in zones.values()))))
        for side, name in enumerate(axis_names(info))
    )
    where = f" of [{', '.join(map(str, front))}, :, :]" if front else ""
    panel = grid(("byte offsets" if contents is None else "values") + where, rows, columns, cell)
    layout = f" {info.layout}" if info.layout else ""
    return Page(
        f"{info.summary()}{layout} in a buffer of {info.total_size:,} bytes",
        [f"Strides {info.strides_in_bytes} in bytes; the first element is at byte {info.offset_first_element}."],
        panel,
        {name: colour for name, (_, colour) in zones.items()},
    )


def plane(info: TensorInfo) -> Box:
    """The elements along the last two axes."""
    *_, height, width = (1, 1, *info.shape)
    return range(height), range(width)


def grown(box: Box, ring: PaddingSize) -> Box:
    rows, columns = box
    down = range(rows.start - ring.top, rows.stop + ring.bottom)
    return down, range(columns.start - ring.left, columns.stop + ring.right)


def axis_names(info: TensorInfo) -> tuple[str, str]:
    """Of the last two axes: by the layout if there is one, and otherwise as ACL names them."""
    if not info.layout:
        return "y", "x"
    down, across = (_AXIS_NAMES[letter] for letter in info.layout[-2:])
    return down, across


def concrete(name: str, array: Any) -> np.ndarray:
    require(not isinstance(array, jax.core.Tracer), f"{name} has no values while it is traced; draw it outside jit")
    return np.asarray(array)


def _box_of(region: ValidRegion) -> Box:
    (x, y, *_), (width, height, *_) = (*region.anchor, 0, 0), (*region.shape, 1, 1)
    return range(y, y + height), range(x, x + width)


def _contents(tensor: Tensor | TensorInfo, front: tuple[int, ...]) -> np.ndarray | None:
    if isinstance(tensor, TensorInfo) or not tensor.buffer.size:
        return None
    return np.atleast_2d(concrete("the tensor", tensor.buffer)[front])
