"""The format's table: the kind of node that each operator is, and the types that it takes."""

from collections.abc import Callable

import numpy as np

from acl_jax.core.activation import Activation, ActivationLike, as_activation
from acl_jax.core.errors import require
from acl_jax.tflite.operators import detection, layers, others, recurrent, shapes, slices
from acl_jax.tflite.operators.operator import FUSED_ACTIVATIONS, Entry, Operator, Translation
from acl_jax.tflite.records import DTYPES

Translate = Callable[[Operator], Translation]

_FLOAT = ("FLOAT32",)
_HALF = ("FLOAT16",)
_SIGNED = (*_FLOAT, "INT8")
_REAL = (*_SIGNED, "UINT8")
_INDEX = ("INT32", "INT64")
_NUMBER = _REAL + _INDEX
_SHORT = ("INT16",)
_ANY = (*_NUMBER, *_SHORT, "BOOL", *_HALF)
_NOT_INT64 = (*_REAL, *_SHORT, "INT32", "BOOL", *_HALF)

_RESPONSE = {name: name for name in ("radius", "bias", "alpha", "beta")}
_BLOCK = {"block": "block_size"}
_SAMPLING = {name: name for name in ("align_corners", "half_pixel_centers")}


def _function(function: ActivationLike) -> Translate:
    return lambda op: op.node(function=as_activation(function))


def _gelu(op: Operator) -> Translation:
    return op.node(function=Activation("gelu_tanh" if op.flag("approximate") else "gelu"))


def _leaky_relu(op: Operator) -> Translation:
    return op.node(function=Activation("leaky_relu", a=op.option("alpha")))


def _activated(op: Operator) -> Translation:
    return op.node(activation=op.activation)


def _unless(is_bad: Callable[[np.ndarray], np.ndarray], what: str, translate: Translate = Operator.node) -> Translate:
    """LiteRT fails on some second operands of int32 arithmetic. Here only a constant one can be refused."""

    def checked(op: Operator) -> Translation:
        value = op.constant(1)
        require(value is None or value.dtype != np.int32 or not is_bad(value).any(), f"it has {what}")
        return translate(op)

    return checked


def _reduction(op: Operator) -> Translation:
    axes = op.vector(1)  # For a scalar, LiteRT ignores them.
    return op.node(axes=axes if op.info(0).ndim else [], keepdims=op.flag("keep_dims"))


def _position(op: Operator) -> Translation:
    return op.node(axis=op.scalar(1), dtype=op.output_type)


def _to_output_type(op: Operator) -> Translation:
    return op.node(dtype=op.output_type)


