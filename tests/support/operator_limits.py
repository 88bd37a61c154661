"""The cases under "Where exactness stops" in docs/operators.md, which the differential test does not compare."""

import ctypes
import math
import operator

import jax
import numpy as np
from flatbuffers import flexbuffers

from acl_jax.kernels.unary import REAL_FUNCTIONS
from acl_jax.quant.interpolation import sample
from tests.support.operator_extremes import WEIGHTED, held
from tests.support.operator_moves import MOVE_MAKERS
from tests.support.operator_others import FOR_FINITE_FLOATS, MEDIAPIPE

_COMPARISONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_ON_STORED_VALUES = (*MOVE_MAKERS, "CAST", "FLOOR_DIV", "MAXIMUM", "MINIMUM", "NEG", "SELECT", "SELECT_V2")
_MICRO_OUTPUTS = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}


def known_limit(each, rounding):
    with np.errstate(all="ignore"):
        own = {
            "tflite_2_14": [_fault_of_2_14],
            "xnnpack": [_floats_that_are_not_finite, _oddity_of_xnnpack],
            "tflite_micro": [_fault_of_micro],
        }.get(rounding, [])
        is_cudnn = "CONV" in each.code and jax.default_backend() == "gpu"
        own += [_floats_that_are_not_finite] * (each.code in FOR_FINITE_FLOATS or is_cudnn)
        return any(limit(each) for limit in (*_LIMITS, *own))


def _floats_that_are_not_finite(each):
    """What XNNPACK makes of them depends on the instruction set, and cuDNN multiplies them by zeros of its own."""
    return any(x and x.dtype.kind == "f" and not np.isfinite(held(x)).all() for x in each.inputs)


def _oddity_of_xnnpack(each):
    """docs/rounding.md lists them. It also never gives out the places of MediaPipe's pools, nor takes them in."""
    x = each.inputs[0]
    if each.code.endswith("POOL_2D"):
        window = each.options["filter_height"], each.options["filter_width"]
        return 0 in x.shape or (each.options["padding"] and any(map(operator.gt, window, x.shape[1:3])))
    is_root_of_zero = each.code == "RSQRT" and x.dtype.kind == "f" and not held(x).all()
    return is_root_of_zero or each.code in MEDIAPIPE[1:] or x.dtype == each.outputs[0].dtype == np.float16


def _fault_of_micro(each):
    """What it gets wrong, or does not have; docs/rounding.md lists them."""
    x = each.inputs[0]
    match each.code:
        case "TRANSPOSE_CONV":
            return "quantized_bias_type" in each.options
        case "CONV_2D" | "FULLY_CONNECTED":
            return "quantized_bias_type" in each.options and not any(each.inputs[2:])
        case "DIV":
            return _divides_by_zero(each)
        case "LOGISTIC" | "TANH":
            return x.dtype == np.int8 and each.outputs[0].quant != _MICRO_OUTPUTS[each.code]
        case "DEQUANTIZE" | "EMBEDDING_LOOKUP":
            return len(each.inputs[-1].quant or ()) > 2
        case "ADD":
            return x.dtype == np.int32 and each.options["fused_activation_function"]
        case "ADD_N":
            return _floats_that_are_not_finite(each)
        case "GREATER" | "MUL":
            return x.dtype == np.int16 and (each.code == "GREATER" or not x.quant)
        case "SPACE_TO_BATCH_ND":
            return held(each.inputs[2]).any()
    return each.code == "TFLite_Detection_PostProcess"


def _fault_of_2_14(each):
    """What that release gets wrong, or does not have; docs/rounding.md lists them."""
    x, second = (*each.inputs, None)[:2]
    match each.code:
        case "FULLY_CONNECTED":
            return len(second.quant or ()) > 2
        case "REVERSE_V2":
            return held(second).size > 1
        case "SUM":
            return x.dtype in (np.int8, np.uint8)
        case "BATCH_MATMUL":
            return x.shape[:-2] != second.shape[:-2]
        case "DIV":
            return _divides_by_zero(each)
    return each.code == "TFLite_Detection_PostProcess"


def _divides_by_zero(each):
    """LiteRT fails on it."""
    divisor = each.inputs[1]
    return bool(divisor.quant) and (held(divisor) == np.min(divisor.quant[1])).any()


def _scale(operand):
    return np.float64(np.max(operand.quant[0]) if operand and operand.quant else 0)


def _steps(operand):
    """The largest distance of a value from real zero."""
    return np.abs(held(operand).astype(np.float64) - (np.min(operand.quant[1]) if operand.quant else 0)).max(initial=0)


def _span(operand):
    """The most that `_steps` can be."""
    return 2**15 if operand.dtype == np.int16 else 255


