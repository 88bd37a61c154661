"""Records to bytes. Nothing is checked but the size, so that tests can write bad files too."""

from collections.abc import Iterable
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from acl_jax.core.errors import ModelError
from acl_jax.core.limits import MAX_FILE_BYTES
from acl_jax.tflite.packed import packed_files, with_packed_files
from acl_jax.tflite.records import (
    LevelRecord,
    ModelRecord,
    OperatorRecord,
    QuantizationRecord,
    SignatureRecord,
    SparsityRecord,
    TensorRecord,
)
from acl_jax.tflite.schema import OFFSET, OPTIONS_FIELDS, SCHEMA_VERSION, enum_numbers, table_slots

_BUFFER_ALIGNMENT = 16  # Kernels read weights in place, a vector at a time.
_LAST_OLD_OPCODE = 127  # The older of the two opcode fields is one byte; this value sends a reader to the newer.


def write(record: ModelRecord) -> bytes:
    """A `.tflite` file, followed by any files that were packed in `record.data`."""
    size = sum(memoryview(buffer).nbytes for buffer in record.buffers)
    if size > MAX_FILE_BYTES:
        raise ModelError(f"the model's constants take {size:,} bytes; a file can hold {MAX_FILE_BYTES:,}")
    return with_packed_files(_Writer(size).model(record), packed_files(record.data))


