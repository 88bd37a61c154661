"""LSTMs, RNNs and SVDF. A file has a tensor for each gate, and holds their state in variable tensors of their own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from acl_jax.core.activation import IDENTITY, Activation, ActivationLike, as_activation
from acl_jax.core.errors import require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Graph
from acl_jax.quant.lstm_ratios import GATE_SCALE
from acl_jax.tflite.export.activations import fused_number
from acl_jax.tflite.export.draft import Stored
from acl_jax.tflite.export.site import Site
from acl_jax.tflite.operators.recurrent import LSTM_GATES, LSTM_PROJECTION, LSTM_STATE
from acl_jax.tflite.schema import enum_numbers

_LSTM_INPUTS = 24


def held_by_layers(graph: Graph) -> set[int]:
    """The state inputs that start at zero, and that one recurrent layer alone reads and replaces."""
    readers = Counter((*graph.outputs, *(tensor for node in graph.nodes for tensor in node.inputs)))
    updates = {
        pair
        for node in graph.nodes
        if node.kind in EXPORTS
        for pair in zip(node.inputs[1:], node.outputs[1:], strict=False)
    }
    return {
        before
        for before, after, initial in zip(graph.state_inputs, graph.state_outputs, graph.initial_state, strict=True)
        if (before, after) in updates and readers[before] == 1 and (initial == graph.tensors[before].zero_point).all()
    }


def lstm(
    site: Site, *, cell_clip: float = 0, projection_clip: float = 0, gate_scales: Sequence[float] | None = None,
    hidden_quant: Quantization | None = None, time_major: bool = False, **common: Any,
) -> list[Stored]:  # fmt: skip
    roles = {operand.name: at for at, operand in enumerate(site.node.op.operands) if site.has(at)}
    x, inputs = site.info(), list[Stored | None]([site.operand(), *[None] * (_LSTM_INPUTS - 1)])
    for role in roles.keys() & LSTM_STATE:
        inputs[LSTM_STATE[role]] = _variable(site, roles[role])
    for role in roles.keys() & LSTM_PROJECTION:
        inputs[LSTM_PROJECTION[role]] = site.operand(roles[role])
    for role in (role for role in LSTM_GATES if role in roles):
        gates = _gates(site, roles[role], role)
        inputs[LSTM_GATES[role].stop - len(gates) : LSTM_GATES[role].stop] = gates
    options = _options(**common) | {"cell_clip": cell_clip, "proj_clip": projection_clip}
    require(options["fused_activation_function"], "LiteRT's LSTM needs an activation")
    if x.ndim == 3:
        options |= {"time_major": time_major, "diagonal_recurrent_tensors": site.info(roles["r"]).ndim == 2}
    y = site.emit("UNIDIRECTIONAL_SEQUENCE_LSTM" if x.ndim == 3 else "LSTM", *inputs, **options)
    if x.quant:
        sums = [
            TensorInfo((0,), np.int16, quant=Quantization(s)) for s in [*[GATE_SCALE] * 4, *(gate_scales or ())][-4:]
        ]
        infos = [*sums, TensorInfo((0,), x.dtype, quant=hidden_quant or site.info(roles["h"]).quant)]
        intermediates = tuple(site.draft.declare(info).index for info in infos)
        site.draft.operators[-1] = replace(site.draft.operators[-1], intermediates=intermediates)
    return [y, *filter(None, (inputs[at] for at in LSTM_STATE.values()))]


def rnn(site: Site, *, time_major: bool = False, **common: Any) -> list[Stored]:
    h, is_sequence = _variable(site, 1), site.info().ndim == 3
    options = _options(**common) | ({"time_major": time_major} if is_sequence else {})
    code = "UNIDIRECTIONAL_SEQUENCE_RNN" if is_sequence else "RNN"
    return [site.emit(code, *map(site.operand, (0, 2, 3, 4)), h, **options), h]


def svdf(site: Site, *, rank: int = 1, activation: ActivationLike = None, asymmetric: bool = False) -> list[Stored]:
    require(site.info(2).quant is None or site.info().quant, "LiteRT's SVDF needs time_w quantized if w is")
    state, bias = _variable(site, 1), site.operand(4) if site.has(4) else None
    options = _options(activation="relu" if site.info().quant else activation, asymmetric=asymmetric)
    return [site.emit("SVDF", *map(site.operand, (0, 2, 3)), bias, state, rank=rank, **options), state]


def _options(activation: ActivationLike = "tanh", reverse: bool = False, asymmetric: bool = False) -> dict[str, Any]:
    function = as_activation(activation)
    number = (
        enum_numbers("ActivationFunctionType")["TANH"] if function == Activation("tanh") else fused_number(function)
    )
    require(number or function == IDENTITY, f"a file's recurrent layers cannot apply {function.name}")
    require(not reverse, "a file's layer cannot run in reverse; flip the sequence before and after it")
    return {"fused_activation_function": number, "asymmetric_quantize_inputs": asymmetric}


def _variable(site: Site, position: int) -> Stored:
    require(
        site.tensor(position) in held_by_layers(site.graph),
        "its state must be a variable that starts at zero, that nothing else reads, and that gets its last state",
    )
    stored = site.draft.declare(site.info(position))
    site.draft.tensors[stored.index] = replace(site.draft.tensors[stored.index], is_variable=True)
    return stored


def _gates(site: Site, position: int, role: str) -> list[Stored | None]:
    info, stack = site.info(position), site.value(position)
    require(stack is not None, f"its {role} must be a constant")
    require(role != "peephole" or info.ndim == 2, "its peephole must be the same for every stream")
    require(
        role != "peephole" or bool(info.quant) == bool(site.info(3).quant), "its peephole must be quantized as w is"
    )
    assert stack is not None
    scales = np.broadcast_to(info.quant.scales, len(stack)) if info.quant else [None] * len(stack)
    return [site.draft.constant(gate, scale and Quantization(scale)) for gate, scale in zip(stack, scales, strict=True)]


EXPORTS = {"lstm": lstm, "rnn": rnn, "svdf": svdf}
