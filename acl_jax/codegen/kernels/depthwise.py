"""Depthwise convolution. A tap outside the image reads a stretch of zero points, so there is no padded copy."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TypeVar

import numpy as np

from acl_jax.codegen.ir import Builder, Value, Variable, block_slots
from acl_jax.codegen.isa.portable import Dot, Isa, interleaved_order
from acl_jax.codegen.kernels.layer import (
    Array,
    Layer,
    Weights,
    deciding_slots,
    laid_out,
    pad_axis,
    unpacked_bias,
    wide_bias,
)
from acl_jax.codegen.kernels.stage import StageCode, as_operand
from acl_jax.codegen.schedule import Address, Call, Microkernel, Planner, aligned
from acl_jax.core.errors import Pair

_MOST_PIXELS = 7  # Of a tile. It divides the widths of most networks' images.
_MOST_PATCH_TAPS, _MOST_PATCH_COLUMNS = 25, 7

_Vector = TypeVar("_Vector", Value, np.ndarray)


@dataclass(frozen=True)
class DepthwiseTile(Microkernel):
    """A few neighbouring pixels of a row, for a block of channels at a time.

    An instruction multiplies `dot.depth` taps at once, so their channels are interleaved into words. Neighbouring
    pixels share most of those words. The taps of a `patch` are written out, and a larger kernel loops over patches.
    """

    dot: Dot
    dtype: np.dtype
    patch: Pair
    has_one_patch: bool
    stride: int
    dilation: int
    pixels: int
    width: int  # The channels of a block that exist.
    stage: StageCode
    shifts_weights: bool = False  # Whether `weight_shift` is to be taken off each weight.

    @property
    def block(self) -> int:
        return self.isa.lanes * self.dot.depth

    @cached_property
    def groups(self) -> list[list[Pair]]:
        """The taps of a patch that each instruction takes: down a column, or along a row that is left over alone."""
        (height, width), depth = self.patch, self.dot.depth
        groups = []
        for top in range(0, height, depth):
            if top == height - 1:
                groups += [[(top, left + step) for step in range(depth)] for left in range(0, width, depth)]
            else:
                groups += [[(top + step, left) for step in range(depth)] for left in range(width)]
        return groups

    @cached_property
    def columns(self) -> list[int]:
        """Those of the image that a tile reads, from its first."""
        taps = range(self.patch[1])
        return sorted({pixel * self.stride + tap * self.dilation for pixel in range(self.pixels) for tap in taps})

    @cached_property
    def channels(self) -> np.ndarray:
        """[vectors, lanes]: the channel of a block whose taps each lane sums."""
        words = self._words([np.arange(self.block)] * self.dot.depth, lambda a, b, order: np.append(a, b)[order])
        return np.array(words)[:, :: self.dot.depth]

    @property
    def table_row_bytes(self) -> int:
        return aligned(len(self.columns) * np.dtype(self.isa.word).itemsize, self.isa.vector_bytes)

    def emit(
        self, b: Builder, x: Value, w: Value, bias: Value, table: Value, zeros: Value, sources: Value, out: Value, *,
        first_row: Value, end_row: Value, channels: Value, patches_y: Value, patches_x: Value, height: Value,
        width: Value, out_height: Value, out_width: Value, stride_y: Value, dilation_y: Value, top: Value, left: Value,
        bias_bytes: Value, weight_shift: Value,
    ) -> None:  # fmt: skip
        isa, depth, (patch_height, patch_width) = self.isa, self.dot.depth, self.patch
        pixel_bytes, out_pixel_bytes = channels * self.dtype.itemsize, channels * self.stage.dtype.itemsize
        lanes = self.table_row_bytes // b.word.itemsize
        columns = b.constant((self.columns + [0] * lanes)[:lanes], b.word, lanes)
        column_offsets = columns * pixel_bytes
        down, across, patches = (1, 1, 1) if self.has_one_patch else (patches_y, patches_x, patches_y * patches_x)
        reach = (patches_x - 1) * (patch_width * self.dilation) + self.columns[-1]

        def list_sources(image: Value, y0: Value, x0: Value) -> None:
            """The address of each pixel that the tile reads, patch by patch."""
            entry = b.variable(sources)
            with b.loop(0, down) as patch_y, b.loop(0, across) as patch_x:
                x1 = x0 + patch_x * (patch_width * self.dilation)
                margins = (columns + x1) | (-columns + (width - 1 - x1))  # Negative outside the image.
                for row in range(patch_height):
                    y = y0 + (patch_y * patch_height + row) * dilation_y
                    addresses = column_offsets + (image + (y * width + x1) * pixel_bytes)
                    b.store(entry.get(), ((margins | (y | height - 1 - y)) >= 0).choose(addresses, zeros))
                    entry.add(self.table_row_bytes)

        with b.loop(first_row, end_row) as row:
            image, y0 = x + row / out_height * height * width * pixel_bytes, row % out_height * stride_y - top
            listed = b.variable(-1)
            with b.blocks(out_width, self.pixels) as column:
                # Between the left and right borders, one list serves every tile of the row.
                x0 = column * self.stride - left
                with b.when((listed.get() < 0) | (x0 + reach >= width)):
                    list_sources(image, y0, x0)
                    listed.set(x0)
                moved = (x0 - listed.get()) * pixel_bytes
                corner = out + (row * out_width + column) * out_pixel_bytes
                weights, vector = b.variable(w), b.variable(0)
                with b.blocks(channels, self.width) as channel:
                    first_bias = bias + vector.get() * isa.vector_bytes
                    places = [v * isa.vector_bytes for v in range(depth)]
                    starts = [b.load(first_bias, self.dot.sum, isa.lanes, at=at) for at in places]
                    if self.stage.wide_sums:  # The products fit in int32, but not with the bias.
                        starts = [start.like(0) for start in starts]
                    sums = [[b.variable(start) for start in starts] for _ in range(self.pixels)]
                    with b.loop(0, patches) as patch:
                        patch_sources = sources + patch * (patch_height * self.table_row_bytes)
                        offset = moved + channel * self.dtype.itemsize
                        offset = isa.pin(offset) if isa.is_small else offset
                        self._add_patch(b, sums, patch_sources, offset, weights.get(), weight_shift)
                        weights.add(len(self.groups) * depth * self.block * self.dot.weight.itemsize)
                    totals = [[total.get() for total in pixel] for pixel in sums]
                    if self.stage.wide_sums:
                        ends = [wide_bias(b, first_bias, first_bias + bias_bytes, isa.lanes, at) for at in places]
                        totals = [[end + pixel[v].astype(np.int64) for v, end in enumerate(ends)] for pixel in totals]
                    first = corner + channel * self.stage.dtype.itemsize
                    self.stage.store(
                        b, isa, totals, table=table,
                        entries=self.stage.entries(isa, table, vector.get()), width=self.width, channels=self.channels,
                        rows=[first + out_pixel_bytes * pixel for pixel in range(self.pixels)],
                    )  # fmt: skip
                    vector.add(depth)

    def _add_patch(
        self, b: Builder, sums: list[list[Variable]], sources: Value, offset: Value, weights: Value, shift: Value
    ) -> None:
        dot, places = self.dot, {column: index for index, column in enumerate(self.columns)}

        @cache
        def operands(row: int, column: int) -> Value:
            """A place past the patch or the tile only fills a word, and meets a weight of zero."""
            if row >= self.patch[0] or column not in places:
                return b.constant(0, dot.operand, self.block)
            source = b.load(sources, at=row * self.table_row_bytes + b.word.itemsize * places[column])
            return as_operand(self.isa.load_first(source, self.dtype, self.width, self.block, offset), dot.operand)

        def factors(group: int, vector: int) -> Value:
            at = (group * dot.depth + vector) * self.block * dot.weight.itemsize
            stored = b.load(weights, dot.weight, self.block, at=at, anew=dot.depth > 1)
            return stored.astype(np.int32) - shift.astype(np.int32) if self.shifts_weights else stored

        load_factors = cache(factors) if self.isa.is_small else factors
        users = defaultdict(list)
        for pixel, totals in enumerate(sums):
            for group, taps in enumerate(self.groups):
                users[tuple((row, pixel * self.stride + tap * self.dilation) for row, tap in taps)].append(
                    (totals, group)
                )
        for members, uses in sorted(users.items()):
            words = self._words([operands(*member) for member in members], lambda a, b, order: a.shuffle(order, b))
            for totals, group in uses:
                for vector, (total, word) in enumerate(zip(totals, words, strict=True)):
                    added = self.isa.dot(total.get(), word, load_factors(group, vector))
                    total.set(self.isa.pin(added) if dot.depth > 1 or self.isa.is_small else added)

    def _words(
        self, taps: Sequence[_Vector], shuffle: Callable[[_Vector, _Vector, np.ndarray], _Vector]
    ) -> list[_Vector]:
        """From a vector of channels for each tap, vectors in which each channel's taps are neighbours."""
        if len(taps) == 1:
            return list(taps)
        half = len(taps) // 2
        pairs = zip(self._words(taps[:half], shuffle), self._words(taps[half:], shuffle), strict=True)
        orders = interleaved_order(self.block, self.dot.operand.itemsize, half)
        return [shuffle(a, b, order) for a, b in pairs for order in orders]


