"""Products of two tensors of matrices, neither of which is known in time to be packed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from acl_jax.codegen.ir import Builder, Value, block_slots
from acl_jax.codegen.kernels.stage import Stage, StageCode
from acl_jax.codegen.kernels.views import View
from acl_jax.codegen.schedule import Address, Call, Microkernel, Planner

_ROWS, _VECTORS = 4, 2  # Of a tile.


@dataclass(frozen=True)
class Matmul(Microkernel):
    dtype: np.dtype
    tile_rows: int
    width: int
    stage: StageCode | None

    def emit(
        self, b: Builder, x: Value, y: Value, table: Value, out: Value, *, matrices: Value, rows: Value, depth: Value,
        columns: Value, x_matrix: Value, x_row: Value, x_step: Value, y_matrix: Value, x_zero: Value, y_zero: Value,
    ) -> None:  # fmt: skip
        """y and the result are dense."""
        size, kind = self.dtype.itemsize, self.dtype
        if self.stage:
            kind = np.dtype(np.int64 if self.stage.wide_sums else np.int32)

        def centred(value: Value, zero_point: Value) -> Value:
            return value.astype(kind) - zero_point.astype(kind) if self.stage else value

        with b.loop(0, matrices) as matrix, b.blocks(columns, self.width) as column:
            right = y + matrix * y_matrix + column * size
            with b.blocks(rows, self.tile_rows) as first:
                left = x + matrix * x_matrix + first * x_row
                sums = [b.variable(b.constant(0, kind, self.width)) for _ in range(self.tile_rows)]
                with b.loop(0, depth) as k:
                    values = centred(b.load(right, self.dtype, self.width, at=k * columns * size), y_zero)
                    for row, total in enumerate(sums):
                        factor = values.like(centred(b.load(left + k * x_step, self.dtype, at=x_row * row), x_zero))
                        total.set(
                            total.get() + factor * values
                            if self.stage
                            else b.generic("fmuladd", factor, values, total.get())
                        )
                for row, total in enumerate(sums):
                    target = out + ((matrix * rows + first + row) * columns + column) * size
                    if self.stage:
                        self.stage.store_alike(b, self.isa, total.get(), table, target)
                    else:
                        b.store(target, total.get())


def matmul(
    plan: Planner, x: View, y: View, out: Address, dtype: np.dtype, zero_points: tuple[int, int], stage: Stage | None
) -> None:
    """Add a phase. x is [samples, matrices, M, K] and y a dense [samples, matrices, K, N]. Either may have one sample,
    or one matrix in each, which serves for all."""
    isa, (rows, depth), columns = plan.isa, x.shape[2:], y.shape[3]
    matrices, width = max(x.shape[1], y.shape[1]), min(1 << columns.bit_length() - 1, _VECTORS * isa.lanes)
    kernel = Matmul(isa, dtype, _ROWS if rows >= _ROWS else 1, width, stage.code if stage else None)
    table = plan.constant(stage.table(isa, block_slots(width, isa.lanes)) if stage else np.zeros(1))
    (x_sample, x_matrix), (y_sample, y_matrix) = (
        [step * (size > 1) for size, step in zip(view.shape[:2], view.strides, strict=False)] for view in (x, y)
    )
    sizes = {"rows": rows, "depth": depth, "columns": columns, "x_row": x.strides[2], "x_step": x.strides[3]}
    sizes |= {"x_matrix": x_matrix, "y_matrix": y_matrix, "x_zero": zero_points[0], "y_zero": zero_points[1]}

    def calls(part: range) -> Iterator[Call]:
        for sample in range(part.start // matrices, math.ceil(part.stop / matrices)):
            first, end = max(part.start - sample * matrices, 0), min(part.stop - sample * matrices, matrices)
            yield kernel(
                x.address + sample * x_sample + first * x_matrix, y.address + sample * y_sample + first * y_matrix,
                table, out + (sample * matrices + first) * rows * columns * dtype.itemsize, matrices=end - first,
                **sizes,
            )  # fmt: skip

    total = plan.samples * matrices
    plan.share(total, total * rows * depth * columns / isa.lanes, calls)
