"""A `.tflite` file as plain Python records, between its bytes and a `Graph`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

# The tensor types that we can run, by their names in the schema.
DTYPES = {name.upper(): np.dtype(name) for name in ("float32", "float16", "int8", "uint8", "int32", "int64", "bool")}


@dataclass(frozen=True, eq=False)
class QuantizationRecord:
    scale: np.ndarray
    zero_point: np.ndarray
    quantized_dimension: int = 0


@dataclass(frozen=True, eq=False)
class TensorRecord:
    name: str
    shape: tuple[int, ...]
    type: str
    buffer: int = 0  # Buffer 0 is always empty.
    quantization: QuantizationRecord | None = None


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


@dataclass(frozen=True, eq=False)
class ModelRecord:
    """The first subgraph of a file."""

    tensors: tuple[TensorRecord, ...]
    operators: tuple[OperatorRecord, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    buffers: tuple[bytes | memoryview, ...]
    data: bytes = b""  # The file that was read, with any archive packed after the flatbuffer.
