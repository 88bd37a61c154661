"""A float graph and its tensors' ranges to an integer graph."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import count
from typing import cast

import numpy as np
from jax.typing import DTypeLike

from acl_jax.core.errors import ValidationError, require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.editor import Editor
from acl_jax.graph.ir import Graph, Node, computation_of
from acl_jax.graph.kinds.layers import bias_quant
from acl_jax.graph.opdef import Scales
from acl_jax.graph.rewrites.constants import remove_dead_node
from acl_jax.graph.rewrites.driver import rewrite
from acl_jax.model.layers import weighted_layer
from acl_jax.ops.layer import WeightedLayer
from acl_jax.quant.rounding import ROUNDINGS, Rounding
from acl_jax.workflows.quantization import scales
from acl_jax.workflows.quantization.histogram import Range
from acl_jax.workflows.quantization.scheme import Scheme


def to_integers(
    graph: Graph, rounding: Rounding, scheme: Scheme, ranges: Mapping[int, Range], in_floats: Collection[Node]
) -> Graph:
    """The nodes `in_floats`, and any that refuses integers, stay between a dequantize and a quantize node."""
    converter = _Converter(graph, rounding, scheme, ranges)
    for node in graph.nodes:
        if node in in_floats:
            converter.keep(node)
        else:
            converter.convert(node)
    editor = Editor(converter.finish(), rounding)
    rewrite(editor, [remove_dead_node])  # Conversions that were made for a node which then stayed in floats.
    return editor.graph()


def constant_layer(graph: Graph, node: Node) -> WeightedLayer | None:
    """The node's layer, if it has weights and they and any bias are float32 constants."""
    weights, bias = node.weights_and_bias
    if weights not in graph.constants or not (bias is None or bias in graph.constants):
        return None
    layer = weighted_layer(computation_of(node, graph, ROUNDINGS["tflite"]))
    return layer if layer and layer.w.dtype == np.float32 else None


