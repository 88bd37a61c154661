"""Bytes to records. Everything is read and checked here, at once, so no later step meets the file's offsets."""

from dataclasses import replace

import numpy as np

from acl_jax.core.errors import ModelError
from acl_jax.core.limits import MAX_OPERATORS, MAX_RANK, MAX_TENSORS
from acl_jax.tflite.checks import check_file_size, check_record
from acl_jax.tflite.flatbuffer import Flatbuffer, Table
from acl_jax.tflite.mistakes import check_identity, check_not_compiled
from acl_jax.tflite.records import (
    LevelRecord,
    ModelRecord,
    OperatorRecord,
    QuantizationRecord,
    SignatureRecord,
    SparsityRecord,
    TensorRecord,
)
from acl_jax.tflite.schema import OPTIONS_FIELDS, OPTIONS_TABLES, SCHEMA_VERSION, enum_names


def read(data: bytes) -> ModelRecord:
    """Raises `ModelError`, and nothing else, for anything but a well-formed file within the limits."""
    check_identity(data)
    check_file_size(len(data))
    record = _Reader(data).model()
    check_not_compiled(record)
    check_record(record)
    return record


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._file = data, Flatbuffer(data)
        self._root = self._file.root("Model")
        self._opcodes = [_opcode(code) for code in self._root.tables("operator_codes", "OperatorCode", MAX_OPERATORS)]
        self._unread: set[str] = set()

    def model(self) -> ModelRecord:
        root = self._root
        if root.scalar("version") != SCHEMA_VERSION:
            raise ModelError(f"the model's schema version must be {SCHEMA_VERSION}, got {root.scalar('version')}")
        subgraphs = [self._subgraph(table) for table in root.tables("subgraphs", "SubGraph", MAX_OPERATORS)]
        if not subgraphs:
            raise ModelError("the model has no subgraph")
        metadata = root.tables("metadata", "Metadata", MAX_TENSORS)
        return replace(
            subgraphs[0],
            buffers=tuple(self._stored(table, "data") for table in root.tables("buffers", "Buffer", MAX_TENSORS)),
            data=self._data,
            description=root.text("description"),
            metadata=tuple((entry.text("name"), entry.scalar("buffer")) for entry in metadata),
            metadata_buffers=root.integers("metadata_buffer", MAX_TENSORS),
            signatures=tuple(map(_signature, root.tables("signature_defs", "SignatureDef", MAX_OPERATORS))),
            other_subgraphs=tuple(subgraphs[1:]),
        )

    def _subgraph(self, table: Table) -> ModelRecord:
        self._unread = set()
        operators = table.tables("operators", "Operator", MAX_OPERATORS)
        return ModelRecord(
            tensors=tuple(map(self._tensor, table.tables("tensors", "Tensor", MAX_TENSORS))),
            operators=tuple(map(self._operator, operators)),
            inputs=table.integers("inputs", MAX_TENSORS),
            outputs=table.integers("outputs", MAX_TENSORS),
            buffers=(),
            name=table.text("name"),
            unread=tuple(sorted(self._unread)),
        )

    def _stored(self, table: Table, field: str, prefix: str = "") -> memoryview:
        """Bytes that are either in a vector or, in a large model, after the flatbuffer. Offset 1 is a placeholder."""
        if (offset := table.scalar(f"{prefix}offset")) > 1:
            return self._file.span(offset, table.scalar(f"{prefix}size"), "a buffer after the flatbuffer")
        return table.view(field)

    def _tensor(self, table: Table) -> TensorRecord:
        quantization = table.table("quantization", "QuantizationParameters")
        sparsity = table.table("sparsity", "SparsityParameters")
        # What changes the meaning of the bytes becomes part of the type, and is then refused like any unknown type.
        stored_as = self._name("TensorType", table.scalar("type"), "number")
        if table.scalar("external_buffer"):
            stored_as = self._skip(f"{stored_as} whose values are in another file")
        if quantization and quantization.scalar("details_type"):
            stored_as = self._skip(f"{stored_as} with blockwise or custom quantization")
        return TensorRecord(
            name=table.text("name"),
            shape=table.integers("shape", MAX_RANK),
            type=stored_as,
            buffer=table.scalar("buffer"),
            quantization=_quantization(quantization) if quantization else None,
            shape_signature=table.integers("shape_signature", MAX_RANK),
            has_rank=table.scalar("has_rank"),
            is_variable=table.scalar("is_variable"),
            sparsity=_sparsity(sparsity) if sparsity else None,
        )

    def _operator(self, table: Table) -> OperatorRecord:
        index = table.scalar("opcode_index")
        if index >= len(self._opcodes):
            raise ModelError(f"an operator refers to opcode {index}, but the model has only {len(self._opcodes)}")
        number, custom_code, version = self._opcodes[index]
        code = self._name("BuiltinOperator", number, "builtin")
        custom_options = self._stored(table, "custom_options", "large_custom_options_")
        self._file.spend(len(custom_options))
        return OperatorRecord(
            code,
            table.integers("inputs", MAX_TENSORS),
            table.integers("outputs", MAX_TENSORS),
            *self._options(table, code),
            version=version,
            custom_code=custom_code if code == "CUSTOM" else "",
            custom_options=bytes(custom_options),
            intermediates=table.integers("intermediates", MAX_TENSORS),
        )

    def _options(self, operator: Table, code: str) -> tuple[str, dict[str, object]]:
        for field, enum in OPTIONS_FIELDS.items():
            name = enum_names(enum).get(operator.scalar(f"{field}_type"))
            if name is None:
                self._skip(f"the options of {code}")
            # Like LiteRT, ignore a table that is not the operator's own.
            elif name != "NONE" and name == OPTIONS_TABLES.get(code, name) and (table := operator.table(field, name)):
                return name, {each: _option(table, each) for each in table.slots}
        return "NONE", {}

    def _name(self, enum: str, number: int, unknown: str) -> str:
        """A number that the schema lacks may come from a newer one, so it is unsupported and not damage."""
        return enum_names(enum).get(number) or self._skip(f"{unknown} {number}")

    def _skip(self, what: str) -> str:
        self._unread.add(what)
        return what


