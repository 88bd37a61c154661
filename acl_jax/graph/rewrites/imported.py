"""Tidying a graph that was traced or exported: its primitives become the layers and activations that were meant.

Float results change by rounding, so this is for importers, whose graphs have no exact bits until it is done.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.activation import IDENTITY, Activation, as_activation
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.rewrites.constants import remove_dead_node
from acl_jax.graph.rewrites.driver import rewrite
from acl_jax.graph.rewrites.layout import without_transposes
from acl_jax.quant.rounding import ROUNDINGS

_DEEPEST_PATTERN = 12  # Nodes.


def tidy(graph: Graph) -> Graph:
    editor = Editor(without_transposes(graph), ROUNDINGS["tflite"])
    for rule in (recognise_activation, fold_constant_into_layer):
        rewrite(editor, [remove_dead_node, rule])
    return editor.graph()


def fold_constant_into_layer(editor: Editor, node: Node) -> Substitution | None:
    """A float layer takes over arithmetic with a constant for each of its channels, such as a batch norm's."""
    if node.kind not in ("add", "sub", "mul", "div") or editor.output_info(node).dtype != np.float32:
        return None
    x, constant = (
        node.inputs[::-1] if node.inputs[0] in editor.constants and node.kind in ("add", "mul") else node.inputs
    )
    source = editor.private_producer(x)
    if not (source and source.op.weighted and constant in editor.constants and _is_linear(source)):
        return None
    (w, bias), value, result = source.weights_and_bias, editor.constants[constant], editor.output_info(source)
    layer = editor.computation(source).layer
    is_for_channels = value.shape[-1:] == (value.size,) or value.size == 1
    if not is_for_channels or result.shape != editor.output_info(node).shape or getattr(layer, "layout", "") == "NCHW":
        return None
    if w not in editor.constants or editor.tensors[w].quant or (bias is not None and bias not in editor.constants):
        return None
    is_transposed, scales = source.kind == "conv2d_transpose", node.kind in ("mul", "div")
    if scales and is_transposed and layer.groups > 1:
        return None

    apply = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}[node.kind]
    row = np.broadcast_to(value.ravel(), result.shape[-1:])
    with np.errstate(all="ignore"):
        new_bias = apply(np.float32(0) if bias is None else editor.constants[bias], row)
        column = row.reshape(layouts.arrange(layer.weights_layout, 1, **{"I" if is_transposed else "O": -1}))
        new_w = apply(editor.constants[w], column) if scales else None
    if not all(np.isfinite(array).all() for array in (new_bias, new_w) if array is not None):
        return None
    bias_info = TensorInfo(new_bias.shape, np.float32, name=f"{source.name}/bias")
    w = w if new_w is None else editor.add_tensor(editor.tensors[w], new_w)
    inputs = source.inputs[0], w, editor.add_tensor(bias_info, new_bias)
    options = {**source.options, "activation": node.options.get("activation")}
    return Substitution((source, node), (replace(source, inputs=inputs, outputs=node.outputs, options=options),))


def recognise_activation(editor: Editor, node: Node) -> Substitution | None:
    """Exporters spell these in many ways, so a formula of one tensor is known by its values and not by its form."""
    if node.kind not in ("mul", "div") or editor.output_info(node).dtype != np.float32:
        return None
    members, operands = [node], set(node.inputs) - _scalars(editor, node)
    while len(members) < _DEEPEST_PATTERN and operands:
        # Only a tensor that nothing else needs can be inside the formula.
        inner = (t for t in operands if t is not None and all(reader in members for reader in editor.readers(t)))
        producers = (editor.producer(tensor) for tensor in inner if not editor.is_output(tensor))
        member = next((each for each in producers if each and _in_numpy(each)), None)
        if member is None:
            return None
        members.append(member)
        operands = operands - {member.outputs[0]} | set(member.inputs) - _scalars(editor, member)
        if len(operands) == 1 and (function := _function_of(editor, members[::-1], *operands)):
            new = replace(node, kind="activation", inputs=tuple(operands), options={"function": function})
            return Substitution(tuple(members), (new,))
    return None


_erf = np.vectorize(math.erf, otypes=[np.float64])
_PROBES = np.concatenate([np.linspace(-8, 8, 129) + 1 / 64, -np.logspace(1, 6, 11), np.logspace(1, 6, 11)])
_KNOWN = {
    "hard_swish": _PROBES * np.clip(_PROBES + 3, 0, 6) / 6,
    "gelu": _PROBES * (1 + _erf(_PROBES / math.sqrt(2))) / 2,
    "gelu_tanh": _PROBES * (1 + np.tanh(math.sqrt(2 / math.pi) * (_PROBES + 0.044715 * _PROBES**3))) / 2,
}
_PRIMITIVES: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "power": np.power, "square": np.square,
    "neg": np.negative, "maximum": np.maximum, "minimum": np.minimum, "erf": _erf,
}  # fmt: skip


def _function_of(editor: Editor, members: list[Node], x: int | None) -> Activation | None:
    if x is None or x in editor.constants or editor.tensors[x].shape != editor.output_info(members[-1]).shape:
        return None
    values: dict[int | None, np.ndarray] = {x: _PROBES}
    with np.errstate(all="ignore"):
        for member in members:
            function = _in_numpy(member)
            assert function
            values |= {t: np.float64(editor.constants[t].item()) for t in _scalars(editor, member)}  # type: ignore[misc]
            values[member.outputs[0]] = result = function(*(values[tensor] for tensor in member.inputs))
    # The formula's constants were rounded to float32.
    return next((Activation(name) for name in _KNOWN if np.allclose(result, _KNOWN[name], 5e-7, 5e-7)), None)


def _in_numpy(node: Node) -> Callable[..., np.ndarray] | None:
    if node.kind != "activation":
        return _PRIMITIVES.get(node.kind) if _is_linear(node) else None
    function = as_activation(node.options["function"])
    if bounds := function.bounds:
        return lambda x: np.clip(x, *bounds)
    return np.tanh if function == Activation("tanh") else None


def _scalars(editor: Editor, node: Node) -> set[int]:
    return {tensor for tensor in editor.constants.keys() & node.inputs if editor.constants[tensor].size == 1}


def _is_linear(node: Node) -> bool:
    return as_activation(node.options.get("activation")) == IDENTITY