def _result_without_a_scale(each):
    y = each.outputs[0]
    needs_one = each.code not in _ON_STORED_VALUES or each.code in ("CONCATENATION", "SPACE_TO_BATCH_ND")
    return needs_one and y.dtype in (np.int8, np.uint8) and not y.quant


def _int16_without_a_scale(each):
    """LiteRT takes the scale to be 0 where it has only a quantized kernel."""
    is_plain = any(x and x.dtype == np.int16 and not x.quant for x in (*each.inputs, *each.outputs))
    is_clamped_pool = each.code.endswith("POOL_2D") and each.options["fused_activation_function"]
    return is_plain and (each.code in ("DIV", "MEAN", "NOT_EQUAL", "PRELU", "SUM") or is_clamped_pool)


def _dynamic_product_of_stacks(each):
    """LiteRT finds a row's scale by adding up its indices along the batch axes."""
    is_dynamic = each.code == "BATCH_MATMUL" and each.inputs[0].dtype.kind == "f" != each.inputs[1].dtype.kind
    return is_dynamic and sum(size > 1 for size in each.inputs[0].shape[:-2]) > 1


def _value_beyond_its_type(each):
    x, y = each.inputs[0], each.outputs[0]
    if each.code == "QUANTIZE" and x.dtype.kind == "f" and y.quant:
        return not (np.abs(held(x).astype(np.float64)) < 2**30 * np.min(y.quant[0])).all()
    if each.code == "CAST" and x.dtype.kind == "f" and y.dtype.kind in "iu":
        whole = np.trunc(held(x).astype(np.float64))
        return not ((whole >= np.iinfo(y.dtype).min) & (whole <= np.iinfo(y.dtype).max)).all()
    if each.code == "EXP" and x.quant and y.quant:
        return np.exp((held(x).max(initial=-128) - np.float64(np.min(x.quant[1]))) * _scale(x)) / _scale(y) >= 2**30
    if each.code == "FLOOR_DIV" and x.dtype.kind == "i":
        return (held(x) == np.iinfo(x.dtype).min).any() and (held(each.inputs[1]) == -1).any()
    if each.code in ("BROADCAST_ARGS", "ONE_HOT"):
        return (held(x) != held(x).astype(np.int32)).any()
    if each.code == "POW" and x.dtype.kind == "i":
        return _steps(x) ** _steps(each.inputs[1]) >= 2**31
    return False


def _ratio_that_overflows(each):
    """LiteRT multiplies by a ratio above 1 by first shifting left, in 32 bits."""
    x, second, y = each.inputs[WEIGHTED.get(each.code, 0)], (*each.inputs, None)[1], each.outputs[0]
    if not (x.quant and y.quant) or each.code in _ON_STORED_VALUES:
        return False
    largest = _steps(x) * _scale(x) / _scale(y)
    if each.code in (*WEIGHTED, "BATCH_MATMUL"):
        terms = math.prod(second.shape) if each.code == "BATCH_MATMUL" else math.prod(second.shape[1:])
        bias = each.inputs[-1]
        total = _span(x) * _span(second) * terms + (_steps(bias) if bias and bias.dtype == np.int32 else 0)
        ratio = _scale(x) * _scale(second) / _scale(y)
        largest = total * ratio * (ratio >= 0.5 or x.dtype == np.int16)
    elif each.code in ("ADD", "SUB"):  # They have no left shift at all, after 20 bits of headroom or 15.
        return max(_scale(x), _scale(second)) / _scale(y) >= (2**14 if x.dtype == np.int16 else 2**19)
    elif each.code in ("MUL", "PRELU"):
        largest *= max(_steps(second) * _scale(second), each.code == "PRELU")
    elif each.code == "SQUARED_DIFFERENCE":
        largest = (_steps(x) * _scale(x) + _steps(second) * _scale(second)) ** 2 / _scale(y)
    elif each.code in ("MEAN", "SUM"):
        largest *= math.prod(x.shape)
    elif each.code == "REDUCE_PROD":  # Its multiplier has 16 bits, and a shift of at most 7.
        count = math.prod(x.shape[axis] for axis in {axis % len(x.shape) for axis in held(second).flat if x.shape})
        return _scale(x) / _scale(y) ** (1 / max(count, 1)) >= 2**7
    elif each.code == "RSQRT":
        largest = 1 / (np.sqrt(_scale(x)) * _scale(y))
    elif each.code == "DIV":
        largest /= _scale(second)
    return largest >= 2**29


def _relu_beyond_int32(each):
    """Other operators refuse it. A pool ignores the error, and clamps to memory that it never set."""
    bound = {2: 1, 3: 6}.get(each.options["fused_activation_function"], 0) if each.code.endswith("POOL_2D") else 0
    return bound / _scale(each.outputs[0]) >= 2**31 and bool(each.outputs[0].quant)


