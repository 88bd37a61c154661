"""Names and fields of the schema, found by looking through its generated bindings."""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import tflite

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
    type: str  # As `flatbuffers` names it: "Int32", "Bool", or "UOffsetTRelative" for a table, vector or string.
    default: Any


@cache
def enum_names(enum: str) -> dict[int, str]:
    """{number: name} for one of the schema's enums."""
    return {value: name for name, value in vars(getattr(tflite, enum)).items() if not name.startswith("_")}


def table_module(table: str) -> Any:
    """The generated module with a table's reader class and its builder functions."""
    return import_module(f"tflite.{table}")


@cache
def table_fields(table: str) -> dict[str, str]:
    """{the schema's name: the bindings' name} for each field of a table."""
    prefix = f"{table}Add"
    accessors = [name.removeprefix(prefix) for name in vars(table_module(table)) if name.startswith(prefix)]
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", accessor).lower(): accessor for accessor in accessors}


@cache
def enum_numbers(enum: str) -> dict[str, int]:
    """{name: number} for one of the schema's enums."""
    return {name: number for number, name in enum_names(enum).items()}


@cache
def table_slots(table: str) -> dict[str, Slot]:
    """{the schema's name: its slot} for each field of a table."""
    module = table_module(table)
    spy = _SlotSpy()
    for accessor in table_fields(table).values():
        getattr(module, f"{table}Add{accessor}")(spy, 0)
    return dict(zip(table_fields(table), spy.slots, strict=True))


class _SlotSpy:
    """Stands in for a builder. A field's generated function makes one call, `Prepend<type>Slot`, which tells all."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []

    def __getattr__(self, method: str) -> Callable[[int, Any, Any], None]:
        stored_as = method.removeprefix("Prepend").removesuffix("Slot")
        return lambda position, _, default: self.slots.append(Slot(position, stored_as, default))
