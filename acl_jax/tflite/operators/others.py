"""The operators that build, scatter, sort or transform tensors, and the rarer elementwise ones."""

import math
from collections.abc import Callable

import numpy as np

from acl_jax.core.activation import Activation
from acl_jax.core.errors import UnsupportedError, require
from acl_jax.graph.checks import INDEX_TYPES, broadcast_shape
from acl_jax.tflite.operators import mediapipe
from acl_jax.tflite.operators.operator import Entry, Operator, Translation
from acl_jax.tflite.operators.shapes import require_inside
from acl_jax.tflite.records import DTYPES


def _known(op: Operator, value: np.ndarray) -> Translation:
    """For a result that needs no input's values. It is a node all the same, as every operator is."""
    return Translation([op.new_constant(value)], {"shape": value.shape})


def _rank(op: Operator) -> Translation:
    return _known(op, np.array(op.info(0).ndim, np.int32))


def _broadcast_args(op: Operator) -> Translation:
    shapes = [tuple(op.vector(position)) for position in range(2)]
    if min((0, *shapes[0], *shapes[1])) < 0:
        raise UnsupportedError("BROADCAST_ARGS with a negative size")
    return _known(op, np.array(broadcast_shape("the shapes", *shapes), op.info(0).dtype))


def _range(op: Operator) -> Translation:
    dtype = op.info(0).dtype
    require(op.info(1).dtype == op.info(2).dtype == dtype, "its start, limit and step must have one type")
    start, limit, step = map(op.scalar, range(3))
    require(step and (limit - start) * step >= 0, f"steps of {step} do not lead from {start} to {limit}")
    with np.errstate(all="ignore"):
        quotient = (np.float32(limit) - np.float32(start)) / np.float32(step)
    require(math.isfinite(quotient), f"there is no end to the steps of {step} from {start} to {limit}")
    count = math.ceil(quotient) if dtype.kind == "f" else -((start - limit) // step)
    return Translation([op.input(0), op.input(2)], {"count": count})


def _zeros_like(op: Operator) -> Translation:
    x = op.info(0)
    return Translation([op.new_constant(np.zeros((), x.dtype))], {"shape": x.shape})


def _fill(op: Operator) -> Translation:
    require(op.info(1).ndim == 0, f"its value must be a scalar, got {op.info(1).summary()}")
    return Translation([op.input(1)], {"shape": op.vector(0)})


def _one_hot(op: Operator) -> Translation:
    return Translation([op.input(0), op.input(2), op.input(3)], {"depth": op.scalar(1), "axis": op.option("axis")})


def _embedding_lookup(op: Operator) -> Translation:
    rows, table = op.info(0), op.info(1)
    require(rows.ndim == 1 and table.ndim >= 2, f"it cannot look {rows.summary()} up in {table.summary()}")
    require_inside(op, table.shape[0], indices=0, x=1)
    is_hybrid = table.dtype.itemsize == 1 and op.output_type != table.dtype
    if is_hybrid and op.output_type == np.float16:
        raise UnsupportedError("EMBEDDING_LOOKUP to FLOAT16")
    return Translation([op.input(1), op.input(0)], {}, None if is_hybrid else "gather")


def _scatter_nd(op: Operator) -> Translation:
    return Translation([op.input(1), op.input(0)], {"shape": op.vector(2)})


def _sparse_to_dense(op: Operator) -> Translation:
    return Translation([op.input(2), op.input(0), op.input(3)], {"shape": op.vector(1)})


def _segment_sum(op: Operator) -> Translation:
    ids = np.array(op.vector(1))  # They decide the number of segments.
    require(op.info(1).ndim == 1 and (np.diff(ids, prepend=0) >= 0).all(), "its ids must be a vector that rises from 0")
    return op.node(count=int(ids.max(initial=-1)) + 1)


def _unsorted_segments(op: Operator) -> Translation:
    return op.node(count=op.scalar(2))


def _non_max_suppression(op: Operator) -> Translation:
    positions = (0, 1, 3, 4, 5) if op.record.code.endswith("V5") else (0, 1, 3, 4)
    return Translation(list(map(op.input, positions)), {"max_size": op.scalar(2)})


def _fake_quant(op: Operator) -> Translation:
    require(not op.flag("narrow_range"), "it cannot have a narrow range")
    return op.node()


def _bitcast(op: Operator) -> Translation:
    if op.output_type.itemsize > 4 or op.output_type == np.bool_:
        raise UnsupportedError(f"BITCAST to {op.output_type.name.upper()}")
    return op.node(dtype=op.output_type)


def _floor_mod(op: Operator) -> Translation:
    divisor = op.constant(1)
    require(divisor is None or divisor.dtype.kind == "f" or divisor.all(), "it has a divisor of 0")
    return op.node()


def _left_shift(op: Operator) -> Translation:
    if op.info(0).shape != op.info(1).shape:
        raise UnsupportedError("STABLEHLO_SHIFT_LEFT of operands whose shapes differ")
    return op.node()


def _truth(op: Operator) -> Translation:
    axes = op.vector(1)
    return op.node(axes=axes if op.info(0).ndim else [], keepdims=op.flag("keep_dims"))


def _top_k(op: Operator) -> Translation:
    op.require_outputs(2)
    return op.node(k=op.scalar(1), dtype=op.tensors.infos[op.record.outputs[1]].dtype)


def _conv3d_transpose(op: Operator) -> Translation:
    require(op.info(0).dtype in INDEX_TYPES, f"its output's shape must be integers, got {op.info(0).dtype}")
    options = {
        "output_size": op.vector(0, 5)[1:4],
        "stride": [op.option(f"stride_{axis}") for axis in "dhw"],
        "dilation": [op.option(f"dilation_{axis}_factor", 1) for axis in "dhw"],
        "padding": op.choice("padding", "Padding"),
        "activation": op.activation,
    }
    return Translation([op.input(2), op.input(1), *([op.input(3)] if op.has(3) else [])], options)


def _in_order(*positions: int) -> Callable[[Operator], Translation]:
    return lambda op: Translation(list(map(op.input, positions)), {})


def _types(names: str) -> tuple[str, ...]:
    return tuple(names.upper().split())


_ANY = tuple(DTYPES)
_FLOAT, _FLOATS, _BOOL, _COMPLEX = map(_types, ("float32", "float32 float16", "bool", "complex64"))
_INDEX, _EIGHT_BIT, _BITS = map(_types, ("int32 int64", "int8 uint8", "int8 uint8 int16 uint16 int32 uint32"))
_PLAIN, _PLAIN_32 = (*_FLOAT, *_INDEX), (*_FLOAT, "INT32")
_NUMBER = _PLAIN + _EIGHT_BIT

_LEVELS = {"low": "min", "high": "max", "bits": "num_bits"}
_DIRECTION = {name: name for name in ("exclusive", "reverse")}
_SEQUENCE_AXES = {"axis": "seq_dim", "batch_axis": "batch_dim"}

OPERATORS = {
    "ADD_N": Entry("add_n", _PLAIN_32),
    "ATAN2": Entry("atan2", (*_FLOATS, "FLOAT64")),
    "BITCAST": Entry("bitcast", _FLOATS + _BITS, _bitcast),
    "BITWISE_XOR": Entry("bitwise_xor", _BITS),
    "BROADCAST_ARGS": Entry("reshape", _INDEX, _broadcast_args),
    "BUCKETIZE": Entry(
        "bucketize", (*_PLAIN, "FLOAT64"), lambda op: op.node(boundaries=tuple(op.option("boundaries", ())))
    ),
    "COMPLEX_ABS": Entry("complex_abs", _COMPLEX),
    "CONV_3D_TRANSPOSE": Entry("conv3d_transpose", _FLOAT, _conv3d_transpose, typed_input=2),
    "Convolution2DTransposeBias": Entry("conv2d_transpose", _FLOAT, mediapipe.conv2d_transpose),
    "COS": Entry("cos", _FLOATS),
    "CUMSUM": Entry("cumsum", _PLAIN, lambda op: op.node(axis=op.scalar(1)), fields=_DIRECTION),
    "DILATE": Entry("dilate", _ANY, lambda op: Translation([op.input(0), op.input(2)], {"dilations": op.vector(1)})),
    "DYNAMIC_UPDATE_SLICE": Entry("dynamic_update_slice", _ANY),
    "EMBEDDING_LOOKUP": Entry("embedding_lookup", _ANY, _embedding_lookup, typed_input=1),
    "FAKE_QUANT": Entry("fake_quant", _FLOAT, _fake_quant, fields=_LEVELS),
    "FILL": Entry("broadcast_to", _ANY, _fill, typed_input=1),
    "FLOOR": Entry("floor", _FLOATS),
    "FLOOR_MOD": Entry("floor_mod", (*_PLAIN, "INT8", "INT16"), _floor_mod),
    "HASHTABLE_LOOKUP": Entry("hashtable_lookup", _ANY, _in_order(2, 1, 0), typed_input=2),
    "IMAG": Entry("imag", _COMPLEX),
    "LOGICAL_AND": Entry("logical_and", _BOOL),
    "LOGICAL_OR": Entry("logical_or", _BOOL),
    "MATRIX_DIAG": Entry("matrix_diag", (*_NUMBER, "INT16")),
    "MATRIX_SET_DIAG": Entry("matrix_set_diag", (*_NUMBER, "INT16")),
    "MaxPoolingWithArgmax2D": Entry("max_pool_with_argmax", _FLOAT, mediapipe.max_pool),
    "MaxUnpooling2D": Entry("max_unpool", _FLOAT, mediapipe.max_unpool),
    "NON_MAX_SUPPRESSION_V4": Entry("non_max_suppression", _FLOAT, _non_max_suppression),
    "NON_MAX_SUPPRESSION_V5": Entry("non_max_suppression", _FLOAT, _non_max_suppression),
    "ONE_HOT": Entry("one_hot", _NUMBER + _BOOL, _one_hot, typed_input=2),
    "RANGE": Entry("arange", _PLAIN, _range),
    "RANK": Entry("reshape", _ANY, _rank),
    "REAL": Entry("real", _COMPLEX),
    "REDUCE_ALL": Entry("all", _BOOL, _truth),
    "REDUCE_ANY": Entry("any", _BOOL, _truth),
    "RELU_0_TO_1": Entry("activation", _FLOAT + _EIGHT_BIT, lambda op: op.node(function=Activation("bounded_relu", 1))),
    "REVERSE_SEQUENCE": Entry("reverse_sequence", (*_PLAIN, "UINT8", "INT16"), fields=_SEQUENCE_AXES),
    "RFFT2D": Entry("rfft2d", _FLOAT, inputs=("lengths",)),
    "RIGHT_SHIFT": Entry("right_shift", _BITS),
    "ROUND": Entry("round", _FLOATS),
    "SCATTER_ND": Entry("scatter_nd", _NUMBER + _BOOL, _scatter_nd, typed_input=1),
    "SEGMENT_SUM": Entry("segment_sum", _PLAIN_32, _segment_sum),
    "SIGN": Entry("sign", (*_PLAIN_32, "FLOAT64")),
    "SPARSE_TO_DENSE": Entry("sparse_to_dense", _NUMBER, _sparse_to_dense, typed_input=2),
    "STABLEHLO_ADD": Entry("add", _FLOATS + _INDEX),
    "STABLEHLO_AND": Entry("bitwise_and", (*_BITS, "INT64", "BOOL")),
    # These give their first operand if either is NaN, and our kinds the second.
    "STABLEHLO_MAXIMUM": Entry("maximum", _FLOATS + _INDEX + _EIGHT_BIT, _in_order(1, 0)),
    "STABLEHLO_MINIMUM": Entry("minimum", _FLOATS + _INDEX + _EIGHT_BIT, _in_order(1, 0)),
    "STABLEHLO_MULTIPLY": Entry("mul", _FLOATS + _INDEX),
    "STABLEHLO_SHIFT_LEFT": Entry("left_shift", _types("int8 int16 int32"), _left_shift),
    "TOPK_V2": Entry("top_k", (*_NUMBER, "INT16"), _top_k),
    "UNSORTED_SEGMENT_MAX": Entry("segment_max", _PLAIN_32, _unsorted_segments),
    "UNSORTED_SEGMENT_MIN": Entry("segment_min", _PLAIN_32, _unsorted_segments),
    "UNSORTED_SEGMENT_PROD": Entry("segment_prod", _PLAIN_32, _unsorted_segments),
    "UNSORTED_SEGMENT_SUM": Entry("segment_sum", _PLAIN_32, _unsorted_segments),
    "ZEROS_LIKE": Entry("broadcast_to", _PLAIN, _zeros_like),
}
