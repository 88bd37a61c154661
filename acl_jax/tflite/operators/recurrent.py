"""The translations of the recurrent operators. A file has a tensor for each gate, and a node one stack of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from acl_jax.core.activation import Activation
from acl_jax.core.errors import UnsupportedError, require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import single_quant
from acl_jax.graph.kinds import OPS
from acl_jax.ops.layer import EIGHT_BIT_TYPES
from acl_jax.tflite.operators.operator import Entry, Operator, Translation

# The positions of an LSTM's weights among the operator's inputs, by role, from the input gate to the output gate.
LSTM_GATES = {
    "w": range(1, 5),
    "r": range(5, 9),
    "peephole": range(9, 12),
    "bias": range(12, 16),
    "norm": range(20, 24),
}
LSTM_PROJECTION = {"projection": 16, "projection_bias": 17}
LSTM_STATE = {"h": 18, "c": 19}
_BACKWARD = 17  # From a forward weight of a bidirectional LSTM to the same backward one.
_HIDDEN = 4  # Among an integer LSTM's intermediate tensors, after those of the gates.


def _lstm(op: Operator) -> Translation:
    is_sequence, x = op.record.code != "LSTM", op.info(0)
    if op.option("kernel_type"):
        return _basic_lstm(op)
    require(x.ndim == 3 or not is_sequence, f"x must have 3 axes, got shape {x.shape}")
    operands = {"x": op.input(0), **_state(op, LSTM_STATE), **_lstm_weights(op, LSTM_GATES, LSTM_PROJECTION)}
    options = _lstm_options(op) | {"time_major": op.flag("time_major") or not is_sequence}
    if x.dtype == np.int8:
        if len(op.record.intermediates) == 12:
            raise UnsupportedError("LSTM with 8-bit gates (LiteRT's kernel for it reads past its own multipliers)")
        if "norm" in operands:
            gates = range(int(not op.has(1)), 4)
            options["gate_scales"] = tuple(_intermediate(op, gate).scale for gate in gates)
        if "projection" in operands or _has_intermediate(op, _HIDDEN):  # TFLite Micro does without.
            options["hidden_quant"] = _intermediate(op, _HIDDEN)
        if "peephole" in operands and "projection" in operands:
            operands["peephole"] = _misplaced(op, operands, all_at_once=x.ndim == 2 or bool(options["time_major"]))
    return Translation([operands.get(each.name) for each in OPS["lstm"].operands], options)


def _basic_lstm(op: Operator) -> Translation:
    """It writes its new state over its operands, which matters if they are variables."""
    require(op.option("kernel_type") == 1, f"kernel_type must be FULL or BASIC, got {op.option('kernel_type')}")
    x, h, w, bias, c = map(op.input, range(5))
    updates = tuple(at for at, index in enumerate((h, c)) if _is_variable(op, index))
    record = op.tensors.record.tensors[bias].quantization
    options = {"bias_scale": float(record.scale[0]) if record and record.scale.size else 0.0, "updates": updates}
    return Translation([x, h, c, w, bias], options, kind="basic_lstm")


def _rnn(op: Operator) -> Translation:
    rank = 2 if op.record.code == "RNN" else 3
    require(op.info(0).ndim == rank, f"x must have {rank} axes, got shape {op.info(0).shape}")
    inputs = [op.input(0), *_state(op, {"h": 4}).values(), _signed(op, 1), _signed(op, 2), op.input(3)]
    return Translation(inputs, _options(op) | {"time_major": op.flag("time_major")})


def _svdf(op: Operator) -> Translation:
    is_hybrid = op.info(0).dtype == np.float32 and op.info(2).dtype in EIGHT_BIT_TYPES
    time_w = op.tensors.dequantized(_signed(op, 2)) if is_hybrid else op.input(2)
    inputs = [
        op.input(0),
        *_state(op, {"state": 4}).values(),
        _signed(op, 1),
        time_w,
        op.input(3) if op.has(3) else None,
    ]
    return Translation(inputs, _options(op) | {"rank": op.option("rank")})


def _bidirectional_lstm(op: Operator) -> Translation:
    sides = []
    for side in range(2):
        gates = {role: [at + side * _BACKWARD for at in LSTM_GATES[role]] for role in ("w", "r", "peephole", "bias")}
        gates["aux_w"] = [40 + 4 * side + gate for gate in range(4)]
        weights = _lstm_weights(op, gates, {role: at + side * _BACKWARD for role, at in LSTM_PROJECTION.items()})
        sides.append(_state(op, {"h": 35 + 2 * side, "c": 36 + 2 * side}) | weights)
    return _bidirectional(op, sides, 39, _lstm_options(op) | {"time_major": bool(op.option("time_major", True))})


def _bidirectional_rnn(op: Operator) -> Translation:
    sides = []
    for side, first in enumerate((1, 5)):
        weights = {"w": _signed(op, first), "r": _signed(op, first + 1), "bias": op.input(first + 2)}
        aux = {"aux_w": _signed(op, 10 + side)} if op.has(10 + side) else {}
        sides.append(_state(op, {"h": first + 3}) | weights | aux)
    options = _options(op) | {"time_major": op.flag("time_major")}
    if options["time_major"] and op.info(0).ndim and op.info(1).dtype in EIGHT_BIT_TYPES:
        options["repeats"] = op.info(0).shape[0]  # LiteRT's hybrid kernel has two loops over time, one in the other.
    return _bidirectional(op, sides, 9, options)


def _bidirectional(op: Operator, sides: list[dict[str, int]], aux: int, options: dict[str, object]) -> Translation:
    """Without weights of its own, the second sequence is what the backward pass reads in place of the first."""
    require(op.info(0).ndim == 3, f"x must have 3 axes, got shape {op.info(0).shape}")
    has_aux_weights = ["aux_w" in side for side in sides]
    require(has_aux_weights[0] == has_aux_weights[1], "both directions must have weights for aux, or neither")
    is_ignored = "c" not in sides[0] and not options["time_major"]  # By LiteRT's RNN.
    inputs = [op.input(0), *([op.input(aux)] if (op.has(aux) and not is_ignored) or all(has_aux_weights) else [])]
    forward, backward = (
        ({"x": 0, "aux": 1} for _ in sides) if all(has_aux_weights) else ({"x": 0}, {"x": len(inputs) - 1})
    )
    for is_state in (True, False):
        for positions, side in zip((forward, backward), sides, strict=True):
            for role in (role for role in side if (role in LSTM_STATE) == is_state):
                positions[role] = len(inputs)
                inputs.append(side[role])
    return Translation(inputs, options | {"forward": forward, "backward": backward, "merge": op.flag("merge_outputs")})


def _options(op: Operator) -> dict[str, object]:
    if op.activation_name == "SIGN_BIT":
        raise UnsupportedError(f"{op.record.code} with the activation SIGN_BIT")
    activation = Activation("tanh") if op.activation_name == "TANH" else op.activation
    return {"activation": activation, "asymmetric": op.flag("asymmetric_quantize_inputs")}


def _lstm_options(op: Operator) -> dict[str, object]:
    return _options(op) | {"cell_clip": op.option("cell_clip"), "projection_clip": op.option("proj_clip")}


def _is_variable(op: Operator, index: int) -> bool:
    return op.tensors.record.tensors[index].is_variable and index not in op.tensors.record.inputs


def _state(op: Operator, positions: Mapping[str, int]) -> dict[str, int]:
    for role, position in positions.items():
        require(_is_variable(op, op.input(position)), f"its {role}, input {position}, must be a variable tensor")
    return {role: op.input(position) for role, position in positions.items()}


def _lstm_weights(op: Operator, gates: Mapping[str, Sequence[int]], projection: Mapping[str, int]) -> dict[str, int]:
    has_input_gate = op.has(gates["w"][0])
    weights = {role: _signed(op, position) for role, position in projection.items() if op.has(position)}
    for role, positions in gates.items():
        # LiteRT lets a layer without an input gate keep that gate's peephole.
        stray, *present = map(op.has, positions)
        require(has_input_gate or not stray or role == "peephole", f"it has no input gate, but has its {role}")
        if stray or any(present) or role in ("w", "r", "bias"):
            weights[role] = _stacked(op, role, positions[not has_input_gate :])
    if "peephole" in weights and op.info(0).dtype == np.float32 and op.tensors.infos[weights["peephole"]].quant:
        weights["peephole"] = op.tensors.dequantized(weights["peephole"])
    return weights


def _stacked(op: Operator, role: str, positions: Sequence[int]) -> int:
    infos, values = zip(*(_stored(op, position) for position in positions), strict=True)
    if role == "r" and {info.ndim for info in infos} == {1, 2}:
        raise UnsupportedError(f"{op.record.code} with diagonal recurrent weights for only some of its gates")
    require(
        len({(info.shape, info.dtype) for info in infos}) == 1,
        f"the gates must have the same shape and type of {role}, got {', '.join(info.summary() for info in infos)}",
    )
    stack, quant = np.stack(values), None
    if stack.dtype in (np.int8, np.int16):
        quant = Quantization([single_quant(role, info).scale for info in infos], axis=0)
    return op.tensors.add(TensorInfo(stack.shape, stack.dtype, quant=quant, name=f"{infos[0].name}/stacked"), stack)


def _signed(op: Operator, position: int) -> int:
    return op.tensors.add(*_stored(op, position)) if op.info(position).dtype == np.uint8 else op.input(position)


def _stored(op: Operator, position: int) -> tuple[TensorInfo, np.ndarray]:
    """Weights that the file holds, perhaps as float16 or sparse."""
    tensors, info, index = op.tensors, op.info(position), op.input(position)
    if index not in tensors.constants and tensors.is_known(index):
        for code in ("DEQUANTIZE", "DENSIFY"):
            if index not in tensors.constants and (writer := tensors.writers.get(index)) and writer.code == code:
                index = writer.inputs[0]
    if index not in tensors.constants:
        raise UnsupportedError(f"{op.record.code} with weights that are computed")
    value, source = tensors.constants[index], tensors.infos[index]
    if info.dtype == np.uint8:  # Old converters labelled these uint8, but wrote signed bytes.
        quant = Quantization(single_quant(f"input {position}", info).scale)
        return replace(info, dtype=np.dtype(np.int8), quant=quant), value.view(np.int8)
    return info, source.dequantize(value) if source.quant and not info.quant else value.astype(info.dtype, copy=False)


def _has_intermediate(op: Operator, position: int) -> bool:
    indices, tensors = op.record.intermediates, op.tensors.record.tensors
    is_there = position < len(indices) and 0 <= indices[position] < len(tensors)
    return bool(is_there and (record := tensors[indices[position]].quantization) and record.scale.size)


def _intermediate(op: Operator, position: int) -> Quantization:
    require(_has_intermediate(op, position), f"its intermediate tensor {position} must have a scale")
    record = op.tensors.record.tensors[op.record.intermediates[position]].quantization
    assert record
    return Quantization(record.scale[0], record.zero_point[0] if record.zero_point.size else 0)


def _misplaced(op: Operator, operands: Mapping[str, int], *, all_at_once: bool) -> int:
    """The peephole as LiteRT's integer kernel applies it: it takes a row of cells to be as long as one of outputs."""
    info, projection, c = (op.tensors.infos[operands[role]] for role in ("peephole", "projection", "c"))
    if info.ndim != 2 or projection.ndim != 2 or not 0 < projection.shape[0] < info.shape[1]:
        return operands["peephole"]
    outputs, cells = projection.shape[0], info.shape[1]
    streams = max(c.size // cells, 1) if all_at_once else 1
    place = np.arange(streams * cells).reshape((streams, cells) if streams > 1 else cells)
    applied = op.tensors.constants[operands["peephole"]][:, place % outputs] * (place < streams * outputs)
    return op.tensors.add(replace(info, shape=applied.shape), applied)


_FLOAT = ("FLOAT32",)

OPERATORS = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": Entry("bidirectional", _FLOAT, _bidirectional_lstm),
    "BIDIRECTIONAL_SEQUENCE_RNN": Entry("bidirectional", _FLOAT, _bidirectional_rnn),
    "LSTM": Entry("lstm", (*_FLOAT, "INT8", "UINT8"), _lstm),
    "RNN": Entry("rnn", _FLOAT, _rnn),
    "SVDF": Entry("svdf", (*_FLOAT, "INT8"), _svdf),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Entry("lstm", (*_FLOAT, "INT8", "INT16"), _lstm),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Entry("rnn", _FLOAT, _rnn),
}
