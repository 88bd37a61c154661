"""Copies with strides, which serve transposition, concatenation, padding, slicing and changes of type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NamedTuple, Self

import numpy as np

from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.isa.portable import Isa
from acl_jax.codegen.kernels.stage import as_operand
from acl_jax.codegen.schedule import Address, Call, Microkernel, Planner, split

BYTE = np.dtype(np.uint8)

_LOOPS = 3  # Of the kernel, around its run.
_MOST_UNROLLED_PIECES = 4
_STRIP = 32  # The rows that a transposition reads at a time, so that it finishes the cache lines that it starts.


@dataclass(frozen=True)
class Run:
    """How to copy neighbouring elements: in pieces, of which the last may overlap."""

    source: np.dtype
    target: np.dtype
    piece: int
    length: int | None  # Of a run so short that its pieces are written out.

    @classmethod
    def of(cls, isa: Isa, source: np.dtype, target: np.dtype, length: int, *, exact: bool = True) -> Self:
        """Unless it is `exact`, it shares its code with runs of other lengths."""
        piece = min(1 << (length.bit_length() - 1), max(isa.vector_bytes, 16) // target.itemsize)
        return cls(source, target, piece, length if exact and length <= _MOST_UNROLLED_PIECES * piece else None)

    def copy(self, b: Builder, source: Value, target: Value, length: Value) -> None:
        def move(start: Value | int) -> None:
            piece = b.load(source, self.source, self.piece, at=start * self.source.itemsize)
            if self.source.itemsize == self.target.itemsize == 1 and self.piece >= 4:
                # Without vectors, bytes would be moved one by one.
                piece = piece.view(np.uint32) ^ 0x80808080 * (self.source != self.target)
            else:
                piece = as_operand(piece, self.target)
            b.store(target, piece, at=start * self.target.itemsize)

        if self.length:
            for start in range(0, self.length, self.piece):
                move(min(start, self.length - self.piece))
            return
        with b.loop(0, length - self.piece, self.piece, may_be_empty=True) as index:
            move(index)
        move(length - self.piece)

    def kernel(self, isa: Isa) -> "Copy":
        return Copy(isa, self)


class Axis(NamedTuple):
    """A loop of a copy. Its strides are in bytes."""

    size: int
    source: int
    target: int


@dataclass(frozen=True)
class Copy(Microkernel):
    run: Run

    def emit(
        self, b: Builder, source: Value, target: Value, *, length: Value, size0: Value, source0: Value, target0: Value,
        size1: Value, source1: Value, target1: Value, size2: Value, source2: Value, target2: Value,
    ) -> None:  # fmt: skip
        with b.loop(0, size0) as i, b.loop(0, size1) as j:
            here, there = b.variable(source + i * source0 + j * source1), b.variable(target + i * target0 + j * target1)
            with b.loop(0, size2):
                self.run.copy(b, here.get(), there.get(), length)
                here.add(source2)
                there.add(target2)

    def flat(self, source: Address, target: Address, length: int, axes: Sequence[Axis] = ()) -> Call:
        loops = [Axis(1, 0, 0)] * (_LOOPS - len(axes)) + list(axes)
        sizes = {f"{name}{level}": value for level, axis in enumerate(loops) for name, value in axis._asdict().items()}
        return self(source, target, length=length, **sizes)


@dataclass(frozen=True)
class Transpose(Microkernel):
    """Matrices, in square tiles that are turned in registers. Strides are in bytes."""

    dtype: np.dtype
    tile: int

    def emit(
        self, b: Builder, source: Value, target: Value, *, count: Value, source_matrix: Value, target_matrix: Value,
        rows: Value, source_row: Value, columns: Value, target_row: Value,
    ) -> None:  # fmt: skip
        size, half = self.dtype.itemsize, self.tile // 2
        orders = np.arange(2 * self.tile).reshape(2, 2, half).transpose(1, 2, 0).reshape(2, -1)
        with (
            b.loop(0, count) as matrix,
            b.loop(0, rows, _STRIP) as strip,
            b.blocks(columns, self.tile) as column,
            b.loop(strip, (strip + _STRIP).at_most(rows), self.tile) as next_row,
        ):
            row = next_row.at_most(rows - self.tile)
            here = source + matrix * source_matrix + row * source_row + column * size
            vectors = [b.load(here, self.dtype, self.tile, at=source_row * r) for r in range(self.tile)]
            for _ in range(half.bit_length()):
                vectors = [vectors[r].shuffle(order, vectors[r + half]) for r in range(half) for order in orders]
            there = target + matrix * target_matrix + column * target_row + row * size
            for c, vector in enumerate(vectors):
                b.store(there, vector, at=target_row * c)


def strides(shape: Sequence[int], itemsize: int) -> list[int]:
    """Of a dense array, in bytes."""
    return [itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape))]


def copy(plan: Planner, source: Address, target: Address, axes: Sequence[Axis], itemsize: int) -> None:
    """Add a phase that copies an element for each combination of indices along `axes`."""
    if not all(axis.size for axis in axes):
        return
    *loops, (length, _, _) = _merged([*axes, Axis(itemsize, 1, 1)])
    if length in (1, 4) and not plan.isa.is_small and _transposed(plan, source, target, loops, length):
        return
    if length < 8 and len(loops) > 1 and loops[-1].size < 8:  # A short inner loop would be mostly overhead.
        loops[-2:] = loops[-1], loops[-2]
    loops.sort(key=lambda axis: len(loops) > _LOOPS and axis.size)  # Those that the kernel cannot take should be short.
    kernel = Run.of(plan.isa, BYTE, BYTE, length).kernel(plan.isa)
    outer, (first, *inner) = loops[:-_LOOPS], loops[-_LOOPS:] or [Axis(1, 0, 0)]

    def calls(part: range) -> Iterator[Call]:
        for indices in product(*(range(axis.size) for axis in outer)):
            steps = [*zip(indices, outer, strict=True), (part.start, first)]
            here, there = sum(i * axis.source for i, axis in steps), sum(i * axis.target for i, axis in steps)
            yield kernel.flat(source + here, target + there, length, [first._replace(size=len(part)), *inner])

    plan.share(first.size, prod(axis.size for axis in loops) * (1 + length / 16), calls)


def transpose(
    plan: Planner, source: Address, target: Address, shape: Sequence[int], order: Sequence[int], itemsize: int
) -> None:
    """Add a phase in which axis i of each sample of `target` is axis `order[i]` of `source`, which has this shape."""
    shape, order = (plan.samples, *shape), (0, *(axis + 1 for axis in order))
    before, after = strides(shape, itemsize), strides([shape[axis] for axis in order], itemsize)
    copy(
        plan,
        source,
        target,
        [Axis(shape[axis], before[axis], step) for axis, step in zip(order, after, strict=True)],
        itemsize,
    )


def _transposed(plan: Planner, source: Address, target: Address, loops: Sequence[Axis], itemsize: int) -> bool:
    """Add the copy as a phase of `Transpose`, if it is one of matrices that can hold a tile."""
    if len(loops) not in (2, 3) or (loops[-2].source, loops[-1].target) != (itemsize, itemsize):
        return False
    matrices, columns, rows = (Axis(1, 0, 0), *loops)[-3:]
    if (tile := min(1 << min(rows.size, columns.size).bit_length() - 1, 8)) < 4:
        return False
    kernel = Transpose(plan.isa, np.dtype(f"u{itemsize}"), tile)

    def calls(some: range, part: range) -> Iterator[Call]:
        start = min(part.start, columns.size - tile)
        yield kernel(
            source + some.start * matrices.source + start * itemsize,
            target + some.start * matrices.target + start * columns.target, count=len(some),
            source_matrix=matrices.source, target_matrix=matrices.target, rows=rows.size, source_row=rows.source,
            columns=part.stop - start, target_row=columns.target,
        )  # fmt: skip

    tasks = plan.count_tasks(matrices.size * rows.size * columns.size / 2)
    parts = product(split(range(matrices.size), tasks), split(range(columns.size), tasks // matrices.size, tile))
    plan.phase(calls(*part) for part in parts)
    return True


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    """The same copy in as few loops as possible."""
    merged = [axes[-1]]
    for axis in reversed([axis for axis in axes[:-1] if axis.size > 1]):
        inner = merged[0]
        if (axis.source, axis.target) == (inner.size * inner.source, inner.size * inner.target):
            merged[0] = inner._replace(size=axis.size * inner.size)
        else:
            merged.insert(0, axis)
    return merged
