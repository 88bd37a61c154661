"""A `.tflite` file as plain Python records, between its bytes and a `Graph`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

# The tensor types that we can run, by their names in the schema.
_TYPE_NAMES = "float16 float32 float64 complex64 int8 int16 int32 int64 uint8 uint16 uint32 bool"
DTYPES = {name.upper(): np.dtype(name) for name in _TYPE_NAMES.split()}
# Those of constants with several values to a byte: the type that they are unpacked to, and their bits.
PACKED_TYPES = {"INT2": ("INT8", 2), "INT4": ("INT8", 4), "UINT4": ("UINT8", 4)}


@dataclass(frozen=True, eq=False)
class QuantizationRecord:
    scale: np.ndarray
    zero_point: np.ndarray
    quantized_dimension: int = 0
    min: np.ndarray | None = None  # The range seen in training. Nothing runs on it, but it is saved again.
    max: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class LevelRecord:
    """One level of a sparse tensor's tree. Each branch above has `size` children, or those that its segment lists."""

    size: int
    segments: np.ndarray | None = None
    indices: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class SparsityRecord:
    """The levels are the tensor's axes in `order`, and then the axes of its blocks, which divide `block_axes`."""

    order: tuple[int, ...]
    block_axes: tuple[int, ...]
    levels: tuple[LevelRecord, ...]


@dataclass(frozen=True, eq=False)
class TensorRecord:
    name: str
    shape: tuple[int, ...]
    type: str
    buffer: int = 0  # Buffer 0 is always empty.
    quantization: QuantizationRecord | None = None
    shape_signature: tuple[int, ...] = ()  # The shape with -1 for each size that may change; empty if none may.
    has_rank: bool = False  # Tells a scalar from a tensor of unknown rank.
    is_variable: bool = False
    sparsity: SparsityRecord | None = None

    @property
    def unpacked_type(self) -> str:
        return PACKED_TYPES[self.type][0] if self.buffer and self.type in PACKED_TYPES else self.type


@dataclass(frozen=True, eq=False)
class OperatorRecord:
    code: str  # A builtin's name in the schema, such as "CONV_2D", or "CUSTOM".
    inputs: tuple[int, ...]  # -1 for an input that is left out.
    outputs: tuple[int, ...]
    options_type: str = "NONE"
    options: Mapping[str, Any] = field(default_factory=dict)  # By the schema's field names; enums are numbers.
    version: int = 1
    custom_code: str = ""
    custom_options: bytes = b""
    intermediates: tuple[int, ...] = ()


@dataclass(frozen=True)
class SignatureRecord:
    """An entry point, which gives names to a subgraph's inputs and outputs."""

    key: str
    inputs: tuple[tuple[str, int], ...]  # (name, tensor index)
    outputs: tuple[tuple[str, int], ...]
    subgraph: int = 0


@dataclass(frozen=True, eq=False)
class ModelRecord:
    """The first subgraph of a file."""

    tensors: tuple[TensorRecord, ...]
    operators: tuple[OperatorRecord, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    buffers: tuple[bytes | memoryview, ...]
    data: bytes = b""  # The file that was read, with any archive packed after the flatbuffer.
    name: str = ""  # Of the subgraph.
    description: str = ""
    metadata: tuple[tuple[str, int], ...] = ()  # (name, buffer index)
    metadata_buffers: tuple[int, ...] = ()  # The older form of metadata, which has no names.
    signatures: tuple[SignatureRecord, ...] = ()
    other_subgraphs: tuple["ModelRecord", ...] = ()  # They use this record's buffers.
    unread: tuple[str, ...] = ()  # What the subgraph has that records cannot hold, such as blockwise scales.

    @property
    def subgraphs(self) -> tuple["ModelRecord", ...]:
        return self, *self.other_subgraphs
