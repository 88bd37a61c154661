"""Write LLVM IR as text, with Python's operators.

Types are NumPy's, so a value knows whether it is signed. Addresses are int64 values, and offsets count bytes.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

Number: TypeAlias = "Value | int | float"

_FLOAT_NAMES = {4: "float", 8: "double"}
# For signed integers, unsigned integers and floats.
_OPERATIONS = {
    "+": ("add", "add", "fadd"),
    "-": ("sub", "sub", "fsub"),
    "*": ("mul", "mul", "fmul"),
    "/": ("sdiv", "udiv", "fdiv"),
    "%": ("srem", "urem", "frem"),
    "&": ("and", "and", ""),
    "|": ("or", "or", ""),
    "^": ("xor", "xor", ""),
    "<<": ("shl", "shl", ""),
    ">>": ("ashr", "lshr", ""),
    "<": ("icmp slt", "icmp ult", "fcmp olt"),
    "<=": ("icmp sle", "icmp ule", "fcmp ole"),
    ">": ("icmp sgt", "icmp ugt", "fcmp ogt"),
    ">=": ("icmp sge", "icmp uge", "fcmp oge"),
    "==": ("icmp eq", "icmp eq", "fcmp oeq"),
    "!=": ("icmp ne", "icmp ne", "fcmp une"),
}


def type_name(dtype: np.dtype, lanes: int = 0) -> str:
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    element = _FLOAT_NAMES[dtype.itemsize] if dtype.kind == "f" else f"i{bits}"
    return f"<{lanes} x {element}>" if lanes else element


@dataclass(frozen=True, eq=False)
class Value:
    """A vector of `lanes` elements, or a scalar if that is 0. Integer division rounds towards zero, as in C."""

    builder: "Builder"
    name: str
    dtype: np.dtype
    lanes: int = 0

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Number) -> "Value":
        """A number or a scalar, in every lane of this type."""
        if not isinstance(other, Value):
            return self.builder.constant(other, self.dtype, self.lanes)
        return other.splat(self.lanes) if self.lanes and not other.lanes else other

    def _apply(self, symbol: str, other: Number) -> "Value":
        right = self.like(other)
        operation = _OPERATIONS[symbol][{"i": 0, "u": 1, "b": 1, "f": 2}[self.dtype.kind]]
        dtype = np.bool_ if "cmp" in operation else self.dtype
        return self.builder.value(f"{operation} {self}, {right.name}", dtype, self.lanes)

    def __add__(self, other: Number) -> "Value":
        return self._apply("+", other)

    def __sub__(self, other: Number) -> "Value":
        return self._apply("-", other)

    def __mul__(self, other: Number) -> "Value":
        return self._apply("*", other)

    def __truediv__(self, other: Number) -> "Value":
        return self._apply("/", other)

    def __mod__(self, other: Number) -> "Value":
        return self._apply("%", other)

    def __and__(self, other: Number) -> "Value":
        return self._apply("&", other)

    def __or__(self, other: Number) -> "Value":
        return self._apply("|", other)

    def __xor__(self, other: Number) -> "Value":
        return self._apply("^", other)

    def __lshift__(self, other: Number) -> "Value":
        return self._apply("<<", other)

    def __rshift__(self, other: Number) -> "Value":
        return self._apply(">>", other)

    def __lt__(self, other: Number) -> "Value":
        return self._apply("<", other)

    def __le__(self, other: Number) -> "Value":
        return self._apply("<=", other)

    def __gt__(self, other: Number) -> "Value":
        return self._apply(">", other)

    def __ge__(self, other: Number) -> "Value":
        return self._apply(">=", other)

    def __neg__(self) -> "Value":
        return self.like(0) - self

    def equals(self, other: Number) -> "Value":
        return self._apply("==", other)

    def differs(self, other: Number) -> "Value":
        return self._apply("!=", other)

    def is_index_of(self, size: Number) -> "Value":
        """0 <= self < size."""
        return self.view(f"u{self.dtype.itemsize}") < size

    def choose(self, if_true: "Value", if_false: Number) -> "Value":
        """Lane by lane, for a boolean."""
        text = f"select {self}, {if_true}, {if_true.like(if_false)}"
        return self.builder.value(text, if_true.dtype, if_true.lanes)

    def at_least(self, low: Number) -> "Value":
        """A NaN in `self` stays."""
        bound = self.like(low)
        return (bound > self).choose(bound, self)

    def at_most(self, high: Number) -> "Value":
        bound = self.like(high)
        return (bound < self).choose(bound, self)

    def clip(self, low: Number, high: Number) -> "Value":
        return self.at_least(low).at_most(high)

    def astype(self, dtype: DTypeLike) -> "Value":
        """As a cast in C: integers wrap, and a float that becomes an integer must fit."""
        old, new = self.dtype, np.dtype(dtype)
        grows = new.itemsize > old.itemsize or old.kind == "b"
        if old.kind == "f" and new.kind == "f":
            operation = "fpext" if grows else "fptrunc"
        elif "f" in (old.kind, new.kind):
            operation = "fptosi" if old.kind == "f" else "sitofp" if old.kind == "i" else "uitofp"
        else:
            operation = ("sext" if old.kind == "i" else "zext") if grows else "trunc"
        if type_name(new, self.lanes) == self.type:
            return Value(self.builder, self.name, new, self.lanes)
        return self.builder.value(f"{operation} {self} to {type_name(new, self.lanes)}", new, self.lanes)

    def view(self, dtype: DTypeLike) -> "Value":
        """The same bits as elements of another type."""
        new = np.dtype(dtype)
        lanes = self.lanes * self.dtype.itemsize // new.itemsize
        if type_name(new, lanes) == self.type:
            return Value(self.builder, self.name, new, lanes)
        return self.builder.value(f"bitcast {self} to {type_name(new, lanes)}", new, lanes)

    def splat(self, lanes: int) -> "Value":
        text = f"insertelement {type_name(self.dtype, 1)} poison, {self}, i32 0"
        return self.builder.value(text, self.dtype, 1).shuffle([0] * lanes)

    def shuffle(self, indices: Iterable[int], other: "Value | None" = None) -> "Value":
        """These lanes of `self` followed by `other`, which is zeros by default."""
        order = list(map(int, indices))
        if order == list(range(self.lanes)):
            return self
        mask = self.builder.constant(order, np.int32, len(order))
        return self.builder.value(f"shufflevector {self}, {other or self.like(0)}, {mask}", self.dtype, len(order))

    def resized(self, lanes: int) -> "Value":
        """The first `lanes`, with zeros after them if there are too few."""
        return self.shuffle(min(lane, self.lanes) for lane in range(lanes))

    def lane(self, index: int) -> "Value":
        return self.builder.value(f"extractelement {self}, i32 {index}", self.dtype)


@dataclass(frozen=True)
class Variable:
    """A value that changes in a loop or a branch. It lives in a register."""

    slot: str
    example: Value

    def get(self) -> Value:
        like = self.example
        return like.builder.value(f"load {like.type}, ptr {self.slot}", like.dtype, like.lanes)

    def set(self, value: Number) -> None:
        self.example.builder.emit(f"store {self.example.like(value)}, ptr {self.slot}")

    def add(self, amount: Number) -> None:
        self.set(self.get() + amount)


class Builder:
    """One module. Its functions take and return int64 values."""

    def __init__(self) -> None:
        self._definitions: list[str] = []
        self._declarations: dict[str, str] = {}
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._numbers = count()

    def __str__(self) -> str:
        # Without the attribute, LLVM would split 512-bit vectors in two.
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" "no-builtins" }'
        return "\n".join([*self._declarations.values(), *self._definitions, attributes])

    @contextmanager
    def function(self, name: str, arity: int) -> Iterator[list[Value]]:
        """Yields the arguments. It returns 0 unless it reaches a `leave`."""
        self._slots, self._lines = [], []
        arguments = [Value(self, f"%argument{index}", np.dtype(np.int64)) for index in range(arity)]
        yield arguments
        head = f"define i64 @{name}({', '.join(map(str, arguments))}) #0 {{"
        self._definitions.append("\n".join([head, *self._slots, *self._lines, "ret i64 0", "}"]))

    def emit(self, line: str) -> None:
        self._lines.append(line)

    def value(self, instruction: str, dtype: DTypeLike, lanes: int = 0) -> Value:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, name, np.dtype(dtype), lanes)

    def constant(self, value: float | Sequence[float], dtype: DTypeLike = np.int64, lanes: int = 0) -> Value:
        """One number for all the lanes, or a number for each."""
        kind = np.dtype(dtype)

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
        return self.value(f"ptrtoint ptr {slot} to i64", np.int64)

    def shared_word(self, name: str) -> Value:
        """The address of an int64 that belongs to the module."""
        self._declarations[name] = f"@{name} = global i64 0"
        return self.value(f"ptrtoint ptr @{name} to i64", np.int64)

    def load(
        self, address: Value, dtype: DTypeLike = np.int64, lanes: int = 0, *, at: Number = 0, anew: bool = False
    ) -> Value:
        """`anew` keeps LLVM from sharing one load among its uses, for which it would spill a register."""
        what = f"{'volatile ' if anew else ''}{type_name(np.dtype(dtype), lanes)}"
        return self.value(f"load {what}, {self.pointer(address, at)}, align 1", dtype, lanes)

    def store(self, address: Value, value: Number, *, at: Number = 0) -> None:
        self.emit(f"store {self.integer(value)}, {self.pointer(address, at)}, align 1")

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
        return self.value(f"call i64 {target}({', '.join(str(self.integer(item)) for item in arguments)})", np.int64)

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
        index = self.variable(start)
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


def block_slots(size: int, width: int) -> np.ndarray:
    """[blocks, width]: the element in each lane as `Builder.blocks` walks. Past a short `size`, the last repeats."""
    starts = np.minimum(np.arange(0, size, width), max(size - width, 0))
    return np.minimum(starts[:, None] + np.arange(width), size - 1).astype(np.int32)
