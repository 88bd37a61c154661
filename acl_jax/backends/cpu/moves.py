"""The forms of nodes that only move values."""

from collections.abc import Callable, Sequence

import numpy as np

from acl_jax.backends.cpu.form import TYPES, Form, Site, for_each
from acl_jax.codegen.kernels import moves
from acl_jax.codegen.kernels.elementwise import Operand
from acl_jax.codegen.kernels.moves import Axis, strides
from acl_jax.codegen.schedule import Planner
from acl_jax.core.tensor import stored_value


def _transpose(site: Site) -> Form:
    x, order = site.x, [axis % site.x.ndim for axis in site.option("axes")]
    return for_each(1, lambda plan, source, out: moves.transpose(plan, source, out, x.shape, order, x.dtype.itemsize))


def _paste(plan: Planner, part: Operand, out: Operand, corner: Sequence[int], shape: Sequence[int]) -> None:
    """Copy `part`, broadcast to `shape`, into `out` at `corner`. Both have the samples' axis first."""
    itemsize = out.dtype.itemsize
    source = [step * (size > 1) for step, size in zip(strides(part.shape, itemsize), part.shape, strict=True)]
    target = strides(out.shape, itemsize)
    start = sum(index * step for index, step in zip(corner, target, strict=True))
    moves.copy(plan, part.address, out.address + start, list(map(Axis, shape, source, target)), itemsize)


def _pad(site: Site) -> Form | None:
    if site.option("mode", "constant") != "constant" or not site.x.ndim:
        return None
    value, widths = site.option("value"), np.array([(0, 0), *(np.resize(pair, 2) for pair in site.option("widths"))])
    fill = stored_value("value", site.output.zero_point if value is None else value, site.x.dtype)

    def describe(plan: Planner, operands: Sequence[Operand], out: Operand) -> None:
        row = Operand(
            plan.constant(np.full(out.shape[-1], fill, out.dtype)), (*[1] * site.x.ndim, out.shape[-1]), out.dtype
        )
        for axis, (before, after) in enumerate(widths.tolist()):
            for start, size in ((0, before), (out.shape[axis] - after, after)):
                corner = [start if index == axis else 0 for index in range(len(widths))]
                _paste(plan, row, out, corner, (*out.shape[:axis], size, *out.shape[axis + 1 :]))
        _paste(plan, operands[0], out, widths[:, 0].tolist(), operands[0].shape)

    return Form(describe)


def _concatenate(site: Site) -> Form | None:
    if any(part.quant != site.output.quant for part in site.inputs):
        return None
    axis = site.option("axis") % site.x.ndim + 1

    def describe(plan: Planner, parts: Sequence[Operand], out: Operand) -> None:
        corner = [0] * len(out.shape)
        for part in parts:
            _paste(plan, part, out, corner, (plan.samples, *part.shape[1:]))
            corner[axis] += part.shape[axis]

    return Form(describe)


def _if_held(form: Callable[[Site], Form | None]) -> Callable[[Site], Form | None]:
    """Without x64, JAX does not hold 64-bit values as the graph describes them."""
    return lambda site: form(site) if site.x.dtype in TYPES else None


FORMS = {
    "concatenate": _if_held(_concatenate),
    "pad": _if_held(_pad),
    "reshape": _if_held(lambda site: Form(None)),
    "transpose": _if_held(_transpose),
}
