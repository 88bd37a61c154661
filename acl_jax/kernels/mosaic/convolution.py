"""Convolution as a matrix product whose im2col matrix exists only in shared memory, a few columns at a time.

Pointwise and fully connected layers are the case of a 1x1 kernel.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax

from acl_jax.kernels.mosaic.gemm import WarpTile
from acl_jax.kernels.mosaic.launch import WARP, Kernel
from acl_jax.kernels.mosaic.layer import (
    FRAGMENT_BYTES,
    PADDING_BYTES,
    Layer,
    ceil_div,
    piece_bytes,
    pitch_for,
    round_up,
)
from acl_jax.kernels.mosaic.residual import Addend, ResidualForm

if TYPE_CHECKING:
    from acl_jax.kernels.mosaic.thread import Thread


def packed_slab(layer: Layer) -> int:
    """The most channels that a warp may take. It shapes the packed weights, so it cannot depend on the batch."""
    if layer.outputs <= 16:
        return 16
    return 64 if layer.outputs % 64 == 0 and layer.outputs > 64 and layer.depth > 64 else 32


@dataclass(frozen=True)
class Tiles:
    """A block has `down` by `across` warps, each with `rows` pixels by `slab` channels."""

    rows: int
    slab: int
    down: int
    across: int
    depth: int  # Columns of the im2col matrix in each step: 32, 64 or 128.
    stages: int  # Steps that shared memory holds at once.

    @property
    def pixels(self) -> int:
        return self.down * self.rows

    @property
    def channels(self) -> int:
        return self.across * self.slab

    @property
    def threads(self) -> int:
        return self.down * self.across * WARP

    @property
    def pitch(self) -> int:
        return pitch_for(self.depth)


@dataclass(frozen=True)
class Convolution:
    layer: Layer
    batch: int
    tiles: Tiles
    residual: ResidualForm | None = None

    @property
    def pixels(self) -> int:
        return self.batch * math.prod(self.layer.geometry.output)

    @property
    def steps(self) -> int:
        return ceil_div(self.layer.depth, self.tiles.depth)

    @property
    def blocks_across(self) -> int:
        return ceil_div(round_up(self.layer.outputs, packed_slab(self.layer)), self.tiles.channels)

    @property
    def group_bytes(self) -> int:
        """One step's weights for 16 channels."""
        return self.tiles.depth // 32 * self.layer.planes * FRAGMENT_BYTES

    @property
    def weights_start(self) -> int:
        """A stage holds the pixels' rows, and then the weights."""
        return self.tiles.pixels * self.tiles.pitch

    @property
    def stage_bytes(self) -> int:
        return self.weights_start + self.tiles.channels // 16 * self.group_bytes

    def kernel(self) -> Kernel:
        """It takes the image, the parameters and, with a residual, the other tensor and its terms."""
        layer, tiles = self.layer, self.tiles
        return Kernel(
            name="acl_convolution",
            body=self,
            output=jax.ShapeDtypeStruct((self.batch, *layer.geometry.output, layer.outputs), layer.output_dtype),
            blocks=ceil_div(self.pixels, tiles.pixels) * self.blocks_across,
            warps=tiles.threads // WARP,
            shared_bytes=min(tiles.stages, self.steps) * self.stage_bytes,
        )

    def __call__(self, thread: "Thread", x: Any, parameters: Any, *rest: Any) -> None:
        tiles, layer = self.tiles, self.layer
        # Blocks that share pixels run together, so that all but the first find them in the cache.
        first_pixel = thread.block // self.blocks_across * tiles.pixels
        first_channel = thread.block % self.blocks_across * tiles.channels
        row, column = thread.warp // tiles.across * tiles.rows, thread.warp % tiles.across * tiles.slab
        tile = WarpTile(thread, layer, parameters, tiles.rows, tiles.slab, first_channel + column, packed_slab(layer))
        windows = self._windows(thread, first_pixel)
        weights = parameters + first_channel // 16 * layer.group_bytes + layer.weights_offset
        # Many threads that read one address would queue for one bank of the cache.
        padding = parameters + (thread.block * tiles.threads + thread.index) * 16 % PADDING_BYTES + layer.padding_offset

        def fetch(step: Any) -> None:
            stage = step % tiles.stages * self.stage_bytes
            self._fetch_pixels(thread, x, padding, windows, step, stage)
            self._fetch_weights(thread, weights + step * self.group_bytes, stage + self.weights_start)

        def multiply(step: Any, totals: list) -> list:
            stage = step % tiles.stages * self.stage_bytes
            fragments = stage + self.weights_start + column // 16 * self.group_bytes + thread.lane * 16
            for part in range(tiles.depth // 32):

                def fragment(group: int, plane: int, part: int = part) -> list:
                    offset = group * self.group_bytes + (part * layer.planes + plane) * FRAGMENT_BYTES
                    return thread.load_shared(fragments + offset, 4)

                totals = tile.step(totals, stage + row * tiles.pitch + 32 * part, tiles.pitch, fragment)
            return totals

        ahead = self.steps if self.steps <= tiles.stages else tiles.stages - 1

        def advance(step: Any, totals: list) -> list:
            thread.wait(ahead - 1)
            thread.barrier()
            if ahead < self.steps:
                with thread.when(step + ahead < self.steps):
                    fetch(step + ahead)
            thread.commit()
            return multiply(step, totals)

        for step in range(ahead):
            fetch(step)
            thread.commit()
        pixels = [first_pixel + row + thread.lane // 4 + offset for offset in range(0, tiles.rows, 8)]
        addend = Addend(self.residual, *rest[:-1]) if self.residual else None
        places = tile.locate([(pixel, pixel < self.pixels) for pixel in pixels], addend)
        tile.finish(thread.fold(self.steps, advance, tile.start()), places, rest[-1], addend)

    def _windows(self, thread: "Thread", first_pixel: Any) -> list[tuple]:
        """For each im2col row that this thread helps to fetch: the row, and its window's top, left and address."""
        rows, columns = self.layer.geometry.spans
        lanes = self.tiles.depth // 16
        windows = []
        for first_row in range(0, self.tiles.pixels, self.tiles.threads // lanes):
            row = (first_row + thread.index // lanes) % self.tiles.pixels
            pixel = thread.minimum(first_pixel + row, self.pixels - 1)
            line = pixel // columns.output
            top = line % rows.output * rows.stride - rows.before
            left = pixel % columns.output * columns.stride - columns.before
            corner = (line // rows.output * rows.size + top) * columns.size + left
            if all(span.stride == 1 and span.output == span.size and not span.before for span in (rows, columns)):
                corner = pixel
            windows.append((row, top, left, corner * self.layer.inputs))
        return windows

    def _fetch_pixels(self, thread: "Thread", x: Any, padding: Any, windows: list, step: Any, stage: Any) -> None:
        layer, tiles = self.layer, self.tiles
        rows, columns = layer.geometry.spans
        piece, lanes = piece_bytes(layer.inputs), tiles.depth // 16
        for first in range(0, tiles.depth, lanes * piece):
            place = first + thread.index % lanes * piece
            # Columns past the end meet weights of zero, so any readable address will do for them.
            column = thread.minimum(step * tiles.depth + place, layer.depth - piece)
            tap = column // layer.inputs if layer.depth > layer.inputs else 0
            down, right = tap // columns.kernel * rows.dilation, tap % columns.kernel * columns.dilation
            offset = (down * columns.size + right - tap) * layer.inputs + column
            for row, top, left, corner in windows:
                source = x + (corner + offset)
                if layer.geometry.is_padded:
                    inside = thread.within(top + down, rows.size) & thread.within(left + right, columns.size)
                    source = thread.select_pointer(inside, source, padding)
                thread.copy(source, stage + row * tiles.pitch + place, piece)

    def _fetch_weights(self, thread: "Thread", weights: Any, target: Any) -> None:
        size = self.stage_bytes - self.weights_start
        for first in range(0, size, 16 * self.tiles.threads):
            offset = first + 16 * thread.index
            source = weights + (offset // self.group_bytes * self.layer.group_bytes + offset % self.group_bytes)
            thread.copy(source, target + offset, 16, first + 16 * self.tiles.threads <= size or offset < size)
