"""The rules that choose tile sizes. Their constants come from timing a few hundred choices on an H200."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from acl_jax.kernels.mosaic import block, convolution
from acl_jax.kernels.mosaic.block import Block
from acl_jax.kernels.mosaic.convolution import Convolution
from acl_jax.kernels.mosaic.hardware import count_multiprocessors
from acl_jax.kernels.mosaic.launch import SHARED_BYTES_LIMIT
from acl_jax.kernels.mosaic.layer import Layer, ceil_div, round_up
from acl_jax.kernels.mosaic.residual import ResidualForm

_WARPS_THAT_FIT = 12  # On a multiprocessor, at the 168 or so registers that each thread of a block kernel takes.
_SCHEDULERS = 4
_MOST_WEIGHT_WORDS = 48  # For each of the two channels whose depthwise weights a thread keeps in registers.
_LONGEST_TASK = 6000  # Cycles. A task is unrolled, so this also bounds the time to compile it.


def plan_convolution(layer: Layer, batch: int, residual: ResidualForm | None = None) -> Convolution:
    """The largest tiles that still give every multiprocessor work."""
    widest = convolution.packed_slab(layer)
    depth = 32 if layer.depth <= 32 else 64
    if layer.geometry.kernel == (1, 1) and layer.depth % 128 == 0 and layer.outputs <= 128:
        depth = 128  # Such a layer is bound by memory, which serves whole cache lines best.
    for rows, slab in [(64, widest), (32, widest), (32, min(widest, 32)), (16, min(widest, 32)), (16, 16)]:
        across = math.gcd(4, round_up(layer.outputs, widest) // slab)
        tiles = convolution.Tiles(rows, slab, 4 // across, across, depth, stages=3)
        plan = Convolution(layer, batch, tiles, residual)
        if plan.kernel().blocks >= count_multiprocessors():
            return plan
    # With so few blocks the time goes in waiting for memory, so they fetch further ahead.
    return replace(plan, tiles=replace(tiles, depth=128, stages=8 // layer.planes)) if layer.depth >= 256 else plan


def plan_block(
    expand: Layer | None, depthwise: Layer, project: Layer | None, batch: int, residual: ResidualForm | None = None
) -> Block | None:
    """The tiles with the least estimated time; None if even the smallest do not fit."""
    if depthwise.channel_words > _MOST_WEIGHT_WORDS:
        return None
    plans = (Block(expand, depthwise, project, batch, tiles, residual) for tiles in _choices(depthwise, project))
    fitting = [plan for plan in plans if plan.shared_bytes <= SHARED_BYTES_LIMIT and _task(plan) <= _LONGEST_TASK]
    return min(fitting, key=estimate_cycles, default=None)


def _choices(depthwise: Layer, project: Layer | None) -> Iterator[block.Tiles]:
    height, width = depthwise.geometry.output
    heights = {ceil_div(height, ceil_div(height, most)) for most in (1, 2, 4, 8)}
    widths = {ceil_div(width, ceil_div(width, most)) for most in (2, 4, 8, 14)}
    groups = ceil_div(depthwise.outputs, 16)
    slices = [groups] if project or groups <= 12 else [4, 8]  # Whole pixels make the best use of cache lines.
    for size in product(sorted(heights), sorted(widths), (1, 2, 4), slices, (4, 12)):
        yield block.Tiles(*size, rows=16 if size[0] * size[1] <= 4 else 32)


def _task(plan: Block) -> float:
    """Cycles for one warp to compute a group of channels for a quad."""
    layer, strips = plan.depthwise, plan.strips
    per_input = 16 + 0.5 * plan.expand.planes * ceil_div(plan.expand.inputs, 16) if plan.expand else 1
    per_output = 15 + 3 * layer.planes * layer.geometry.kernel[0] * layer.row_words
    return 150 + per_input * strips.patch_height * strips.patch_width + per_output * strips.height * strips.width


def estimate_cycles(plan: Block) -> float:
    """It is good to about 10%, and the tiles that it prefers average 5% slower than the best."""
    tiles, strips = plan.tiles, plan.strips
    phases = [(tiles.quads * tiles.groups, _task(plan))]  # How many tasks, and the cycles for each.
    if plan.project:
        slabs = ceil_div(plan.project.outputs, block.projection_slab(plan.project))
        steps = plan.project.planes * ceil_div(plan.project.inputs, 32)
        phases.append((tiles.quads * ceil_div(strips.output_rows, tiles.rows) * slabs, 65 + steps * (60 + tiles.rows)))
    fetched = tiles.quads * strips.patch_rows * plan.patch_channels
    busy = sum(tasks * cycles for tasks, cycles in phases) / _SCHEDULERS + fetched / 40
    waiting = 1100 + 0.6 * sum(ceil_div(tasks, tiles.warps) * cycles for tasks, cycles in phases) + fetched / 20
    blocks = ceil_div(plan.kernel().blocks, count_multiprocessors())
    resident = min(blocks, SHARED_BYTES_LIMIT // (plan.shared_bytes + 1024) or 1, _WARPS_THAT_FIT // tiles.warps)
    return blocks * (busy + waiting / resident)  # Blocks that share a multiprocessor hide each other's waits.
