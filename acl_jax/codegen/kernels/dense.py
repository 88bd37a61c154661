"""Convolution as a matrix product, a band of pixels at a time, so that the im2col matrix never leaves the cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from acl_jax.codegen.ir import Builder, Value, block_slots
from acl_jax.codegen.isa.portable import Dot
from acl_jax.codegen.kernels.layer import BAND_BYTES, Array, Layer, Weights, deciding_slots, laid_out, pad_axis
from acl_jax.codegen.kernels.moves import Run
from acl_jax.codegen.kernels.stage import StageCode
from acl_jax.codegen.schedule import Address, Call, Microkernel, Planner, split

_CHUNK_BYTES = 16 * 1024  # Of the rows that meet each block of weights in turn: half of a level 1 cache.
_LEAST_ROWS = 64  # That should use each weight after it has been fetched.
_MOST_TILE_ROWS = 8  # Each needs a general register for its address.
_FEW_PIXELS = 4


@dataclass(frozen=True)
class Gemm(Microkernel):
    """out[rows, columns] = stage(bias + x @ w), in tiles whose sums stay in registers throughout."""

    dot: Dot
    weight: np.dtype  # As it is stored; it may be narrower than the instruction's.
    tile_rows: int
    vectors: int
    width: int  # The columns of a block that exist.
    stage: StageCode

    def emit(
        self, b: Builder, x: Value, w: Value, bias: Value, table: Value, out: Value, *, rows: Value, chunk: Value,
        steps: Value, columns: Value, first_block: Value, end_block: Value, x_stride: Value, out_stride: Value,
    ) -> None:  # fmt: skip
        isa, dot = self.isa, self.dot
        weight_lanes = isa.lanes * dot.depth
        vector_bytes, step_bytes = weight_lanes * self.weight.itemsize, dot.depth * dot.operand.itemsize

        def tile(block: Value, row: Value, height: int) -> None:
            own_bias = bias + block * (self.vectors * isa.vector_bytes)
            starts = [b.load(own_bias, dot.sum, isa.lanes, at=v * isa.vector_bytes) for v in range(self.vectors)]
            sums = [[b.variable(start) for start in starts] for _ in range(height)]
            weights = b.variable(w + block * steps * (self.vectors * vector_bytes))
            # The offset counts up to 0, which saves the loop a comparison.
            ends = [x + (row + r) * x_stride + steps * step_bytes for r in range(height)]
            offset = b.variable(steps * -step_bytes)
            with b.forever() as leave_if:
                packed = (
                    b.load(weights.get(), self.weight, weight_lanes, at=v * vector_bytes) for v in range(self.vectors)
                )
                factors = [vector.astype(dot.weight) for vector in packed]
                for end, row_sums in zip(ends, sums, strict=True):
                    word = dot.operand if dot.depth == 1 else np.int32
                    operands = b.load(end, word, at=offset.get()).splat(isa.lanes).view(dot.operand)
                    for total, factor in zip(row_sums, factors, strict=True):
                        total.set(isa.dot(total.get(), operands, factor))
                weights.add(self.vectors * vector_bytes)
                offset.add(step_bytes)
                leave_if(offset.get().equals(0))
            corner = (
                out + row * out_stride + (block * self.width).at_most(columns - self.width) * self.stage.dtype.itemsize
            )
            self.stage.store(
                b, isa, [[total.get() for total in row_sums] for row_sums in sums], table=table,
                entries=self.stage.entries(isa, table, block * self.vectors),
                rows=[corner + out_stride * r for r in range(height)], width=self.width,
                channels=self.stage.best_channels(isa, self.vectors),
            )  # fmt: skip

        with b.loop(0, rows, chunk) as first, b.loop(first_block, end_block) as block:
            end = (first + chunk).at_most(rows)
            whole_end = end - (end - first) % self.tile_rows
            with b.loop(first, whole_end, self.tile_rows, may_be_empty=True) as row:
                tile(block, row, self.tile_rows)
            if self.tile_rows > 1:
                with b.loop(whole_end, end, may_be_empty=True) as row:
                    tile(block, row, 1)


@dataclass(frozen=True)
class Im2col(Microkernel):
    """A row of the matrix for each of a range of output pixels, in the type that the product multiplies."""

    tap: Run  # A group's channels of a pixel.
    kernel_row: Run | None  # All the taps of a kernel's row, where they are neighbours in memory.

    def emit(
        self, b: Builder, x: Value, zeros: Value, matrix: Value, *, first: Value, end: Value, channels: Value,
        pixel_bytes: Value, matrix_stride: Value, height: Value, width: Value, out_height: Value, out_width: Value,
        stride_y: Value, stride_x: Value, dilation_y: Value, dilation_x: Value, kernel_y: Value, kernel_x: Value,
        top: Value, left: Value,
    ) -> None:  # fmt: skip
        row_bytes, tap_bytes = width * pixel_bytes, channels * self.tap.target.itemsize
        with b.loop(first / out_width, (end - 1) / out_width + 1) as row:
            image, y0 = x + row / out_height * height * row_bytes, row % out_height * stride_y - top
            rows_are_inside = (y0 >= 0) & (y0 + (kernel_y - 1) * dilation_y < height)
            origin = row * out_width
            with b.loop((first - origin).at_least(0), (end - origin).at_most(out_width)) as column:
                x0 = column * stride_x - left
                target = b.variable(matrix + (origin + column - first) * matrix_stride)
                is_inside = rows_are_inside & (x0 >= 0) & (x0 + kernel_x <= width) & bool(self.kernel_row)
                if self.kernel_row:
                    with b.when(is_inside), b.loop(0, kernel_y) as ky:
                        source = image + (y0 + ky * dilation_y) * row_bytes + x0 * pixel_bytes
                        self.kernel_row.copy(b, source, target.get(), kernel_x * channels)
                        target.add(kernel_x * tap_bytes)
                with b.when(is_inside ^ 1), b.loop(0, kernel_y) as ky, b.loop(0, kernel_x) as kx:
                    y, x1 = y0 + ky * dilation_y, x0 + kx * dilation_x
                    exists = y.is_index_of(height) & x1.is_index_of(width)
                    self.tap.copy(
                        b, exists.choose(image + y * row_bytes + x1 * pixel_bytes, zeros), target.get(), channels
                    )
                    target.add(tap_bytes)


class Dense(Layer):
    """Any convolution; a fully connected layer is one of a 1x1 kernel.

    Packed weights are [groups, blocks, steps, columns of a block, depth of the instruction]: the order of reading.
    """

    @cached_property
    def gemm(self) -> Gemm:
        isa, columns = self.isa, self.outputs // self.groups
        few_pixels = prod(self.geometry.output) < _FEW_PIXELS

        def tile_rows(vectors: int) -> int:
            """Beside the sums, the registers hold the weights, the operands and, without a fused add, a product."""
            spare = 1 + (self.dot.operand == np.int16)
            return min((isa.registers - vectors - spare) // vectors, _MOST_TILE_ROWS)

        def cost(vectors: int) -> float:
            loads_a_product = 1 / vectors + 1 / tile_rows(vectors)
            return -(-columns // (vectors * isa.lanes)) * vectors * (1 + loads_a_product / 3)

        vectors = min(range(1, 5 if isa.registers > 16 else 4), key=cost)
        # With so few pixels the time goes in fetching weights, so it pays to widen them as they are used.
        weight = np.dtype(np.int8) if few_pixels and self.has_byte_weights else self.dot.weight
        width = min(columns, vectors * isa.lanes)
        return Gemm(isa, self.dot, weight, tile_rows(vectors), vectors, width, self.stage.code)

    @cached_property
    def depth(self) -> int:
        return prod(self.geometry.kernel) * self.inputs // self.groups

    @cached_property
    def steps(self) -> int:
        return -(-self.depth // self.dot.depth)

    @cached_property
    def slots(self) -> np.ndarray:
        """[groups, blocks, columns of a block]: the output channel in each."""
        columns = self.outputs // self.groups
        channels = self.stage.code.best_channels(self.isa, self.gemm.vectors).ravel()
        firsts = columns * np.arange(self.groups, dtype=np.int32)
        return block_slots(columns, channels.size)[:, channels] + firsts[:, None, None]

    @cached_property
    def is_pointwise(self) -> bool:
        geometry = self.geometry
        return geometry.kernel == geometry.stride == (1, 1) and not geometry.is_padded

    def pack(self, w: Array, bias: Array) -> tuple[Array, Array]:
        matrix = pad_axis(w.reshape(self.depth, self.outputs), 0, self.steps * self.dot.depth)
        if not np.array_equal(self.slots.ravel(), np.arange(self.outputs)):
            matrix = matrix.take(self.slots.ravel(), axis=1, mode="clip")
        blocks = matrix.reshape(self.steps, self.dot.depth, *self.slots.shape).transpose(2, 3, 0, 4, 1)
        return laid_out(blocks, self.gemm.weight), laid_out(bias[self.slots], self.dot.sum)

    def unpack(self, matrix: Array, bias: Array) -> tuple[Array, Array]:
        columns = deciding_slots(self.slots)
        w = matrix.transpose(2, 4, 0, 1, 3).reshape(-1, self.slots.size)[: self.depth, columns]
        return w.reshape(*self.geometry.kernel, -1, self.outputs), bias.reshape(-1)[columns]

    def band(self, plan: Planner, x: Address, out: Address, weights: Weights, rows: range) -> Iterator[Call]:
        width = self.geometry.output[1]
        return self._calls(plan, x, out, weights, range(rows.start * width, rows.stop * width), range(self._blocks))

    def schedule(self, plan: Planner, x: Address, out: Address, weights: Weights) -> None:
        """Threads divide the pixels, unless those are so few that each would fetch all the weights for little work."""
        height, width = self.geometry.output
        pixels = range(plan.samples * height * width)
        tasks = plan.count_tasks(plan.samples * height * self.row_cycles + self.slots.size * self.steps / 4)
        pixel_parts = max(min(tasks, len(pixels) // _LEAST_ROWS), 1)
        while tasks % pixel_parts:
            pixel_parts -= 1
        block_parts = tasks // pixel_parts if pixel_parts < plan.threads else 1
        plan.phase(
            self._calls(plan, x, out, weights, part, blocks)
            for part in split(pixels, pixel_parts, self.gemm.tile_rows)
            for blocks in self._split_blocks(block_parts)
        )

    def _split_blocks(self, parts: int) -> list[range]:
        """A last block that steps back stays with the one that it overlaps."""
        *others, last = split(range(max(self._blocks - (self.slots.size > self.outputs), 1)), parts)
        return [*others, range(last.start, self._blocks)]

    @property
    def _blocks(self) -> int:
        return self.slots.shape[1]

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        return [self.stage.table(self.isa, slots) for slots in self.slots]

    def _calls(
        self, plan: Planner, x: Address, out: Address, weights: Weights, pixels: range, blocks: range
    ) -> Iterator[Call]:
        gemm, operand = self.gemm, self.dot.operand
        channels, columns = self.inputs // self.groups, self.outputs // self.groups
        pixel_bytes, out_bytes = self.inputs * self.dtype.itemsize, gemm.stage.dtype.itemsize
        row_bytes = self.steps * self.dot.depth * operand.itemsize
        has_whole_steps = self.is_pointwise and self.depth % self.dot.depth == 0
        in_place = has_whole_steps and self.dtype == operand
        chunk = max(_CHUNK_BYTES // (row_bytes + columns * out_bytes), _LEAST_ROWS)
        chunk += -chunk % gemm.tile_rows
        band_rows = max(BAND_BYTES // row_bytes, _LEAST_ROWS)
        for band in split(pixels, 1 if in_place else len(pixels) // band_rows, gemm.tile_rows):
            matrix = plan.scratch("matrix", 0 if in_place else len(band) * row_bytes)
            for group in range(self.groups):
                source, stride = x + group * channels * self.dtype.itemsize, row_bytes
                if in_place:
                    matrix, stride = source + band.start * pixel_bytes, pixel_bytes
                elif has_whole_steps and self.groups == 1:
                    run = Run.of(self.isa, self.dtype, operand, len(band) * channels, exact=False)
                    yield run.kernel(self.isa).flat(x + band.start * pixel_bytes, matrix, len(band) * channels)
                else:
                    yield self._im2col(
                        source, plan.constant(np.full(channels, self.zero_point, self.dtype)), matrix, first=band.start,
                        end=band.stop, channels=channels, pixel_bytes=pixel_bytes, matrix_stride=row_bytes,
                        **self.geometry_sizes(),
                    )  # fmt: skip
                skipped = group * self.slots[0].size
                yield gemm(
                    matrix, weights.matrix + skipped * self.steps * self.dot.depth * gemm.weight.itemsize,
                    weights.bias + 4 * skipped, plan.constant(self._tables[group]),
                    out + (band.start * self.outputs + group * columns) * out_bytes, rows=len(band),
                    chunk=chunk if len(band) >= 2 * chunk else len(band), steps=self.steps, columns=columns,
                    first_block=blocks.start, end_block=blocks.stop, x_stride=stride,
                    out_stride=self.outputs * out_bytes,
                )  # fmt: skip

    @cached_property
    def _im2col(self) -> Im2col:
        channels, (_, columns) = self.inputs // self.groups, self.geometry.spans
        tap, row = (Run.of(self.isa, self.dtype, self.dot.operand, taps * channels) for taps in (1, columns.kernel))
        return Im2col(self.isa, tap, row if self.groups == 1 and columns.reach == columns.kernel else None)
