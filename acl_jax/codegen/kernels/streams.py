"""What the recurrent kernels share: streams that advance together, and the products of their vectors with a matrix.

Each stream has a record in scratch memory. Its rows are padded to whole vectors, so only a copy in or out has a ragged
end. A few streams meet each block of weights together, so that it is fetched once for them all.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import DTypeLike

from acl_jax.codegen.ir import Number, Value
from acl_jax.codegen.isa.portable import FLOAT_DOT, Dot, Isa
from acl_jax.codegen.kernels.layer import Array, laid_out, pad_axis
from acl_jax.codegen.kernels.stage import round_half_away
from acl_jax.codegen.schedule import Address, Call, Planner, split
from acl_jax.core.recurrence import FAR, Ratio

_MOST_STREAMS, _MOST_TILE_ROWS, _MOST_SUMS = 16, 4, 4


@dataclass(frozen=True)
class Row:
    """Neighbouring elements in memory."""

    address: Value
    dtype: np.dtype

    def load(self, start: Number, lanes: int) -> Value:
        """Integers of fewer than 32 bits become int32."""
        values = self.address.builder.load(self.address, self.dtype, lanes, at=start * self.dtype.itemsize)
        return values.astype(np.int32) if self.dtype.itemsize < 4 else values

    def store(self, start: Number, values: Value) -> None:
        self.address.builder.store(self.address, values.astype(self.dtype), at=start * self.dtype.itemsize)

    def __add__(self, elements: Number) -> "Row":
        return Row(self.address + elements * self.dtype.itemsize, self.dtype)

    def copy_to(self, target: "Row", length: int, isa: Isa, change: Callable[[Value], Value] = lambda x: x) -> None:
        lanes = fitting_lanes(isa, length)
        with self.address.builder.blocks(length, lanes) as start:
            target.store(start, change(self.load(start, lanes)))


def fitting_lanes(isa: Isa, length: int) -> int:
    return min(1 << length.bit_length() - 1, isa.lanes)


def padded(isa: Isa, length: int) -> int:
    return length + -length % isa.lanes


class Record:
    """The rows that each stream has, by name, as (length, type)."""

    def __init__(self, isa: Isa, rows: Mapping[str, tuple[int, DTypeLike]]) -> None:
        self._dtypes = {name: np.dtype(dtype) for name, (_, dtype) in rows.items()}
        sizes = (length * self._dtypes[name].itemsize for name, (length, _) in rows.items())
        *starts, self.size = accumulate((size + -size % isa.vector_bytes for size in sizes), initial=0)
        self._starts = dict(zip(rows, starts, strict=True))

    def at(self, address: Value) -> dict[str, Row]:
        return {name: Row(address + start, self._dtypes[name]) for name, start in self._starts.items()}

    @contextmanager
    def each(self, scratch: Value, count: Value) -> Iterator[tuple[Value, dict[str, Row]]]:
        """A loop over the streams."""
        with scratch.builder.loop(0, count) as index:
            yield index, self.at(scratch + index * self.size)


def schedule_streams(
    plan: Planner, streams: int, cycles: float, record: Record, call: Callable[[Address, range, bool], Call]
) -> None:
    """Add a phase. `call` takes scratch memory, the streams that advance together, and whether any call has several."""
    tasks = split(range(streams), plan.count_tasks(streams * cycles))
    groups = [split(task, -(-len(task) // _MOST_STREAMS), _MOST_TILE_ROWS) for task in tasks]
    most = max(len(group) for task in groups for group in task)
    scratch = plan.scratch("streams", most * record.size)
    plan.phase([call(scratch, group, most > 1) for group in task] for task in groups)


@dataclass(frozen=True)
class Matrix:
    """Weights [gates, rows, columns], float32 or int8. Its record has the rows `name`, `name sums` and `name scale`.

    Packed, they are [blocks, steps, rows of a block, depth of the instruction]: the order of reading.
    """

    isa: Isa
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def dot(self) -> Dot:
        return FLOAT_DOT if self.dtype.kind == "f" else self.isa.word_dot

    @property
    def _has_one_sum(self) -> bool:
        """Whether the instruction adds all its products together, as a microcontroller's does."""
        return self.isa.is_small and self.dtype.kind == "i"

    @property
    def gate_stride(self) -> int:
        """From one gate's sums to the next."""
        return padded(self.isa, self.shape[1])

    @cached_property
    def packed_shape(self) -> tuple[int, int, int, int]:
        lanes, total = self.isa.lanes, self.shape[0] * self.gate_stride // self.isa.lanes
        most = max(_MOST_SUMS // lanes, 1) if self._has_one_sum else _MOST_SUMS
        vectors = min(range(1, most + 1), key=lambda count: -(-total // count) * (count + 1))
        return -(-total // vectors), -(-self.shape[2] // self.dot.depth), vectors * lanes, self.dot.depth

    @property
    def cycles(self) -> float:
        return np.prod(self.packed_shape[:3]).item() / self.isa.lanes

    @property
    def rows(self) -> dict[str, tuple[int, DTypeLike]]:
        blocks, steps, width, depth = self.packed_shape
        return {
            self.name: (steps * depth, self.dot.operand),
            f"{self.name} sums": (blocks * width, self.dot.sum),
            f"{self.name} scale": (1, np.float32),
        }

    def pack(self, w: Array) -> Array:
        blocks, steps, width, depth = self.packed_shape
        flat = pad_axis(pad_axis(w, 1, self.gate_stride), 2, steps * depth).reshape(-1, steps * depth)
        tiles = pad_axis(flat, 0, blocks * width).reshape(blocks, width, steps, depth)
        return laid_out(tiles.transpose(0, 2, 1, 3), self.dtype)

    def unpack(self, packed: Array) -> Array:
        (gates, rows, columns), (blocks, _, width, _) = self.shape, self.packed_shape
        flat = packed.transpose(0, 2, 1, 3).reshape(blocks * width, -1)[: gates * self.gate_stride]
        return flat.reshape(gates, self.gate_stride, -1)[:, :rows, :columns]

    def take(self, own: Mapping[str, Row], x: Row, *, zero_point: int = 0, asymmetric: bool = False) -> None:
        """Make `x` a stream's vector. Floats that meet int8 weights are quantized."""
        if x.dtype.kind == "f" and self.dtype.kind == "i":
            scale, change = _quantization(self.isa, x, self.shape[2], asymmetric)
            own[f"{self.name} scale"].store(0, scale)
            x.copy_to(own[self.name], self.shape[2], self.isa, change)
        else:
            x.copy_to(own[self.name], self.shape[2], self.isa, lambda values: values - zero_point)

    def multiply(self, weights: Value, record: Record, scratch: Value, count: Value, *, tiled: bool) -> None:
        """The sums of `count` streams. Unless it is `tiled`, each is multiplied by itself."""
        b, isa, dot = weights.builder, self.isa, self.dot
        blocks, steps, width, depth = self.packed_shape
        lanes = 1 if self._has_one_sum else isa.lanes
        vectors, word = width // lanes, dot.operand if depth == 1 else np.int32
        spare = 1 + (dot.operand == np.int16)  # Registers for an operand and, without a fused add, a product.
        tile_rows = min((isa.registers - vectors - spare) // vectors, _MOST_TILE_ROWS) if tiled else 1

        def operands(address: Value) -> Value:
            if self._has_one_sum:
                return b.load(address, dot.operand, depth)
            return b.load(address, word).splat(lanes).view(dot.operand)

        def tile(block: Value, streams: list[dict[str, Row]]) -> None:
            sums = [[b.variable(b.constant(0, dot.sum, lanes)) for _ in range(vectors)] for _ in streams]
            with b.loop(0, steps) as step:
                here = Row(weights, self.dtype) + (block * steps + step) * (width * depth)
                stored = (
                    b.load((here + at * depth).address, self.dtype, lanes * depth) for at in range(0, width, lanes)
                )
                factors = [each if self._has_one_sum else each.astype(dot.weight) for each in stored]
                for own, totals in zip(streams, sums, strict=True):
                    x = operands((own[self.name] + step * depth).address)
                    for total, factor in zip(totals, factors, strict=True):
                        total.set(isa.pin(isa.dot(total.get(), x, factor)))
            for own, totals in zip(streams, sums, strict=True):
                for vector, total in enumerate(totals):
                    (own[f"{self.name} sums"] + block * width).store(vector * lanes, total.get())

        with b.loop(0, blocks) as block:
            stream = b.variable(0)
            for height in sorted({max(tile_rows, 1), 1}, reverse=True):
                with b.forever() as leave_if:
                    leave_if(stream.get() + height > count)
                    first = scratch + stream.get() * record.size
                    tile(block, [record.at(first + row * record.size) for row in range(height)])
                    stream.add(height)

    def sums(self, own: Mapping[str, Row], gate: int, start: Value, scale: float | None = None) -> Value:
        """A vector of one gate's. With the weights' `scale`, those of quantized floats become floats again."""
        sums = own[f"{self.name} sums"].load(start + gate % self.shape[0] * self.gate_stride, self.isa.lanes)
        return sums if scale is None else sums.astype(np.float32) * (own[f"{self.name} scale"].load(0, 0) * scale)


def _quantization(isa: Isa, x: Row, length: int, asymmetric: bool) -> tuple[Value, Callable[[Value], Value]]:
    """`kernels.dynamic_range.quantize_rows`: the row's scale, and the function that gives its steps."""
    b, lanes = x.address.builder, fitting_lanes(isa, length)
    lows, highs = (b.variable(b.constant(0, np.float32, lanes)) for _ in range(2))
    with b.blocks(length, lanes) as start:
        lows.set(lows.get().at_most(x.load(start, lanes)))
        highs.set(highs.get().at_least(x.load(start, lanes)))
    low, high = fold(lows.get(), Value.at_most), fold(highs.get(), Value.at_least)
    if asymmetric:
        span = (high - low).astype(np.float64)
        step = span.differs(0).choose(span / 255, 1)
        below, above = -low.astype(np.float64) / step, high.astype(np.float64) / step
        least = -_rounded((below + 128 < above + 127).choose(below - 128, -above + 127)).clip(-128, 127) - 128
        scale = step.astype(np.float32)
        inverse, most = scale.like(1) / scale, least + 255
    else:
        reach = low.differs(high).choose(high.at_least(-low), 127)
        scale, inverse, most = reach / 127, reach.like(127) / reach, b.constant(127, np.int32)
        least = -most
    return scale, lambda values: _rounded(values * inverse).clip(least, most)


def _rounded(real: Value) -> Value:
    return round_half_away(real.equals(real).choose(real, 0).clip(-512, 512))


def fold(vector: Value, combine: Callable[[Value, Value], Value] = Value.__add__) -> Value:
    """All the lanes as one scalar, by halves."""
    while (half := vector.lanes // 2) > 0:
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector.lane(0)


def rescale(x: Value, ratio: Ratio) -> Value:
    """`kernels.recurrent.rescale`, of int32 or int64. A result beyond `FAR` may be left there, but is below 2**30."""
    bits = min(max(31 - ratio.shift, 0), 62)
    total = x.astype(np.int64) * ratio.multiplier + (1 << bits >> 1)
    if ratio.twice and ratio.shift < 0:
        total += -(x.astype(np.int64) & 2**31) + 2**30
    if bits >= 32 and x.dtype == np.int32:
        return (total >> 32).astype(np.int32) >> (bits - 32)
    return (total >> bits).clip(-FAR, FAR).astype(np.int32)


def saturate(x: Value, dtype: DTypeLike = np.int16) -> Value:
    limits = np.iinfo(np.dtype(dtype).name)
    return x.clip(limits.min, limits.max)
