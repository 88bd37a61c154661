"""A float graph and its tensors' ranges to an int8 graph."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.activation import as_activation
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.ir import Graph, Node, computation_of
from acl_jax.graph.kinds.layers import bias_quant
from acl_jax.graph.opdef import Scales
from acl_jax.graph.rewrites import simplify
from acl_jax.graph.rewrites.constants import remove_dead_node
from acl_jax.graph.rewrites.driver import rewrite
from acl_jax.graph.rewrites.fusion import fuse_activation
from acl_jax.model.layers import weighted_layer
from acl_jax.quant.rounding import Rounding
from acl_jax.workflows.quantization import scales
from acl_jax.workflows.quantization.calibration import Range


def to_int8(graph: Graph, rounding: Rounding, ranges: Mapping[int, Range]) -> Graph:
    """A node with no int8 form stays in floats, between a dequantize and a quantize node."""
    converter = _Converter(graph, rounding, scales.shared_ranges(graph, ranges))
    for node in graph.nodes:
        converter.convert(node)
    editor = Editor(replace(converter.result, nodes=tuple(converter.nodes)), rounding)
    rewrite(editor, [remove_dead_node])  # Conversions that were made for a node which then stayed in floats.
    return editor.graph()


class _Converter:
    """A tensor keeps its index and name in the form in which it is computed. Any other form is a new tensor."""

    def __init__(self, graph: Graph, rounding: Rounding, ranges: Mapping[int, Range]) -> None:
        self.graph, self.rounding, self.ranges = graph, rounding, ranges
        self.tensors, self.constants = dict(graph.tensors), dict(graph.constants)
        self.result = replace(graph, tensors=self.tensors, constants=self.constants)
        self.nodes: list[Node] = []
        self._forms: dict[tuple[int, Quantization | None], int] = {}
        self._unused_indices = count(max(graph.tensors) + 1)
        for tensor in ranges.keys() & graph.inputs:
            self.tensors[tensor] = self._info(tensor, self._quant(tensor))

    def convert(self, node: Node) -> None:
        try:
            converted = self._in_integers(node)
            computation_of(converted, self.result, self.rounding)
        except ValidationError:
            self.tensors.update({tensor: self.graph.tensors[tensor] for tensor in node.outputs})
            converted = replace(node, inputs=tuple(self._form(tensor, None) for tensor in node.inputs))
        self.nodes.append(converted)

    def _in_integers(self, node: Node) -> Node:
        floats = [tensor for tensor in node.inputs if tensor is not None and tensor in self.ranges]
        require(floats, "it reads no floats")
        require(node.op.scales, "it has no int8 form")
        shared = None
        if node.op.scales is Scales.KEPT:
            shared = self._quant(floats[0])
        elif node.op.scales is Scales.JOINED:
            # A pad of zeros can keep whatever its input has.
            keeps = node.kind == "pad" and not node.options.get("value")
            shared = self._quant(floats[0] if keeps else node.outputs[0])

        options = {**node.options, "method": "auto"} if "method" in node.options else dict(node.options)
        for tensor in self.ranges.keys() & node.outputs:
            self.tensors[tensor] = self._info(tensor, shared or scales.fixed_quant(node) or self._quant(tensor))
        if node.kind == "pad" and options.get("value") is not None:
            options["value"] = int(self.tensors[node.outputs[0]].quantize(options["value"]))
        if node.op.weighted:
            return replace(node, inputs=self._layer_inputs(node, floats[0]), options=options)
        inputs = [self._form(t, shared or self._quant(t)) if t is not None and t in floats else t for t in node.inputs]
        return replace(node, inputs=tuple(inputs), options=options)

    def _layer_inputs(self, node: Node, x: int) -> tuple[int | None, ...]:
        (w, bias), x_quant = node.weights_and_bias, self._quant(x)
        layer = weighted_layer(computation_of(node, self.graph, self.rounding))
        if not (layer and w in self.constants and (bias is None or bias in self.constants)):
            raise ValidationError("its weights are not constants")
        axis = layouts.axis(layer.weights_layout, "I" if node.kind == "conv2d_transpose" else "O")
        w_quant = scales.weights_quant(self.constants[w], axis, None if bias is None else self.constants[bias], x_quant)
        quant = bias_quant(x_quant, w_quant, layer.output_channels)
        return self._form(x, x_quant), self._form(w, w_quant), self._form(bias, quant, np.int32)

    def _quant(self, tensor: int) -> Quantization:
        return self.tensors[tensor].quant or scales.activation_quant(*self.ranges[tensor])

    def _info(self, tensor: int, quant: Quantization | None, dtype: type = np.int8) -> TensorInfo:
        return replace(self.graph.tensors[tensor], dtype=np.dtype(dtype if quant else np.float32), quant=quant)

    def _form(self, tensor: int | None, quant: Quantization | None, dtype: type = np.int8) -> int | None:
        """A tensor with the same real values and this quantization; with None, in floats."""
        if tensor is None or tensor not in self.ranges or self.tensors[tensor].quant == quant:
            return tensor
        if (tensor, quant) not in self._forms:
            self._forms[tensor, quant] = index = next(self._unused_indices)
            info = self._info(tensor, quant, dtype)
            if tensor in self.constants:
                self.constants[index] = info.quantize(self.constants[tensor])
                self.tensors[index] = info if dtype is np.int8 else replace(info, quant=None)
            else:
                kind = "quantize" if quant else "dequantize"
                name = f"{info.name}/{kind}_{index}"
                self.tensors[index] = replace(info, name=name)
                self.nodes.append(Node(kind, name, (tensor,), (index,), {"dtype": np.dtype(dtype)} if quant else {}))
        return self._forms[tensor, quant]


def prepared(graph: Graph, rounding: Rounding) -> Graph:
    """The float graph whose ranges are measured: each tensor that is left in it will be rounded."""
    editor = Editor(graph, rounding)
    simplify(editor, lambda _: False)
    rewrite(editor, [fuse_activation], veto=lambda fused: any(map(_has_curved_activation, fused.new)))
    rewrite(editor, [split_off_activation])
    return editor.graph()


def split_off_activation(editor: Editor, node: Node) -> Substitution | None:
    """Only a clamp can share its quantization with the values before it."""
    if not _has_curved_activation(node):
        return None
    name = f"{node.name}/linear"
    linear = editor.add_tensor(replace(editor.output_info(node), name=name))
    layer = replace(node, name=name, outputs=(linear,), options={**node.options, "activation": None})
    activation = Node("activation", node.name, (linear,), node.outputs, {"function": node.options["activation"]})
    return Substitution((node,), (layer, activation))


def _has_curved_activation(node: Node) -> bool:
    return as_activation(node.options.get("activation")).bounds is None
