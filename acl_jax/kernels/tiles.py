"""Cut an image into the overlapping tiles that small blocks of outputs read, and join such blocks up again."""

from dataclasses import replace
from typing import Any

from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.errors import Pair
from acl_jax.core.geometry import Geometry, Span
from acl_jax.core.layout import NHWC
from acl_jax.kernels.im2col import im2col


def tiling(geometry: Geometry, block: Pair) -> Geometry:
    """The path of the input tiles: its kernel is one tile, and it has an output for each `block` of outputs."""

    def along(span: Span, outputs: int) -> tuple[int, int, Pair]:
        unused = -span.output % outputs  # Outputs of the last block that are cut off again.
        after = max(0, span.overhang + unused * span.stride)
        return (outputs - 1) * span.stride + span.reach, outputs * span.stride, (span.before, after)

    kernel, stride, padding = zip(*map(along, geometry.spans, block), strict=True)
    return replace(geometry, kernel=kernel, stride=stride, dilation=(1, 1), padding=padding)


def input_tiles(x: Any, geometry: Geometry, block: Pair) -> Any:
    """[N, tiles, tile height, tile width, C] from an NHWC image. What lies outside it is 0."""
    path = tiling(geometry, block)
    columns = im2col(x, path, NHWC)
    return columns.reshape(*columns.shape[:2], *path.kernel, x.shape[-1])


def join_blocks(blocks: Any, geometry: Geometry) -> Any:
    """The NHWC output from [N, tiles, block height, block width, O]."""
    batch, _, height, width, channels = blocks.shape
    down, across = tiling(geometry, (height, width)).output
    grid = layouts.convert(blocks.reshape(batch, down, across, height, width, channels), "NYXHWC", "NYHXWC")
    rows, cols = geometry.output
    return lax.collapse(lax.collapse(grid, 3, 5), 1, 3)[:, :rows, :cols]  # A sharded array merges one run at a time.
