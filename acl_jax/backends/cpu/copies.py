"""The forms of nodes that only move values, of any type. Each is a few copies from one view to another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, product

import numpy as np

from acl_jax.backends.cpu.elementwise import table_of
from acl_jax.backends.cpu.form import Describe, Form, Site
from acl_jax.codegen.kernels.elementwise import Operand
from acl_jax.codegen.kernels.views import View, assign, gather, temporary
from acl_jax.codegen.schedule import Planner
from acl_jax.core import layout as layouts
from acl_jax.core.tensor import stored_value
from acl_jax.graph.checks import distinct_axes
from acl_jax.graph.kinds.images import image_layout
from acl_jax.graph.opdef import Context
from acl_jax.ops.layer import EIGHT_BIT_TYPES

_MOST_BLOCK_PLACES = 256  # Each is a phase.


def _viewed(view: Callable[[Operand], View], shape: Sequence[int] | None = None) -> Form:
    """Of a node whose output has the elements of a view of x, repeated to fill `shape` if there is one."""

    def describe(plan: Planner, operands: Sequence[Operand], out: Operand) -> None:
        source = view(operands[0])
        assign(plan, View.of(out, source.shape[1:] if shape is None else shape), source)

    return Form(describe)


def _transpose(site: Site) -> Form:
    return _viewed(lambda x: View.of(x).transposed([axis % site.x.ndim for axis in site.option("axes")]))


def _slice(site: Site) -> Form:
    steps = site.option("step")
    slices = list(map(slice, site.option("start"), site.option("stop"), [1] * site.x.ndim if steps is None else steps))
    return _viewed(lambda x: View.of(x).sliced(slices))


def _flip(site: Site) -> Form:
    axes = distinct_axes(site.option("axes"), site.x)
    return _viewed(lambda x: View.of(x).sliced([slice(None, None, -1 if a in axes else 1) for a in range(site.x.ndim)]))


def _tile(site: Site) -> Form:
    pairs = [(whole // size, size) for whole, size in zip(site.output.shape, site.x.shape, strict=True)]
    once = [length for _, size in pairs for length in (1, size)]
    return _viewed(lambda x: View.of(x, once), [length for pair in pairs for length in pair])


def _broadcast(site: Site) -> Form:
    shape = site.output.shape
    return _viewed(lambda x: View.of(x, (*[1] * (len(shape) - site.x.ndim), *site.x.shape)), shape)


def _regroup(site: Site) -> Form:
    """Between an image and the one that has a block of its pixels in each pixel."""
    layout, block, to_depth = image_layout(site.x), int(site.option("block")), site.node.kind == "space_to_depth"
    images, rows, columns, depth = layouts.convert_shape((site.output if to_depth else site.x).shape, layout, "NHWC")
    sizes = {"n": images, "h": rows, "w": columns, "y": block, "x": block, "c": depth // block**2}
    wide, deep = (
        "".join(dict(zip("NHWC", parts, strict=True))[letter] for letter in layout)
        for parts in (("n", "hy", "wx", "c"), ("n", "h", "w", "yxc"))
    )
    before, after = (wide, deep) if to_depth else (deep, wide)
    return _viewed(lambda x: View.of(x, [sizes[axis] for axis in before]).transposed([*map(before.index, after)]))


def _split(site: Site) -> Form:
    axis, is_unstack = site.option("axis", 0) % site.x.ndim, site.node.kind == "unstack"

    def describe(plan: Planner, operands: Sequence[Operand], *parts: Operand) -> None:
        lengths = [1 if is_unstack else part.shape[axis + 1] for part in parts]
        for part, length, end in zip(parts, lengths, accumulate(lengths), strict=True):
            source = View.of(operands[0]).along(axis, end - length, end)
            assign(plan, View.of(part, source.shape[1:]), source)

    return Form(describe)


def _concatenate(site: Site) -> Form:
    axis, is_stack = site.option("axis", 0) % site.output.ndim, site.node.kind == "stack"
    rescalings = [None if is_stack else _rescaling(site, index) for index in range(len(site.inputs))]

    def describe(plan: Planner, parts: Sequence[Operand], out: Operand) -> None:
        lengths = [1 if is_stack else part.shape[axis + 1] for part in parts]
        for part, rescale, length, end in zip(parts, rescalings, lengths, accumulate(lengths), strict=True):
            if rescale:
                stored, part = part, temporary(plan, part.shape[1:], part.dtype)
                rescale(plan, [stored], part)
            target = View.of(out).along(axis, end - length, end)
            assign(plan, target, View.of(part, target.shape[1:]))

    return Form(describe)


def _rescaling(site: Site, index: int) -> Describe | None:
    """What a concatenation makes of one part's values, tabulated from its definition."""
    part, context = site.inputs[index], Context(site.output.quant, site.rounding)
    if part.dtype not in EIGHT_BIT_TYPES or part.quant == site.output.quant:
        return None
    return table_of(site.node.op(context, replace(part, shape=(256,), layout=None), axis=0).run, part.dtype, 1)


