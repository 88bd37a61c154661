"""A window's iterations, and the footprint that they leave on each tensor."""

from collections.abc import Sequence

from acl_jax.core.access import AccessPattern, update_window_and_padding
from acl_jax.core.window import Dimension, Window
from acl_jax.viz.buffers import axis_names, grown, plane
from acl_jax.viz.grid import Axis, Box, Cell, checked_position, edges, grid, is_inside, visible
from acl_jax.viz.page import BLUE, GREEN, GREY, ORANGE, PALE_BLUE, PALE_GREEN, RED, WHITE, Above, Beside, Page, Panel

_FOOTPRINT_COLOURS = {
    "elements touched": BLUE,
    "elements not touched": PALE_BLUE,
    "memory padding touched": ORANGE,
    "spare memory padding": GREY,
    "outside the allocation": RED,
}


def describe(window: Window, *patterns: AccessPattern, at: int | Sequence[int] | None = None) -> Page:
    update = update_window_and_padding(window, *patterns)
    count = window[0].iterations * window[1].iterations
    planes = "" if window.iterations == count else f" The {count:,} of one plane are drawn."
    notes = [f"{window.iterations:,} iterations.{planes}"]
    if update.changed:
        notes.append(f"Insufficient Padding! Only {update.window} stays inside the allocations.")
    if not count:
        return Page(repr(window), notes, _iterations(window, None), {})
    (chosen,) = checked_position(count - 1 if at is None else at, (count,))
    notes.append(f"Iteration {chosen} is boxed.")
    layout, legend = footprints(window, patterns, divmod(chosen, window[0].iterations))
    return Page(repr(window), notes, layout, legend)


def footprints(
    window: Window, patterns: Sequence[AccessPattern], iteration: tuple[int, ...]
) -> tuple[Above, dict[str, str]]:
    """The panels and their legend, with a box around the iteration in this (row, column) of the window."""
    y, x = (window[side].positions[index] for side, index in zip((1, 0), iteration, strict=True))
    alone = Window((x, x + window[0].step, window[0].step), (y, y + window[1].step, window[1].step))
    used: set[str] = set()
    panels = [_iterations(window, alone), *(_footprint(pattern, window, alone, used) for pattern in patterns)]
    layout = Above(Beside(panels[first : first + 2]) for first in range(0, len(panels), 2))
    return layout, {label: colour for label, colour in _FOOTPRINT_COLOURS.items() if colour in used}


def _covered(dimension: Dimension) -> range:
    return range(dimension.start, dimension.start + dimension.iterations * max(1, dimension.step))


def _iterations(window: Window, alone: Window | None) -> Panel:
    across, down = window[0], window[1]
    box = None if alone is None else (_covered(alone[1]), _covered(alone[0]))

    def cell(y: int, x: int) -> Cell:
        row, below = divmod(y - down.start, max(1, down.step))
        column, beside = divmod(x - across.start, max(1, across.step))
        label = "" if below or beside else str(row * across.iterations + column)
        return Cell(PALE_GREEN if (row + column) % 2 else GREEN, label)

    rows, columns = (
        Axis(name, visible(_covered(dimension), edges(box[side]) if box else ()))
        for side, (name, dimension) in enumerate((("y", down), ("x", across)))
    )
    return grid("the window's iterations, in order", rows, columns, cell, box)


def _touched(pattern: AccessPattern, window: Window) -> Box:
    along_x, along_y = pattern.footprint(window)
    return range(*along_y), range(*along_x)


def _footprint(pattern: AccessPattern, window: Window, alone: Window, used: set[str]) -> Panel:
    """It adds the colours that it draws with to `used`."""
    touched, box, info = _touched(pattern, window), _touched(pattern, alone), pattern.info
    elements = allocation = touched
    if info is not None:
        if info.resizable:
            info = info.extend_padding(pattern.needed_padding(window))
        elements, allocation = plane(info), grown(plane(info), info.memory_padding)

    def cell(y: int, x: int) -> Cell:
        zones = ((elements, BLUE, PALE_BLUE), (allocation, ORANGE, GREY))
        if_touched, if_not = next((zone[1:] for zone in zones if is_inside(zone[0], y, x)), (RED, WHITE))
        colour = if_touched if is_inside(touched, y, x) else if_not
        used.add(colour)
        return Cell(colour)

    def axis(side: int, name: str) -> Axis:
        spans = touched[side], allocation[side]
        whole = range(min(span.start for span in spans), max(span.stop for span in spans))
        return Axis(name, visible(whole, edges(*spans, elements[side], box[side])))

    down, across = axis_names(info) if info else ("y", "x")
    title = f"{type(pattern).__name__} footprint" + (f" on {info.summary()}" if info else "")
    return grid(title, axis(0, down), axis(1, across), cell, box)
