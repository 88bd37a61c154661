"""The microkernel that multiplies matrices.

Element (row, step) of the left one is at `x + row_offsets[row] + step_offsets[step]`, so an image is read in place.
"""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.isa.portable import Dot
from acl_jax.codegen.kernels.layer import wide_bias
from acl_jax.codegen.kernels.stage import StageCode
from acl_jax.codegen.schedule import Microkernel

Tile = list[list[Value]]  # The sums of each row.


@dataclass(frozen=True)
class Gemm(Microkernel):
    """out[rows, columns] = stage(bias + x @ w), in tiles whose sums stay in registers throughout."""

    dot: Dot
    weight: np.dtype  # As it is stored; it may be narrower than the instruction's.
    tile_rows: int
    vectors: int
    width: int  # The columns of a block that exist.
    stage: StageCode
    fetches_ahead: bool  # Whether it fetches the next block of weights, a little in each step of this one.
    dots_a_step: int = 1  # Of neighbouring operands, which then share one turn of the loop.
    shifts_weights: bool = False  # Whether `weight_shift` is to be taken off each weight.

    @property
    def sum_lanes(self) -> int:
        """The sums that one instruction adds to."""
        return 1 if self.isa.is_small and self.dot.sum.kind == "i" else self.isa.lanes

    @property
    def lanes_a_column(self) -> int:
        """With a `dot` of twice the instruction's depth, neighbouring lanes each sum half of a column's products."""
        return 2 if self.dot.depth == 8 and not self.isa.is_small else 1

    @property
    def registers_a_row(self) -> int:
        columns = self.vectors * self.isa.lanes if self.lanes_a_column == 1 else self.width
        return -(-columns * self.lanes_a_column // self.sum_lanes)

    @property
    def channels(self) -> np.ndarray:
        """[vectors, lanes]: the order of a block's columns."""
        if self.lanes_a_column == 2:  # In order, so that those which do not exist come last, and need no register.
            return np.arange(self.vectors * self.isa.lanes).reshape(self.vectors, -1)
        return self.stage.best_channels(self.isa, self.vectors)

    @property
    def step_bytes(self) -> int:
        """Of a block's weights."""
        return self.dots_a_step * self.vectors * self.isa.lanes * self.dot.depth * self.weight.itemsize

    def emit(
        self, b: Builder, x: Value, row_offsets: Value, step_offsets: Value, w: Value, bias: Value, table: Value,
        out: Value, *, rows: Value, chunk: Value, steps: Value, columns: Value, first_block: Value, end_block: Value,
        out_stride: Value, bias_bytes: Value, safe_steps: Value, weight_shift: Value,
    ) -> None:  # fmt: skip
        """For wide sums, the high words of the bias are `bias_bytes` on, and `safe_steps` cannot overflow int32."""
        isa, dot, lanes, word, step_bytes = self.isa, self.dot, self.sum_lanes, b.word.itemsize, self.step_bytes
        ahead, pace = b.variable(w), b.integer(step_bytes - 1) / (chunk / self.tile_rows).at_least(1) + 1
        zero = b.constant(0, dot.sum, lanes)

        def add_steps(starts: list[Value], sources: list[Value], own_w: Value, end: Value, count: Value) -> Tile:
            """The `count` steps whose offsets come before `end`."""
            sums = [[b.variable(start) for start in starts] for _ in sources]
            x_sums = [b.variable(zero) for _ in sources]
            weights, step = b.variable(own_w), b.variable(count * -word)  # Counting up to 0 saves a comparison.
            with b.forever() as leave_if:
                offset = b.load(end, at=step.get())
                for part in range(self.dots_a_step):
                    factors = self._factors(b, weights.get(), part)
                    for source, row_sums, x_sum in zip(sources, sums, x_sums, strict=True):
                        operands = self._operands(b, source, offset, part)
                        for total, factor in zip(row_sums, factors, strict=True):
                            total.set(isa.pin(isa.dot(total.get(), operands, factor)))
                        if self.shifts_weights:
                            x_sum.set(isa.pin(isa.total(x_sum.get(), operands)))
                if self.fetches_ahead:
                    b.prefetch(ahead.get())
                    ahead.add(pace)
                weights.add(step_bytes)
                step.add(word)
                leave_if(step.get().equals(0))
            for row_sums, x_sum in zip(sums, x_sums, strict=True):
                for total in row_sums if self.shifts_weights else ():
                    total.set(total.get() - x_sum.get() * weight_shift.astype(np.int32))
            return [[total.get() for total in row_sums] for row_sums in sums]

        def multiply(own_w: Value, own_bias: Value, row: Value, height: int) -> Tile:
            places = [4 * lanes * register for register in range(self.registers_a_row)]
            sources = [x + b.load(row_offsets + row * word, at=word * r) for r in range(height)]
            if self.lanes_a_column == 2:
                halves = add_steps([zero] * len(places), sources, own_w, step_offsets + steps * word, steps)
                starts = [b.load(own_bias, dot.sum, lanes, at=at) for at in places[: self.vectors]]
                return [list(map(_joined_halves, starts, sums[::2], [*sums[1::2], zero])) for sums in halves]
            if not self.stage.wide_sums:
                starts = [b.load(own_bias, dot.sum, lanes, at=at) for at in places]
                return add_steps(starts, sources, own_w, step_offsets + steps * word, steps)
            starts = [wide_bias(b, own_bias, own_bias + bias_bytes, lanes, at) for at in places]
            totals = [[b.variable(start) for start in starts] for _ in sources]
            with b.loop(0, steps, safe_steps) as done:
                count, zeros = (steps - done).at_most(safe_steps), [zero] * len(places)
                sums = add_steps(zeros, sources, own_w + done * step_bytes, step_offsets + (done + count) * word, count)
                for total, part in zip(chain(*totals), chain(*sums), strict=True):
                    total.add(part.astype(np.int64))
            return [[total.get() for total in row_totals] for row_totals in totals]

        with b.loop(0, rows, chunk) as first, b.loop(first_block, end_block) as block:
            own_w = w + block * steps * step_bytes
            ahead.set(own_w + steps * step_bytes)
            own_bias = bias + block * (self.vectors * isa.vector_bytes)
            entries = self.stage.entries(isa, table, block * self.vectors)
            own_out = out + (block * self.width).at_most(columns - self.width) * self.stage.dtype.itemsize
            row, end = b.variable(first), (first + chunk).at_most(rows)
            for height in sorted({self.tile_rows, 1}, reverse=True):
                with b.forever() as leave_if:
                    leave_if(row.get() + height > end)
                    sums, corner = multiply(own_w, own_bias, row.get(), height), own_out + row.get() * out_stride
                    self.stage.store(
                        b, isa, [*map(self._in_vectors, sums)], table=table, entries=entries, width=self.width,
                        rows=[corner + out_stride * r for r in range(height)],
                        channels=self.channels,
                    )  # fmt: skip
                    row.add(height)

    def _factors(self, b: Builder, weights: Value, part: int) -> list[Value]:
        lanes = self.sum_lanes * self.dot.depth // self.lanes_a_column
        first = part * self.step_bytes // self.dots_a_step
        places = (first + register * lanes * self.weight.itemsize for register in range(self.registers_a_row))
        return [self._load(b, weights, self.weight, lanes, at, aligned=True).astype(self.dot.weight) for at in places]

    def _operands(self, b: Builder, source: Value, offset: Value, part: int) -> Value:
        """The same few for each sum."""
        operand, depth = self.dot.operand, self.dot.depth
        if self.sum_lanes == 1:
            return self._load(b, source + offset, operand, depth, part * depth * operand.itemsize)
        at = offset + part * depth * operand.itemsize if part else offset
        together = b.load(source, operand if depth == 1 else f"i{depth * operand.itemsize}", at=at)
        return together.splat(self.sum_lanes // self.lanes_a_column).view(operand)

    def _load(self, b: Builder, address: Value, dtype: np.dtype, lanes: int, at: int, aligned: bool = False) -> Value:
        """With no vector registers, LLVM would load each byte alone."""
        if self.isa.lanes == 1 and dtype.kind != "f":
            return b.load(address, np.int32, lanes * dtype.itemsize // 4, at=at, aligned=aligned).view(dtype)
        return b.load(address, dtype, lanes, at=at, aligned=aligned)

    def _in_vectors(self, sums: list[Value]) -> list[Value]:
        while len(sums) > self.vectors:
            sums = list(map(Value.joined, sums[::2], sums[1::2]))
        return sums


def _joined_halves(bias: Value, first: Value, second: Value) -> Value:
    even, odd = (first.shuffle(range(start, 2 * first.lanes, 2), second) for start in range(2))
    return bias + even + odd
