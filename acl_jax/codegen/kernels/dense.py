"""Convolution as a matrix product that reads the image in place, so that no im2col matrix is written.

Element (pixel, step) of that matrix is at `x + pixel_offsets[pixel] + step_offsets[step]`, whatever the kernel, the
stride, the dilation and the groups. An image that needs padding, or another type, is copied a band of rows at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from acl_jax.codegen.ir import Builder, Value, block_slots
from acl_jax.codegen.isa.portable import Dot
from acl_jax.codegen.kernels.gemm import Gemm
from acl_jax.codegen.kernels.layer import (
    BAND_BYTES,
    Array,
    Layer,
    Weights,
    deciding_slots,
    laid_out,
    least_pixels,
    pad_axis,
    safe_terms,
    unpacked_bias,
)
from acl_jax.codegen.kernels.moves import Run
from acl_jax.codegen.schedule import Address, Call, Microkernel, Planner, aligned, split

_CHUNK_BYTES = 16 * 1024  # Of the pixels that meet each block of weights in turn: half of a level 1 cache.
_LEAST_PIXELS = 64  # That should use each weight after it has been fetched.
_MOST_TILE_ROWS = 8  # Each needs a general register for its address.
_FEW_PIXELS = 4
_BROADCAST_CYCLES, _JOINING_CYCLES = 1.4, 3.5  # Measured on a Zen 4, where a multiply-add of 512 bits takes 1.
_MOST_DOTS_A_STEP = 4
_LARGE_WEIGHTS_BYTES, _MOST_FETCH_BOUND_PIXELS = 2**18, 800


@dataclass(frozen=True)
class PaddedRows(Microkernel):
    """Rows of an image in the type that the product multiplies, with zero points in the padding."""

    pixels: Run
    padding: Run

    def emit(
        self, b: Builder, x: Value, zeros: Value, band: Value, *, first: Value, end: Value, height: Value,
        row_bytes: Value, before: Value, inside: Value, after: Value,
    ) -> None:  # fmt: skip
        """A row of the band has `before`, `inside` and `after` elements."""
        target = b.variable(band)
        with b.loop(first, end) as y:
            row = y.is_index_of(height).choose(x + y * row_bytes, zeros)
            for run, source, length in (
                (self.padding, zeros, before),
                (self.pixels, row, inside),
                (self.padding, zeros, after),
            ):
                with b.when(length > 0):
                    run.copy(b, source, target.get(), length)
                    target.add(length * run.target.itemsize)


class Dense(Layer):
    """Any convolution; a fully connected layer is one of a 1x1 kernel.

    Packed weights are [groups, blocks, steps, columns of a block, depth of the instruction]: the order of reading.
    """

    @cached_property
    def gemm(self) -> Gemm:
        isa, columns = self.isa, self.outputs // self.groups
        few_pixels = prod(self.geometry.output) < _FEW_PIXELS
        dots = max(count for count in range(1, _MOST_DOTS_A_STEP + 1) if self.run_steps % count == 0)
        shifts = bool(self.weight_shift)
        if isa.is_small and self.dtype.kind != "f":
            # Four sums are all that fit in the general registers, beside the addresses and the operands.
            rows = 2 if isa.lanes == 1 and not (few_pixels or shifts) else 1
            vectors = min(4 // rows // isa.lanes, columns)
            width = min(columns, vectors * isa.lanes)
            return Gemm(isa, self.dot, self.dot.weight, rows, vectors, width, self.stage.code, False, dots, shifts)

        def tile_rows(sums: int) -> int:
            """Beside the sums, the registers hold the weights, the operands and perhaps a product, or ones."""
            spare = 1 + (self.dot.operand == np.int16 or shifts)
            return min((isa.registers - sums - spare) // (sums + shifts), _MOST_TILE_ROWS)

        def cost(vectors: int) -> float:
            loads_a_product = 1 / vectors + 1 / tile_rows(vectors)
            return -(-columns // (vectors * isa.lanes)) * (vectors + shifts) * (1 + loads_a_product / 3)

        vectors = min(range(1, 5 if isa.registers > 16 else 4), key=cost)
        # With so few pixels the time goes in fetching weights, so it pays to widen them as they are used.
        weight = np.dtype(np.int8) if few_pixels and self.has_byte_weights else self.dot.weight
        width = min(columns, vectors * isa.lanes)
        is_large = self.steps * self.dot.depth * self.outputs * weight.itemsize >= _LARGE_WEIGHTS_BYTES
        fetches_ahead = (
            is_large and not (few_pixels or isa.is_small) and prod(self.geometry.output) <= _MOST_FETCH_BOUND_PIXELS
        )
        dots = dots if few_pixels and self.dtype.itemsize == 1 else 1  # A tile of one row is mostly its loop.
        gemm = Gemm(isa, self.dot, weight, 1, vectors, width, self.stage.code, fetches_ahead, dots, shifts)
        return replace(gemm, tile_rows=tile_rows(gemm.registers_a_row))

    @property
    def weight_shift(self) -> int:
        """Summing x as well costs a product only one more column, which is far less than widening the operands."""
        has_bytes = self.isa.byte_dot and self.dtype.itemsize == 1
        return (self.weight_zero_point or 0) if has_bytes else super().weight_shift

    def fitted_dot(self, dot: Dot) -> Dot:
        if self.isa.is_small:  # A short run would leave most of a long instruction to weights of zero.
            return dot._replace(depth=min(dot.depth, max(1 << (self.run - 1).bit_length(), 4)))
        columns, lanes = self.outputs // self.groups, self.isa.lanes
        if dot.depth < 4 or lanes < 16 or 2 * columns > 3 * lanes:
            return dot

        def cycles(lanes_a_column: int) -> float:
            """Of a pixel. Two lanes for each column fill a long vector better, but must be added in the end."""
            steps = self._runs * -(-self.run // (dot.depth * lanes_a_column))
            step = max(-(-columns * lanes_a_column // lanes) + bool(self.weight_shift), _BROADCAST_CYCLES)
            return steps * step + _JOINING_CYCLES * (lanes_a_column - 1) * -(-columns // lanes)

        return dot._replace(depth=dot.depth * min(1, 2, key=cycles))

    @cached_property
    def run(self) -> int:
        """The inputs under the kernel that are neighbours in memory: those of a whole row of it, or of a tap."""
        _, columns = self.geometry.spans
        return (
            self.inputs * columns.kernel if self.groups == 1 and columns.dilation == 1 else self.inputs // self.groups
        )

    @cached_property
    def run_steps(self) -> int:
        """The last may pass the run's end, where the weights are zeros."""
        return -(-self.run // self.dot.depth)

    @cached_property
    def steps(self) -> int:
        return self._runs * self.run_steps

    @property
    def _runs(self) -> int:
        return prod(self.geometry.kernel) * self.inputs // self.groups // self.run

    @cached_property
    def slots(self) -> np.ndarray:
        """[groups, blocks, columns of a block]: the output channel in each."""
        columns = self.outputs // self.groups
        channels = self.gemm.channels.ravel()
        firsts = columns * np.arange(self.groups, dtype=np.int32)
        return block_slots(columns, channels.size)[:, channels] + firsts[:, None, None]

    def pack(self, w: Array, bias: Array) -> tuple[Array, Array]:
        runs = w.astype(self.gemm.weight).reshape(-1, self.run, self.outputs)
        matrix = pad_axis(runs, 1, self.run_steps * self.dot.depth)
        if self.weight_shift:
            matrix += np.int8(self.weight_shift)  # It wraps back whatever the narrowing wrapped.
        if not np.array_equal(self.slots.ravel(), np.arange(self.outputs)):
            matrix = matrix.take(self.slots.ravel(), axis=2, mode="clip")
        blocks = matrix.reshape(self.steps, self.dot.depth, *self.slots.shape).transpose(2, 3, 0, 4, 1)
        return laid_out(blocks, self.gemm.weight), laid_out(bias[..., self.slots], self.dot.sum)

    def unpack(self, matrix: Array, bias: Array) -> tuple[Array, Array]:
        columns = deciding_slots(self.slots)
        runs = matrix.transpose(2, 4, 0, 1, 3).reshape(-1, self.run_steps * self.dot.depth, self.slots.size)
        w = runs[:, : self.run, columns].reshape(*self.geometry.kernel, -1, self.outputs)
        return self.unshifted(w), unpacked_bias(bias, self.slots)

    def band(self, plan: Planner, x: Address, out: Address, weights: Weights, rows: range) -> Iterator[Call]:
        width = self.geometry.output[1]
        return self._calls(plan, x, out, weights, range(rows.start * width, rows.stop * width), range(self._blocks))

    def schedule(self, plan: Planner, x: Address, out: Address, weights: Weights) -> None:
        """Threads divide the pixels, unless those are so few that each would fetch all the weights for little work."""
        height, width = self.geometry.output
        pixels = range(plan.samples * height * width)
        weight_bytes = self.slots.size * self.steps * self.dot.depth * self.gemm.weight.itemsize
        # Weights that the cache can hold are fetched faster than another thread can be woken to help.
        fetching = weight_bytes / 16 if weight_bytes >= _LARGE_WEIGHTS_BYTES else 0
        tasks = plan.count_tasks(plan.samples * height * self.row_cycles + fetching)
        is_narrow = len(self._split_blocks(tasks)) == 1  # Then the pixels are all that there is to divide.
        pixel_parts = max(min(tasks, len(pixels) // (2 * self.gemm.tile_rows if is_narrow else _LEAST_PIXELS)), 1)
        while tasks % pixel_parts:
            pixel_parts -= 1
        block_parts = tasks // pixel_parts if pixel_parts < plan.threads else 1
        plan.phase(
            self._calls(plan, x, out, weights, part, blocks)
            for part in split(pixels, pixel_parts, self.gemm.tile_rows)
            for blocks in self._split_blocks(block_parts)
        )

    @property
    def _blocks(self) -> int:
        return self.slots.shape[1]

    def _split_blocks(self, parts: int) -> list[range]:
        """A last block that steps back stays with the one that it overlaps."""
        *others, last = split(range(max(self._blocks - (self.slots.size > self.outputs), 1)), parts)
        return [*others, range(last.start, self._blocks)]

    def _calls(
        self, plan: Planner, x: Address, out: Address, weights: Weights, pixels: range, blocks: range
    ) -> Iterator[Call]:
        gemm, itemsize = self.gemm, self.dot.operand.itemsize
        channels, columns, out_bytes = (
            self.inputs // self.groups,
            self.outputs // self.groups,
            gemm.stage.dtype.itemsize,
        )
        pixel_bytes = prod(self.geometry.stride) * self.inputs * itemsize
        chunk = max(_CHUNK_BYTES // (pixel_bytes + columns * out_bytes), _LEAST_PIXELS)
        chunk += -chunk % gemm.tile_rows
        # A band copies rows that its neighbours need too, so it should have several of its own.
        least = max(_LEAST_PIXELS, 2 * (self.geometry.spans[0].reach - 1) * self.geometry.output[1])
        bands = split(pixels, len(pixels) // max(BAND_BYTES // pixel_bytes, least), gemm.tile_rows)
        if plan.saves_memory and not self._is_in_place:
            bands = [pixels[start : start + self._low_band] for start in range(0, len(pixels), self._low_band)]
        word, dots = self.isa.word, gemm.dots_a_step
        step_offsets = plan.constant(self._step_offsets.ravel()[::dots].astype(word))
        for band in bands:
            source, offsets, copies = self._operands(plan, x, band)
            yield from copies
            for group in range(self.groups):
                skipped = group * self.slots[0].size
                yield gemm(
                    source + group * channels * itemsize, plan.constant(offsets.astype(word)), step_offsets,
                    weights.matrix + skipped * self.steps * self.dot.depth * gemm.weight.itemsize,
                    weights.bias + 4 * skipped, plan.constant(self._tables[group]),
                    out + (band.start * self.outputs + group * columns) * out_bytes, rows=len(band),
                    chunk=chunk if len(band) >= 2 * chunk else len(band), steps=self.steps // dots, columns=columns,
                    first_block=blocks.start, end_block=blocks.stop, out_stride=self.outputs * out_bytes,
                    bias_bytes=4 * self.slots.size * gemm.stage.wide_sums, weight_shift=self.weight_shift,
                    safe_steps=safe_terms(self.has_byte_weights) // (self.dot.depth * dots),
                )  # fmt: skip

    def _operands(self, plan: Planner, x: Address, pixels: range) -> tuple[Address, np.ndarray, list[Call]]:
        """Where the product reads these pixels, each one's offset from there, and the calls that put them there."""
        (rows, columns), operand = self.geometry.spans, self.dot.operand
        pixel_bytes, spare = self.inputs * operand.itemsize, self.dot.depth * operand.itemsize
        if self._is_pointwise:
            source, offsets = x + pixels.start * self.inputs * self.dtype.itemsize, np.arange(len(pixels)) * pixel_bytes
            if self._is_in_place:
                return source, offsets, []
            band, length = plan.scratch("operands", len(pixels) * pixel_bytes + spare), len(pixels) * self.inputs
            run = Run.of(self.isa, self.dtype, operand, length, exact=False)
            return band, offsets, [run.kernel(self.isa).flat(source, band, length)]

        sample, y, column = np.unravel_index(pixels, (plan.samples, rows.output, columns.output))
        y, column, row_bytes = y * rows.stride - rows.before, column * columns.stride, self._width * pixel_bytes
        if self._is_in_place:
            offsets = (sample * rows.size + y) * row_bytes + (column - columns.before) * pixel_bytes
            return x + int(offsets[0]), offsets - offsets[0], []
        _, firsts, place = np.unique(sample, return_index=True, return_inverse=True)
        tops, ends = y[firsts], np.maximum.reduceat(y, firsts) + rows.reach
        starts = np.cumsum([0, *(ends - tops)]) * row_bytes
        band = plan.scratch("operands", int(starts[-1]) + spare)
        before = min(max(columns.before, 0), self._width)
        inside = min(max(columns.size + min(columns.before, 0), 0), self._width - before)
        lengths = {"before": before, "inside": inside, "after": self._width - before - inside}
        runs = (
            Run.of(self.isa, self.dtype, operand, self.inputs * max(count, 1), exact=False) for count in (inside, 1)
        )
        kernel = PaddedRows(self.isa, *runs)
        corner = x + max(-columns.before, 0) * self.inputs * self.dtype.itemsize
        copies = [
            kernel(
                corner + index * rows.size * self.input_row_bytes, self.zeros(plan, self._width), band + start,
                first=top, end=end, height=rows.size, row_bytes=self.input_row_bytes,
                **{name: count * self.inputs for name, count in lengths.items()},
            )
            for index, start, top, end in np.transpose([sample[firsts], starts[:-1], tops, ends]).tolist()
        ]  # fmt: skip
        return band, starts[place] + (y - tops[place]) * row_bytes + column * pixel_bytes, copies

    @cached_property
    def _low_band(self) -> int:
        """The pixels of a band where memory is short. Whole rows are copied least often, and share their offsets."""
        return aligned(least_pixels(self.isa), self.gemm.tile_rows if self._is_pointwise else self.geometry.output[1])

    @property
    def copied_bytes(self) -> int:
        rows, columns = self.geometry.spans
        height = (self._low_band // columns.output - 1) * rows.stride + rows.reach
        pixels = self._low_band if self._is_pointwise else height * self._width
        return 0 if self._is_in_place else pixels * self.inputs * self.dot.operand.itemsize

    @cached_property
    def _is_pointwise(self) -> bool:
        return self.geometry.kernel == self.geometry.stride == (1, 1) and not self.geometry.is_padded

    @cached_property
    def _is_in_place(self) -> bool:
        stays_inside = all(span.before <= 0 and span.overhang <= 0 for span in self.geometry.spans)
        return stays_inside and self.dtype == self.dot.operand and self.run % self.dot.depth == 0

    @cached_property
    def _width(self) -> int:
        """Of the image that the product reads."""
        _, columns = self.geometry.spans
        return columns.size if self._is_in_place else columns.before + columns.size + columns.overhang

    @cached_property
    def _step_offsets(self) -> np.ndarray:
        rows, columns = self.geometry.spans
        runs_across = columns.kernel * self.inputs // self.groups // self.run
        y, x, step = np.ogrid[: rows.kernel, :runs_across, : self.run_steps]
        pixels = y * rows.dilation * self._width + x * columns.dilation
        return (pixels * self.inputs + step * self.dot.depth) * self.dot.operand.itemsize

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        return [self.stage.table(self.isa, slots) for slots in self.slots]