class Depthwise(Layer):
    """With as many outputs as inputs. Packed weights are [blocks, patches, groups of taps, block, taps of a group]."""

    @cached_property
    def tile(self) -> DepthwiseTile:
        (rows, columns), dot = self.geometry.spans, self.dot
        patch = self.geometry.kernel
        if rows.kernel * columns.kernel > _MOST_PATCH_TAPS or columns.kernel > _MOST_PATCH_COLUMNS:
            divisors = (size for size in range(1, _MOST_PATCH_COLUMNS + 1) if columns.kernel % size == 0)
            patch = min(rows.kernel, dot.depth), max(divisors)
        isa = _fitting(self.isa, self.outputs / dot.depth)
        pixels = min(isa.registers // 2 // dot.depth, _MOST_PIXELS, columns.output)
        if columns.output <= 2 * (pixels + 1) and not isa.is_small:  # Stepping back would do much of a short row twice.
            pixels = columns.output if columns.output <= pixels + 1 else -(-columns.output // 2)
        return DepthwiseTile(
            isa, dot, self.dtype, patch, patch == self.geometry.kernel, columns.stride, columns.dilation, pixels,
            min(self.outputs, isa.lanes * dot.depth), self.stage.code, bool(self.weight_shift),
        )  # fmt: skip

    def fitted_dot(self, dot: Dot) -> Dot:
        """A microcontroller takes a tap at a time, of the values as they are stored, since its loads can widen them."""
        return Dot(self.dtype, dot.weight, 1) if self.isa.is_small else dot

    @cached_property
    def patches(self) -> Pair:
        down, across = (-(-taps // size) for taps, size in zip(self.geometry.kernel, self.tile.patch, strict=True))
        return down, across

    @cached_property
    def slots(self) -> np.ndarray:
        """[blocks, block]: the channel in each lane."""
        return block_slots(self.outputs, self.tile.block)[:, self.tile.channels.ravel()]

    @cached_property
    def taps(self) -> np.ndarray:
        """[patches, groups, taps of a group]: each tap's place in the kernel; one past the end for a weight of zero."""
        (height, width), (patch_height, patch_width) = self.geometry.kernel, self.tile.patch
        row, column = np.moveaxis(np.array(self.tile.groups), -1, 0)
        patch_y, patch_x = np.indices(self.patches).reshape(2, -1, 1, 1)
        y, x = patch_y * patch_height + row, patch_x * patch_width + column
        exists = (y < height) & (row < patch_height) & (column < patch_width)
        return np.where(exists, y * width + x, height * width).astype(np.int32)

    def pack(self, w: Array, bias: Array) -> tuple[Array, Array]:
        by_tap = w.reshape(-1, self.outputs)
        words = pad_axis(by_tap, 0, len(by_tap) + 1)[self.taps][..., self.slots].transpose(3, 0, 1, 4, 2)
        words = words.astype(np.int16) + self.weight_shift if self.weight_shift else words
        return laid_out(words, self.dot.weight), laid_out(bias[..., self.slots], self.dot.sum)

    def unpack(self, matrix: Array, bias: Array) -> tuple[Array, Array]:
        height, width = self.geometry.kernel
        taps, channels = deciding_slots(self.taps)[: height * width], deciding_slots(self.slots)
        w = matrix.transpose(1, 2, 4, 0, 3).reshape(self.taps.size, -1)[taps][:, channels]
        return self.unshifted(w).reshape(height, width, 1, self.outputs), unpacked_bias(bias, self.slots)

    def band(self, plan: Planner, x: Address, out: Address, weights: Weights, rows: range) -> Iterator[Call]:
        tile, (down, across), (vertical, columns) = self.tile, self.patches, self.geometry.spans
        yield tile(
            x, *weights, plan.constant(self._table), self.zeros(plan, columns.size),
            plan.scratch("sources", down * across * tile.patch[0] * tile.table_row_bytes), out, first_row=rows.start,
            end_row=rows.stop, channels=self.outputs, patches_y=down, patches_x=across, height=vertical.size,
            width=columns.size, out_height=vertical.output, out_width=columns.output, stride_y=vertical.stride,
            dilation_y=vertical.dilation, top=vertical.before, left=columns.before,
            bias_bytes=4 * self.slots.size * tile.stage.wide_sums, weight_shift=self.weight_shift,
        )  # fmt: skip

    @cached_property
    def _table(self) -> np.ndarray:
        return self.stage.table(self.tile.isa, self.slots)


def _fitting(isa: Isa, lanes: float) -> Isa:
    """With vectors of a half or a quarter of the size, if whole ones would be so empty that those are faster."""
    sizes = [size for size in (64, 32, 16) if size <= isa.vector_bytes] or [isa.vector_bytes]
    return replace(isa, vector_bytes=min(sizes, key=lambda size: -(-lanes // (size // 4)) * (size + 32)))
