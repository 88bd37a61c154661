"""Convolution with Hopper's `wgmma`, which reads both operands straight from shared memory.

The weights are the left operand, so a thread holds two channels of many pixels, and needs only two output stages. The
results go through shared memory, to leave it as whole lines.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from acl_jax.codegen.gpu.hardware import WARP
from acl_jax.codegen.gpu.kernels.depthwise import Channels, batches
from acl_jax.codegen.gpu.kernels.im2col import Gather
from acl_jax.codegen.gpu.kernels.layer import Layer, ceil_div, pitch_for, round_up
from acl_jax.codegen.gpu.kernels.pipeline import Pipeline, copy_runs, steps_ahead
from acl_jax.codegen.gpu.kernels.plan import Plan
from acl_jax.codegen.gpu.kernels.residual import Addend, combiner
from acl_jax.codegen.gpu.ptx import Kernel
from acl_jax.codegen.gpu.thread import Integer, Pointer, SharedMatrix, Thread, Word

CHANNELS = 64  # Of a team: the four warps that do a product together.

_MATRIX_BYTES = CHANNELS * 32


def suits(layer: Layer) -> bool:
    """It shapes the packed weights, so it cannot depend on the batch."""
    is_wide = layer.outputs % 16 == 0 and layer.outputs >= CHANNELS and layer.depth > 32
    return layer.architecture.is_hopper and layer.epilogue is not None and is_wide


@dataclass(frozen=True)
class Tiles:
    """A block has `teams` teams, which share its `pixels`."""

    pixels: int  # A multiple of 16, up to 256.
    teams: int  # 1 or 2.
    depth: int  # Inputs in each step: a multiple of 64.
    stages: int  # Steps that shared memory holds at once.
    resident: int = 1  # As in `Kernel`.
    rounds: int = 1  # Tiles that a block computes in turn. It fetches for the next while it requantizes one.

    @property
    def channels(self) -> int:
        return CHANNELS * self.teams

    @property
    def threads(self) -> int:
        return 4 * WARP * self.teams


@dataclass(frozen=True)
class WgmmaConvolution(Plan):
    """A stage of shared memory holds one step's weights, and then its columns of the im2col matrix."""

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
        return ceil_div(self.layer.outputs, self.tiles.channels)

    @property
    def tiles_down(self) -> int:
        return ceil_div(self.pixels, self.tiles.pixels)

    @property
    def blocks_down(self) -> int:
        return ceil_div(self.tiles_down, self.tiles.rounds)

    @property
    def blocks(self) -> int:
        return self.blocks_down * self.blocks_across

    @property
    def width(self) -> int:
        """The columns lie in panels, which have a row of this many bytes for each pixel."""
        return math.gcd(self.tiles.depth, 128)

    @property
    def team_bytes(self) -> int:
        """One step's weights for one team."""
        return self.tiles.depth // 32 * self.layer.planes * _MATRIX_BYTES

    @property
    def stage_bytes(self) -> int:
        return self.tiles.teams * self.team_bytes + self.tiles.pixels * self.tiles.depth

    @property
    def results_start(self) -> int:
        """The results take the place of the operands, but not of those that are on their way for the next round."""
        ahead = steps_ahead(self.steps, self.tiles.stages)
        return ahead * self.stage_bytes if self.tiles.rounds > 1 else 0

    @property
    def shared_bytes(self) -> int:
        operands = min(self.tiles.stages, self.steps) * self.stage_bytes
        return max(operands, self.results_start + self.tiles.pixels * pitch_for(self.tiles.channels))

    def kernel(self) -> Kernel:
        assert self.steps * self.tiles.depth <= round_up(self.layer.depth, 128), "it would read past the weights"
        warps, resident = self.tiles.threads // WARP, self.tiles.resident
        return self._kernel(
            "acl_wgmma", blocks=self.blocks, warps=warps, shared_bytes=self.shared_bytes, resident=resident
        )

    def run(
        self, thread: Thread, x: Pointer, parameters: Sequence[Pointer], addend: Addend | None, out: Pointer
    ) -> None:
        tiles, layer, [own] = self.tiles, self.layer, parameters
        # Blocks that share pixels run together, so that all but the first find them in the cache.
        first_tile = thread.block // self.blocks_across
        first_channel = thread.block % self.blocks_across * tiles.channels
        channels = Channels.load(thread, layer, own, first_channel // 16 + thread.warp)
        weights = own + first_channel // 16 * layer.group_bytes + layer.weights_offset

        def fetch_weights(step: Integer) -> None:
            copy_runs(thread, weights + step * self.team_bytes, self._stage(step), tiles.threads,
                      runs=tiles.teams, size=self.team_bytes, pitch=4 * layer.group_bytes)  # fmt: skip

        def pipeline_of(tile: Word) -> Pipeline:
            return Pipeline(thread, self.steps, tiles.stages, fetch_weights, self._fetcher(thread, x, own, tile))

        def prefetch_addend(tile: Word) -> None:
            if addend:
                for _, offset, exists in self._pieces(thread, tile, first_channel):
                    thread.prefetch(addend.other + offset, exists)

        pipeline_of(first_tile).fill()
        prefetch_addend(first_tile)
        in_turn = thread.range(first_tile, self.tiles_down, self.blocks_down) if tiles.rounds > 1 else [first_tile]
        for tile in in_turn:
            totals = self._multiply(thread, pipeline_of(tile), channels)
            thread.barrier()
            pieces = list(self._pieces(thread, tile, first_channel))
            others = [addend.load(thread, offset, exists, 4) if addend else [] for _, offset, exists in pieces]
            if tiles.rounds > 1:
                with thread.when(tile + self.blocks_down < self.tiles_down):
                    pipeline_of(tile + self.blocks_down).fill_again()
                    prefetch_addend(tile + self.blocks_down)
            self._requantize(thread, totals, channels)
            thread.barrier()
            combine = combiner(thread, addend)
            for (source, offset, exists), other in zip(pieces, others, strict=True):
                thread.store(out + offset, combine(thread.load_shared(source, 4), other), exists)

    def _multiply(self, thread: Thread, pipeline: Pipeline, channels: Channels) -> list[Word]:
        types = self.layer.plane_dtype, self.layer.dtype

        def advance(step: Word, totals: list[Word]) -> list[Word]:
            pipeline.wait()
            thread.publish()
            thread.barrier()
            totals = thread.start_product(list(self._operands(thread, step)), totals, types)
            pipeline.refill(step)
            return thread.finish_product(totals)

        return thread.fold(self.steps, advance, [channels.bias[i // 2 % 2] for i in range(self.tiles.pixels // 2)])

    def _first_pixel(self, tile: Word) -> Word:
        """A layer that narrows its tensor starts at the end, where the cache still has what the last one wrote."""
        is_backwards = self.layer.inputs > self.layer.outputs
        return (self.tiles_down - 1 - tile if is_backwards else tile) * self.tiles.pixels

    def _stage(self, step: Integer) -> Integer:
        return step % self.tiles.stages * self.stage_bytes

    def _panel(self, step: Integer, column: int) -> Integer:
        """The one that holds this column of a step."""
        return (
            self._stage(step) + self.tiles.teams * self.team_bytes + (column - column % self.width) * self.tiles.pixels
        )

    def _fetcher(self, thread: Thread, x: Pointer, parameters: Pointer, tile: Word) -> Callable[[Integer], None]:
        tiles, width = self.tiles, self.width
        gather = Gather(self.layer, self.batch, tiles.pixels, width, tiles.threads, pitch=width, swizzle=width)
        fetch_panel = gather.fetcher(thread, x, parameters, self._first_pixel(tile))

        def fetch(step: Integer) -> None:
            for column in range(0, tiles.depth, width):
                fetch_panel(step * tiles.depth + column, self._panel(step, column))

        return fetch

    def _operands(self, thread: Thread, step: Word) -> Iterator[tuple[SharedMatrix, SharedMatrix]]:
        """The weights and the pixels of each of a step's products."""
        weights = self._stage(step) + thread.warp // 4 * self.team_bytes
        for index, (column, _) in enumerate(product(range(0, self.tiles.depth, 32), range(self.layer.planes))):
            pixels = SharedMatrix(self._panel(step, column) + column % self.width, self.width)
            yield SharedMatrix(weights + index * _MATRIX_BYTES), pixels

    def _requantize(self, thread: Thread, totals: Sequence[Word], channels: Channels) -> None:
        """Leave the tile in shared memory, with a row for each pixel."""
        epilogue, first = self.layer.epilogue, 0
        assert epilogue is not None
        for size in batches(self.tiles.pixels // 8):
            fours = [[totals[4 * eight + i] for i in (0, 2, 1, 3)] for eight in range(first, first + size)]
            words = [epilogue(thread, four, [*channels.constants] * 2) for four in fours]
            row = self.results_start + (8 * first + thread.lane) * pitch_for(self.tiles.channels)
            thread.store_transposed(row + 16 * thread.warp, words)
            first += size

    def _pieces(self, thread: Thread, tile: Word, first_channel: Word) -> Iterator[tuple[Word, Word, Word]]:
        """For each 16 bytes that this thread writes: their place in the tile and in the output, and if they exist."""
        tiles, outputs, lanes = self.tiles, self.layer.outputs, self.tiles.channels // 16
        byte = thread.index % lanes * 16
        for first in range(0, tiles.pixels, WARP):
            row, exists = first + thread.index // lanes, first_channel + byte < outputs
            if first + WARP > tiles.pixels:
                row, exists = row % tiles.pixels, exists & (row < tiles.pixels)
            pixel, source = self._first_pixel(tile) + row, self.results_start + row * pitch_for(tiles.channels) + byte
            yield source, pixel * outputs + first_channel + byte, exists & (pixel < self.pixels)