def _opcode(table: Table) -> tuple[int, str, int]:
    number = max(table.scalar("builtin_code"), table.scalar("deprecated_builtin_code"))
    return number, table.text("custom_code"), table.scalar("version")


def _option(table: Table, field: str) -> object:
    holds = table.slots[field].holds
    if holds is None:
        return table.scalar(field)
    if holds == "int32":  # Sizes or axes.
        return table.integers(field, MAX_RANK)
    return table.text(field) if holds == "text" else tuple(table.array(field, holds).tolist())


def _sparsity(table: Table) -> SparsityRecord:
    def indices(level: Table, field: str) -> np.ndarray:
        kind = enum_names("SparseIndexVector").get(level.scalar(f"{field}_type"), "NONE")
        vector = level.table(field, "Int32Vector")  # The three kinds differ only in their values' type.
        if vector is None or kind == "NONE":
            raise ModelError(f"a sparse tensor has a compressed axis without {field}")
        return vector.array("values", kind.removesuffix("Vector").lower())

    levels = (
        LevelRecord(0, indices(level, "array_segments"), indices(level, "array_indices"))
        if level.scalar("format")
        else LevelRecord(level.scalar("dense_size"))
        for level in table.tables("dim_metadata", "DimensionMetadata", 2 * MAX_RANK)
    )
    order, block_axes = table.integers("traversal_order", 2 * MAX_RANK), table.integers("block_map", MAX_RANK)
    return SparsityRecord(order, block_axes, tuple(levels))


def _quantization(table: Table) -> QuantizationRecord | None:
    scale = table.array("scale", np.float32)
    if not scale.size:
        return None
    low, high = (table.array(bound, np.float32) if table.has(bound) else None for bound in ("min", "max"))
    zero_point = table.array("zero_point", np.int64)
    return QuantizationRecord(scale, zero_point, table.scalar("quantized_dimension"), low, high)


def _signature(table: Table) -> SignatureRecord:
    def named_tensors(field: str) -> tuple[tuple[str, int], ...]:
        entries = table.tables(field, "TensorMap", MAX_TENSORS)
        return tuple((entry.text("name"), entry.scalar("tensor_index")) for entry in entries)

    key, subgraph = table.text("signature_key"), table.scalar("subgraph_index")
    return SignatureRecord(key, named_tensors("inputs"), named_tensors("outputs"), subgraph)
