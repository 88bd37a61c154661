"""The table of instructions, in IR that any CPU runs. An instruction set overrides the entries that it does better."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from acl_jax.codegen.ir import Value

# Instructions that interleave or narrow two vectors do it within each segment of this many bytes.
SEGMENT_BYTES = 16


class Dot(NamedTuple):
    """A multiply-add: each 32-bit lane gains the products of `depth` neighbouring operands and weights."""

    operand: np.dtype
    weight: np.dtype
    depth: int

    @classmethod
    def of(cls, operand: DTypeLike, weight: DTypeLike, depth: int) -> "Dot":
        return cls(np.dtype(operand), np.dtype(weight), depth)

    @property
    def sum(self) -> np.dtype:
        return self.operand if self.operand.kind == "f" else np.dtype(np.int32)


FLOAT_DOT = Dot.of(np.float32, np.float32, 1)
WIDENING_DOT = Dot.of(np.int16, np.int16, 1)


@dataclass(frozen=True)
class Isa:
    name: str
    machine: str = ""  # As LLVM's triples name it; empty for the host's.
    features: tuple[str, ...] = ()  # As LLVM names them.
    vector_bytes: int = 16
    registers: int = 16
    word_dot: Dot = WIDENING_DOT  # For any 8-bit weights, less their zero point.
    byte_dot: Dot | None = None  # For those that then still fit in int8.
    word: type[np.signedinteger] = np.int64  # Of an address.
    # A microcontroller. Its integer `dot` has one sum, its stores can narrow, and its weights stay 8 bits wide.
    is_small: bool = False

    @property
    def lanes(self) -> int:
        """The 32-bit sums in a vector."""
        return self.vector_bytes // 4

    @property
    def has_fast_floor(self) -> bool:
        """Whether `floor_of_line` is quicker than 64-bit products. Only AVX-512 has instructions that round down."""
        return self.vector_bytes == 64

    def twin(self, host: "Isa") -> "Isa":
        """The same vectors, tiles and packing from the portable instructions, so that `host` can run them."""
        return replace(Isa(**vars(self)), machine=host.machine, features=host.features, word=host.word)

    def dot(self, sums: Value, x: Value, w: Value) -> Value:
        """`sums` plus the products of x and w, added in groups of neighbours. Integers wrap."""
        if sums.dtype.kind == "f":
            return sums.builder.generic("fmuladd", x, w, sums)
        depth = x.lanes // sums.lanes
        products = x.astype(np.int32) * w.astype(np.int32)
        return reduce(add, (products.shuffle(range(first, x.lanes, depth)) for first in range(depth)), sums)

    def total(self, sums: Value, x: Value) -> Value:
        """`dot` with weights of 1."""
        return self.dot(sums, x, x.like(1))

    def high_multiply(self, x: Value, multiplier: Value, *, rounds: bool) -> Value:
        """x * multiplier / 2**31 for a multiplier that is not negative: the nearest with ties up, or else the floor."""
        return ((x.astype(np.int64) * multiplier.astype(np.int64) + 2**30 * rounds) >> 31).astype(np.int32)

    def floor_of_line(self, x: Value, high: Value, low: Value, nudge: Value, offset: Value) -> Value:
        """floor(x * (high + low) + nudge + offset), for int32 x and float32 others.

        It need be exact only where |x| <= 2**23 and the result is below 2**9. `high` and `offset` are multiples of a
        power of two u, `low` is below u, and `nudge` is 0 or 2**23 * u, of either sign.
        """
        x, high, low, nudge, offset = (value.astype(np.float64) for value in (x, high, low, nudge, offset))
        coarse = x * high + offset
        whole = coarse.astype(np.int32)
        rest = coarse - whole.astype(np.float64) + (x * low + nudge)
        carry = rest.astype(np.int32)
        return whole + carry - (rest < carry.astype(np.float64)).astype(np.int32)

    def narrow(self, a: Value, b: Value, dtype: np.dtype) -> Value:
        """Two signed vectors as one, saturated to a type of half the size, in the order of `narrowed_order`."""
        limits = np.iinfo(dtype)
        a, b = (vector.clip(limits.min, limits.max).astype(dtype) for vector in (a, b))
        return a.shuffle(narrowed_order(a.lanes, 2 * dtype.itemsize), b)

    def load_first(self, address: Value, dtype: np.dtype, count: int, lanes: int, at: Value) -> Value:
        """A vector of `count` elements and then zeros. The memory after those elements is not touched."""
        return address.builder.load(address, dtype, count, at=at).resized(lanes)

    def look_up(self, table: Value, indices: Value) -> Value:
        """For a vector of uint8 `indices`, those of the 256 bytes at the address `table`."""
        b, found = indices.builder, indices
        for lane in range(indices.lanes):
            entry = b.load(table, np.uint8, at=indices.lane(lane).astype(np.int64))
            found = b.value(f"insertelement {found}, {entry}, i32 {lane}", np.uint8, indices.lanes)
        return found

    def pin(self, value: Value) -> Value:
        """`value`, computed as and where it is written. LLVM would reorder sums until it ran out of registers."""
        if not (self.is_small and value.dtype == np.int32 and value.lanes <= 1):
            return value
        scalar = value.lane(0) if value.lanes else value
        return value.like(value.builder.value(f'call i32 asm sideeffect "", "=r,0"({scalar})', np.int32))


def narrowed_order(lanes: int, itemsize: int) -> np.ndarray:
    """Where each lane of `Isa.narrow`'s result comes from: a segment of the first vector, one of the second, ..."""
    return np.arange(2 * lanes).reshape(2, -1, SEGMENT_BYTES // itemsize).swapaxes(0, 1).ravel()


def interleaved_order(lanes: int, itemsize: int, run: int) -> np.ndarray:
    """[2, lanes]: runs of two vectors in turn, from the lower and then from the upper half of each segment."""
    order = np.arange(2 * lanes).reshape(2, -1, 2, SEGMENT_BYTES // itemsize // run // 2, run)
    return order.transpose(2, 1, 3, 0, 4).reshape(2, lanes)


PORTABLE = Isa("portable")
