"""A file's tensors and operators as the dictionaries in which LiteRT's `Interpreter` describes them."""

from typing import Any, TypeAlias

import numpy as np

from acl_jax.tflite.records import DTYPES, PACKED_TYPES, LevelRecord, ModelRecord, QuantizationRecord, TensorRecord

Details: TypeAlias = dict[str, Any]

_UNQUANTIZED = QuantizationRecord(np.zeros(0, np.float32), np.zeros(0, np.int64))


def tensor_details(tensor: TensorRecord, index: int, shape: tuple[int, ...]) -> Details:
    quantization = tensor.quantization or _UNQUANTIZED
    scales = quantization.scale.copy()
    zero_points = np.resize(quantization.zero_point, scales.size).astype(np.int32)
    return {
        "name": tensor.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(tensor.shape_signature or shape, np.int32),
        "dtype": _scalar_type(tensor),
        "quantization": (float(scales[0]), int(zero_points[0])) if scales.size == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zero_points,
            "quantized_dimension": quantization.quantized_dimension,
            "block_size": 0,
        },
        "sparsity_parameters": _sparsity(tensor),
    }


def operator_details(subgraph: ModelRecord, index: int) -> Details:
    operator = subgraph.operators[index]
    return {
        "index": index,
        "op_name": operator.custom_code or operator.code,
        "inputs": np.array(operator.inputs, np.int32),
        "outputs": np.array(operator.outputs, np.int32),
        "operand_types": [_scalar_type(subgraph.tensors[i]) for i in operator.inputs if i != -1],
        "result_types": [_scalar_type(subgraph.tensors[i]) for i in operator.outputs],
    }


def _scalar_type(tensor: TensorRecord) -> type:
    name = PACKED_TYPES[tensor.type][0] if tensor.type in PACKED_TYPES else tensor.type
    return DTYPES[name].type if name in DTYPES else np.bytes_ if name == "STRING" else np.object_


def _sparsity(tensor: TensorRecord) -> Details:
    if not (sparsity := tensor.sparsity):
        return {}
    blocks = {"block_map": np.array(sparsity.block_axes, np.int32)} if sparsity.block_axes else {}
    levels = list(map(_level, sparsity.levels))
    return {"traversal_order": np.array(sparsity.order, np.int32), **blocks, "dim_metadata": levels}


def _level(level: LevelRecord) -> Details:
    if level.segments is None or level.indices is None:
        return {"format": 0, "dense_size": level.size}
    segments, indices = level.segments.astype(np.int32), level.indices.astype(np.int32)
    return {"format": 1, "array_segments": segments, "array_indices": indices}