class _Writer:
    """Each method writes one object and returns its offset. A flatbuffer grows from its end towards its start."""

    def __init__(self, expected_bytes: int) -> None:
        self._builder = flatbuffers.Builder(expected_bytes + 1024)
        self._opcodes: dict[tuple[str, str, int], int] = {}

    def model(self, record: ModelRecord) -> bytes:
        buffers = self._list(map(self._buffer, record.buffers or (b"",)))
        subgraphs = self._list(map(self._subgraph, record.subgraphs))
        metadata = (self._table("Metadata", name=self._text(name), buffer=index) for name, index in record.metadata)
        root = self._table(
            "Model",
            version=SCHEMA_VERSION,
            operator_codes=self._list(self._opcode(*key) for key in self._opcodes),
            subgraphs=subgraphs,
            description=self._text(record.description),
            buffers=buffers,
            metadata_buffer=self._vector(record.metadata_buffers) if record.metadata_buffers else None,
            metadata=self._list(metadata),
            signature_defs=self._list(map(self._signature, record.signatures)),
        )
        self._builder.Finish(root, b"TFL3")
        return bytes(self._builder.Output())

    def _buffer(self, data: bytes | memoryview) -> int:
        contents = bytes(data)
        if not contents:
            return self._table("Buffer")
        self._builder.Prep(_BUFFER_ALIGNMENT, len(contents))
        return self._table("Buffer", data=self._builder.CreateByteVector(contents))

    def _subgraph(self, record: ModelRecord) -> int:
        return self._table(
            "SubGraph",
            tensors=self._list(map(self._tensor, record.tensors)),
            inputs=self._vector(record.inputs),
            outputs=self._vector(record.outputs),
            operators=self._list(map(self._operator, record.operators)),
            name=self._text(record.name),
        )

    def _tensor(self, tensor: TensorRecord) -> int:
        return self._table(
            "Tensor",
            shape=self._vector(tensor.shape),
            type=enum_numbers("TensorType")[tensor.type],
            buffer=tensor.buffer,
            name=self._text(tensor.name),
            quantization=self._quantization(tensor.quantization) if tensor.quantization else None,
            is_variable=tensor.is_variable,
            shape_signature=self._vector(tensor.shape_signature) if tensor.shape_signature else None,
            has_rank=tensor.has_rank,
            sparsity=self._sparsity(tensor.sparsity) if tensor.sparsity else None,
        )

    def _sparsity(self, record: SparsityRecord) -> int:
        return self._table(
            "SparsityParameters",
            traversal_order=self._vector(record.order),
            block_map=self._vector(record.block_axes) if record.block_axes else None,
            dim_metadata=self._list(map(self._level, record.levels)),
        )

    def _level(self, level: LevelRecord) -> int:
        fields = {}
        for field, values in (("array_segments", level.segments), ("array_indices", level.indices)):
            if values is not None:
                fields[f"{field}_type"] = enum_numbers("SparseIndexVector")[f"{values.dtype.name.capitalize()}Vector"]
                fields[field] = self._table("Int32Vector", values=self._vector(values, values.dtype))
        return self._table("DimensionMetadata", format=int(bool(fields)), dense_size=level.size, **fields)

    def _quantization(self, record: QuantizationRecord) -> int:
        return self._table(
            "QuantizationParameters",
            min=None if record.min is None else self._vector(record.min, np.float32),
            max=None if record.max is None else self._vector(record.max, np.float32),
            scale=self._vector(record.scale, np.float32),
            zero_point=self._vector(record.zero_point, np.int64),
            quantized_dimension=record.quantized_dimension,
        )

    def _operator(self, operator: OperatorRecord) -> int:
        opcode = (operator.code, operator.custom_code, operator.version)
        return self._table(
            "Operator",
            opcode_index=self._opcodes.setdefault(opcode, len(self._opcodes)),
            inputs=self._vector(operator.inputs),
            outputs=self._vector(operator.outputs),
            **self._options(operator),
            custom_options=self._builder.CreateByteVector(operator.custom_options) if operator.custom_options else None,
            intermediates=self._vector(operator.intermediates) if operator.intermediates else None,
        )

    def _options(self, operator: OperatorRecord) -> dict[str, int]:
        """The operator's fields that hold them."""
        name = operator.options_type
        if name == "NONE":
            return {}

        def stored(value: Any, holds: str | None) -> object:
            if holds == "text":
                return self._text(value)
            is_absent = holds == "uint8" and not len(value)  # LiteRT would try to parse even no bytes.
            return value if holds is None else None if is_absent else self._vector(value, holds)

        values = {field: stored(value, table_slots(name)[field].holds) for field, value in operator.options.items()}
        field, numbers = next((f, enum_numbers(e)) for f, e in OPTIONS_FIELDS.items() if name in enum_numbers(e))
        return {f"{field}_type": numbers[name], field: self._table(name, **values)}

    def _opcode(self, code: str, custom_code: str, version: int) -> int:
        number = enum_numbers("BuiltinOperator")[code]
        return self._table(
            "OperatorCode",
            deprecated_builtin_code=min(number, _LAST_OLD_OPCODE),
            custom_code=self._text(custom_code) if custom_code else None,
            version=version,
            builtin_code=number,
        )

    def _signature(self, signature: SignatureRecord) -> int:
        def tensor_maps(pairs: Iterable[tuple[str, int]]) -> int:
            return self._list(self._table("TensorMap", name=self._text(name), tensor_index=i) for name, i in pairs)

        return self._table(
            "SignatureDef",
            inputs=tensor_maps(signature.inputs),
            outputs=tensor_maps(signature.outputs),
            signature_key=self._text(signature.key),
            subgraph_index=signature.subgraph,
        )

    def _table(self, table: str, /, **fields: object) -> int:
        """Fields are numbers or offsets, by the schema's names; None leaves one out."""
        slots = table_slots(table)
        self._builder.StartObject(max((slot.position + 1 for slot in slots.values()), default=0))
        for name, value in fields.items():
            if value is not None:
                position, stored_as, default, _ = slots[name]
                type_name = "UOffsetTRelative" if stored_as == OFFSET else stored_as.capitalize()
                getattr(self._builder, f"Prepend{type_name}Slot")(position, value, default)
        return self._builder.EndObject()

    def _list(self, tables: Iterable[int]) -> int:
        offsets = list(tables)
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return self._builder.EndVector()

    def _vector(self, values: ArrayLike, dtype: DTypeLike = np.int32) -> int:
        return self._builder.CreateNumpyVector(np.asarray(values, dtype).ravel())

    def _text(self, text: str) -> int:
        return self._builder.CreateString(text, errors="replace")
