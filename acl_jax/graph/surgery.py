"""Graphs made of other graphs: a part of one, one with other input shapes, or a copy to put inside another."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from acl_jax.core.errors import ModelError, ValidationError, is_integer, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Graph, Node, Shape, computation_of
from acl_jax.quant.rounding import ROUNDINGS

Layers = Iterable[int | str] | int | str
_Made = TypeVar("_Made")
_LIKELY_SIZES = (256, 224, 32, 16_000)  # Of images, and of a second of sound.


def node_named(graph: Graph, layer: int | str) -> Node:
    """A layer is named by its position, its own name or that of its output."""
    count = len(graph.nodes)
    if not isinstance(layer, str):
        require(is_integer(layer) and -count <= layer < count, f"layer must be a name or 0..{count - 1}, got {layer!r}")
        return graph.nodes[layer]
    nodes = [n for n in graph.nodes if n.name == layer]
    nodes = nodes or [n for n in graph.nodes if any(graph.tensors[t].name == layer for t in n.outputs)]
    require(len(nodes) == 1, f"{len(nodes) or 'no'} layers are named {layer!r}; `acl-jax inspect` lists them")
    return nodes[0]


def nodes_named(graph: Graph, layers: Layers, argument: str) -> set[Node]:
    """Several, or one alone. A kind that is no layer's name stands for all its nodes."""
    names, found = {node.name for node in graph.nodes}, set[Node]()
    try:
        for layer in [layers] if isinstance(layers, str) or not isinstance(layers, Iterable) else layers:
            of_kind = [node for node in graph.nodes if isinstance(layer, str) and node.kind == layer not in names]
            found.update(of_kind or [node_named(graph, layer)])
    except ValidationError as error:
        raise ValidationError(f"{argument}: {error}") from None
    return found


def outputs_of(graph: Graph, layer: int | str) -> tuple[int, ...]:
    """What a layer gives, apart from state."""
    node = node_named(graph, layer)
    require(node.kind != "marker", f"{node.name} gives no tensor")
    return tuple(tensor for tensor in node.outputs if tensor not in graph.state_outputs) or node.outputs


def ending_at(graph: Graph, outputs: Sequence[int]) -> Graph:
    """Only what these tensors are computed from, in this step or, through the state, in an earlier one."""
    producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    successors = dict(zip(graph.state_inputs, graph.state_outputs, strict=True))
    needed, pending = set(graph.own_inputs), list(outputs)
    while pending:
        if (tensor := pending.pop()) not in needed:
            needed.add(tensor)
            if node := producers.get(tensor):
                pending += [*node.outputs, *(each for each in node.inputs if each is not None)]
            elif tensor in successors:
                pending.append(successors[tensor])
    state = {tensor: value for tensor, value in zip(successors, graph.initial_state, strict=True) if tensor in needed}
    return Graph(
        {tensor: info for tensor, info in graph.tensors.items() if tensor in needed},
        {tensor: value for tensor, value in graph.constants.items() if tensor in needed},
        tuple(node for node in graph.nodes if node.outputs[0] in needed),
        (*graph.own_inputs, *state),
        (*outputs, *(successors[tensor] for tensor in state)),
        tuple(state.values()),
        graph.four_bit & needed,
    )


def with_input_shapes(graph: Graph, shapes: Sequence[Shape]) -> Graph:
    """The same nodes and options, with every tensor's shape worked out again."""
    tensors = dict(graph.tensors)
    tensors |= {tensor: replace(tensors[tensor], shape=s) for tensor, s in zip(graph.own_inputs, shapes, strict=True)}
    resized = replace(graph, tensors=tensors)
    for node in graph.nodes:
        try:
            results = computation_of(node, resized, ROUNDINGS["tflite"]).outputs
        except ValidationError as error:
            raise ValidationError(f"{node.name}: {error}") from None
        tensors |= {t: replace(tensors[t], shape=info.shape) for t, info in zip(node.outputs, results, strict=True)}
    for before, after in zip(graph.state_inputs, graph.state_outputs, strict=True):
        require(
            tensors[before].shape == tensors[after].shape, f"the state {tensors[before].name!r} cannot change shape"
        )
    return resized


def at_some_size(
    make: Callable[[Sequence[Shape]], _Made], shapes: Sequence[Shape], free_axes: Sequence[Sequence[int]]
) -> _Made:
    """`make(shapes)`. A file has 1 for each free size, and where the model cannot take so little it is given more."""
    try:
        return make(shapes)
    except ModelError:
        for size in _LIKELY_SIZES:
            larger = [
                tuple(
                    size if n == 1 and axis in free and (axis or len(shape) == 1) else n for axis, n in enumerate(shape)
                )
                for shape, free in zip(shapes, free_axes, strict=True)
            ]
            if larger != list(shapes):
                with suppress(ModelError):
                    return make(larger)
        raise


def copied(
    graph: Graph, given: Mapping[int, int], declare: Callable[[TensorInfo, np.ndarray | None], int], prefix: str
) -> tuple[list[Node], dict[int, int]]:
    """(the nodes, each tensor's new index). Some indices are `given`, and `declare` makes a tensor for each other."""
    used = (tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs) if tensor is not None)
    indices = dict(given)
    for tensor in (*graph.inputs, *used, *graph.outputs):
        if tensor not in indices:
            info = graph.tensors[tensor]
            indices[tensor] = declare(replace(info, name=f"{prefix}{info.name or tensor}"), graph.constants.get(tensor))
    return [replace(node.renumbered(indices), name=prefix + node.name) for node in graph.nodes], indices
