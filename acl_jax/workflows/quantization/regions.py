"""Where a factor for each of some layers' output channels can travel, until later layers take it out again."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.activation import Activation, as_activation
from acl_jax.graph.ir import Graph, Node
from acl_jax.ops.convolution import Convolution
from acl_jax.workflows.quantization.fitting import Layer

_PROPORTIONAL = ("identity", "relu", "leaky_relu")
_CAPPED = ("relu6", "bounded_relu")  # Proportional too, while no channel is scaled past the cap.
_SUMS = ("add", "sub")


@dataclass
class Region:
    """Tensors that scale together, the layers that write them, and those that read them. Sums join several sources.

    `gate` is an activation that reads the only source's output and must have it unscaled: the logistic of a swish, or
    a hard swish, which is such a product too.
    """

    axes: dict[int, int]  # Of each tensor's channels.
    sources: list[Node] = field(default_factory=list)
    inner: list[Node] = field(default_factory=list)  # In running order.
    sinks: list[Node] = field(default_factory=list)
    gate: Node | None = None


def regions(graph: Graph, layers: Mapping[Node, Layer], in_floats: Collection[Node]) -> Iterator[Region]:
    finder, seen = _Finder(graph, layers, in_floats), set[Node]()
    for source in layers:
        if source not in seen and (region := finder.around(source)):
            seen.update(region.sources)
            yield region


class _Finder:
    def __init__(self, graph: Graph, layers: Mapping[Node, Layer], in_floats: Collection[Node]) -> None:
        self._graph, self._layers, self._in_floats = graph, layers, in_floats
        self._writers = {tensor: node for node in graph.nodes for tensor in node.outputs}
        self._readers: dict[int | None, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for tensor in node.inputs:
                self._readers[tensor].append(node)

    def around(self, source: Node) -> Region | None:
        """None unless every path, either way, ends in a layer that can put the factors in or take them out."""
        layer, first = self._layers[source], source.outputs[0]
        region, pending = Region({first: _channel_axis(layer, self._graph.tensors[first].ndim)}), [first]
        if isinstance(layer, Convolution) and layer.activation.name == "identity":
            region.gate = _gate(self._graph, first, self._readers)
        while pending:
            tensor = pending.pop()
            links = [self._backward(region, tensor), *(self._forward(region, tensor, n) for n in self._readers[tensor])]
            if tensor in self._graph.outputs or None in links:
                return None
            for other, axis in (pair for link in links for pair in (link or {}).items()):
                pending += [other] * (other not in region.axes)
                if region.axes.setdefault(other, axis) != axis:
                    return None
        region.inner = [
            node for node in self._graph.nodes if node.outputs[0] in region.axes and node not in self._layers
        ]
        is_square = any(node.kind == "mul" and region.axes.keys() >= set(node.inputs) for node in region.inner)
        is_ambiguous = region.gate and len(region.sources) > 1
        return region if region.sinks and not (is_square or is_ambiguous) else None

    def _backward(self, region: Region, tensor: int) -> dict[int, int] | None:
        """The operands that must scale for the tensor to, with their axes."""
        node, axis = self._writers.get(tensor), region.axes[tensor]
        if node is None or node in self._in_floats:
            return None
        if layer := self._layers.get(node):
            region.sources.append(node)
            bias = node.weights_and_bias[1]
            is_free = layer.activation.name in (*_PROPORTIONAL, *_CAPPED) and (
                bias is None or len(self._readers[bias]) == 1
            )
            return {} if is_free and axis == _channel_axis(layer, self._graph.tensors[tensor].ndim) else None
        if node.kind not in _SUMS and not region.axes.keys().isdisjoint(node.inputs):  # It was reached from there.
            return {}
        operands = cast(tuple[int, ...], node.inputs if node.kind in _SUMS else node.inputs[:1])
        rank = self._graph.tensors[tensor].ndim
        passes = all(
            self._graph.tensors[x].ndim == rank and _passed(self._graph, node, x, axis) == axis for x in operands
        )
        return dict.fromkeys(operands, axis) if passes else None

    def _forward(self, region: Region, tensor: int, node: Node) -> dict[int, int] | None:
        axis, shape = region.axes[tensor], self._graph.tensors[tensor].shape
        if node in self._in_floats:
            return None
        if layer := self._layers.get(node):
            region.sinks.append(node)
            if isinstance(layer, Convolution):
                return {} if axis == _channel_axis(layer, 4) else None
            return {} if layer.depth == shape[axis] and np.prod(shape[axis + 1 :]) == 1 else None
        if node is region.gate:
            return {node.outputs[0]: axis} if _function(node) == Activation("hard_swish") else {}
        new_axis = _passed(self._graph, node, tensor, axis)
        return None if new_axis is None else {node.outputs[0]: new_axis}


def _channel_axis(layer: Layer, rank: int) -> int:
    return layouts.axis(layer.layout, "C") if isinstance(layer, Convolution) else rank - 1


def _function(node: Node) -> Activation | None:
    return as_activation(node.options["function"]) if node.kind == "activation" else None


def _gate(graph: Graph, x: int, readers: Mapping[int | None, list[Node]]) -> Node | None:
    match readers[x]:
        case [only] if _function(only) == Activation("hard_swish"):
            return only
        case [gate, product] if _function(gate) == Activation("logistic") and product.kind == "mul":
            is_private = readers[gate.outputs[0]] == [product] and gate.outputs[0] not in graph.outputs
            return gate if is_private else None
    return None


def _passed(graph: Graph, node: Node, tensor: int, axis: int) -> int | None:
    """The axis of the node's result that scales as this axis of its operand does, if one does."""
    before, after = graph.tensors[tensor], graph.tensors[node.outputs[0]]
    if (_function(node) or as_activation(node.options.get("activation"))).name not in _PROPORTIONAL:
        return None
    keeps_channels = before.ndim == after.ndim and before.shape[axis] == after.shape[axis]
    match node.kind:
        case "activation":
            return axis
        case "mul" | "add" | "sub" if before.shape == after.shape:
            return axis
        case "pad" if keeps_channels and not node.options.get("value"):
            return axis
        case "pool2d" | "resize_bilinear" | "resize_nearest":
            layout = node.options.get("layout") or before.layout
            return axis if axis == (1 if layout == layouts.NCHW else 3) else None
        case "mean" if axis not in (reduced := np.unique(np.mod(node.options["axes"], before.ndim))):
            return axis if before.ndim == after.ndim else axis - int((reduced < axis).sum())
        case "transpose":
            return [each % before.ndim for each in node.options["axes"]].index(axis)
        case "reshape" if before.size == before.shape[axis] in after.shape:
            return after.shape.index(before.size)
    return None
