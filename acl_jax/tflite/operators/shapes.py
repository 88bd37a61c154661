"""Translations of the operators that move values."""

from typing import NamedTuple

import numpy as np

from acl_jax.core.errors import ValidationError, axis_index, require
from acl_jax.graph.checks import distinct_axes
from acl_jax.tflite.operators.operator import Operator, Translation


def reshape(op: Operator) -> Translation:
    if op.has(1) and op.info(1).ndim == 1:
        return op.node(shape=op.value(1))
    shape = op.option("new_shape", ())
    return op.node(shape=() if shape == (0,) else shape)  # Old converters wrote a scalar's so.


def squeeze(op: Operator) -> Translation:
    x = op.info(0)
    axes = distinct_axes(op.option("squeeze_dims", ()), x) or [axis for axis in range(x.ndim) if x.shape[axis] == 1]
    require(all(x.shape[axis] == 1 for axis in axes), f"axes {axes} of {x.summary()} must have length 1")
    return op.node(shape=[size for axis, size in enumerate(x.shape) if axis not in axes])


def expand_dims(op: Operator) -> Translation:
    shape = op.info(0).shape
    axis = axis_index("axis", op.scalar(1), len(shape) + 1)
    return op.node(shape=(*shape[:axis], 1, *shape[axis:]))


def pad(op: Operator) -> Translation:
    fill = {"value": op.scalar(2)} if op.has(2) else {}
    if not fill and (op.info(0).quant is None) != (op.tensors.infos[op.record.outputs[0]].quant is None):
        fill = {"value": 0}  # LiteRT pads with the zero point only if both tensors have one.
    return op.node(**fill)


def mirror_pad(op: Operator) -> Translation:
    return op.node(mode=op.choice("mode", "MirrorPadMode").lower())


def select(op: Operator) -> Translation:
    return op.node(by_row=op.info(0).ndim == 1 and op.info(1).ndim > 1)


def split(op: Operator) -> Translation:
    x, parts = op.info(1), len(op.record.outputs)
    op.require_outputs(op.option("num_splits"))
    axis = axis_index("axis", op.scalar(0), x.ndim)
    return Translation([op.input(1)], {"sizes": [x.shape[axis] // parts] * parts, "axis": axis})


def unpack(op: Operator) -> Translation:
    axis = axis_index("axis", op.option("axis"), op.info(0).ndim)
    op.require_outputs(op.info(0).shape[axis])
    return op.node(axis=axis)


def gather(op: Operator) -> Translation:
    x = op.info(0)
    require_inside(op, x.shape[axis_index("axis", op.option("axis"), x.ndim)])
    return op.node()


def gather_nd(op: Operator) -> Translation:
    x, indices = op.info(0), op.info(1)
    if indices.ndim and indices.shape[-1] <= x.ndim:
        require_inside(op, x.shape[: indices.shape[-1]])
    return op.node()


def require_inside(op: Operator, sizes: int | tuple[int, ...], *, indices: int = 1, x: int = 0) -> None:
    """LiteRT fails on an index out of range. Here only a constant one can be refused; the others are clamped."""
    if (given := op.constant(indices)) is not None and (outside := (given < 0) | (given >= np.array(sizes))).any():
        raise ValidationError(f"its index {given[outside][0]} is out of range for {op.info(x).summary()}")


def slice_(op: Operator) -> Translation:
    shape = op.info(0).shape
    start, sizes = op.vector(1, len(shape)), op.vector(2, len(shape))
    stop = [length if size == -1 else first + size for first, size, length in zip(start, sizes, shape, strict=True)]
    fits = all(0 <= first <= last <= length for first, last, length in zip(start, stop, shape, strict=True))
    require(fits, f"a slice of size {sizes} from {start} does not fit in shape {shape}")
    return op.node(start=start, stop=stop)


class _Cut(NamedTuple):
    start: int | None = None
    stop: int | None = None
    step: int = 1


def strided_slice(op: Operator) -> Translation:
    """Entry i of the inputs, with bit i of each mask, is one item of a NumPy index: a slice, a number, None or ...."""
    x, begins = op.info(0), op.vector(1)
    ends, steps = op.vector(2, len(begins)), op.vector(3, len(begins))
    require(0 not in steps, f"no stride may be 0, got {steps}")
    ellipses, new_axes, shrunk, no_begin, no_end = (
        {entry for entry in range(len(begins)) if op.option(f"{name}_mask") >> entry & 1}
        for name in ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
    )
    unnamed = x.ndim - (len(begins) - len(ellipses | new_axes))
    require(len(ellipses) <= 1 and unnamed >= 0, f"an index of {len(begins)} items does not suit {x.summary()}")

    cuts: list[_Cut] = []
    shape: list[int] = []
    for entry, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if entry in ellipses:
            shape += x.shape[len(cuts) : len(cuts) + unnamed]
            cuts += [_Cut()] * unnamed
        elif entry in new_axes:
            shape.append(1)
        elif entry in shrunk:
            index = 0 if entry in no_begin else begin
            cuts.append(_Cut(index, index + 1 or None))
        else:
            stop = end + begin if op.flag("offset") else end
            cut = _Cut(None if entry in no_begin else begin, None if entry in no_end else stop, step)
            shape.append(len(range(x.shape[len(cuts)])[slice(*cut)]))
            cuts.append(cut)
    shape += x.shape[len(cuts) :]
    cuts += [_Cut()] * (x.ndim - len(cuts))
    return op.node(shape=shape, **{name: [getattr(cut, name) for cut in cuts] for name in _Cut._fields})
