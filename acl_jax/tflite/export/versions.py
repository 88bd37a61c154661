"""The version that an operator needs, by the rules of TFLite's `op_version.cc`, for the types that are written here.

A runtime refuses a version that it does not know. Given too low a one, it would ignore the options that came later.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from acl_jax.core.tensor_info import TensorInfo

_INT8_CAME_WITH_2 = """ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND CONCATENATION
    DEPTH_TO_SPACE DEQUANTIZE EQUAL EXP GATHER GELU GREATER GREATER_EQUAL L2_NORMALIZATION LESS LESS_EQUAL LOG
    LOG_SOFTMAX LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM MIRROR_PAD MUL NOT_EQUAL PACK PAD PADV2 REDUCE_MAX REDUCE_MIN
    REDUCE_PROD RELU RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH
    SPLIT_V SQRT SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH TRANSPOSE TRANSPOSE_CONV UNPACK"""

_INT16_CAME_WITH_3 = """ABS ADD AVERAGE_POOL_2D BATCH_MATMUL BROADCAST_TO CONCATENATION DEQUANTIZE FLOOR_DIV GATHER_ND
    GELU GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6 RSQRT
    SOFTMAX TANH"""
_INT16_CAME_WITH_4 = """BATCH_TO_SPACE_ND CONV_2D GATHER MAXIMUM MINIMUM MUL NOT_EQUAL RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR SLICE SPACE_TO_BATCH_ND UNPACK"""

# The version that brought each type, where it was not the first.
_BY_TYPE = {
    "int8": dict.fromkeys(_INT8_CAME_WITH_2.split(), 2)
    | dict.fromkeys(("BROADCAST_TO", "CAST", "CONV_2D", "DEPTHWISE_CONV_2D", "FLOOR_DIV", "REVERSE_V2", "TILE"), 3)
    | {"FULLY_CONNECTED": 4},
    "int16": dict.fromkeys(("EXP", "LEAKY_RELU", "LOG", "REDUCE_PROD", "SQRT", "SUM"), 2)
    | dict.fromkeys(_INT16_CAME_WITH_3.split(), 3)
    | dict.fromkeys(_INT16_CAME_WITH_4.split(), 4)
    | dict.fromkeys(("DEPTHWISE_CONV_2D", "EQUAL", "SUB", "TRANSPOSE"), 5)
    | {"FULLY_CONNECTED": 7},
    "uint8": dict.fromkeys(("ABS", "GELU", "RELU", "UNPACK"), 2),
    "bool": dict.fromkeys(("ARG_MAX", "ARG_MIN", "GATHER", "STRIDED_SLICE", "TRANSPOSE", "UNPACK"), 3)
    | {"GATHER_ND": 5, "PAD": 5, "PADV2": 5, "REVERSE_V2": 2},
    "int32": {"ABS": 5},
    "int64": {"ADD": 4, "MUL": 5, "SUB": 4},
    "float16": {"CAST": 5, "DEQUANTIZE": 3},
    "float32": {"FLOOR_DIV": 2},
}


def version(code: str, inputs: Sequence[TensorInfo], output: TensorInfo, options: Mapping[str, object]) -> int:
    """The latest among those that brought the operator's type and each of its features."""
    x = inputs[1 if code == "TRANSPOSE_CONV" else 0]
    types = (x.dtype, output.dtype) if code == "CAST" else (x.dtype,)
    by_type = (_BY_TYPE.get(dtype.name, {}).get(code, 1) for dtype in types)
    return max(
        *by_type, *(number for number, is_used in _features(code, inputs, output, options).items() if is_used), 1
    )


def _features(
    code: str, inputs: Sequence[TensorInfo], output: TensorInfo, options: Mapping[str, object]
) -> dict[int, object]:
    """{version: whether the operator uses what it brought}."""
    x, second = inputs[0], inputs[:2][-1]
    broadcasts_over_4_axes = x.shape != second.shape and output.ndim > 4
    names_bias_type = options.get("quantized_bias_type")
    is_dynamic = x.dtype == np.float32 and second.dtype == np.int8
    is_asymmetric = options.get("asymmetric_quantize_inputs")
    match code:
        case "LSTM" | "RNN" | "SVDF" | "UNIDIRECTIONAL_SEQUENCE_LSTM" | "UNIDIRECTIONAL_SEQUENCE_RNN":
            extra = code in ("LSTM", "SVDF")  # They had one more version before the asymmetric one.
            is_integer = x.dtype == np.int8 and code == "SVDF"
            return {2 + (code == "LSTM"): is_dynamic, 3: is_integer, 3 + extra: is_dynamic and is_asymmetric}
        case "BATCH_MATMUL":
            return {4: is_dynamic and is_asymmetric}
        case "CONV_2D" if is_dynamic:
            return {2: True, 5: _is_per_channel(second), 6: x.shape[-1] != second.shape[-1]}
        case "DEPTHWISE_CONV_2D" if is_dynamic:
            return {4: True, 6: _is_per_channel(second)}
        case "FULLY_CONNECTED" if is_dynamic:
            return {3: True, 5: options.get("keep_num_dims"), 9: is_asymmetric, 12: _is_per_channel(second)}
        case "ABS" | "ADD" | "MUL" if x.dtype == np.int16 and not x.quant:
            return {{"ABS": 4, "ADD": 5, "MUL": 7}[code]: True}
        case "BATCH_TO_SPACE_ND" | "SPACE_TO_BATCH_ND":
            return {3: x.ndim != 4}
        case "BROADCAST_TO":  # Version 1 was withdrawn.
            return {2: True}
        case "CONV_2D":
            return {6: x.shape[-1] != second.shape[-1], 8: names_bias_type}
        case "DEPTHWISE_CONV_2D":
            return {2: any(options.get(f"dilation_{axis}_factor", 1) != 1 for axis in "hw")}
        case "DEQUANTIZE":
            return {5: x.dtype == np.int8 and _is_per_channel(x)}
        case "DIV":
            return {2: broadcasts_over_4_axes}
        case "FULLY_CONNECTED":
            return {5: options.get("keep_num_dims"), 6: len(inputs) == 2, 11: names_bias_type}
        case "GATHER":
            return {5: options.get("batch_dims")}
        case "MAXIMUM" | "MINIMUM" | "SUB":
            return {3: broadcasts_over_4_axes}
        case "MUL" if x.quant and second.quant and output.quant:
            return {3: x.quant.scales * second.quant.scales / output.quant.scales >= 1}
        case "PAD" | "PADV2":
            return {4: x.ndim > 4}
        case "QUANTIZE":
            return {2: output.dtype == np.int16, 3: _is_per_channel(output)}
        case "RESIZE_BILINEAR":
            return {3: options.get("half_pixel_centers")}
        case "RESIZE_NEAREST_NEIGHBOR":
            return {3: options.get("half_pixel_centers") or options.get("align_corners")}
        case "SELECT":
            return {3: any(info.ndim == 5 for info in inputs)}
        case "SLICE":
            return {5: x.ndim > 4}
        case "STRIDED_SLICE":
            return {4: x.ndim > 4, 6: options.get("ellipsis_mask") or options.get("new_axis_mask")}
        case "TRANSPOSE":
            return {4: x.ndim > 4, 6: x.ndim > 5}
        case "TRANSPOSE_CONV":
            return {3: len(inputs) == 4, 4: options.get("fused_activation_function"), 5: names_bias_type}
    return {}


def _is_per_channel(info: TensorInfo) -> bool:
    return info.quant is not None and info.quant.scales.size > 1
