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
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "CONV_3D": "Conv3DOptions",
    "DEPTH_TO_SPACE": "DepthToSpaceOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "DIV": "DivOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "GATHER": "GatherOptions",
    "GELU": "GeluOptions",
    "L2_NORMALIZATION": "L2NormOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "LOCAL_RESPONSE_NORMALIZATION": "LocalResponseNormalizationOptions",
    "MIRROR_PAD": "MirrorPadOptions",
    "MUL": "MulOptions",
    "PACK": "PackOptions",
    "RESHAPE": "ReshapeOptions",
    "RESIZE_BILINEAR": "ResizeBilinearOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
    "SHAPE": "ShapeOptions",
    "SOFTMAX": "SoftmaxOptions",
    "SPACE_TO_DEPTH": "SpaceToDepthOptions",
    "SPLIT": "SplitOptions",
    "SPLIT_V": "SplitVOptions",
    "SQUEEZE": "SqueezeOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "SUB": "SubOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
    "UNPACK": "UnpackOptions",
    **dict.fromkeys(("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"), "Pool2DOptions"),
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"), "ReducerOptions"),
}


class Slot(NamedTuple):
    """Where and how a table stores a field."""

    position: int
    type: str  # As NumPy names it, or `OFFSET`.
    default: int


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
        if name != "-":
            slots[name] = Slot(position, stored_as or "int32", int(default or 0))
    return slots
