"""What TFLite Micro makes of a file: the operators that it needs, those that it refuses, and the size of its arena.

The facts are those of its reference kernels, built for a 64-bit host. `tests/tflite/test_micro.py` checks them there.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from acl_jax.codegen.arena import Lifetime, end_of, placed
from acl_jax.codegen.schedule import aligned
from acl_jax.tflite.records import DTYPES, ModelRecord, OperatorRecord, TensorRecord

_ALIGNMENT = 16
_MOST_CONCATENATED = 10

# Each pattern matches the start of the types that some operators take, written as in "int8, int8, int32 -> int8".
_OPERATORS_BY_TYPES = {
    "": "ASSIGN_VARIABLE BROADCAST_TO CALL_ONCE IF READ_VARIABLE RESHAPE REVERSE_V2 SQUEEZE VAR_HANDLE WHILE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
    "int32": "BROADCAST_ARGS",
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE",
    "float32|int8": """ADD_N BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE DIV ELU HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX
        MIRROR_PAD REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH""",
    "float32|int8|int16": """ABS AVERAGE_POOL_2D EXPAND_DIMS LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN PRELU RELU RELU6
        RESIZE_NEAREST_NEIGHBOR RSQRT SOFTMAX SUM TANH TRANSPOSE""",
    "float32|int8|int16|int32": "ADD DYNAMIC_UPDATE_SLICE MUL SPLIT_V SQUARED_DIFFERENCE SUB UNPACK",
    "(float32|int8|int16|int32), int32": "PAD PADV2",
    "float32|int8|int16|int32|bool": "SLICE STRIDED_SLICE",
    "float32|int8|int16|int32|int64": "GREATER MAXIMUM MINIMUM PACK",
    "float32|int8|int16|int32|int64|bool": "CONCATENATION",
    "float32|int8|int32|int64": "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32|int8|int32|int64|bool": "EQUAL NOT_EQUAL",
    "(float32|int8), int32": "GATHER GATHER_ND",
    "(float32|int8), int32 -> int32": "ARG_MAX ARG_MIN",
    "int8|uint8|int16": "DEQUANTIZE",
    "(float|int)32 -> int(8|16)|int(8|16) -> int(8|16|32)|int8 -> uint8|uint8 -> int8": "QUANTIZE",
    "(float32|int8|int16|u?int32|bool) -> (float32|int8|int16|u?int32|bool)": "CAST",
    ".* -> int32": "SHAPE",
    ".* -> (float32|int8|int32)": "FILL",
    "bool, (float32|int8|int16)": "SELECT_V2",
    "int32, (float32|int8|int16|int32)": "SPLIT",
    "int32, (float32|int8)": "EMBEDDING_LOOKUP",
    "float32, float32|int8, int8.* -> int8|int16, int16": "BATCH_MATMUL",
    "float32, float32|int8, int[48]|int16, int8": "CONV_2D DEPTHWISE_CONV_2D UNIDIRECTIONAL_SEQUENCE_LSTM",
    "float32, float32|int8, int[48].* -> int8|int16, int8": "FULLY_CONNECTED",
    "float32, float32|int8, int8": "SVDF",
    "int32, (float32, float32|int8, int8|int8, int16)": "TRANSPOSE_CONV",
}
_TYPES = {code: types for types, codes in _OPERATORS_BY_TYPES.items() for code in codes.split()}
_TYPES["TFLite_Detection_PostProcess"] = "float32"
# Micro plans its memory once, so these inputs, which decide a shape, must be constants.
_CONSTANT_INPUTS = {
    "BROADCAST_TO": 1, "EXPAND_DIMS": 1, "FILL": 0, "PAD": 1, "PADV2": 1, "RESIZE_BILINEAR": 1,
    "RESIZE_NEAREST_NEIGHBOR": 1, "SPLIT": 0, "SPLIT_V": 2,
}  # fmt: skip
_ODD_METHODS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}

# What stays in the arena beside the tensors' values.
_INTERPRETER_BYTES, _TENSOR_BYTES, _END_BYTES, _OPERATOR_BYTES, _CHANNEL_BYTES = 560, 24, 96, 120, 8
_LAYER_BYTES, _LSTM_BYTES, _SOFTMAX_TABLES_BYTES = 56, 700, 2100
_CHANNEL_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "TRANSPOSE_CONV": 0, "FULLY_CONNECTED": 0}


class Refusal(NamedTuple):
    subgraph: int
    position: int
    operator: str
    reason: str


def resolver_methods(record: ModelRecord) -> list[str]:
    """Those of a `MicroMutableOpResolver` that add the file's operators."""
    codes = {_code(operator) for graph in record.subgraphs for operator in graph.operators} & _TYPES.keys()
    return sorted(f"Add{_ODD_METHODS.get(code, code.title().replace('_', ''))}" for code in codes)


def refusals(record: ModelRecord) -> list[Refusal]:
    return [
        Refusal(number, index, _code(operator), reason)
        for number, graph in enumerate(record.subgraphs)
        for index, operator in enumerate(graph.operators)
        if (reason := _why_not(operator, graph, record))
    ]


def _code(operator: OperatorRecord) -> str:
    return operator.custom_code if operator.code == "CUSTOM" else operator.code