# By the builtin's name in the schema, or the custom operator's own.
OPERATORS: dict[str, Entry] = {
    "ABS": Entry("abs", (*_SIGNED, "INT32", "INT16")),
    "ADD": Entry("add", _NUMBER + _HALF + _SHORT, layers.sum_or_difference),
    "ARG_MAX": Entry("argmax", (*_REAL, "INT32", "BOOL"), _position),
    "ARG_MIN": Entry("argmin", (*_REAL, "INT32", "BOOL"), _position),
    "AVERAGE_POOL_2D": Entry("pool2d", _REAL + _SHORT, lambda op: layers.pool(op, "avg")),
    "BATCH_MATMUL": Entry(
        "matmul", _SIGNED + _SHORT, layers.matmul, fields={"transpose_a": "adj_x", "transpose_b": "adj_y"}
    ),
    "BATCH_TO_SPACE_ND": Entry("batch_to_space", _ANY, inputs=("block", "crops")),
    "BROADCAST_TO": Entry("broadcast_to", _ANY, inputs=("shape",)),
    "CAST": Entry("cast", _ANY, _to_output_type),
    "CEIL": Entry("ceil", _FLOAT),
    "CONCATENATION": Entry("concatenate", _ANY, layers.without_activation, fields={"axis": "axis"}),
    "CONV_2D": Entry("conv2d", _REAL + _SHORT, layers.conv2d),
    "CONV_3D": Entry("conv3d", _FLOAT, layers.conv3d),
    "DEPTH_TO_SPACE": Entry("depth_to_space", _NUMBER, fields=_BLOCK),
    "DEPTHWISE_CONV_2D": Entry("depthwise_conv2d", _REAL + _SHORT, layers.depthwise_conv2d),
    "DEQUANTIZE": Entry("dequantize", ("INT8", "UINT8", "FLOAT16", "INT16")),
    "DIV": Entry("div", (*_REAL, "INT32", "INT16"), _unless(np.logical_not, "a divisor of 0", _activated)),
    "ELU": Entry("activation", _SIGNED, _function("elu")),
    "EQUAL": Entry("equal", _ANY),
    "EXP": Entry("exp", _SIGNED + _SHORT),
    "EXPAND_DIMS": Entry("reshape", _ANY, shapes.expand_dims),
    "FLOOR_DIV": Entry("floor_div", (*_SIGNED, "INT32", "INT16"), _unless(np.logical_not, "a divisor of 0")),
    "FULLY_CONNECTED": Entry("fully_connected", _REAL + _SHORT, layers.fully_connected),
    "GATHER": Entry("gather", _ANY, shapes.gather, fields={"axis": "axis", "batch_dims": "batch_dims"}),
    "GATHER_ND": Entry("gather_nd", _ANY, shapes.gather_nd),
    "GELU": Entry("activation", _REAL + _HALF + _SHORT, _gelu),
    "GREATER": Entry("greater", _NUMBER + _HALF + _SHORT),
    "GREATER_EQUAL": Entry("greater_equal", _NUMBER + _HALF + _SHORT),
    "HARD_SWISH": Entry("activation", _REAL, _function("hard_swish")),
    "L2_NORMALIZATION": Entry("l2_normalize", _REAL, layers.without_activation),
    "L2_POOL_2D": Entry("pool2d", _FLOAT, lambda op: layers.pool(op, "l2")),
    "LEAKY_RELU": Entry("activation", _REAL + _SHORT, _leaky_relu),
    "LESS": Entry("less", _NUMBER + _HALF + _SHORT),
    "LESS_EQUAL": Entry("less_equal", _NUMBER + _HALF + _SHORT),
    "LOCAL_RESPONSE_NORMALIZATION": Entry("local_response_norm", _FLOAT, fields=_RESPONSE),
    "LOG": Entry("log", _SIGNED + _SHORT),
    "LOG_SOFTMAX": Entry("log_softmax", _REAL),
    "LOGICAL_NOT": Entry("logical_not", ("BOOL",)),
    "LOGISTIC": Entry("activation", _REAL + _HALF + _SHORT, _function("logistic")),
    "MAX_POOL_2D": Entry("pool2d", _REAL + _SHORT, lambda op: layers.pool(op, "max")),
    "MAXIMUM": Entry("maximum", _NUMBER + _HALF + _SHORT),
    "MEAN": Entry("mean", _NUMBER + _SHORT, _reduction),
    "MINIMUM": Entry("minimum", _NUMBER + _HALF + _SHORT),
    "MIRROR_PAD": Entry("pad", _ANY, shapes.mirror_pad, inputs=("widths",)),
    "MUL": Entry("mul", _NUMBER + _HALF + _SHORT, _activated),
    "NEG": Entry("neg", _SIGNED + _INDEX + _HALF + _SHORT),
    "NOT_EQUAL": Entry("not_equal", _ANY),
    "PACK": Entry("stack", _NUMBER + _SHORT, fields={"axis": "axis"}),
    "PAD": Entry("pad", _ANY, shapes.pad, inputs=("widths",)),
    "PADV2": Entry("pad", _ANY, shapes.pad, inputs=("widths",)),
    "POW": Entry("power", (*_FLOAT, "INT32"), _unless(np.signbit, "a negative exponent")),
    "PRELU": Entry("prelu", _REAL + _SHORT),
    "QUANTIZE": Entry("quantize", (*_REAL, *_HALF, *_SHORT, "INT32"), layers.quantize),
    "REDUCE_MAX": Entry("max", (*_NUMBER, "BOOL", "INT16"), _reduction),
    "REDUCE_MIN": Entry("min", (*_NUMBER, "BOOL", "INT16"), _reduction),
    "REDUCE_PROD": Entry("prod", _SIGNED + _INDEX + _SHORT, _reduction),
    "RELU": Entry("activation", _REAL + _SHORT, _function("relu")),
    "RELU6": Entry("activation", _REAL + _SHORT, _function("relu6")),
    "RELU_N1_TO_1": Entry("activation", _REAL, _function(FUSED_ACTIVATIONS["RELU_N1_TO_1"])),
    "RESHAPE": Entry("reshape", tuple(DTYPES), shapes.reshape),
    "RESIZE_BILINEAR": Entry("resize_bilinear", _REAL + _SHORT, inputs=("size",), fields=_SAMPLING),
    "RESIZE_NEAREST_NEIGHBOR": Entry("resize_nearest", _NOT_INT64, inputs=("size",), fields=_SAMPLING),
    "REVERSE_V2": Entry("flip", _ANY, lambda op: op.node(axes=op.vector(1))),
    "RSQRT": Entry("rsqrt", _SIGNED + _SHORT),
    "SELECT": Entry("where", _ANY, shapes.select, typed_input=1),
    "SELECT_V2": Entry("where", _ANY, typed_input=1),
    "SHAPE": Entry("shape", _ANY, _to_output_type),
    "SIN": Entry("sin", _FLOAT + _HALF),
    "SLICE": Entry("slice", _ANY, slices.slice_),
    "SOFTMAX": Entry("softmax", _REAL + _HALF + _SHORT, layers.softmax, fields={"beta": "beta"}),
    "SPACE_TO_BATCH_ND": Entry("space_to_batch", _ANY, inputs=("block", "padding")),
    "SPACE_TO_DEPTH": Entry("space_to_depth", _NUMBER, fields=_BLOCK),
    "SPLIT": Entry("split", _NUMBER + _SHORT, shapes.split, typed_input=1),
    "SPLIT_V": Entry("split", _NUMBER + _SHORT, lambda op: op.node(sizes=op.value(1), axis=op.scalar(2))),
    "SQRT": Entry("sqrt", _SIGNED + _SHORT),
    "SQUARE": Entry("square", _FLOAT),
    "SQUARED_DIFFERENCE": Entry("squared_difference", (*_SIGNED, "INT32")),
    "SQUEEZE": Entry("reshape", _ANY, shapes.squeeze),
    "STRIDED_SLICE": Entry("slice", _ANY, slices.strided_slice),
    "SUB": Entry("sub", _NUMBER + _SHORT, layers.sum_or_difference),
    "SUM": Entry("sum", _NUMBER + _SHORT, _reduction),
    "TANH": Entry("activation", _REAL + _HALF + _SHORT, _function("tanh")),
    "TFLite_Detection_PostProcess": Entry("detection_postprocess", (*_FLOAT, "UINT8"), detection.detection_postprocess),
    "TILE": Entry("tile", _ANY, inputs=("reps",)),
    "TRANSPOSE": Entry("transpose", _ANY, inputs=("axes",)),
    "TRANSPOSE_CONV": Entry("conv2d_transpose", _REAL + _SHORT, layers.conv2d_transpose, typed_input=2),
    "UNPACK": Entry("unstack", _NOT_INT64, shapes.unpack),
    **others.OPERATORS,
    **recurrent.OPERATORS,
}
