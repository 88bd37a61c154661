"""Bytes to records. The bindings check nothing and read lazily, so everything is read here, at once."""

import struct
from typing import Any

import numpy as np
import tflite

from acl_jax.core.errors import ModelError
from acl_jax.tflite.records import ModelRecord, OperatorRecord, QuantizationRecord, TensorRecord
from acl_jax.tflite.schema import enum_names, table_fields, table_module


def read(data: bytes) -> ModelRecord:
    if not data:
        raise ModelError("the model is empty")
    if data[4:8] != b"TFL3":
        raise ModelError(f"this is not a .tflite model: bytes 4 to 8 must be b'TFL3', got {data[4:8]!r}")
    try:
        record = _model(tflite.Model.GetRootAs(data), data)
    except ModelError:
        raise
    except (struct.error, IndexError, KeyError, OverflowError, TypeError, ValueError):
        raise ModelError(f"the model is truncated or damaged: it points outside its {len(data)} bytes") from None
    _check_indices(record)
    return record


def _model(model: Any, data: bytes) -> ModelRecord:
    if model.SubgraphsLength() == 0:
        raise ModelError("the model has no subgraph")
    graph = model.Subgraphs(0)
    codes = [model.OperatorCodes(i) for i in range(model.OperatorCodesLength())]
    return ModelRecord(
        tensors=tuple(_tensor(graph.Tensors(i)) for i in range(graph.TensorsLength())),
        operators=tuple(_operator(graph.Operators(i), codes) for i in range(graph.OperatorsLength())),
        inputs=_integers(graph.InputsAsNumpy()),
        outputs=_integers(graph.OutputsAsNumpy()),
        buffers=tuple(_vector(model.Buffers(i).DataAsNumpy()).data for i in range(model.BuffersLength())),
        data=data,
    )


def _tensor(tensor: Any) -> TensorRecord:
    quantization = tensor.Quantization()
    has_scale = quantization is not None and quantization.ScaleLength() > 0
    return TensorRecord(
        name=_text(tensor.Name()),
        shape=_integers(tensor.ShapeAsNumpy()),
        type=enum_names("TensorType").get(tensor.Type(), f"type {tensor.Type()}"),
        buffer=tensor.Buffer(),
        quantization=_quantization(quantization) if has_scale else None,
    )


def _quantization(table: Any) -> QuantizationRecord:
    return QuantizationRecord(table.ScaleAsNumpy(), _vector(table.ZeroPointAsNumpy()), table.QuantizedDimension())


def _operator(operator: Any, codes: list[Any]) -> OperatorRecord:
    code = codes[operator.OpcodeIndex()]
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    table = operator.BuiltinOptions()
    options_type = "NONE" if table is None else enum_names("BuiltinOptions").get(operator.BuiltinOptionsType(), "NONE")
    return OperatorRecord(
        code=enum_names("BuiltinOperator").get(number, f"builtin operator {number}"),
        inputs=_integers(operator.InputsAsNumpy()),
        outputs=_integers(operator.OutputsAsNumpy()),
        options_type=options_type,
        options={} if options_type == "NONE" else _options(options_type, table),
        version=code.Version(),
        custom_code=_text(code.CustomCode()),
        custom_options=_vector(operator.CustomOptionsAsNumpy()).tobytes(),
    )


def _options(options_type: str, table: Any) -> dict[str, Any]:
    options = getattr(table_module(options_type), options_type)()
    options.Init(table.Bytes, table.Pos)

    def value(accessor: str) -> Any:
        as_vector = getattr(options, f"{accessor}AsNumpy", None)
        return _integers(as_vector()) if as_vector else getattr(options, accessor)()

    return {name: value(accessor) for name, accessor in table_fields(options_type).items()}


def _check_indices(record: ModelRecord) -> None:
    tensors = range(len(record.tensors))
    used = [*record.inputs, *record.outputs]
    for operator in record.operators:
        used += [*operator.outputs, *(index for index in operator.inputs if index != -1)]
    if stray := [index for index in used if index not in tensors]:
        raise ModelError(f"the model refers to tensor {stray[0]}, but has only {len(tensors)}")
    for index, tensor in enumerate(record.tensors):
        if tensor.buffer >= max(len(record.buffers), 1):
            raise ModelError(f"tensor {index} refers to buffer {tensor.buffer}, but there are {len(record.buffers)}")


def _vector(value: Any) -> np.ndarray:
    """The bindings give the number 0 for an absent vector."""
    return value if isinstance(value, np.ndarray) else np.empty(0, np.uint8)


def _integers(value: Any) -> tuple[int, ...]:
    return tuple(_vector(value).tolist())


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")
