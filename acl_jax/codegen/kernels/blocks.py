"""Consecutive layers run together in bands of rows, such as an inverted residual's expansion, depthwise and projection.

The images between them, which are the large ones, then exist only as a band in the cache, and in the type that the next
layer multiplies.
"""

from collections.abc import Iterator, Sequence

from acl_jax.codegen.kernels.depthwise import Depthwise
from acl_jax.codegen.kernels.layer import BAND_BYTES, Layer, Weights
from acl_jax.codegen.kernels.moves import BYTE, Run
from acl_jax.codegen.schedule import Address, Call, Planner, split

_LEAST_PIXELS = 42  # In a band, for a matrix product to repay the fetching of its weights.
_MOST_REPEATED = 0.15  # The share of the work that threads may do twice, since their bands' inputs overlap.

Member = tuple[Layer, Weights, int]  # With its label in a profile.


def schedule_chain(plan: Planner, members: Sequence[Member], x: Address, out: Address) -> None:
    """Layers of which each reads only the one before, and is its only reader."""
    while members:
        length = next((n for n in (3, 2) if n <= len(members) and _pays(plan, [m[0] for m in members[:n]])), 1)
        block, members = members[:length], members[length:]
        last, _, plan.label = block[-1]
        result = plan.tensor(last.geometry.output[0] * last.output_row_bytes) if members else out
        if length == 1:
            last.schedule(plan, x, result, block[0][1])
        else:
            _schedule_block(plan, block, x, result)
        x = result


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
    pixels_a_task = plan.samples * height // tasks * width
    return (tasks == 1 or pixels_a_task >= _LEAST_PIXELS) and repeated <= _MOST_REPEATED * _cycles(plan, layers)


def _cycles(plan: Planner, layers: Sequence[Layer]) -> float:
    return plan.samples * sum(layer.geometry.output[0] * layer.row_cycles for layer in layers)


def _count_tasks(plan: Planner, layers: Sequence[Layer]) -> int:
    return min(plan.count_tasks(_cycles(plan, layers)), plan.threads)


def _schedule_block(plan: Planner, members: Sequence[Member], x: Address, out: Address) -> None:
    layers = [layer for layer, _, _ in members]
    for index in range(1, len(layers)):
        layers[index] = layers[index].reading_operands()
        layers[index - 1] = layers[index - 1].writing(layers[index].dtype)
    height, width = layers[-1].geometry.output
    widest = max(layer.input_row_bytes * layer.geometry.size[0] // height for layer in layers[1:])
    band_rows = max(BAND_BYTES // max(widest, 1), -(-_LEAST_PIXELS // width))

    def task(share: range) -> Iterator[Call]:
        held = [range(0)] * len(layers)  # The rows of each layer's input that its scratch has.

        def produce(index: int, rows: range, target: Address) -> Iterator[Call]:
            layer, source = layers[index], x
            if index:
                needed, row_bytes = layer.input_rows(rows), layer.input_row_bytes
                band = plan.scratch(f"band {index}", len(needed) * row_bytes)
                source = band + -needed.start * row_bytes
                kept = min(max(held[index].stop - needed.start, 0), len(needed))
                if kept and (dropped := needed.start - held[index].start):
                    yield from _moved_to_front(plan, band, dropped * row_bytes, kept * row_bytes)
                if kept < len(needed):
                    yield from produce(index - 1, needed[kept:], source)
                held[index] = needed
            yield from layer.band(plan, source, target, members[index][1], rows)

        for rows in split(share, len(share) // band_rows):
            yield from produce(len(layers) - 1, rows, out)

    plan.phase(map(task, split(range(plan.samples * height), _count_tasks(plan, layers))))


def _moved_to_front(plan: Planner, band: Address, offset: int, size: int) -> Iterator[Call]:
    """In steps that do not overlap their own source."""
    for start in range(0, size, offset):
        length = min(offset, size - start)
        yield (
            Run.of(plan.isa, BYTE, BYTE, length, exact=False)
            .kernel(plan.isa)
            .flat(band + offset + start, band + start, length)
        )
