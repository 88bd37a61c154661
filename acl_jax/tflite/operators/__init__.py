"""The operators that can be run: the node that each becomes, and the types that it takes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from acl_jax.core.activation import Activation
from acl_jax.core.errors import require
from acl_jax.tflite.operators import detection, layers, shapes
from acl_jax.tflite.operators.operator import FUSED_ACTIVATIONS, Operator, Translation

Translate = Callable[[Operator], Translation]


class Entry(NamedTuple):
    translate: Translate
    types: tuple[str, ...]  # That LiteRT has for the input at `typed_input`.
    typed_input: int = 0


_FLOAT = ("FLOAT32",)
_HALF = ("FLOAT16",)
_SIGNED = (*_FLOAT, "INT8")
_REAL = (*_SIGNED, "UINT8")
_INDEX = ("INT32", "INT64")
_NUMBER = _REAL + _INDEX
_ANY = (*_NUMBER, "BOOL", *_HALF)


def _plain(kind: str, inputs: int = 1, **options: object) -> Translate:
    return lambda op: op.node(kind, inputs, **options)


def _activation(name: str, **parameters: float) -> Translate:
    return _plain("activation", function=Activation(name, **parameters))


def _arithmetic(kind: str) -> Translate:
    return lambda op: op.node(kind, 2, activation=op.activation)


def _unless(translate: Translate, is_bad: Callable[[np.ndarray], np.ndarray], what: str) -> Translate:
    """LiteRT fails on some second operands of int32 arithmetic. Here only a constant one can be refused."""

    def checked(op: Operator) -> Translation:
        value = op.constant(1)
        require(value is None or value.dtype != np.int32 or not is_bad(value).any(), f"it has {what}")
        return translate(op)

    return checked


def _reduction(kind: str) -> Translate:
    def translate(op: Operator) -> Translation:
        axes = op.vector(1)  # For a scalar, LiteRT ignores them.
        return op.node(kind, 1, axes=axes if op.info(0).ndim else [], keepdims=op.flag("keep_dims"))

    return translate


def _position(kind: str) -> Translate:
    return lambda op: op.node(kind, 1, axis=op.scalar(1), dtype=op.output_type)


def _to_output_type(kind: str) -> Translate:
    return lambda op: op.node(kind, 1, dtype=op.output_type)


def _concatenation(op: Operator) -> Translation:
    return layers.without_activation(op, "concatenate", len(op.record.inputs), axis=op.option("axis"))


def _gelu(op: Operator) -> Translation:
    return _activation("gelu_tanh" if op.flag("approximate") else "gelu")(op)


def _local_response_norm(op: Operator) -> Translation:
    return op.node("local_response_norm", 1, **{name: op.option(name) for name in ("radius", "bias", "alpha", "beta")})


# By the builtin's name in the schema, or the custom operator's own.
OPERATORS: dict[str, Entry] = {
    "ABS": Entry(_plain("abs"), (*_SIGNED, "INT32")),
    "ADD": Entry(_arithmetic("add"), _NUMBER + _HALF),
    "ARG_MAX": Entry(_position("argmax"), (*_REAL, "INT32", "BOOL")),
    "ARG_MIN": Entry(_position("argmin"), (*_REAL, "INT32", "BOOL")),
    "AVERAGE_POOL_2D": Entry(lambda op: layers.pool(op, "avg"), _REAL),
    "BATCH_MATMUL": Entry(layers.matmul, _SIGNED),
    "BATCH_TO_SPACE_ND": Entry(lambda op: op.node("batch_to_space", 1, block=op.value(1), crops=op.value(2)), _ANY),
    "BROADCAST_TO": Entry(lambda op: op.node("broadcast_to", 1, shape=op.value(1)), _ANY),
    "CAST": Entry(_to_output_type("cast"), _ANY),
    "CEIL": Entry(_plain("ceil"), _FLOAT),
    "CONCATENATION": Entry(_concatenation, _ANY),
    "CONV_2D": Entry(layers.conv2d, _REAL),
    "CONV_3D": Entry(layers.conv3d, _FLOAT),
    "DEPTH_TO_SPACE": Entry(lambda op: op.node("depth_to_space", 1, block=op.option("block_size")), _NUMBER),
    "DEPTHWISE_CONV_2D": Entry(layers.depthwise_conv2d, _REAL),
    "DEQUANTIZE": Entry(_plain("dequantize"), ("INT8", "UINT8", "FLOAT16")),
    "DIV": Entry(_unless(_arithmetic("div"), np.logical_not, "a divisor of 0"), (*_REAL, "INT32")),
    "ELU": Entry(_activation("elu"), _SIGNED),
    "EQUAL": Entry(_plain("equal", 2), _ANY),
    "EXP": Entry(_plain("exp"), _SIGNED),
    "EXPAND_DIMS": Entry(shapes.expand_dims, _ANY),
    "FLOOR_DIV": Entry(_unless(_plain("floor_div", 2), np.logical_not, "a divisor of 0"), (*_SIGNED, "INT32")),
    "FULLY_CONNECTED": Entry(layers.fully_connected, _REAL),
    "GATHER": Entry(shapes.gather, _ANY),
    "GATHER_ND": Entry(shapes.gather_nd, _ANY),
    "GELU": Entry(_gelu, _REAL + _HALF),
    "GREATER": Entry(_plain("greater", 2), _NUMBER + _HALF),
    "GREATER_EQUAL": Entry(_plain("greater_equal", 2), _NUMBER + _HALF),
    "HARD_SWISH": Entry(_activation("hard_swish"), _REAL),
    "L2_NORMALIZATION": Entry(lambda op: layers.without_activation(op, "l2_normalize", 1), _REAL),
    "L2_POOL_2D": Entry(lambda op: layers.pool(op, "l2"), _FLOAT),
    "LEAKY_RELU": Entry(lambda op: _activation("leaky_relu", a=op.option("alpha"))(op), _REAL),
    "LESS": Entry(_plain("less", 2), _NUMBER + _HALF),
    "LESS_EQUAL": Entry(_plain("less_equal", 2), _NUMBER + _HALF),
    "LOCAL_RESPONSE_NORMALIZATION": Entry(_local_response_norm, _FLOAT),
    "LOG": Entry(_plain("log"), _SIGNED),
    "LOG_SOFTMAX": Entry(_plain("log_softmax"), _REAL),
    "LOGICAL_NOT": Entry(_plain("logical_not"), ("BOOL",)),
    "LOGISTIC": Entry(_activation("logistic"), _REAL + _HALF),
    "MAX_POOL_2D": Entry(lambda op: layers.pool(op, "max"), _REAL),
    "MAXIMUM": Entry(_plain("maximum", 2), _NUMBER + _HALF),
    "MEAN": Entry(_reduction("mean"), _NUMBER),
    "MINIMUM": Entry(_plain("minimum", 2), _NUMBER + _HALF),
    "MIRROR_PAD": Entry(shapes.mirror_pad, _ANY),
    "MUL": Entry(_arithmetic("mul"), _NUMBER + _HALF),
    "NEG": Entry(_plain("neg"), _SIGNED + _INDEX + _HALF),
    "NOT_EQUAL": Entry(_plain("not_equal", 2), _ANY),
    "PACK": Entry(lambda op: op.node("stack", len(op.record.inputs), axis=op.option("axis")), _NUMBER),
    "PAD": Entry(shapes.pad, _ANY),
    "PADV2": Entry(shapes.pad, _ANY),
    "POW": Entry(_unless(_plain("power", 2), np.signbit, "a negative exponent"), (*_FLOAT, "INT32")),
    "PRELU": Entry(_plain("prelu", 2), _REAL),
    "QUANTIZE": Entry(_to_output_type("quantize"), _REAL + _HALF),
    "REDUCE_MAX": Entry(_reduction("max"), (*_NUMBER, "BOOL")),
    "REDUCE_MIN": Entry(_reduction("min"), (*_NUMBER, "BOOL")),
    "REDUCE_PROD": Entry(_reduction("prod"), _SIGNED + _INDEX),
    "RELU": Entry(_activation("relu"), _REAL),
    "RELU6": Entry(_activation("relu6"), _REAL),
    "RELU_N1_TO_1": Entry(_plain("activation", function=FUSED_ACTIVATIONS["RELU_N1_TO_1"]), _REAL),
    "RESHAPE": Entry(shapes.reshape, _ANY),
    "RESIZE_BILINEAR": Entry(lambda op: shapes.resize(op, "resize_bilinear"), _REAL),
    "RESIZE_NEAREST_NEIGHBOR": Entry(lambda op: shapes.resize(op, "resize_nearest"), (*_REAL, "INT32", "BOOL", *_HALF)),
    "REVERSE_V2": Entry(lambda op: op.node("flip", 1, axes=op.vector(1)), _ANY),
    "RSQRT": Entry(_plain("rsqrt"), _SIGNED),
    "SELECT": Entry(shapes.select, _ANY, typed_input=1),
    "SELECT_V2": Entry(_plain("where", 3), _ANY, typed_input=1),
    "SHAPE": Entry(_to_output_type("shape"), _ANY),
    "SIN": Entry(_plain("sin"), _FLOAT + _HALF),
    "SLICE": Entry(shapes.slice_, _ANY),
    "SOFTMAX": Entry(lambda op: op.node("softmax", 1, beta=op.option("beta")), _REAL + _HALF),
    "SPACE_TO_BATCH_ND": Entry(lambda op: op.node("space_to_batch", 1, block=op.value(1), padding=op.value(2)), _ANY),
    "SPACE_TO_DEPTH": Entry(lambda op: op.node("space_to_depth", 1, block=op.option("block_size")), _NUMBER),
    "SPLIT": Entry(shapes.split, _NUMBER, typed_input=1),
    "SPLIT_V": Entry(lambda op: op.node("split", 1, sizes=op.value(1), axis=op.scalar(2)), _NUMBER),
    "SQRT": Entry(_plain("sqrt"), _SIGNED),
    "SQUARE": Entry(_plain("square"), _FLOAT),
    "SQUARED_DIFFERENCE": Entry(_plain("squared_difference", 2), (*_SIGNED, "INT32")),
    "SQUEEZE": Entry(shapes.squeeze, _ANY),
    "STRIDED_SLICE": Entry(shapes.strided_slice, _ANY),
    "SUB": Entry(_arithmetic("sub"), _NUMBER),
    "SUM": Entry(_reduction("sum"), _NUMBER),
    "TANH": Entry(_activation("tanh"), _REAL + _HALF),
    "TFLite_Detection_PostProcess": Entry(detection.detection_postprocess, (*_FLOAT, "UINT8")),
    "TILE": Entry(lambda op: op.node("tile", 1, reps=op.value(1)), _ANY),
    "TRANSPOSE": Entry(lambda op: op.node("transpose", 1, axes=op.value(1)), _ANY),
    "TRANSPOSE_CONV": Entry(layers.conv2d_transpose, _REAL, typed_input=2),
    "UNPACK": Entry(shapes.unpack, (*_REAL, "INT32", "BOOL", *_HALF)),
}
