"""Reading a flatbuffer that nobody vouches for. Generated bindings would follow any offset; this checks each one."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from acl_jax.core.errors import ModelError, UnsupportedError
from acl_jax.core.limits import MIB
from acl_jax.tflite.schema import Slot, table_slots

_CODES = {"bool": "?", "int8": "b", "uint8": "B", "int32": "i", "uint32": "I", "int64": "q", "uint64": "Q"}
_SCALARS = {name: struct.Struct(f"<{code}") for name, code in (_CODES | {"float32": "f", "uint16": "H"}).items()}
# Many tables can point to one vector, so a small file could unfold into a huge model. Real ones hardly do this at all.
_MAX_UNFOLDING = 4


class Flatbuffer:
    def __init__(self, data: bytes, slots_of: Callable[[str], dict[str, Slot]] = table_slots) -> None:
        """`slots_of` is the schema: a model's, unless another is given."""
        self._data, self.slots_of = memoryview(data), slots_of
        self._allowance = _MAX_UNFOLDING * len(data) + MIB

    def root(self, table: str) -> "Table":
        return Table(self, table, self.follow(0, "the root"))

    def span(self, start: int, size: int, what: str) -> memoryview:
        if start < 0 or start + size > len(self._data):
            raise self._outside(what)
        return self._data[start : start + size]

    def scalar(self, position: int, stored_as: str, what: str) -> Any:
        layout = _SCALARS[stored_as]
        if position < 0 or position + layout.size > len(self._data):
            raise self._outside(what)
        return layout.unpack_from(self._data, position)[0]

    def follow(self, position: int, what: str) -> int:
        """Where the offset that is stored at `position` leads."""
        return position + self.scalar(position, "uint32", what)

    def spend(self, size: int) -> None:
        """Account for bytes that are about to be copied out."""
        self._allowance -= size
        if self._allowance < 0:
            raise ModelError(f"the model is damaged: its tables describe far more than its {len(self._data):,} bytes")

    def _outside(self, what: str) -> ModelError:
        return ModelError(f"the model is truncated or damaged: {what} lies outside its {len(self._data):,} bytes")


class Table:
    """One of the schema's tables. Fields go by the schema's names, and an absent one reads as its default or empty."""

    def __init__(self, buffer: Flatbuffer, name: str, position: int) -> None:
        self._buffer, self._name, self._position = buffer, name, position
        self.slots = buffer.slots_of(name)
        # The vtable gives its own size, the table's, and then where in the table each field is.
        self._vtable = position - buffer.scalar(position, "int32", name)
        self._vtable_bytes = buffer.scalar(self._vtable, "uint16", name)
        buffer.span(self._vtable, self._vtable_bytes, name)

    def has(self, field: str) -> bool:
        return self._locate(field) is not None

    def scalar(self, field: str) -> Any:
        slot, position = self.slots[field], self._locate(field)
        value = slot.default if position is None else self._buffer.scalar(position, slot.type, self._name)
        return bool(value) if slot.type == "bool" else value

    def table(self, field: str, name: str) -> "Table | None":
        position = self._locate(field)
        return None if position is None else Table(self._buffer, name, self._buffer.follow(position, name))

    def tables(self, field: str, name: str, limit: int) -> list["Table"]:
        start, count = self._elements(field, 4)
        if count > limit:
            raise ModelError(f"the model has {count:,} {field.replace('_', ' ')}; the limit is {limit:,}")
        self._buffer.spend(8 * count)  # An offset, and the least that a table takes.
        return [Table(self._buffer, name, self._buffer.follow(start + 4 * i, name)) for i in range(count)]

    def view(self, field: str, itemsize: int = 1) -> memoryview:
        """A vector's bytes, in place."""
        start, count = self._elements(field, itemsize)
        return self._buffer.span(start, count * itemsize, self._name)

    def array(self, field: str, dtype: DTypeLike) -> np.ndarray:
        contents = self.view(field, np.dtype(dtype).itemsize)
        self._buffer.spend(len(contents))
        return np.frombuffer(contents, dtype)

    def integers(self, field: str, limit: int) -> tuple[int, ...]:
        values = self.array(field, np.int32)
        if values.size > limit:
            raise UnsupportedError(f"{self._name}.{field} has {values.size:,} entries; the limit is {limit:,}")
        return tuple(values.tolist())

    def text(self, field: str) -> str:
        return self.array(field, np.uint8).tobytes().decode(errors="replace")

    def _locate(self, field: str) -> int | None:
        entry = 4 + 2 * self.slots[field].position
        offset = self._buffer.scalar(self._vtable + entry, "uint16", self._name) if entry < self._vtable_bytes else 0
        return self._position + offset if offset else None

    def _elements(self, field: str, itemsize: int) -> tuple[int, int]:
        """(where a vector's elements start, their number)."""
        position = self._locate(field)
        if position is None:
            return 0, 0
        what = f"{self._name}.{field}"
        vector = self._buffer.follow(position, what)
        count = self._buffer.scalar(vector, "uint32", what)
        self._buffer.span(vector + 4, count * itemsize, what)
        return vector + 4, count
