"""Write LLVM IR as text.

Addresses and sizes are *words*: signed integers as wide as the machine's pointers. Offsets count bytes.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import DTypeLike

from acl_jax.codegen.values import Number, Value, Variable, type_name

_ESCAPES = np.array([f"\\{byte:02x}" for byte in range(256)], "S3")


class Builder:
    """One module. Its functions take and return words."""

    def __init__(self, word: DTypeLike = np.int64, attributes: str = "") -> None:
        self.word, self._attributes = np.dtype(word), attributes
        self._definitions: list[str] = []
        self._declarations: dict[str, str] = {}
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._numbers = count()

    def __str__(self) -> str:
        # Without the attribute, LLVM would split 512-bit vectors in two.
        attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="512" "no-builtins" {self._attributes}}}'
        return "\n".join([*self._declarations.values(), *self._definitions, attributes])

    @contextmanager
    def function(self, name: str, arity: int, *, is_private: bool = False) -> Iterator[list[Value]]:
        """Yields the arguments. It returns 0 unless it reaches a `leave`."""
        self._slots, self._lines = [], []
        arguments = [Value(self, f"%argument{index}", self.word) for index in range(arity)]
        yield arguments
        word = type_name(self.word)
        head = f"define {'internal ' * is_private}{word} @{name}({', '.join(map(str, arguments))}) #0 {{"
        self._definitions.append("\n".join([head, *self._slots, *self._lines, f"ret {word} 0", "}"]))

    def emit(self, line: str) -> None:
        self._lines.append(line)

    def value(self, instruction: str, dtype: DTypeLike, lanes: int = 0) -> Value:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, name, np.dtype(dtype), lanes)

    def constant(self, value: float | Sequence[float], dtype: DTypeLike | None = None, lanes: int = 0) -> Value:
        """One number for all the lanes, or a number for each."""
        kind = self.word if dtype is None else np.dtype(dtype)

        def literal(number: float) -> str:
            return "0x" + struct.pack(">d", np.array(number, kind)).hex() if kind.kind == "f" else str(int(number))

        if isinstance(value, Sequence):
            element = type_name(kind)
            return Value(self, f"<{', '.join(f'{element} {literal(item)}' for item in value)}>", kind, lanes)
        return Value(self, f"splat ({type_name(kind)} {literal(value)})" if lanes else literal(value), kind, lanes)

    def integer(self, number: Number) -> Value:
        return number if isinstance(number, Value) else self.constant(number)

    def variable(self, initial: Number) -> Variable:
        value = self.integer(initial)
        variable = Variable(self._slot(value.type), value)
        variable.set(value)
        return variable

    def stack(self, size: Number) -> Value:
        """The address of `size` bytes that last until the function returns."""
        if isinstance(size, Value):
            slot = self.value(f"alloca i8, {size}, align 16", np.int64).name
        else:
            slot = self._slot(f"[{size} x i8], align 16")
        return self._address(slot)

    def shared_word(self, name: str) -> Value:
        """The address of an int64 that belongs to the module."""
        self._declarations[name] = f"@{name} = global i64 0"
        return self._address(f"@{name}")

    def read_only(self, name: str, contents: bytes, alignment: int) -> Value:
        """The address of constant bytes that belong to the module."""
        text = _ESCAPES[np.frombuffer(contents, np.uint8)].tobytes().decode()
        self._declarations[name] = f'@{name} = internal constant [{len(contents)} x i8] c"{text}", align {alignment}'
        return self._address(f"@{name}")

    def _address(self, pointer: str) -> Value:
        return self.value(f"ptrtoint ptr {pointer} to {type_name(self.word)}", self.word)

    def load(
        self,
        address: Value,
        dtype: DTypeLike | None = None,
        lanes: int = 0,
        *,
        at: Number = 0,
        anew: bool = False,
        aligned: bool = False,
    ) -> Value:
        """`anew` keeps LLVM from sharing one load among its uses, for which it would spill a register.

        `aligned` promises an address that is a multiple of 4.
        """
        kind = self.word if dtype is None else np.dtype(dtype)
        alignment = 4 if aligned else _alignment(kind)
        what = f"{'volatile ' if anew else ''}{type_name(kind, lanes)}"
        return self.value(f"load {what}, {self.pointer(address, at)}, align {alignment}", kind, lanes)

    def store(self, address: Value, value: Number, *, at: Number = 0) -> None:
        stored = self.integer(value)
        self.emit(f"store {stored}, {self.pointer(address, at)}, align {_alignment(stored.dtype)}")

    def prefetch(self, address: Value) -> None:
        """Ask for a line in the level 2 cache. It is only a hint, so the address may be any."""
        self._declarations["prefetch"] = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
        self.emit(f"call void @llvm.prefetch.p0({self.pointer(address)}, i32 0, i32 2, i32 1)")

    def pointer(self, address: Value, at: Number = 0) -> str:
        pointer = self.value(f"inttoptr {address} to ptr", np.int64).name
        if isinstance(at, Value) or at:
            pointer = self.value(f"getelementptr i8, ptr {pointer}, {self.integer(at)}", np.int64).name
        return f"ptr {pointer}"

    def intrinsic(self, name: str, like: Value, *arguments: Value) -> Value:
        """Call one of LLVM's own functions, whose result has the type of `like`."""
        self._declarations[name] = f"declare {like.type} @llvm.{name}({', '.join(item.type for item in arguments)})"
        return self.value(f"call {like.type} @llvm.{name}({', '.join(map(str, arguments))})", like.dtype, like.lanes)

    def generic(self, name: str, *arguments: Value) -> Value:
        """An intrinsic that exists for every type, such as "fmuladd" or "sadd.sat"."""
        first = arguments[0]
        suffix = f"{f'v{first.lanes}' if first.lanes else ''}{'f' if first.dtype.kind == 'f' else 'i'}"
        return self.intrinsic(f"{name}.{suffix}{8 * first.dtype.itemsize}", first, *arguments)

    def reduce(self, name: str, vector: Value) -> Value:
        """The "add", "smax", "umax" or "fmaximum" of all the lanes."""
        suffix = f"v{vector.lanes}{'f' if vector.dtype.kind == 'f' else 'i'}{8 * vector.dtype.itemsize}"
        return self.intrinsic(f"vector.reduce.{name}.{suffix}", self.constant(0, vector.dtype), vector)

    def call(self, function: str | Value, *arguments: Number) -> Value:
        """Call a function of this module by its name, or any other by its address."""
        target = f"@{function}" if isinstance(function, str) else self.pointer(function).removeprefix("ptr ")
        listed = ", ".join(str(self.integer(item)) for item in arguments)
        return self.value(f"call {type_name(self.word)} {target}({listed})", self.word)

    def leave(self, result: Number = 0) -> None:
        self.emit(f"ret {self.integer(result)}")
        self.emit(f"{self._label()}:")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self._label(), self._label()
        self.emit(f"br {condition}, label %{body}, label %{after}\n{body}:")
        yield
        self.emit(f"br label %{after}\n{after}:")

    @contextmanager
    def forever(self) -> Iterator["Exit"]:
        """Yields a function that leaves the loop if its argument is true."""
        top, after = self._label(), self._label()
        self.emit(f"br label %{top}\n{top}:")
        yield Exit(self, after)
        self.emit(f"br label %{top}\n{after}:")

    @contextmanager
    def loop(self, start: Number, stop: Number, step: Number = 1, *, may_be_empty: bool = False) -> Iterator[Value]:
        """As `range`, with a positive step. Unless it `may_be_empty`, the body runs before the first test."""
        if (
            isinstance(start, int)
            and isinstance(stop, int)
            and isinstance(step, int)
            and len(range(start, stop, step)) == 1
        ):
            yield self.constant(start)
            return
        index = self.variable(self.integer(start).widened_for(step))
        with self.forever() as leave_if:
            if may_be_empty:
                leave_if(index.get() >= stop)
            yield index.get()
            index.add(step)
            if not may_be_empty:
                leave_if(index.get() >= stop)

    @contextmanager
    def blocks(self, size: Number, width: int) -> Iterator[Value]:
        """The starts of blocks that cover `size`, which is at least `width`.

        The last block steps back over the one before it, so no load or store needs a mask or passes the end.
        """
        last = self.integer(size) - width
        with self.loop(0, size, width) as start:
            yield start.at_most(last)

    def _slot(self, type_text: str) -> str:
        name = f"%slot{next(self._numbers)}"
        self._slots.append(f"{name} = alloca {type_text}")
        return name

    def _label(self) -> str:
        return f"block{next(self._numbers)}"


@dataclass(frozen=True)
class Exit:
    builder: Builder
    label: str

    def __call__(self, condition: Value) -> None:
        onward = self.builder._label()
        self.builder.emit(f"br {condition}, label %{self.label}, label %{onward}\n{onward}:")


def _alignment(dtype: np.dtype) -> int:
    """An integer may be any four bytes, but a float or an int16 is an element, and a microcontroller must know that."""
    return min(dtype.itemsize, 4) if dtype.kind == "f" or dtype == np.int16 else 1


def block_slots(size: int, width: int) -> np.ndarray:
    """[blocks, width]: the element in each lane as `Builder.blocks` walks. Past a short `size`, the last repeats."""
    starts = np.minimum(np.arange(0, size, width), max(size - width, 0))
    return np.minimum(starts[:, None] + np.arange(width), size - 1).astype(np.int32)
