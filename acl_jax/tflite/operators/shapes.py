"""Translations of the operators that move values."""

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
