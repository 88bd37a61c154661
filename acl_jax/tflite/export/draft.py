"""A file that is being written operator by operator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from acl_jax.core.errors import require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.tflite.export.litert import INT16_AS_FLOATS, ONLY_SIGNED, check_operands
from acl_jax.tflite.export.versions import version
from acl_jax.tflite.records import DTYPES, ModelRecord, OperatorRecord, QuantizationRecord, TensorRecord
from acl_jax.tflite.schema import OPTIONS_TABLES


@dataclass(frozen=True)
class Stored:
    """A tensor of the file."""

    index: int
    info: TensorInfo


class Draft:
    def __init__(self) -> None:
        self.tensors: list[TensorRecord] = []
        self.operators: list[OperatorRecord] = []
        self._buffers = {b"": 0}  # Equal constants share one.

    def declare(self, info: TensorInfo, data: bytes = b"") -> Stored:
        stored_as = type_name(info.dtype)
        require(stored_as in DTYPES, f"a file has no type {info.dtype}; use float32, int8 or uint8")
        buffer = self._buffers.setdefault(data, len(self._buffers))
        name = info.name or f"tensor_{len(self.tensors)}"
        self.tensors.append(TensorRecord(name, info.shape, stored_as, buffer, _quantization(info), has_rank=True))
        return Stored(len(self.tensors) - 1, info)

    def constant(self, array: ArrayLike, quant: Quantization | None = None, name: str | None = None) -> Stored:
        array = np.asarray(array)
        require(array.size, f"a file cannot hold the empty constant of shape {array.shape}")
        return self.declare(TensorInfo(array.shape, array.dtype, quant=quant, name=name), array.tobytes())

    def integers(self, values: ArrayLike) -> Stored:
        """Sizes or axes, which most operators take as a tensor and not as an option. There may be none."""
        array = np.asarray(values, np.int32)
        return self.declare(TensorInfo(array.shape, np.int32), array.tobytes())

    def emit(self, code: str, inputs: Sequence[Stored | None], output: TensorInfo, **options: object) -> Stored:
        if code in ONLY_SIGNED and inputs[0] and inputs[0].info.dtype == np.uint8:
            int8 = np.dtype(np.int8)
            signed = [self.retyped(x, int8) if x and x.info.dtype == np.uint8 else x for x in inputs]
            if output.dtype != np.uint8:
                return self.emit(code, signed, output, **options)
            return self.retyped(self.emit(code, signed, with_type(output, int8), **options), output.dtype)
        if code in INT16_AS_FLOATS and (x := inputs[0]) and x.info.dtype == np.int16:
            floats = [self.emit("CAST", [x], TensorInfo(x.info.shape, np.float32)), *inputs[1:]]
            if output.dtype != np.int16:
                return self.emit(code, floats, output, **options)
            return self.emit("CAST", [self.emit(code, floats, TensorInfo(output.shape, np.float32), **options)], output)
        return self.emit_many(code, inputs, [output], **options)[0]

    def emit_many(
        self, code: str, inputs: Sequence[Stored | None], outputs: Sequence[TensorInfo], **options: object
    ) -> list[Stored]:
        infos = [tensor.info for tensor in inputs if tensor]
        check_operands(code, infos, outputs)
        results = [self.declare(replace(info, name=None)) for info in outputs]
        operator = OperatorRecord(
            code,
            inputs=tuple(tensor.index if tensor else -1 for tensor in inputs),
            outputs=tuple(result.index for result in results),
            options_type=OPTIONS_TABLES.get(code, "NONE"),
            options=options,
            version=version(code, infos, outputs[0], options),
        )
        self.operators.append(operator)
        return results

    def reshape(self, x: Stored, shape: Sequence[int]) -> Stored:
        return self.relabel(x, TensorInfo(shape, x.info.dtype, quant=x.info.quant))

    def relabel(self, x: Stored, output: TensorInfo) -> Stored:
        """The same bytes with another shape or quantization."""
        return self.emit("RESHAPE", [x, self.integers(output.shape)], output, new_shape=output.shape)

    def retyped(self, x: Stored, dtype: np.dtype) -> Stored:
        return x if x.info.dtype == dtype else self.emit("QUANTIZE", [x], with_type(x.info, dtype))

    def rename(self, tensor: Stored, name: str) -> None:
        self.tensors[tensor.index] = replace(self.tensors[tensor.index], name=name)

    def record(self, inputs: Sequence[Stored], outputs: Sequence[Stored]) -> ModelRecord:
        first, last = (tuple(tensor.index for tensor in tensors) for tensors in (inputs, outputs))
        return ModelRecord(tuple(self.tensors), tuple(self.operators), first, last, tuple(self._buffers))


def with_type(info: TensorInfo, dtype: np.dtype) -> TensorInfo:
    """The same real values in the other 8-bit type, which differs by its top bit."""
    if info.dtype == dtype or info.quant is None:
        return info
    shift, quant = np.iinfo(dtype).min - np.iinfo(info.dtype).min, info.quant
    return replace(info, dtype=dtype, quant=Quantization(quant.scales, quant.zero_points + shift, quant.axis))


def type_name(dtype: np.dtype) -> str:
    return dtype.name.upper()


def _quantization(info: TensorInfo) -> QuantizationRecord | None:
    quant = info.quant
    if quant is None:
        return None
    axis = 0 if quant.axis is None else quant.axis % info.ndim
    return QuantizationRecord(quant.scales.ravel(), quant.zero_points.ravel(), axis)
