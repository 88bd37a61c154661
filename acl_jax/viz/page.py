"""Laying panels out. Every length is in inches, so text has the same size whatever is drawn."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from acl_jax.viz.notebook import NotebookFigure

INK, FAINT_INK, WHITE = "#1f2933", "#66727f", "#ffffff"
BLUE, PALE_BLUE = "#8fc1ea", "#e1eefa"
GREEN, PALE_GREEN = "#8fd3b0", "#e0f4e9"
PURPLE, PALE_PURPLE = "#c3aee8", "#eee8f9"
ORANGE, PALE_ORANGE = "#f8bd68", "#fdeed6"
GREY, RED = "#dcdfe3", "#ee7b72"

SMALL, NORMAL, LARGE = 8, 9, 12  # Points.
CHARACTER = 0.075  # A generous mean width at the normal size.
_LINE, _MARGIN, _NARROWEST = 0.19, 0.15, 6.0


class Margins(NamedTuple):
    """Room around the axes for their title, ticks and labels."""

    left: float = 0.65
    right: float = 0.15
    top: float = 0.35
    bottom: float = 0.55


NO_MARGINS = Margins(0, 0, 0, 0)


@dataclass(frozen=True)
class Panel:
    """One set of axes, and what draws on them."""

    draw: Callable[[Axes], None]
    width: float
    height: float
    margins: Margins = field(default_factory=Margins)


class Beside(tuple["Layout", ...]):
    """Parts from left to right."""


class Above(tuple["Layout", ...]):
    """Parts from top to bottom."""


Layout: TypeAlias = Panel | Beside | Above


@dataclass(frozen=True)
class Page:
    """A title, lines of notes, the panels, and what each colour means."""

    title: str
    notes: Sequence[str]
    layout: Layout
    legend: Mapping[str, str]

    def figure(self) -> NotebookFigure:
        body_width, body_height = _size(self.layout)
        width = max(body_width, _NARROWEST, len(self.title) * CHARACTER * LARGE / NORMAL) + 2 * _MARGIN
        lines = [line for note in self.notes for line in textwrap.wrap(note, int(width / CHARACTER))]
        entry_width = 0.6 + CHARACTER * max(map(len, self.legend), default=0)
        columns = max(1, int(width / entry_width))
        head, foot = 0.5 + _LINE * len(lines), _MARGIN + _LINE * -(-len(self.legend) // columns)
        height = head + body_height + foot

        figure = NotebookFigure(figsize=(width, height))
        left = _MARGIN / width
        figure.suptitle(self.title, x=left, y=1 - 0.12 / height, ha="left", size=LARGE, color=INK, parse_math=False)
        for index, line in enumerate(lines):
            top = 1 - (0.4 + index * _LINE) / height
            figure.text(left, top, line, va="top", size=NORMAL, color=FAINT_INK, parse_math=False)
        _place(figure, self.layout, _MARGIN, height - head)
        if self.legend:
            keys = [Patch(fc=colour, ec=FAINT_INK, lw=0.5, label=label) for label, colour in self.legend.items()]
            figure.legend(handles=keys, loc="lower left", ncols=columns, frameon=False, fontsize=NORMAL)
        return figure


def write(axes: Axes, x: float, y: float, text: str, **style: Any) -> None:
    """Plain text: a `$` in it starts no formula."""
    defaults: dict[str, Any] = {"ha": "center", "va": "center", "size": SMALL, "color": INK}
    axes.text(x, y, text, parse_math=False, **defaults | style)


def _size(layout: Layout) -> tuple[float, float]:
    if isinstance(layout, Panel):
        left, right, top, bottom = layout.margins
        return left + layout.width + right, top + layout.height + bottom
    widths, heights = zip(*map(_size, layout), strict=True)
    return (sum(widths), max(heights)) if isinstance(layout, Beside) else (max(widths), sum(heights))


def _place(figure: NotebookFigure, layout: Layout, left: float, top: float) -> None:
    if isinstance(layout, Panel):
        width, height = figure.get_size_inches()
        x, y = left + layout.margins.left, top - layout.margins.top - layout.height
        axes = figure.add_axes((x / width, y / height, layout.width / width, layout.height / height))
        axes.tick_params(labelsize=SMALL, labelcolor=FAINT_INK, length=0)
        layout.draw(axes)
        return
    for part in layout:
        _place(figure, part, left, top)
        across, down = _size(part)
        left, top = (left + across, top) if isinstance(layout, Beside) else (left, top - down)
