"""Parts of tensors, picked as in NumPy, and the phases that copy them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.kernels.elementwise import Operand
from acl_jax.codegen.kernels.moves import BYTE, Axis, Run, copy, strides
from acl_jax.codegen.schedule import Address, Microkernel, Planner


@dataclass(frozen=True)
class View:
    """Its first axis counts samples, and its methods number the others from 0. Strides are in bytes."""

    address: Address
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @classmethod
    def of(cls, tensor: Operand, shape: Sequence[int] | None = None) -> Self:
        """All of a tensor, with each sample in its own shape or in another."""
        whole = tensor.shape if shape is None else (tensor.shape[0], *shape)
        return cls(tensor.address, whole, tuple(strides(whole, tensor.dtype.itemsize)), tensor.dtype.itemsize)

    def sliced(self, slices: Sequence[slice]) -> Self:
        picked = [range(size)[part] for size, part in zip(self.shape, (slice(None), *slices), strict=True)]
        pairs = list(zip(picked, self.strides, strict=True))
        return replace(
            self,
            address=self.address + sum(indices.start * step for indices, step in pairs),
            shape=tuple(map(len, picked)),
            strides=tuple(indices.step * step if len(indices) > 1 else 0 for indices, step in pairs),
        )

    def along(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> Self:
        others = range(len(self.shape) - 1)
        return self.sliced([slice(start, stop, step) if index == axis else slice(None) for index in others])

    def transposed(self, order: Sequence[int]) -> Self:
        axes = [0, *(axis + 1 for axis in order)]
        return replace(self, shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))


def assign(plan: Planner, target: View, source: View) -> None:
    """Add a phase that copies `source`, repeated along its axes of length 1, to `target`."""
    steps = [step * (size > 1) for step, size in zip(source.strides, source.shape, strict=True)]
    copy(plan, source.address, target.address, list(map(Axis, target.shape, steps, target.strides)), target.itemsize)


def temporary(plan: Planner, shape: Sequence[int], dtype: np.dtype) -> Operand:
    """A new tensor in the arena, of this shape for each sample."""
    return Operand(plan.tensor(int(np.prod(shape)) * dtype.itemsize), (plan.samples, *shape), dtype)


@dataclass(frozen=True)
class Gather(Microkernel):
    """From each matrix, the rows that int32 indices name. An index out of range names the nearest row."""

    row: Run

    def emit(
        self, b: Builder, x: Value, indices: Value, out: Value, *, first: Value, end: Value, matrices: Value,
        x_stride: Value, indices_stride: Value, rows: Value, row_bytes: Value, count: Value,
    ) -> None:  # fmt: skip
        with b.loop(first, end) as index:
            sample, matrix = index / matrices, index % matrices
            source, target = x + sample * x_stride + matrix * rows * row_bytes, out + index * count * row_bytes
            with b.loop(0, count) as place:
                row = b.load(indices + sample * indices_stride, np.int32, at=place * 4).astype(b.word).clip(0, rows - 1)
                self.row.copy(b, source + row * row_bytes, target + place * row_bytes, row_bytes)


def gather(plan: Planner, x: View, indices: View, out: Address) -> None:
    """Add a phase, for dense samples of x that are [matrices, rows, elements], and of indices that are vectors."""
    (_, matrices, rows, _), (_, count), row_bytes = x.shape, indices.shape, x.strides[2]
    kernel, total = Gather(plan.isa, Run.of(plan.isa, BYTE, BYTE, row_bytes)), plan.samples * matrices
    x_stride, indices_stride = (view.strides[0] * (view.shape[0] > 1) for view in (x, indices))
    sizes = {"matrices": matrices, "rows": rows, "row_bytes": row_bytes, "count": count}
    sizes |= {"x_stride": x_stride, "indices_stride": indices_stride}
    plan.share(
        total,
        total * count * (3 + row_bytes / 16),
        lambda part: [kernel(x.address, indices.address, out, first=part.start, end=part.stop, **sizes)],
    )
