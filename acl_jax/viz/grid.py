"""Labelled grids of cells. A long axis is drawn only near its landmarks, so a grid's cost does not grow with it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Rectangle

from acl_jax.core.errors import ValidationError, is_integer, is_sequence
from acl_jax.viz.page import CHARACTER, FAINT_INK, INK, NORMAL, WHITE, Margins, Panel, write

Indices: TypeAlias = list[int | None]  # None stands for a run that is left out.
Box: TypeAlias = tuple[range, range]  # Rows and columns.

_CELL, _LINE = 0.26, 0.14


class Cell(NamedTuple):
    colour: str
    text: str = ""


class Axis(NamedTuple):
    label: str
    indices: Indices


def visible(whole: range, landmarks: Iterable[int] = (), limit: int = 22) -> Indices:
    """All of `whole` if it is short; otherwise its ends and the landmarks, with the neighbours that `limit` allows."""
    if len(whole) <= limit:
        return list(whole)
    kept = {index for index in (whole[0], whole[-1], *landmarks) if index in whole}
    while True:
        wider = {index + step for index in kept for step in (-1, 0, 1) if index + step in whole}
        if len(_with_gaps(wider)) > limit:
            return _with_gaps(kept)
        kept = wider


def edges(*ranges: range) -> list[int]:
    """The indices on both sides of each end of these ranges."""
    return [index for span in ranges for index in (span.start - 1, span.start, span.stop - 1, span.stop)]


def is_inside(box: Box, row: int, column: int) -> bool:
    return row in box[0] and column in box[1]


def checked_position(at: object, shape: Sequence[int]) -> tuple[int, ...]:
    """The argument `at` as an index into `shape`; by default the first."""
    if at is None:
        return (0,) * len(shape)
    index = (at,) if is_integer(at) else at
    if is_sequence(index, len(shape)) and all(is_integer(i) and 0 <= i < n for i, n in zip(index, shape, strict=True)):
        return tuple(map(int, index))
    raise ValidationError(f"at must be an index into the shape {tuple(shape)}, counted from 0; got {at!r}")


def number(value: Any) -> str:
    """A stored value in few characters; an integer in full."""
    is_short_integer = float(value).is_integer() and abs(float(value)) < 1e6
    return str(int(value)) if value.dtype.kind in "biu" or is_short_integer else f"{float(value):.3g}"


def grid(title: str, rows: Axis, columns: Axis, cell: Callable[[int, int], Cell], box: Box | None = None) -> Panel:
    """A cell for each row and column, as large as the longest text needs, with an outline around `box`."""
    cells = [[_cell_or_gap(cell, row, column) for column in columns.indices] for row in rows.indices]
    texts = [entry.text.splitlines() for line in cells for entry in line]
    words = [word for text in texts for word in text] + _tick_labels(columns)
    cell_width = max(_CELL, 0.08 + CHARACTER * max(map(len, words), default=0))
    cell_height = max(_CELL, 0.08 + _LINE * max(map(len, texts), default=0))

    def draw(axes: Axes) -> None:
        if texts:
            colours = [[to_rgb(entry.colour) for entry in line] for line in cells]
            axes.pcolormesh(colours, edgecolors=WHITE, linewidth=0.8)
        for y, line in enumerate(cells):
            for x, entry in enumerate(line):
                if entry.text:
                    write(axes, x + 0.5, y + 0.53, entry.text)
        if box:
            _outline(axes, _places(rows, box[0]), _places(columns, box[1]))
        axes.set(xlim=(0, across), ylim=(down, 0), frame_on=False)
        axes.set_title(title, loc="left", size=NORMAL, color=INK)
        for side, axis in ((axes.xaxis, columns), (axes.yaxis, rows)):
            side.set_ticks([place + 0.5 for place in range(len(axis.indices))], _tick_labels(axis))
            side.set_label_text(axis.label, size=NORMAL, color=FAINT_INK)

    across, down = max(1, len(columns.indices)), max(1, len(rows.indices))
    width = across * cell_width
    left = 0.4 + CHARACTER * max(map(len, _tick_labels(rows)), default=0)
    return Panel(draw, width, down * cell_height, Margins(left, right=0.15 + max(0, len(title) * CHARACTER - width)))


def _with_gaps(kept: set[int]) -> Indices:
    indices: Indices = []
    for index in sorted(kept):
        if indices and index - 1 not in kept:
            indices.append(index - 1 if index - 2 in kept else None)  # Dots for one index would save nothing.
        indices.append(index)
    return indices


def _cell_or_gap(cell: Callable[[int, int], Cell], row: int | None, column: int | None) -> Cell:
    if row is None:
        return Cell(WHITE, "" if column is None else "⋮")
    return Cell(WHITE, "⋯") if column is None else cell(row, column)


def _tick_labels(axis: Axis) -> list[str]:
    return ["" if index is None else str(index) for index in axis.indices]


def _places(axis: Axis, span: range) -> list[int]:
    return [place for place, index in enumerate(axis.indices) if index is not None and index in span]


def _outline(axes: Axes, down: list[int], across: list[int]) -> None:
    if down and across:
        size = across[-1] + 1 - across[0], down[-1] + 1 - down[0]
        axes.add_patch(Rectangle((across[0], down[0]), *size, fill=False, ec=INK, lw=1.6, clip_on=False))
