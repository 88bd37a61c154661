"""Fitting each quantized layer, in running order, so that it makes up for the errors of those before it.

A layer is shown the same patches of its input twice: as the float network has them, and as the integer one does.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TypeAlias, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from acl_jax.core import layout as layouts
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.editor import Editor
from acl_jax.graph.ir import Graph, Module, Node
from acl_jax.graph.kinds.layers import bias_quant
from acl_jax.model.compiled import CompiledModule, Settings
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.dense import FullyConnected
from acl_jax.workflows.quantization import scales
from acl_jax.workflows.quantization.conversion import constant_layer
from acl_jax.workflows.quantization.regression import BLOCK, Regression
from acl_jax.workflows.quantization.samples import Sample
from acl_jax.workflows.quantization.scheme import Scheme

Layer: TypeAlias = Convolution | FullyConnected

_FEWEST_PATCHES = 16  # With fewer, a layer is left as it is.
_PATCHES_A_WEIGHT, _USUAL_PATCHES = 32, 2048  # More would change little.


def adjustable_layers(graph: Graph, in_floats: Collection[Node] = ()) -> dict[Node, Layer]:
    """Those whose weights are theirs alone, so that changing them makes the file no larger."""
    readers = Counter(tensor for node in graph.nodes for tensor in node.inputs)
    return {
        node: layer
        for node in graph.nodes
        if node not in in_floats and node.inputs[0] not in graph.constants and readers[node.weights_and_bias[0]] == 1
        if isinstance(layer := constant_layer(graph, node), Convolution | FullyConnected)
    }


def fitted(graph: Graph, float_graph: Graph, samples: Sequence[Sample], settings: Settings, scheme: Scheme) -> Graph:
    """`graph` was converted from `float_graph`, so a layer writes the same tensor in both."""
    tensors, constants, nodes = dict(graph.tensors), dict(graph.constants), list(graph.nodes)
    graph = replace(graph, tensors=tensors, constants=constants, nodes=cast(tuple, nodes))
    infos = [tensors[tensor] for tensor in graph.inputs]
    stored = [[i.quantize(x) if i.quant else x for i, x in zip(infos, sample, strict=True)] for sample in samples]
    integers, floats = _Stages(graph, settings, stored), _Stages(float_graph, settings, samples)
    positions = {node.outputs[0]: position for position, node in enumerate(nodes)}
    for twin, layer in adjustable_layers(float_graph).items():
        position = positions[twin.outputs[0]]
        node, (x, w, *_) = nodes[position], graph.input_infos(nodes[position])
        count = len(samples) * layer.output.size // max(layer.output_channels, 1)
        if not (x and x.quant and w and w.quant) or count < _FEWEST_PATCHES:
            continue
        weights, bias = (float_graph.constants.get(cast(int, tensor)) for tensor in twin.weights_and_bias)
        order = "OIHW"[: w.ndim]
        filters = layouts.convert(weights, layer.weights_layout, order)
        wanted = max(_PATCHES_A_WEIGHT * min(filters[0].size, BLOCK), _USUAL_PATCHES)
        rounded = _patches(layer, integers.operand(node), wanted, x.zero_point)
        exact = _patches(layer, floats.operand(twin), wanted, 0)
        if not np.isfinite(exact).all():
            continue

        fit = Regression(filters.reshape(len(filters), -1), exact, x.dequantize(rounded), x.quant.scale)
        offsets = fit.means + (0 if bias is None else bias)
        room = np.maximum(np.abs(offsets), np.abs(offsets - fit.means_with(fit.weights)))
        quant = scales.weights_quant(fit.steps(scheme.weight_limits), scales.output_axis(layer), room, x.quant, scheme)
        codes = fit.codes(quant.scales, scheme.weight_limits)
        offsets -= fit.means_with(codes * quant.scales[:, None])

        w_index, bias_index = cast(int, node.inputs[1]), max(tensors) + 1
        tensors[w_index] = replace(w, quant=quant)
        constants[w_index] = layouts.convert(codes.astype(np.int8).reshape(filters.shape), order, layer.weights_layout)
        tensors[bias_index] = TensorInfo(offsets.shape, scheme.bias_type, name=f"{node.name}/bias")
        bias_info = replace(tensors[bias_index], quant=bias_quant(x.quant, quant, len(filters)))
        constants[bias_index] = bias_info.quantize(offsets)
        nodes[position] = replace(node, inputs=(*node.inputs[:2], bias_index))
    return Editor(graph, settings.rounding).graph()


def _patches(layer: Layer, inputs: Sequence[np.ndarray], wanted: int, padding: int) -> np.ndarray:
    """[groups, patches, depth]: about as many as `wanted`, and always the same. A convolution's are [C, KH, KW]."""
    rng, depth, parts = np.random.default_rng(0), layer.w.size // layer.output_channels, []
    for x in inputs:
        if isinstance(layer, FullyConnected):
            windows = x.reshape(1, 1, -1, depth)
        else:
            geometry = layer.geometry
            image = layouts.convert(x, layer.layout, layouts.NHWC)
            if np.any(geometry.padding):
                image = np.pad(image, [(0, 0), *geometry.padding, (0, 0)], constant_values=padding)
            (down, across), (tall, wide) = geometry.stride, geometry.dilation
            windows = sliding_window_view(image, [span.reach for span in geometry.spans], (1, 2))
            windows = windows[:, ::down, ::across, :, ::tall, ::wide]
        chosen = np.sort(rng.permutation(math.prod(windows.shape[:3]))[: math.ceil(wanted / len(inputs))])
        parts.append(windows[np.unravel_index(chosen, windows.shape[:3])])
    return np.concatenate(parts).reshape(-1, getattr(layer, "groups", 1), depth).swapaxes(0, 1)


class _Stages:
    """Runs a graph on some samples a stretch at a time, so that a node can be changed once its input is known."""

    def __init__(self, graph: Graph, settings: Settings, samples: Sequence[Sample]) -> None:
        self._graph, self._settings, self._done = graph, replace(settings, optimize=False), 0
        self._values = [dict(zip(graph.inputs, sample, strict=True)) for sample in samples]
        self._last_reads = {tensor: at for at, node in enumerate(graph.nodes) for tensor in node.inputs}

    def operand(self, node: Node) -> list[np.ndarray]:
        """The node's first operand, for each sample. The nodes must come in running order."""
        position = self._graph.nodes.index(node)
        nodes, self._done = tuple(self._graph.nodes[self._done : position]), position
        inputs = tuple(dict.fromkeys(t for each in nodes for t in each.inputs if t in self._values[0]))
        outputs = tuple(t for each in nodes for t in each.outputs if self._last_reads.get(t, -1) >= position)
        if outputs:
            stretch = replace(self._graph, nodes=nodes, inputs=inputs, outputs=outputs, initial_state=())
            compiled = CompiledModule(Module(cast(Graph, stretch)), self._settings)
            for values in self._values:
                results = compiled.runner([values[cast(int, tensor)] for tensor in inputs])
                values.update(zip(outputs, map(np.asarray, results), strict=True))
                for tensor in [tensor for tensor in values if self._last_reads.get(tensor, -1) < position]:
                    del values[tensor]
        return [values[cast(int, node.inputs[0])] for values in self._values]
