"""A depthwise layer, alone or together with the pointwise layers before and after it, as one kernel.

A block of threads copies some patches of the input to shared memory. Its warps expand them and convolve them in
registers, and leave the result in shared memory. From there it is projected, or else just copied out. So of a whole
inverted-residual block, only the narrow input and output ever reach device memory.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from acl_jax.codegen.gpu.hardware import WARP
from acl_jax.codegen.gpu.kernels import depthwise
from acl_jax.codegen.gpu.kernels.gemm import WarpTile
from acl_jax.codegen.gpu.kernels.layer import FRAGMENT_BYTES, Layer, ceil_div, piece_bytes, pitch_for
from acl_jax.codegen.gpu.kernels.plan import Plan
from acl_jax.codegen.gpu.kernels.residual import Addend, combiner
from acl_jax.codegen.gpu.kernels.strips import Strips, shared_row
from acl_jax.codegen.gpu.ptx import Kernel
from acl_jax.codegen.gpu.thread import Integer, Pointer, Thread, Word, Words


@dataclass(frozen=True)
class Tiles:
    """A block has `warps` warps, and computes `groups` groups of 16 channels for `quads` quads of strips."""

    height: int
    width: int
    quads: int
    groups: int  # All of them, if there is a projection.
    warps: int
    rows: int = 32  # Pixels that a warp projects at a time.
    resident: int = 1  # As in `Kernel`.


def projection_slab(layer: Layer) -> int:
    return 32 if layer.outputs > 16 else 16


@dataclass(frozen=True)
class Block(Plan):
    expand: Layer | None
    depthwise: Layer
    project: Layer | None
    tiles: Tiles

    @property
    def layers(self) -> Sequence[Layer]:
        return [layer for layer in (self.expand, self.depthwise, self.project) if layer]

    @property
    def strips(self) -> Strips:
        return Strips(self.depthwise.geometry, self.batch, self.tiles.height, self.tiles.width)

    @property
    def slices(self) -> int:
        """Blocks that share the same strips, each with its own channels."""
        return ceil_div(self.depthwise.outputs, 16 * self.tiles.groups)

    @property
    def middle_channels(self) -> int:
        return min(16 * self.tiles.groups, self.depthwise.outputs)

    @property
    def middle_pitch(self) -> int:
        return pitch_for(self.middle_channels)

    @property
    def patch_channels(self) -> int:
        return self.expand.inputs if self.expand else self.middle_channels

    @property
    def patch_pitch(self) -> int:
        return pitch_for(self.patch_channels)

    @property
    def patch_start(self) -> int:
        """Shared memory holds the depthwise layer's outputs, and then the patches."""
        return self.tiles.quads * self.strips.output_rows * self.middle_pitch

    @property
    def shared_bytes(self) -> int:
        patches = self.tiles.quads * self.strips.patch_rows * self.patch_pitch
        # The projection reads whole tiles, and so runs on past the last row.
        overrun = (-self.strips.output_rows % self.tiles.rows) * self.middle_pitch + 16 if self.project else 0
        return self.patch_start + max(patches, overrun)

    @property
    def blocks(self) -> int:
        return ceil_div(self.strips.count, 4 * self.tiles.quads) * self.slices

    def kernel(self) -> Kernel:
        name = "acl_block" if self.expand or self.project else "acl_depthwise"
        return self._kernel(
            name,
            blocks=self.blocks,
            warps=self.tiles.warps,
            shared_bytes=self.shared_bytes,
            resident=self.tiles.resident,
        )

    def run(
        self, thread: Thread, x: Pointer, parameters: Sequence[Pointer], addend: Addend | None, out: Pointer
    ) -> None:
        expand, middle, project = parameters[0], parameters[bool(self.expand)], parameters[-1]
        first_strip = thread.block // self.slices * (4 * self.tiles.quads)
        first_group = thread.block % self.slices * self.tiles.groups
        thread.await_inputs()
        self._fetch(thread, x, first_strip, 0 if self.expand else 16 * first_group)
        thread.commit()
        thread.wait()
        thread.barrier()
        for task in thread.range(thread.warp, self.tiles.quads * self.tiles.groups, self.tiles.warps):
            quad, local_group = task // self.tiles.groups, task % self.tiles.groups
            with thread.when(16 * (first_group + local_group) < self.depthwise.outputs):
                self._convolve(thread, expand, middle, out, first_strip, quad, first_group, local_group)
        thread.barrier()
        if self.project:
            self._project(thread, self.project, project, first_strip, out, addend)
        elif self.depthwise.epilogue:
            self._copy_out(thread, first_strip, 16 * first_group, out, addend)

    def _fetch(self, thread: Thread, x: Pointer, first_strip: Word, first_channel: Integer) -> None:
        """Each thread takes a few bytes of one column of a patch, all the way down. Padding is left unwritten."""
        strips, channels = self.strips, (self.expand or self.depthwise).inputs
        height, width = strips.geometry.size
        piece = piece_bytes(channels)
        for strip, column, byte in self._pieces(thread, strips.patch_width, self.patch_channels, piece):
            image, top, left = strips.patch_corner(first_strip + strip)
            exists = (image < self.batch) & thread.within(left + column, width) & (first_channel + byte < channels)
            source = x + (((image * height + top) * width + left + column) * channels + first_channel + byte)
            target = self.patch_start + shared_row(strip, column, strips.patch_rows) * self.patch_pitch + byte
            for row in range(strips.patch_height):
                below = target + 4 * row * strips.patch_width * self.patch_pitch
                thread.copy(source + row * width * channels, below, piece, exists & thread.within(top + row, height))

    def _pieces(self, thread: Thread, columns: int, channels: int, piece: int) -> Iterator[tuple[Word, Word, Word]]:
        """Share out the (strip, column, first byte) of the block's pieces, with adjacent ones in adjacent threads."""
        count = channels // piece
        for index in thread.range(thread.index, 4 * self.tiles.quads * columns * count, WARP * self.tiles.warps):
            yield index // (count * columns), index // count % columns, index % count * piece

    def _convolve(
        self,
        thread: Thread,
        expand: Pointer,
        middle: Pointer,
        out: Pointer,
        first_strip: Word,
        quad: Word,
        *groups: Word,
    ) -> None:
        layer, strips = self.depthwise, self.strips
        first_group, local_group = groups
        group, strip = first_group + local_group, first_strip + 4 * quad + thread.lane % 4
        if self.expand:
            read = depthwise.expanding_reader(thread, self.expand, expand, group)
        else:
            read = depthwise.stored_reader(thread, local_group)
        patch = self.patch_start + quad * strips.patch_rows * self.patch_pitch
        [fill] = thread.load(middle + layer.padding_offset, 1)
        line = depthwise.patch_lines(thread, strips, strip, read, patch, self.patch_pitch, fill)
        channels = depthwise.Channels.load(thread, layer, middle, group)
        outputs = depthwise.convolve_strip(thread, layer, middle, group, strips, line, channels.bias)
        if layer.epilogue is None:
            channel = 16 * group + thread.lane // 4 * 2
            for index, totals in enumerate(outputs):
                pixel, exists = strips.output_pixel(strip, *divmod(index, strips.width))
                thread.store(out + 4 * (pixel * layer.outputs + channel), totals, exists & (channel < layer.outputs))
            return
        first_row = quad * strips.output_rows
        for size in depthwise.batches(strips.output_rows // 8):
            pairs = [list(islice(outputs, 2)) for _ in range(size)]
            words = [layer.epilogue(thread, pair[0] + pair[-1], [*channels.constants] * 2) for pair in pairs]
            thread.store_transposed((first_row + thread.lane) * self.middle_pitch + 16 * local_group, words)
            first_row = first_row + 8 * size

    def _project(
        self, thread: Thread, layer: Layer, parameters: Pointer, first_strip: Word, out: Pointer, addend: Addend | None
    ) -> None:
        strips, rows, slab = self.strips, self.tiles.rows, projection_slab(layer)
        slabs, quad_tiles = ceil_div(layer.outputs, slab), ceil_div(strips.output_rows, rows)
        for task in thread.range(thread.warp, self.tiles.quads * quad_tiles * slabs, self.tiles.warps):
            quad, first_row = task // (slabs * quad_tiles), task // slabs % quad_tiles * rows
            tile = WarpTile(thread, layer, parameters, rows, slab, task % slabs * slab, slab)
            weights = parameters + (tile.first_channel // 16 * layer.group_bytes + 16 * thread.lane)
            first_input = (quad * strips.output_rows + first_row) * self.middle_pitch
            strip, pixels = first_strip + 4 * quad + thread.lane // 8, []
            for offset in range(0, rows, 8):
                index = (first_row + offset) // 4 + thread.lane // 4 % 2
                pixel, exists = strips.output_pixel(strip, index // strips.width, index % strips.width)
                pixels.append((pixel, exists & (index < strips.height * strips.width)))
            places, totals = tile.locate(pixels, addend), tile.start()
            for step in range(ceil_div(layer.inputs, 32)):

                def fragment(group: int, plane: int, step: int = step, weights: Pointer = weights) -> Words:
                    offset = group * layer.group_bytes + (step * layer.planes + plane) * FRAGMENT_BYTES
                    return thread.load(weights + (layer.weights_offset + offset), 4)

                totals = tile.step(totals, first_input + 32 * step, self.middle_pitch, fragment)
            tile.finish(totals, places, out, addend)

    def _copy_out(
        self, thread: Thread, first_strip: Word, first_channel: Integer, out: Pointer, addend: Addend | None
    ) -> None:
        strips, channels = self.strips, self.depthwise.outputs
        piece = piece_bytes(channels)
        for strip, column, byte in self._pieces(thread, strips.width, self.middle_channels, piece):
            for row in range(strips.height):
                source = shared_row(strip, row * strips.width + column, strips.output_rows) * self.middle_pitch + byte
                words = thread.load_shared(source, piece // 4)
                pixel, exists = strips.output_pixel(first_strip + strip, row, column)
                offset, exists = pixel * channels + first_channel + byte, exists & (first_channel + byte < channels)
                if addend:
                    words = combiner(thread, addend)(words, addend.load(thread, offset, exists, len(words)))
                thread.store(out + offset, words, exists)
