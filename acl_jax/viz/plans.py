"""A plan's steps, above a picture of how its method reads the input."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from acl_jax.core import layout as layouts
from acl_jax.core.access import Horizontal
from acl_jax.core.errors import require
from acl_jax.core.tensor import Operand, as_argument, elements, info_of
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.kernels.generic3x3 import input_access
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.plan import Plan
from acl_jax.viz import taps, windows
from acl_jax.viz.buffers import concrete
from acl_jax.viz.grid import checked_position
from acl_jax.viz.page import CHARACTER, FAINT_INK, GREY, NO_MARGINS, NORMAL, PALE_BLUE, Above, Page, Panel, write

_ARROW, _HEIGHT = 0.35, 0.85


def describe(plan: Plan, x: Operand | None = None, *, at: int | Sequence[int] | None = None) -> Page:
    layer = plan.layer
    title = f"{layer.name} by the method {plan.method!r}"
    notes = [f"Each step with its result. The workspace is {plan.workspace_bytes:,} bytes."]
    if x is not None:
        layer.applied_to(x)  # For its checks.
    if isinstance(layer, Convolution):
        pixel = checked_position(at, layer.geometry.output)
        if picture := _picture(plan, layer, x, pixel):
            notes.append(f"What output pixel {pixel} reads is boxed.")
            return Page(title, notes, Above((_steps(plan), picture[0])), picture[1])
    return Page(title, notes, _steps(plan), {})


def _picture(plan: Plan, layer: Convolution, x: Operand | None, pixel: tuple[int, ...]) -> taps.Picture | None:
    if "im2col" in plan.steps:
        return taps.im2col_matrix(layer, None if x is None else _first_image(x, layer.layout), pixel)
    if plan.method == "clamped":
        return taps.clamped_taps(layer.geometry, plan.inputs[0], pixel)
    if plan.method == "direct" and layer.layout == layouts.NHWC:
        return taps.clipped_kernel(layer.geometry, pixel)
    if plan.method == "generic3x3":
        step = plan.window[0].step
        patterns = input_access(plan.inputs[0], layer.geometry), Horizontal(plan.output, 0, step)
        return windows.footprints(plan.window, patterns, (pixel[0], pixel[1] // step))
    return None


def _first_image(x: Operand, layout: str) -> np.ndarray:
    images = layouts.convert(concrete("x", elements(as_argument(x))), layout, layouts.NHWC)
    require(len(images), "x must hold at least one image, got none")
    return images[0]


def _steps(plan: Plan) -> Panel:
    operands = [jax.ShapeDtypeStruct(info.shape, info.dtype) for info in plan.inputs]
    results = jax.eval_shape(plan.trace, *operands)
    boxes = [("x", _summary(plan.inputs[0])), *((name, _result(name, results[name])) for name in plan.steps)]
    widths = [0.2 + CHARACTER * max(len(name) * 1.1, *map(len, text.splitlines())) for name, text in boxes]
    total = sum(widths) + _ARROW * len(plan.steps)

    def draw(axes: Axes) -> None:
        left = 0.0
        for (name, text), width in zip(boxes, widths, strict=True):
            axes.add_patch(Rectangle((left, 0.1), width, 0.68, color=PALE_BLUE if left else GREY, lw=0))
            write(axes, left + width / 2, 0.64, name, size=NORMAL, weight="bold")
            write(axes, left + width / 2, 0.34, text)
            if left:
                write(axes, left - _ARROW / 2, 0.44, "→", size=14, color=FAINT_INK)
            left += width + _ARROW
        axes.set(xlim=(0, total), ylim=(0, _HEIGHT))
        axes.set_axis_off()

    return Panel(draw, total, _HEIGHT, NO_MARGINS)


def _result(step: str, result: Any) -> str:
    if isinstance(result, list):  # The phases of a transposed convolution.
        return f"{len(jax.tree.leaves(result))} arrays"
    return _summary(info_of(step, result))


def _summary(info: TensorInfo) -> str:
    return info.summary() + (f"\nin a buffer {list(info.buffer_shape)}" if info.memory_padding else "")
