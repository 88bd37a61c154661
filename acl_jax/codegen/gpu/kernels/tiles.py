"""The rules that choose tile sizes. Their constants come from timing a few hundred choices on an H100 and an H200."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from acl_jax.codegen.gpu.hardware import count_multiprocessors
from acl_jax.codegen.gpu.kernels import block, convolution, wgmma
from acl_jax.codegen.gpu.kernels.block import Block
from acl_jax.codegen.gpu.kernels.convolution import Convolution
from acl_jax.codegen.gpu.kernels.layer import Layer, ceil_div, round_up
from acl_jax.codegen.gpu.kernels.residual import ResidualForm
from acl_jax.codegen.gpu.kernels.wgmma import WgmmaConvolution

_TEAMS_THAT_FIT = 4  # Of `wgmma`'s, at 128 registers a thread.
_LEAST_ROUNDS, _DEEPEST_IN_ROUNDS = 5, 512  # Otherwise, blocks that come and go keep the multiprocessors more level.
_MOST_ROUNDS_IN_STEP = 4  # After more, two blocks that write halves of the same cache lines have drifted apart.
_DEEP = 2048  # Beyond this depth the cache sets the pace, and a tile of 256 pixels reads the weights half as often.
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
        shallow = replace(tiles, depth=min(depth, 64))
        choices = tiles, shallow, replace(shallow, stages=2)
        plans = (Convolution(layer, choice, batch=batch, residual=residual) for choice in choices)
        plan = next(plan for plan in plans if plan.kernel().shared_bytes <= layer.architecture.shared_bytes)
        if plan.kernel().blocks >= count_multiprocessors():
            return plan
    # With so few blocks the time goes in waiting for memory, so they fetch further ahead.
    return replace(plan, tiles=replace(tiles, depth=128, stages=8 // layer.planes)) if layer.depth >= 256 else plan


def plan_wgmma(layer: Layer, batch: int, residual: ResidualForm | None = None) -> WgmmaConvolution:
    """The largest tiles that still give most multiprocessors work."""
    multiprocessors = count_multiprocessors()
    # Two teams fetch their pixels only once, but one team alone waits less at the barriers around its output stage.
    teams = 2 if layer.outputs > wgmma.CHANNELS and layer.depth > (256 if residual else 128) else 1
    for size in [(256, 2)] * (teams == 2 and layer.depth > _DEEP) + [(128, teams), (64, 1), (32, 1), (16, 1)]:
        plan = WgmmaConvolution(layer, wgmma.Tiles(*size, depth=64, stages=2), batch=batch, residual=residual)
        if plan.blocks >= 0.7 * multiprocessors:
            break
    fit = _TEAMS_THAT_FIT + (layer.depth <= 64 and not residual)  # Such a team needs only 96 registers a thread.
    resident = min(fit // plan.tiles.teams // ceil_div(plan.tiles.pixels, 128), ceil_div(plan.blocks, multiprocessors))
    plans = [replace(plan, tiles=tiles) for tiles in _pipelines(layer, replace(plan.tiles, resident=resident))]
    plan = next(plan for plan in plans if plan.shared_bytes <= _room(layer, resident))
    rounds = ceil_div(plan.tiles_down, max(resident * multiprocessors // plan.blocks_across, 1))
    pays = rounds >= _LEAST_ROUNDS and layer.depth <= _DEEPEST_IN_ROUNDS
    shares_lines = plan.tiles.teams == 1 and plan.blocks_across > 1
    in_rounds = replace(plan, tiles=replace(plan.tiles, rounds=_MOST_ROUNDS_IN_STEP if shares_lines else rounds))
    return in_rounds if pays and in_rounds.shared_bytes <= _room(layer, resident) else plan


def _room(layer: Layer, resident: int) -> int:
    """The shared memory for each of this many blocks. The system takes 1 KiB beside each."""
    return (layer.architecture.shared_bytes + 1024) // resident - 1024


def _pipelines(layer: Layer, tiles: wgmma.Tiles) -> Iterator[wgmma.Tiles]:
    """From the best to the smallest. A block that has a multiprocessor to itself must hide its own waits."""
    depths = [512, 384, 256, 128] if tiles.resident == 1 else [128] if layer.inputs % 16 == 0 else []
    for depth in [depth for depth in depths if round_up(layer.depth, 128) % depth == 0 and layer.depth > 64] + [64]:
        for stages in range(12 if tiles.resident == 1 else 4, 2 if depth > 64 else 1, -1):
            yield replace(tiles, depth=depth, stages=stages)


def plan_block(
    expand: Layer | None, depthwise: Layer, project: Layer | None, batch: int, residual: ResidualForm | None = None
) -> Block | None:
    """The tiles with the least estimated time; None if even the smallest do not fit."""
    if depthwise.channel_words > _MOST_WEIGHT_WORDS:
        return None
    limit = depthwise.architecture.shared_bytes
    plans = (
        Block(expand, depthwise, project, tiles, batch=batch, residual=residual)
        for tiles in _choices(depthwise, project)
    )
    fitting = [plan for plan in plans if plan.shared_bytes <= limit and _task(plan) <= _LONGEST_TASK]
    return min(map(_with_residents, fitting), key=estimate_cycles, default=None)


def _warps_that_fit(depthwise: Layer) -> int:
    """On a multiprocessor: at 128 registers a thread, or at 168 if many of them hold weights."""
    return 16 if depthwise.channel_words <= 8 else 12


def _with_residents(plan: Block) -> Block:
    by_memory = (plan.depthwise.architecture.shared_bytes + 1024) // (plan.shared_bytes + 1024)
    by_registers = _warps_that_fit(plan.depthwise) // plan.tiles.warps
    resident = min(ceil_div(plan.blocks, count_multiprocessors()), by_memory, by_registers)
    return replace(plan, tiles=replace(plan.tiles, resident=resident))


def _choices(depthwise: Layer, project: Layer | None) -> Iterator[block.Tiles]:
    height, width = depthwise.geometry.output
    heights = {ceil_div(height, ceil_div(height, most)) for most in (1, 2, 4, 8)}
    widths = {ceil_div(width, ceil_div(width, most)) for most in (2, 4, 8, 14)}
    groups = ceil_div(depthwise.outputs, 16)
    slices = [groups] if project or groups <= 12 else [4, 8]  # Whole pixels make the best use of cache lines.
    warps = sorted({4, _warps_that_fit(depthwise) // 8 * 4, _warps_that_fit(depthwise)})
    for size in product(sorted(heights), sorted(widths), (1, 2, 4), slices, warps):
        yield block.Tiles(*size, rows=16 if size[0] * size[1] <= 4 else 32)


def _task(plan: Block) -> float:
    """Cycles for one warp to compute a group of channels for a quad."""
    layer, strips = plan.depthwise, plan.strips
    per_input = 16 + 0.5 * plan.expand.planes * ceil_div(plan.expand.inputs, 16) if plan.expand else 1
    per_output = 15 + 3 * layer.planes * layer.geometry.kernel[0] * layer.row_words
    return 150 + per_input * strips.patch_height * strips.patch_width + per_output * strips.height * strips.width


def estimate_cycles(plan: Block) -> float:
    """It is good to about 10%, which is enough to choose tiles within a few percent of the best."""
    tiles, strips = plan.tiles, plan.strips
    phases = [(tiles.quads * tiles.groups, _task(plan))]  # How many tasks, and the cycles for each.
    if plan.project:
        slabs = ceil_div(plan.project.outputs, block.projection_slab(plan.project))
        steps = plan.project.planes * ceil_div(plan.project.inputs, 32)
        phases.append((tiles.quads * ceil_div(strips.output_rows, tiles.rows) * slabs, 65 + steps * (60 + tiles.rows)))
    fetched = tiles.quads * strips.patch_rows * plan.patch_channels
    busy = sum(tasks * cycles for tasks, cycles in phases) / _SCHEDULERS + fetched / 40
    waiting = 1100 + 0.6 * sum(ceil_div(tasks, tiles.warps) * cycles for tasks, cycles in phases) + fetched / 20
    blocks = ceil_div(plan.blocks, count_multiprocessors())
    return blocks * (busy + waiting / tiles.resident)  # Blocks that share a multiprocessor hide each other's waits.
