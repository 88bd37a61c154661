"""The rules that choose tile sizes. Their constants come from timing a few hundred choices on an H200."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from acl_jax.kernels.mosaic import block, convolution
from acl_jax.kernels.mosaic.block import Block
from acl_jax.kernels.mosaic.convolution import Convolution
from acl_jax.kernels.mosaic.epilogue import Residual
from acl_jax.kernels.mosaic.hardware import count_multiprocessors
from acl_jax.kernels.mosaic.launch import SHARED_BYTES_LIMIT
from acl_jax.kernels.mosaic.layer import Layer, ceil_div

_WARPS_THAT_FIT = 12  # On a multiprocessor, at the 168 or so registers that each thread of a block kernel takes.
_LONGEST_TASK = 6000  # Cycles. A task is unrolled, so this also bounds the time to compile it.


def convolution_slab(layer: Layer) -> int:
    """Channels for each warp. It shapes the packed weights, so it cannot depend on the batch."""
    if layer.outputs <= 16:
        return 16
    return 64 if layer.outputs % 64 == 0 and layer.depth > 64 else 32


def plan_convolution(layer: Layer, batch: int, residual: Residual | None = None) -> Convolution:
    """The largest tiles that still give every multiprocessor work."""
    slab = convolution_slab(layer)
    across = max(count for count in (1, 2, 4) if count == 1 or count * slab <= min(layer.outputs, 128))
    depth = 32 if layer.depth <= 32 else 64
    for rows in (32, 16) if residual and slab == 64 else (64, 32, 16):
        plan = Convolution(layer, batch, convolution.Tiles(rows, slab, 4 // across, across, depth, 4), residual)
        if plan.kernel().blocks >= count_multiprocessors():
            return plan
    # A few blocks are limited by the latency of memory, so they take longer steps.
    return replace(plan, tiles=replace(plan.tiles, depth=128)) if layer.depth >= 256 and layer.planes == 1 else plan


def plan_block(
    expand: Layer | None, depthwise: Layer, project: Layer | None, batch: int, residual: Residual | None = None
) -> Block | None:
    """The tiles with the least estimated time; None if even the smallest do not fit."""
    plans = (Block(expand, depthwise, project, batch, tiles, residual) for tiles in _choices(depthwise, project))
    fitting = [plan for plan in plans if plan.shared_bytes <= SHARED_BYTES_LIMIT and _task(plan) <= _LONGEST_TASK]
    return min(fitting, key=estimate_cycles, default=None)


def _choices(depthwise: Layer, project: Layer | None) -> Iterator[block.Tiles]:
    height, width = depthwise.geometry.output
    heights = {ceil_div(height, ceil_div(height, most)) for most in (1, 2, 4, 8)}
    widths = {ceil_div(width, ceil_div(width, most)) for most in (2, 4, 8, 14)}
    groups = ceil_div(depthwise.outputs, 16)
    slices = {groups} if project else {min(groups, most) for most in (2, 4, 8)}
    for size in product(sorted(heights), sorted(widths), (1, 2, 4), sorted(slices), (4, 12)):
        yield block.Tiles(*size, rows=16 if size[0] * size[1] <= 4 else 32)


def _task(plan: Block) -> float:
    """Cycles for one warp to compute a group of channels for a quad."""
    layer, strips = plan.depthwise, plan.strips
    per_input = 12 + 2 * plan.expand.planes * ceil_div(plan.expand.inputs, 16) if plan.expand else 3
    per_output = 10 + 3 * layer.planes * layer.geometry.kernel[0] * layer.row_words
    return 300 + per_input * strips.patch_height * strips.patch_width + per_output * strips.height * strips.width


def estimate_cycles(plan: Block) -> float:
    tiles, strips = plan.tiles, plan.strips
    alone = ceil_div(tiles.quads * tiles.groups, tiles.warps) * _task(plan)
    if plan.project:
        slabs = ceil_div(plan.project.outputs, block.projection_slab(plan.project))
        tasks = tiles.quads * ceil_div(strips.output_rows, tiles.rows) * slabs
        steps = plan.project.planes * ceil_div(plan.project.inputs, 32)
        alone += ceil_div(tasks, tiles.warps) * (300 + 15 * tiles.rows + steps * (30 + tiles.rows))
    fetch = tiles.quads * strips.patch_rows * plan.patch_channels / 40
    blocks = ceil_div(plan.kernel().blocks, count_multiprocessors())
    resident = min(blocks, SHARED_BYTES_LIMIT // (plan.shared_bytes + 1024) or 1, _WARPS_THAT_FIT // tiles.warps)
    # Each of the four schedulers runs its warps in turn. What a block waits for, the other blocks can hide.
    busy = alone * tiles.warps / 4 + fetch
    return blocks * (busy + (2000 + 0.5 * alone) / resident)