def _why_not(operator: OperatorRecord, graph: ModelRecord, record: ModelRecord) -> str | None:
    code = _code(operator)
    if code not in _TYPES:
        return "Micro has no such operator"
    inputs, outputs = ([graph.tensors[i] for i in side if i >= 0] for side in (operator.inputs, operator.outputs))
    listed = (", ".join(tensor.type.lower() for tensor in side) for side in (inputs[:3], outputs[:1]))
    types = " -> ".join(listed)
    if _TYPES[code] and not re.match(rf"({_TYPES[code]})\b", types):
        return f"Micro has no kernel for {types}"
    if (position := _CONSTANT_INPUTS.get(code, len(inputs))) < len(inputs) and not record.buffers[
        inputs[position].buffer
    ]:
        return f"Micro needs input {position} to be a constant"
    if code == "FULLY_CONNECTED" and inputs[1].type == "INT4" and _count_scales(inputs[1]) > 1:
        return "Micro needs 4-bit weights to have one scale"
    if code == "QUANTIZE" and _count_scales(outputs[0]) > 1:
        return "Micro needs the output to have one scale"
    if code == "CONCATENATION" and len(inputs) > _MOST_CONCATENATED:
        return f"Micro joins at most {_MOST_CONCATENATED} tensors"
    if code == "STRIDED_SLICE" and (operator.options.get("ellipsis_mask") or operator.options.get("new_axis_mask")):
        return "Micro has no ellipsis or new axis"
    return None


def _count_scales(tensor: TensorRecord) -> int:
    return tensor.quantization.scale.size if tensor.quantization else 0


def arena_bytes(record: ModelRecord) -> int:
    """An estimate, which includes the inputs and the outputs. Micro places the largest tensors first."""
    items = [item for graph in record.subgraphs for item in _lifetimes(graph, record)]
    kept = _INTERPRETER_BYTES + _END_BYTES * (len(record.inputs) + len(record.outputs))
    for graph in record.subgraphs:
        kept += _TENSOR_BYTES * len(graph.tensors) + sum(
            _size(tensor) for tensor in graph.tensors if tensor.is_variable
        )
        kept += sum(_operator_bytes(operator, graph) for operator in graph.operators)
    # A variable has its own copy of what is assigned to it.
    assigned = {op.inputs[0]: op.inputs[1] for op in record.operators if op.code == "ASSIGN_VARIABLE"}
    kept += sum(_size(record.tensors[tensor]) for tensor in assigned.values())
    items.sort(key=lambda item: item.size)
    return aligned(end_of(placed(items[::-1])) + kept, _ALIGNMENT)


def _size(tensor: TensorRecord) -> int:
    itemsize = DTYPES[tensor.type].itemsize if tensor.type in DTYPES else 1
    return aligned(math.prod(tensor.shape) * itemsize, _ALIGNMENT)


def _lifetimes(graph: ModelRecord, record: ModelRecord) -> Iterator[Lifetime]:
    """Of the tensors that are computed, and then of the kernels' scratch."""
    spans: dict[int, list[int]] = {}
    for step, tensors in enumerate(
        [graph.inputs, *((*op.inputs, *op.outputs) for op in graph.operators), graph.outputs]
    ):
        for index in tensors:
            spans.setdefault(index, [step, step])[1] = step
    for index, tensor in enumerate(graph.tensors):
        if index in spans and not (tensor.is_variable or record.buffers[tensor.buffer]):
            yield Lifetime(_size(tensor), *spans[index])
    for step, operator in enumerate(graph.operators, start=1):
        if scratch := _scratch_bytes(operator, graph):
            yield Lifetime(aligned(scratch, _ALIGNMENT), step, step)


def _scratch_bytes(operator: OperatorRecord, graph: ModelRecord) -> int:
    inputs = [graph.tensors[index] for index in operator.inputs if index >= 0]
    if operator.code == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        return 4 * max((_size(tensor) for tensor in inputs if tensor.is_variable), default=0)
    if operator.code in ("MEAN", "SUM", "TRANSPOSE_CONV"):
        output = graph.tensors[operator.outputs[0]]
        sum_bytes = {"INT8": 4, "INT16": 8 if operator.code == "TRANSPOSE_CONV" else 4}
        return sum_bytes.get(output.type, 0) * math.prod(output.shape)
    return sum(_size(tensor) for tensor in inputs if tensor.type == "INT4")  # They are unpacked in each run.


def _operator_bytes(operator: OperatorRecord, graph: ModelRecord) -> int:
    if operator.code in _CHANNEL_AXES:
        weights = graph.tensors[operator.inputs[1]]
        has_one_multiplier = operator.code == "FULLY_CONNECTED" and _count_scales(weights) <= 1
        channels = 0 if has_one_multiplier else weights.shape[_CHANNEL_AXES[operator.code]]
        return _OPERATOR_BYTES + _LAYER_BYTES + _CHANNEL_BYTES * channels
    if operator.code == "SOFTMAX" and graph.tensors[operator.inputs[0]].type == "INT16":
        return _OPERATOR_BYTES + _SOFTMAX_TABLES_BYTES
    return _OPERATOR_BYTES + _LSTM_BYTES * (operator.code == "UNIDIRECTIONAL_SEQUENCE_LSTM")