def _ratio_that_vanishes(each):
    """LiteRT shifts a value right by more bits than it has."""
    before, after = _scale(each.inputs[0]), _scale(each.outputs[0])
    if each.code == "RSQRT":
        return np.sqrt(before) * after > 2**11
    return each.code == "HARD_SWISH" and before < after / 2**8


def _dequantized_with_a_scale_of_zero(each):
    """It is read as the least positive float32."""
    dequantizes = each.code in ("DEQUANTIZE", "TFLite_Detection_PostProcess")
    return dequantizes and any(x.quant and not np.all(x.quant[0]) for x in each.inputs)


def _table_tipped_by_the_c_library(each):
    """Whether this machine's float32 functions, which LiteRT calls, give another table than correctly rounded ones."""
    x, y = each.inputs[0], each.outputs[0]
    name = each.code.lower() + "_tanh" * (each.code == "GELU" and each.options["approximate"])
    if name not in _WITH_C_FUNCTIONS or not (x.dtype == np.int16 and x.quant and y.quant):
        return False
    ours, theirs = (sample(functions[name], x.quant, y.quant) for functions in (REAL_FUNCTIONS, _WITH_C_FUNCTIONS))
    return (ours != theirs).any()


def _c(name, x):
    function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, ctypes.CDLL(None)))
    return np.float32([function(value) for value in x])


_WITH_C_FUNCTIONS = {
    "exp": lambda x: _c("expf", x),
    "gelu": lambda x: 0.5 * x * _c("erfcf", x * -math.sqrt(0.5)),
    "gelu_tanh": lambda x: 0.5 * x * (1 + _c("tanhf", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "log": lambda x: _c("logf", np.maximum(x, 0)),
}


def _only_the_tail_of_gelu(each):
    """There 1 + tanh cancels, so the last bit of the tanh is more than 1e-5 of the largest result."""
    x = each.inputs[0]
    return each.code == "GELU" and each.options["approximate"] and x.dtype.kind == "f" and not (held(x) > -2).any()


def _weights_of_the_other_type(each):
    """LiteRT reads their bytes as the input's type."""
    return each.code in WEIGHTED and {each.inputs[i].dtype.kind for i in (WEIGHTED[each.code], 1)} == {"i", "u"}


def _nan_in_a_vectorised_search(each):
    x = each.inputs[0]
    if each.code not in ("ARG_MAX", "ARG_MIN") or x.dtype.kind != "f" or not x.shape or x.shape[-1] < 4:
        return False
    return held(each.inputs[1]).item() in (-1, len(x.shape) - 1) and np.isnan(held(x)).any()


def _classes_that_tie(each):
    if each.code != "TFLite_Detection_PostProcess" or flexbuffers.Loads(each.options)["max_classes_per_detection"] == 1:
        return False
    return (np.diff(np.sort(held(each.inputs[1]))) == 0).any()


def _comparison_of_coarse_values(each):
    return each.code in _COMPARISONS and max(map(_scale, each.inputs)) >= 1


def _resize_past_the_edge(each):
    """The integer kernel's step has 10 fraction bits, and its error adds up."""
    if each.code != "RESIZE_BILINEAR" or each.inputs[0].dtype not in (np.int8, np.int16):
        return False
    corners, centres = (each.options.get(name, False) for name in ("align_corners", "half_pixel_centers"))
    for size, new_size in zip(each.inputs[0].shape[1:3], held(each.inputs[1]).tolist(), strict=False):
        less = int(corners and new_size > 1)
        step = (1024 * (size - less) + (new_size - less) // 2) // (new_size - less)
        if (new_size - 1) * step + centres * (step // 2 - 512) >= 1024 * size:
            return True
    return False


def _nothing_to_read(each):
    """LiteRT leaves the result unwritten, or reads outside its input."""
    shape = each.inputs[0].shape
    if each.code == "TRANSPOSE_CONV":
        return 0 in each.inputs[2].shape
    return (each.code == "TRANSPOSE" and not shape) or (each.code == "STRIDED_SLICE" and 0 in shape)


_LIMITS = (
    _result_without_a_scale,
    _int16_without_a_scale,
    _dynamic_product_of_stacks,
    _value_beyond_its_type,
    _ratio_that_overflows,
    _relu_beyond_int32,
    _ratio_that_vanishes,
    _comparison_of_coarse_values,
    _resize_past_the_edge,
    _nothing_to_read,
    _dequantized_with_a_scale_of_zero,
    _table_tipped_by_the_c_library,
    _only_the_tail_of_gelu,
    _weights_of_the_other_type,
    _nan_in_a_vectorised_search,
    _classes_that_tie,
)
