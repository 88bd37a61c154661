"""A module for other input sizes than it was loaded with."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from acl_jax.core.errors import ModelError, UnsupportedError, ValidationError
from acl_jax.core.layout import joined_shape
from acl_jax.graph.ir import Graph, Module, Node, Shape
from acl_jax.graph.surgery import with_input_shapes
from acl_jax.model.inputs import takes_any_batch
from acl_jax.model.program import Program


def reshaped(module: Module, shapes: Sequence[Shape]) -> Module:
    try:
        if module.reshaped:
            return module.reshaped(shapes)
        return replace(module, main=with_input_shapes(module.main, shapes))
    except UnsupportedError:
        raise
    except (ModelError, ValidationError) as error:
        raise ValidationError(f"the model cannot take {', '.join(map(str, shapes))}: {error}") from None


def sample_shapes(module: Module, shapes: Sequence[Shape]) -> tuple[Shape, ...] | None:
    """Those of one sample, if these are a batch. None if they differ from the module's along an axis that is fixed."""
    infos = [module.main.tensors[tensor] for tensor in module.main.own_inputs]
    if list(map(len, shapes)) != [info.ndim for info in infos]:
        return None
    if takes_any_batch(infos) and all(shape[0] == shapes[0][0] for shape in shapes):
        shapes = [(1, *shape[1:]) for shape in shapes]
    is_allowed = all(
        size == info.shape[axis] or (axis in free and isinstance(size, int))
        for shape, info, free in zip(shapes, infos, module.free_axes, strict=True)
        for axis, size in enumerate(shape)
    )
    return tuple(shapes) if is_allowed else None


def mixes_samples(module: Module, program: Program) -> bool:
    """Whether a free first axis is no batch, but time, say, so that a longer one is not several samples joined."""
    pairs = zip(program.graph.nodes, program.computations, strict=True)
    doubtful = [
        node for node, computation in pairs if node.outputs[0] in program.per_sample and not computation.batched
    ]
    if not doubtful or not all(0 in free for free in module.free_axes):
        return False
    once = module.main
    has_other_axes = all(once.tensors[tensor].ndim > 1 for tensor in once.own_inputs)
    if has_other_axes and any(map(_assumes_one_sample, once.nodes)):
        return False
    try:
        twice = reshaped(module, [(2, *once.tensors[tensor].shape[1:]) for tensor in once.own_inputs]).main
    except (ModelError, ValidationError):  # It was written for one sample at a time.
        return False
    kept = program.per_sample & once.tensors.keys() & twice.tensors.keys() - set(once.state_inputs)
    if any(joined_shape(once.tensors[tensor].shape, 2) != twice.tensors[tensor].shape for tensor in kept):
        return True
    return any(_works_along_first_axis(node, program.graph) for node in doubtful)


def _assumes_one_sample(node: Node) -> bool:
    """A reshape to (1, -1, ...) would run on a batch too, but would pour its samples into one."""
    shape = list(node.options["shape"]) if node.kind == "reshape" else []
    return shape[:1] == [1] and -1 in shape


def _works_along_first_axis(node: Node, graph: Graph) -> bool:
    rank = max(info.ndim for info in graph.input_infos(node) if info)
    axes = np.ravel(node.options.get("axis", node.options.get("axes", ()))).tolist()
    if node.kind == "transpose":
        return axes[:1] not in ([], [0])
    return node.kind != "reshape" and not node.op.elementwise and (rank == 1 or 0 in axes or -rank in axes)
