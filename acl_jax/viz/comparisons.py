"""A comparison's error in each layer."""

import math
from collections.abc import Sequence
from functools import partial

from matplotlib.axes import Axes

from acl_jax.viz.page import BLUE, CHARACTER, FAINT_INK, GREY, NORMAL, RED, Above, Margins, Page, Panel, write
from acl_jax.workflows.comparison import Comparison, LayerDifference

_WIDTH, _HEIGHT, _MOST_LABELS = 7.5, 1.4, 36


def describe(report: Comparison) -> Page:
    title, *notes = repr(report).splitlines()
    layers = report.layers
    charts = {"values that\ndiffer, %": [100 * layer.mismatches / max(1, layer.size) for layer in layers]}
    for in_real_units, unit in ((False, "stored"), (True, "real")):  # The two have no common scale.
        if any(layer.in_real_units == in_real_units for layer in layers):
            errors = [layer.max_abs if layer.in_real_units == in_real_units else 0 for layer in layers]
            charts[f"largest error,\n{unit} units"] = errors

    panels = []
    for position, (label, heights) in enumerate(charts.items(), start=1):
        is_last = position == len(charts)
        below = 0.45 + 0.7 * CHARACTER * max((len(_label(layer)) for layer in layers), default=0) if is_last else 0.1
        draw = partial(_bars, report, label, heights, is_last)
        panels.append(Panel(draw, _WIDTH, _HEIGHT, Margins(left=0.95, top=0.1, bottom=below)))
    return Page(title, notes, Above(panels), {} if report.ok else {"the first difference": RED, "other layers": BLUE})


def _label(layer: LayerDifference) -> str:
    return f"{layer.kind} {layer.index}"


def _bars(report: Comparison, label: str, heights: Sequence[float], with_names: bool, axes: Axes) -> None:
    places, first = range(len(heights)), report.first
    tallest = max(filter(math.isfinite, heights), default=0) or 1
    colours = [RED if layer is first else BLUE for layer in report.layers]
    points = min(24, max(1, 0.8 * 72 * _WIDTH / max(1, len(places))))
    drawn = [height if math.isfinite(height) else tallest for height in heights]
    axes.vlines(places, 0, drawn, colors=colours, linewidth=points)  # Thousands of `bar`s would take seconds.
    named = places[:: max(1, -(-len(places) // _MOST_LABELS))]
    for place in places:
        if not math.isfinite(heights[place]):
            write(axes, place, tallest / 2, str(heights[place]), rotation=90)
        if report.layers[place] is first:
            axes.plot(place, drawn[place] + 0.08 * tallest, "v", color=RED)  # Its bar is often too low to see.
    names = [_label(report.layers[place]) if with_names else "" for place in named]
    axes.set_xticks(named, names, rotation=50, ha="right", rotation_mode="anchor")
    axes.set(xlim=(-0.7, len(places) - 0.3), ylim=(0, 1.18 * tallest), axisbelow=True)
    axes.locator_params(axis="y", nbins=4, integer=True)
    axes.set_ylabel(label, size=NORMAL, color=FAINT_INK)
    axes.set_xlabel("layer" if with_names else "", size=NORMAL, color=FAINT_INK)
    axes.grid(axis="y", color=GREY, linewidth=0.6)
    axes.spines[["top", "right", "left"]].set_visible(False)
