"""The values of LLVM IR, with Python's operators. Types are NumPy's, so a value knows whether it is signed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from acl_jax.codegen.ir import Builder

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
        other = other.widened_for(self)
        return other.splat(self.lanes) if self.lanes and not other.lanes else other

    def widened_for(self, other: Number) -> "Value":
        """A 32-bit word that meets a 64-bit integer becomes one, so that code is written once for both sizes."""
        is_short = isinstance(other, Value) and (self.dtype.itemsize, other.dtype.itemsize) == (4, 8)
        return self.astype(f"{self.dtype.kind}8") if is_short and self.dtype.kind in "iu" else self

    def _apply(self, symbol: str, other: Number) -> "Value":
        left = self.widened_for(other)
        right = left.like(other)
        operation = _OPERATIONS[symbol][{"i": 0, "u": 1, "b": 1, "f": 2}[left.dtype.kind]]
        dtype = np.bool_ if "cmp" in operation else left.dtype
        return self.builder.value(f"{operation} {left}, {right.name}", dtype, self.lanes)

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
        if_true = if_true.widened_for(if_false)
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

    def joined(self, other: "Value") -> "Value":
        """Two vectors of one length as one."""
        return self.shuffle(range(2 * self.lanes), other)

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
        stored = self.example.like(value)
        assert stored.type == self.example.type, f"a variable of {self.example.type} cannot hold {stored.type}"
        self.example.builder.emit(f"store {stored}, ptr {self.slot}")

    def add(self, amount: Number) -> None:
        self.set(self.get() + amount)
