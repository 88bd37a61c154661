"""The names, numbers and fields of the file format."""

from functools import cache
from typing import NamedTuple

from acl_jax.tflite.schema_tables import ENUMS, TABLES

OFFSET = "offset"
SCHEMA_VERSION = 3

# The table that holds each operator's options, for the operators that can be run and have any.
OPTIONS_TABLES = {
    "ADD": "AddOptions",
    "ARG_MAX": "ArgMaxOptions",
    "ARG_MIN": "ArgMinOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "BidirectionalSequenceLSTMOptions",
    "BIDIRECTIONAL_SEQUENCE_RNN": "BidirectionalSequenceRNNOptions",
    "BUCKETIZE": "BucketizeOptions",
    "CALL_ONCE": "CallOnceOptions",
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "CONV_3D": "Conv3DOptions",
    "CONV_3D_TRANSPOSE": "Conv3DOptions",
    "CUMSUM": "CumsumOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "DEPTH_TO_SPACE": "DepthToSpaceOptions",
    "DIV": "DivOptions",
    "FAKE_QUANT": "FakeQuantOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "GATHER": "GatherOptions",
    "GELU": "GeluOptions",
    "IF": "IfOptions",
    "L2_NORMALIZATION": "L2NormOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "LOCAL_RESPONSE_NORMALIZATION": "LocalResponseNormalizationOptions",
    "LSTM": "LSTMOptions",
    "MIRROR_PAD": "MirrorPadOptions",
    "MUL": "MulOptions",
    "ONE_HOT": "OneHotOptions",
    "PACK": "PackOptions",
    "RESHAPE": "ReshapeOptions",
    "RESIZE_BILINEAR": "ResizeBilinearOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
    "REVERSE_SEQUENCE": "ReverseSequenceOptions",
    "RNN": "RNNOptions",
    "SHAPE": "ShapeOptions",
    "SOFTMAX": "SoftmaxOptions",
    "SPACE_TO_DEPTH": "SpaceToDepthOptions",
    "SPARSE_TO_DENSE": "SparseToDenseOptions",
    "SPLIT": "SplitOptions",
    "SPLIT_V": "SplitVOptions",
    "SQUEEZE": "SqueezeOptions",
    "STABLEHLO_CASE": "StablehloCaseOptions",
    "STABLEHLO_COMPOSITE": "StableHLOCompositeOptions",
    "STABLEHLO_WHILE": "StablehloWhileOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "SUB": "SubOptions",
    "SVDF": "SVDFOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTMOptions",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNNOptions",
    "UNPACK": "UnpackOptions",
    "VAR_HANDLE": "VarHandleOptions",
    "WHILE": "WhileOptions",
    **dict.fromkeys(("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"), "Pool2DOptions"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "ReducerOptions"),
    **dict.fromkeys(("REDUCE_ALL", "REDUCE_ANY"), "ReducerOptions"),
}
# An operator has two fields for its table, since one byte could not number them all. Each has its own enum.
OPTIONS_FIELDS = {"builtin_options": "BuiltinOptions", "builtin_options2": "BuiltinOptions2"}


class Slot(NamedTuple):
    """Where and how a table stores a field."""

    position: int
    type: str  # As NumPy names it, or `OFFSET`.
    default: int
    holds: str | None = None  # What an option's offset leads to: "text", or a vector of this type.


@cache
def enum_names(enum: str) -> dict[int, str]:
    """{number: name} for one of the schema's enums."""
    return dict(enumerate(ENUMS[enum].split()))


@cache
def enum_numbers(enum: str) -> dict[str, int]:
    """{name: number} for one of the schema's enums."""
    return {name: number for number, name in enum_names(enum).items()}


@cache
def table_slots(table: str) -> dict[str, Slot]:
    """{name: slot} for each field of a table."""
    slots = {}
    for position, field in enumerate(TABLES.get(table, "").split()):
        declaration, _, default = field.partition("=")
        name, _, stored_as = declaration.partition(":")
        if stored_as == "text" or stored_as.endswith("[]"):
            slots[name] = Slot(position, OFFSET, 0, stored_as.removesuffix("[]"))
        elif name != "-":
            slots[name] = Slot(position, stored_as or "int32", int(default or 0))
    return slots
