"""Resizing NHWC images, from tables of each output row's and column's neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.kernels.moves import BYTE, Run
from acl_jax.codegen.schedule import Address, Microkernel, Planner
from acl_jax.core.errors import Pair

_FRACTION_BITS = 20  # Of the product of a signed image's two weights.

Neighbours = Sequence[tuple[np.ndarray, np.ndarray]]  # (indices, weights) of the pixel before and the pixel after.


@dataclass(frozen=True)
class Nearest(Microkernel):
    pixel: Run

    def emit(
        self, b: Builder, x: Value, rows: Value, columns: Value, out: Value, *, first_row: Value, end_row: Value,
        pixel_bytes: Value, height: Value, width: Value, out_height: Value, out_width: Value,
    ) -> None:  # fmt: skip
        with b.loop(first_row, end_row) as row:
            line = x + (row / out_height * height + b.load(rows, at=row % out_height * 8)) * width * pixel_bytes
            with b.loop(0, out_width) as column:
                source = line + b.load(columns, at=column * 8) * pixel_bytes
                self.pixel.copy(b, source, out + (row * out_width + column) * pixel_bytes, pixel_bytes)


@dataclass(frozen=True)
class Bilinear(Microkernel):
    """`kernels.resize.resize_bilinear`, with its products and sums in the same order.

    An entry of a table is an index and a weight for the neighbour before, and the same for the one after.
    """

    dtype: np.dtype
    block: int

    def emit(
        self, b: Builder, x: Value, rows: Value, columns: Value, weighted: Value, out: Value, *, first_row: Value,
        end_row: Value, channels: Value, height: Value, width: Value, out_height: Value, out_width: Value,
    ) -> None:  # fmt: skip
        kind, itemsize = np.dtype(np.int32 if self.dtype.kind == "i" else np.float32), self.dtype.itemsize
        length, wide = width * channels, np.dtype(np.int64) if self.dtype == np.int16 else kind

        def neighbours(table: Value, index: Value) -> list[tuple[Value, Value]]:
            entries = [table + index * 16 + side * 8 for side in range(2)]
            return [(b.load(at, np.int32).astype(np.int64), b.load(at, kind, at=4).splat(self.block)) for at in entries]

        with b.loop(first_row, end_row) as row:
            lines = [weighted, weighted + length * 4]
            for line, (y, weight) in zip(lines, neighbours(rows, row % out_height), strict=True):
                source = x + (row / out_height * height + y) * length * itemsize
                with b.blocks(length, self.block) as start:
                    b.store(
                        line,
                        b.load(source, self.dtype, self.block, at=start * itemsize).astype(kind) * weight,
                        at=start * 4,
                    )
            with b.loop(0, out_width) as column:
                corners = [
                    (line + x1 * channels * 4, weight) for x1, weight in neighbours(columns, column) for line in lines
                ]
                target = out + (row * out_width + column) * channels * itemsize
                with b.blocks(channels, self.block) as start:
                    parts = ((b.load(at, kind, self.block, at=start * 4), weight) for at, weight in corners)
                    first, *others = (part.astype(wide) * weight.astype(wide) for part, weight in parts)
                    b.store(target, self._stored(sum(others, first)), at=start * itemsize)

    def _stored(self, total: Value) -> Value:
        if self.dtype.kind == "i":
            sign = total >> 8 * total.dtype.itemsize - 1
            return ((total + (1 << _FRACTION_BITS - 1) + sign) >> _FRACTION_BITS).astype(self.dtype)
        return (total + 0.5).astype(np.int32).clip(0, 255).astype(np.uint8) if self.dtype == np.uint8 else total


def nearest(
    plan: Planner, x: Address, out: Address, shape: Sequence[int], itemsize: int, picks: Sequence[np.ndarray]
) -> None:
    """Add a phase for images of this (height, width, channels). `picks` are the rows and the columns to take."""
    height, width, channels = shape
    kernel = Nearest(plan.isa, Run.of(plan.isa, BYTE, BYTE, channels * itemsize))
    tables = [
        plan.constant(indices.astype(np.int64).clip(0, size - 1))
        for indices, size in zip(picks, shape[:2], strict=True)
    ]
    sizes = {"pixel_bytes": channels * itemsize, **_sizes((height, width), (len(picks[0]), len(picks[1])))}
    rows = plan.samples * len(picks[0])
    cycles = rows * len(picks[1]) * (4 + channels * itemsize / 16)
    plan.share(rows, cycles, lambda part: [kernel(x, *tables, out, first_row=part.start, end_row=part.stop, **sizes)])


def bilinear(
    plan: Planner, x: Address, out: Address, shape: Sequence[int], dtype: np.dtype, neighbours: Sequence[Neighbours]
) -> None:
    """Add a phase for images of this (height, width, channels). `neighbours` are the rows' and the columns'."""
    height, width, channels = shape
    kernel = Bilinear(plan.isa, dtype, min(1 << channels.bit_length() - 1, plan.isa.lanes))
    kind = np.int32 if dtype.kind == "i" else np.float32

    def table(sides: Neighbours, size: int) -> np.ndarray:
        words = [
            (indices.clip(0, size - 1).astype(np.int32), weights.astype(kind).view(np.int32))
            for indices, weights in sides
        ]
        return np.stack([column for pair in words for column in pair], axis=1)

    down, across = map(table, neighbours, (height, width))
    addresses = x, plan.constant(down), plan.constant(across), plan.scratch("lines", 8 * width * channels), out
    sizes = {"channels": channels, **_sizes((height, width), (len(down), len(across)))}
    rows = plan.samples * len(down)
    cycles = rows * len(across) * (8 + channels / 2)
    plan.share(rows, cycles, lambda part: [kernel(*addresses, first_row=part.start, end_row=part.stop, **sizes)])


def _sizes(before: Pair, after: Pair) -> dict[str, int]:
    return dict(zip(("height", "width", "out_height", "out_width"), (*before, *after), strict=True))