def _fill(plan: Planner, target: View, value: np.ndarray) -> None:
    row = plan.constant(np.full(target.shape[-1], value))
    assign(plan, target, View.of(Operand(row, (*[1] * (len(target.shape) - 1), target.shape[-1]), value.dtype)))


def _pad(site: Site) -> Form:
    mode, value = site.option("mode", "constant"), site.option("value")
    widths = [np.resize(pair, 2).tolist() for pair in site.option("widths")]
    inside = [slice(before, before + size) for (before, _), size in zip(widths, site.x.shape, strict=True)]
    skip = int(mode == "reflect")  # It does not repeat the edge.

    def describe(plan: Planner, operands: Sequence[Operand], out: Operand) -> None:
        assign(plan, View.of(out).sliced(inside), View.of(operands[0]))
        for axis in reversed(range(len(widths))):
            # The axes after this one are complete, so their margins are mirrored along with the rest.
            part = View.of(out).sliced([*inside[:axis], *[slice(None)] * (len(widths) - axis)])
            (before, after), start, end = widths[axis], inside[axis].start, inside[axis].stop
            for margin, first, width in ((0, start + skip, before), (end, end - skip - after, after)):
                target = part.along(axis, margin, margin + width)
                if mode == "constant":
                    fill = site.output.zero_point if value is None else value
                    _fill(plan, target, np.asarray(stored_value("value", fill, out.dtype), out.dtype))
                else:
                    assign(plan, target, part.along(axis, first, first + width).along(axis, None, None, -1))

    return Form(describe)


def _blocks(site: Site) -> Form | None:
    """Between an image and the batch that has a sample for each place in a block of its pixels."""
    to_batch, block = site.node.kind == "space_to_batch", [int(size) for size in site.option("block")]
    if math.prod(block) > _MOST_BLOCK_PLACES:
        return None
    widths = site.option("padding" if to_batch else "crops")
    befores = [0] * len(block) if widths is None else [int(np.ravel(pair)[0]) for pair in widths]
    zero = 0 if site.rounding.name == "tflite_micro" else site.output.zero_point  # It pads with stored zeros.

    def describe(plan: Planner, operands: Sequence[Operand], out: Operand) -> None:
        image, batch = map(View.of, (operands[0], out) if to_batch else (out, operands[0]))
        if to_batch and site.output.size > site.x.size:
            _fill(plan, batch, np.array(zero, out.dtype))
        for index, place in enumerate(product(*map(range, block))):
            pixels, sample = image, batch.along(0, index * image.shape[1], (index + 1) * image.shape[1])
            for axis, (offset, step, before) in enumerate(zip(place, block, befores, strict=True), start=1):
                skipped, first = divmod(offset - before, step)
                pixels = pixels.along(axis, first, None, step)
                sample = sample.along(axis, -skipped, pixels.shape[axis + 1] - skipped)
            assign(plan, *((sample, pixels) if to_batch else (pixels, sample)))

    return Form(describe)


def _gather(site: Site) -> Form | None:
    (x, indices), axis = site.inputs, site.option("axis", 0) % site.x.ndim
    known = site.graph.constants.get(site.node.inputs[1] or 0)
    is_int32 = indices.dtype == np.int32 or (known is not None and (known == known.astype(np.int32)).all())
    if site.option("batch_dims", 0) or not is_int32:
        return None
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])

    def describe(plan: Planner, operands: Sequence[Operand], out: Operand) -> None:
        gather(plan, View.of(operands[0], shape), View.of(operands[1], [indices.size]), out.address)

    return Form(describe)


def _if_held(form: Callable[[Site], Form | None], site: Site) -> Form | None:
    """Without x64, JAX does not hold 64-bit values as the graph describes them."""
    has_empty_output = not all(site.graph.tensors[tensor].size for tensor in site.node.outputs)
    is_wide = site.x.dtype.itemsize > 4 and site.x.dtype != np.complex64
    return None if is_wide or has_empty_output else form(site)


_FORMS: dict[str, Callable[[Site], Form | None]] = {
    "batch_to_space": _blocks,
    "broadcast_to": _broadcast,
    "concatenate": _concatenate,
    "depth_to_space": _regroup,
    "flip": _flip,
    "gather": _gather,
    "identity": lambda site: Form(None),
    "pad": _pad,
    "reshape": lambda site: Form(None),
    "slice": _slice,
    "space_to_batch": _blocks,
    "space_to_depth": _regroup,
    "split": _split,
    "stack": _concatenate,
    "tile": _tile,
    "transpose": _transpose,
    "unstack": _split,
}
FORMS = {kind: partial(_if_held, form) for kind, form in _FORMS.items()}
