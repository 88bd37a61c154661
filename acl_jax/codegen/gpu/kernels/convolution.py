"""Convolution as a matrix product whose im2col matrix exists only in shared memory, a few columns at a time.

Pointwise and fully connected layers are the case of a 1x1 kernel.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from acl_jax.codegen.gpu.hardware import WARP
from acl_jax.codegen.gpu.kernels.gemm import WarpTile
from acl_jax.codegen.gpu.kernels.im2col import Gather
from acl_jax.codegen.gpu.kernels.layer import (
    FRAGMENT_BYTES,
    Layer,
    ceil_div,
    pitch_for,
    round_up,
)
from acl_jax.codegen.gpu.kernels.pipeline import Pipeline, copy_runs
from acl_jax.codegen.gpu.kernels.plan import Plan
from acl_jax.codegen.gpu.kernels.residual import Addend
from acl_jax.codegen.gpu.ptx import Kernel
from acl_jax.codegen.gpu.thread import Integer, Pointer, Thread, Word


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
class Convolution(Plan):
    layer: Layer
    tiles: Tiles

    @property
    def layers(self) -> Sequence[Layer]:
        return (self.layer,)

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
        return self._kernel(
            "acl_convolution",
            blocks=ceil_div(self.pixels, self.tiles.pixels) * self.blocks_across,
            warps=self.tiles.threads // WARP,
            shared_bytes=min(self.tiles.stages, self.steps) * self.stage_bytes,
        )

    def run(
        self, thread: Thread, x: Pointer, parameters: Sequence[Pointer], addend: Addend | None, out: Pointer
    ) -> None:
        tiles, layer, [own] = self.tiles, self.layer, parameters
        # Blocks that share pixels run together, so that all but the first find them in the cache.
        first_pixel = thread.block // self.blocks_across * tiles.pixels
        first_channel = thread.block % self.blocks_across * tiles.channels
        row, column = thread.warp // tiles.across * tiles.rows, thread.warp % tiles.across * tiles.slab
        tile = WarpTile(thread, layer, own, tiles.rows, tiles.slab, first_channel + column, packed_slab(layer))
        gather = Gather(layer, self.batch, tiles.pixels, tiles.depth, tiles.threads, tiles.pitch)
        fetch_columns = gather.fetcher(thread, x, own, first_pixel)
        weights = own + first_channel // 16 * layer.group_bytes + layer.weights_offset

        def fetch_pixels(step: Integer) -> None:
            fetch_columns(step * tiles.depth, step % tiles.stages * self.stage_bytes)

        def fetch_weights(step: Integer) -> None:
            target = step % tiles.stages * self.stage_bytes + self.weights_start
            copy_runs(thread, weights + step * self.group_bytes, target, tiles.threads,
                      runs=tiles.channels // 16, size=self.group_bytes, pitch=layer.group_bytes)  # fmt: skip

        def multiply(step: Integer, totals: list[Word]) -> list[Word]:
            stage = step % tiles.stages * self.stage_bytes
            fragments = stage + self.weights_start + column // 16 * self.group_bytes + thread.lane * 16
            for part in range(tiles.depth // 32):

                def fragment(group: int, plane: int, part: int = part) -> list[Word]:
                    offset = group * self.group_bytes + (part * layer.planes + plane) * FRAGMENT_BYTES
                    return thread.load_shared(fragments + offset, 4)

                totals = tile.step(totals, stage + row * tiles.pitch + 32 * part, tiles.pitch, fragment)
            return totals

        pipeline = Pipeline(thread, self.steps, tiles.stages, fetch_weights, fetch_pixels)

        def advance(step: Word, totals: list[Word]) -> list[Word]:
            pipeline.wait()
            thread.barrier()
            pipeline.refill(step)
            return multiply(step, totals)

        pipeline.fill()
        pixels = [first_pixel + row + thread.lane // 4 + offset for offset in range(0, tiles.rows, 8)]
        places = tile.locate([(pixel, pixel < self.pixels) for pixel in pixels], addend)
        tile.finish(thread.fold(self.steps, advance, tile.start()), places, out, addend)
