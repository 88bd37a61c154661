"""ACL's optimized 3x3 depthwise kernel: NHWC, a block of outputs at a time from one tile of the input."""

from functools import reduce
from operator import add
from typing import Any

from acl_jax.core.errors import Pair
from acl_jax.core.geometry import Geometry
from acl_jax.core.window import Window
from acl_jax.kernels.taps import tap
from acl_jax.kernels.tiles import input_tiles, join_blocks, tiling

CHANNELS_PER_BLOCK = 16


def output_block(geometry: Geometry) -> Pair:
    """4x4 outputs from a 6x6 tile at stride 1, and 3x3 from a 7x7 tile at stride 2."""
    return (4, 4) if geometry.stride == (1, 1) else (3, 3)


def work_blocks(channels: int) -> Window:
    """The kernel's whole window: one iteration for each block of channels."""
    return Window((0, -(-channels // CHANNELS_PER_BLOCK), 1))


def depthwise_optimized3x3(x: Any, weights: Any, geometry: Geometry, window: Window) -> Any:
    """The accumulators of the channels in `window`. x and `weights` [3, 3, C] have their zero points removed."""
    channels = slice(window[0].start * CHANNELS_PER_BLOCK, window[0].end * CHANNELS_PER_BLOCK)
    block = output_block(geometry)
    tiles = input_tiles(x[..., channels], geometry, block)
    rows, cols = Geometry(tiling(geometry, block).kernel, geometry.kernel, geometry.stride).spans
    terms = (tap(tap(tiles, rows, row, 2), cols, col, 3) * weights[row, col, channels] for row, col in geometry.taps())
    return join_blocks(reduce(add, terms), geometry)
