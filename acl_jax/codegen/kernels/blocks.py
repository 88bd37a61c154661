"""Consecutive layers run together in bands of rows, such as an inverted residual's expansion, depthwise and projection.

The images between them, which are the large ones, then exist only as a band in the cache, and in the type that the next
layer multiplies. For a device, layers are also joined wherever that makes the arena smaller.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from acl_jax.codegen.kernels.depthwise import Depthwise
from acl_jax.codegen.kernels.layer import BAND_BYTES, Layer, Weights, least_pixels
from acl_jax.codegen.kernels.moves import BYTE, Run
from acl_jax.codegen.schedule import Address, Call, Memory, Planner, split

_MOST_REPEATED = 0.15  # The share of the work that threads may do twice, since their bands' inputs overlap.
_LONGEST_BLOCK = 6
_SPARE_MEMORY = 1.05  # A smaller saving is not worth the calls that it takes.

Member = tuple[Layer, Weights, int]  # With its label in a profile.


class _Step(NamedTuple):
    """A layer computes some rows; or, with none, readies its band for the rows of its input that it needs next."""

    layer: int
    rows: range
    needed: range = range(0)
    dropped: int = 0
    kept: int = 0


def schedule_chain(plan: Planner, members: Sequence[Member], x: Address, out: Address, *, keeps_x: bool) -> None:
    """Layers of which each reads only the one before, and is its only reader. With `keeps_x`, x is read again later."""
    layers = [layer for layer, _, _ in members]
    ends_in_arena = (x.buffer.memory is Memory.ARENA, out.buffer.memory is Memory.ARENA)
    for length in _smallest(plan, layers, ends_in_arena, keeps_x) if plan.saves_memory else _fastest(plan, layers):
        block, members = members[:length], members[length:]
        last, _, plan.label = block[-1]
        result = plan.tensor(_output_bytes(last)) if members else out
        if length == 1:
            last.schedule(plan, x, result, block[0][1])
        else:
            _schedule_block(plan, block, x, result)
        x = result


def _output_bytes(layer: Layer) -> int:
    return layer.geometry.output[0] * layer.output_row_bytes


def _fastest(plan: Planner, layers: Sequence[Layer]) -> Iterator[int]:
    """The lengths of the blocks."""
    while layers:
        yield (length := next((n for n in (3, 2) if n <= len(layers) and _pays(plan, layers[:n])), 1))
        layers = layers[length:]


def _smallest(plan: Planner, layers: Sequence[Layer], ends_in_arena: tuple[bool, bool], keeps_x: bool) -> list[int]:
    """The lengths of the blocks: among those whose largest needs about the least memory, the quickest."""
    count, first = len(layers), layers[0]
    images = [first.geometry.size[0] * first.input_row_bytes * ends_in_arena[0], *map(_output_bytes, layers)]
    images[-1] *= ends_in_arena[1]

    @cache
    def memory(start: int, stop: int) -> int:
        block = _joined(layers[start:stop])
        bands = [0] * len(block)
        for step in _steps(plan, block, range(block[-1].geometry.output[0])) if len(block) > 1 else ():
            bands[step.layer] = max(bands[step.layer], len(step.needed) * block[step.layer].input_row_bytes)
        scratch = sum(bands) + max(layer.copied_bytes for layer in block)
        return images[start] + images[stop] + scratch + images[0] * (keeps_x and start > 0)

    def stops(start: int) -> range:
        return range(start + 1, min(start + _LONGEST_BLOCK, count) + 1)

    def cost(block: Sequence[Layer]) -> int:
        """Without a cache, joining layers only adds calls."""
        return len(block) - 1 if plan.isa.is_small else 0 if _pays(plan, block) else len(block) ** 2

    least = {count: 0}
    for start in reversed(range(count)):
        least[start] = min(max(memory(start, stop), least[stop]) for stop in stops(start))
    best: dict[int, tuple[int, list[int]]] = {count: (0, [])}
    for start in reversed(range(count)):
        fitting = (stop for stop in stops(start) if stop in best and memory(start, stop) <= _SPARE_MEMORY * least[0])
        if choices := [(cost(layers[start:stop]) + best[stop][0], [stop - start, *best[stop][1]]) for stop in fitting]:
            best[start] = min(choices)
    return best[0][1]


def _pays(plan: Planner, layers: Sequence[Layer]) -> bool:
    """Whether they are a depthwise layer with one before it, a pointwise one after it or both, and worth joining."""
    kinds = [isinstance(layer, Depthwise) for layer in layers]
    if kinds not in ([False, True, False], [False, True], [True, False]):
        return False
    if not kinds[-1] and (layers[-1].geometry.kernel != (1, 1) or layers[-1].groups > 1):
        return False
    (height, width), (span, _) = layers[-1].geometry.output, layers[kinds.index(True)].geometry.spans
    tasks = _count_tasks(plan, layers)
    repeated = 0 if kinds[0] else (tasks - 1) * max(span.reach - span.stride, 0) * layers[0].row_cycles
    has_enough_pixels = tasks == 1 or plan.samples * height // tasks * width >= least_pixels(plan.isa)
    return has_enough_pixels and repeated <= _MOST_REPEATED * _cycles(plan, layers)


def _cycles(plan: Planner, layers: Sequence[Layer]) -> float:
    return plan.samples * sum(layer.geometry.output[0] * layer.row_cycles for layer in layers)


def _count_tasks(plan: Planner, layers: Sequence[Layer]) -> int:
    return min(plan.count_tasks(_cycles(plan, layers)), plan.threads)


def _joined(block: Sequence[Layer]) -> list[Layer]:
    """Each writes the type that the next multiplies."""
    layers = list(block)
    for index in range(1, len(layers)):
        layers[index] = layers[index].reading_operands()
        layers[index - 1] = layers[index - 1].writing(layers[index].dtype)
    return layers


def _steps(plan: Planner, layers: Sequence[Layer], share: range) -> Iterator[_Step]:
    """Those that compute these rows of the last layer's output, a band at a time, and no row of another twice."""
    height, width = layers[-1].geometry.output
    widest = max(layer.input_row_bytes * layer.geometry.size[0] // height for layer in layers[1:])
    band_rows = max(0 if plan.saves_memory else BAND_BYTES // max(widest, 1), -(-least_pixels(plan.isa) // width))
    held = [range(0)] * len(layers)  # The rows of each layer's input that its scratch has.

    def produce(index: int, rows: range) -> Iterator[_Step]:
        if index:
            needed = layers[index].input_rows(rows)
            kept = min(max(held[index].stop - needed.start, 0), len(needed))
            yield _Step(index, range(0), needed, needed.start - held[index].start, kept)
            if kept < len(needed):
                yield from produce(index - 1, needed[kept:])
            held[index] = needed
        yield _Step(index, rows)

    for rows in split(share, -(-len(share) // band_rows) if plan.saves_memory else len(share) // band_rows):
        yield from produce(len(layers) - 1, rows)


def _schedule_block(plan: Planner, members: Sequence[Member], x: Address, out: Address) -> None:
    layers = _joined([layer for layer, _, _ in members])

    def task(share: range) -> Iterator[Call]:
        images = [x] * len(layers) + [out]  # Where row 0 of each would be.
        for index, rows, needed, dropped, kept in _steps(plan, layers, share):
            if rows:
                yield from layers[index].band(plan, images[index], images[index + 1], members[index][1], rows)
                continue
            row_bytes = layers[index].input_row_bytes
            band = plan.scratch(f"band {index}", len(needed) * row_bytes)
            images[index] = band + -needed.start * row_bytes
            if kept and dropped:
                yield from _moved_to_front(plan, band, dropped * row_bytes, kept * row_bytes)

    plan.phase(map(task, split(range(plan.samples * layers[-1].geometry.output[0]), _count_tasks(plan, layers))))


def _moved_to_front(plan: Planner, band: Address, offset: int, size: int) -> Iterator[Call]:
    """In steps that do not overlap their own source."""
    for start in range(0, size, offset):
        length = min(offset, size - start)
        kernel = Run.of(plan.isa, BYTE, BYTE, length, exact=False).kernel(plan.isa)
        yield kernel.flat(band + offset + start, band + start, length)