class _Converter:
    """A tensor keeps its index and name in the form in which it is computed. Any other form is a new tensor."""

    def __init__(
        self,
        graph: Graph,
        rounding: Rounding,
        scheme: Scheme,
        ranges: Mapping[int, Range],
    ) -> None:
        self.graph, self.rounding, self.scheme, self.ranges = graph, rounding, scheme, ranges
        self.tensors, self.constants = dict(graph.tensors), dict(graph.constants)
        self.result = replace(graph, tensors=self.tensors, constants=self.constants)
        self.nodes: list[Node] = []
        self._forms: dict[tuple[int, Quantization | None, np.dtype], int] = {}
        self._four_bit: set[int] = set()
        self._unused_indices = count(max(graph.tensors) + 1)
        for tensor in ranges.keys() & graph.own_inputs:
            self.tensors[tensor] = self._info(tensor, self._quant(tensor, scheme.input_type), scheme.input_type)

    def convert(self, node: Node) -> None:
        try:
            converted = self._in_integers(node)
            computation_of(converted, self.result, self.rounding)
        except ValidationError:
            self.keep(node)
        else:
            self.nodes.append(converted)

    def keep(self, node: Node) -> None:
        self.tensors.update({tensor: self.graph.tensors[tensor] for tensor in node.outputs})
        self.nodes.append(replace(node, inputs=tuple(self._form(tensor, None) for tensor in node.inputs)))

    def finish(self) -> Graph:
        """State stays in floats."""
        forms = {tensor: self._output(tensor) for tensor in dict.fromkeys(self.graph.own_outputs)}
        state = [cast(int, self._form(tensor, None)) for tensor in self.graph.state_outputs]
        outputs = (*(forms[tensor] for tensor in self.graph.own_outputs), *state)
        return replace(self.result, nodes=tuple(self.nodes), outputs=outputs, four_bit=frozenset(self._four_bit))

    def _output(self, tensor: int) -> int:
        """In the type that was asked for, and under its own name."""
        dtype, name = self.scheme.output_type, self.tensors[tensor].name
        if dtype is None or tensor not in self.ranges:
            return tensor
        form = self._form(tensor, self._quant(tensor, dtype), dtype)
        assert form is not None
        if form != tensor and tensor not in self.graph.inputs:
            self.tensors[form] = replace(self.tensors[form], name=name)
            self.tensors[tensor] = replace(self.tensors[tensor], name=f"{name}/{self.tensors[tensor].dtype}")
        return form

    def _in_integers(self, node: Node) -> Node:
        floats = [tensor for tensor in node.inputs if tensor is not None and tensor in self.ranges]
        require(floats, "it reads no floats")
        shared = None
        if node.op.scales is Scales.KEPT:
            shared = self._quant(floats[0])
        elif node.op.scales is Scales.JOINED:
            # A pad of zeros can keep whatever its input has.
            keeps = node.kind == "pad" and not node.options.get("value")
            shared = self._quant(floats[0] if keeps else node.outputs[0])

        options = {**node.options, "method": "auto"} if "method" in node.options else dict(node.options)
        for tensor in self.ranges.keys() & node.outputs:
            fixed = scales.fixed_quant(node, self.scheme.activations)
            self.tensors[tensor] = self._info(tensor, shared or fixed or self._quant(tensor))
        if node.kind == "pad" and options.get("value") is not None:
            options["value"] = int(self.tensors[node.outputs[0]].quantize(options["value"]))
        if node.op.weighted:
            return replace(node, inputs=self._layer_inputs(node, floats[0]), options=options)
        if node.kind == "prelu":  # Beside int16 too, LiteRT takes its slope as int8, like a layer's weights.
            (x, slope), int8 = floats, np.dtype(np.int8)
            forms = self._form(x, self._quant(x)), self._form(slope, self._quant(slope, int8), int8)
            return replace(node, inputs=forms)
        inputs = [self._form(t, shared or self._quant(t)) if t is not None and t in floats else t for t in node.inputs]
        return replace(node, inputs=tuple(inputs), options=options)

    def _layer_inputs(self, node: Node, x: int) -> tuple[int | None, ...]:
        (w, bias), x_quant, layer = node.weights_and_bias, self._quant(x), constant_layer(self.graph, node)
        if not (layer and x_quant and w is not None):
            raise ValidationError("its weights are not constants")
        axis = scales.output_axis(layer)
        peaks = np.abs(np.moveaxis(self.constants[w], axis, 0)).reshape(layer.w.shape[axis], -1).max(1)
        steps = peaks.astype(np.float64) / self.scheme.weight_limits[1]
        w_quant = scales.weights_quant(steps, axis, self.constants.get(cast(int, bias)), x_quant, self.scheme)
        quant = bias_quant(x_quant, w_quant, layer.output_channels)
        w, bias = self._form(w, w_quant, np.int8), self._form(bias, quant, self.scheme.bias_type)
        if self.scheme.weights == "int4" and w is not None:
            self._four_bit.add(w)
        return self._form(x, x_quant), w, bias

    def _quant(self, tensor: int, dtype: np.dtype | None = None) -> Quantization | None:
        """What the tensor has, or would have, in this type; by default in the activations'."""
        dtype, info = self.scheme.activations if dtype is None else dtype, self.tensors[tensor]
        if dtype == np.float32:
            return None
        if info.quant and info.dtype.itemsize == dtype.itemsize:
            shift = np.iinfo(dtype).min - np.iinfo(info.dtype).min
            return Quantization(info.quant.scale, info.quant.zero_point + shift)
        return scales.activation_quant(*self.ranges[tensor], dtype)

    def _info(self, tensor: int, quant: Quantization | None, dtype: DTypeLike | None = None) -> TensorInfo:
        dtype = self.scheme.activations if dtype is None else dtype
        return replace(self.graph.tensors[tensor], dtype=np.dtype(dtype if quant else np.float32), quant=quant)

    def _form(self, tensor: int | None, quant: Quantization | None, dtype: DTypeLike | None = None) -> int | None:
        """A tensor with the same real values and this quantization; with None, in floats."""
        if tensor is None or tensor not in self.ranges:
            return tensor
        info = self._info(tensor, quant, dtype)
        if (self.tensors[tensor].quant, self.tensors[tensor].dtype) == (quant, info.dtype):
            return tensor
        if (key := (tensor, quant, info.dtype)) in self._forms:
            return self._forms[key]
        if tensor in self.constants:  # A bias's scale follows from its layer's.
            stored = replace(info, quant=None) if info.dtype.kind == "i" and info.dtype.itemsize >= 4 else info
            self._forms[key] = self._add(stored, info.quantize(self.constants[tensor]))
        else:
            kind, self._forms[key] = "quantize" if quant else "dequantize", (index := self._add(info))
            name = f"{info.name}/{kind}_{index}"
            self.tensors[index] = replace(info, name=name)
            self.nodes.append(Node(kind, name, (tensor,), (index,), {"dtype": info.dtype} if quant else {}))
        return self._forms[key]

    def _add(self, info: TensorInfo, value: np.ndarray | None = None) -> int:
        index = next(self._unused_indices)
        self.tensors[index] = info
        if value is not None:
            self.constants[index] = value
        return index
