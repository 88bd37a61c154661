"""An arena that is planned for size. A schedule for this process takes the first gap instead, which is quicker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from acl_jax.codegen.schedule import Buffer, Memory, Planner, aligned


@dataclass(eq=False)
class Lifetime:
    """Bytes that must be kept from one phase to another, both included."""

    size: int
    first: int
    last: int

    def meets(self, other: "Lifetime") -> bool:
        return self.first <= other.last and other.first <= self.last


class Arena(NamedTuple):
    starts: dict[Buffer, int]
    size: int
    fullest_phase: int | None


# No order of placing is best for every network, so each is tried.
_ORDERS: tuple[Callable[[Lifetime], tuple[int, ...]], ...] = (
    lambda item: (-item.size, item.first),
    lambda item: (-item.size, -item.last),
    lambda item: (item.first, -item.size),
    lambda item: (-item.last, -item.size),
    lambda item: (-item.size * (item.last - item.first + 1),),
)


def lifetimes(plan: Planner, alignment: int = 1) -> dict[Buffer, Lifetime]:
    """Of the buffers in the arena, and the scratch. A result that overwrites its operand shares that one's."""
    found: dict[Buffer, Lifetime] = {}
    for index, phase in enumerate(plan.phases):
        for buffer in phase.buffers:
            if buffer.memory in (Memory.ARENA, Memory.SCRATCH):
                found.setdefault(buffer, Lifetime(aligned(buffer.size, alignment), index, index)).last = index
    for index, operand, result in plan.overwritable:
        old, new = found.get(operand), found.get(result)
        if old and new and old.last == index == new.first:
            old.size, old.last, found[result] = max(old.size, new.size), new.last, old
    return found


def plan_arena(plan: Planner, alignment: int) -> Arena:
    by_buffer = lifetimes(plan, alignment)
    items = list(dict.fromkeys(by_buffer.values()))
    loads = [0] * len(plan.phases)
    for item in items:
        for phase in range(item.first, item.last + 1):
            loads[phase] += item.size
    peak = max(loads, default=0)
    trials = (placed(sorted(items, key=order), ceiling) for order in _ORDERS for ceiling in (0, peak))
    starts = min(trials, key=end_of)
    fullest = loads.index(peak) if peak else None
    return Arena({buffer: starts[item] for buffer, item in by_buffer.items()}, end_of(starts), fullest)


def placed(items: Sequence[Lifetime], ceiling: int = 0) -> dict[Lifetime, int]:
    """Each takes the lowest gap. One that cannot lie on the floor hangs from the ceiling, if it can.

    So the tensors of a chain of layers take the two ends in turn, and leave their free space in one piece.
    """
    starts: dict[Lifetime, int] = {}
    for item in items:
        taken = sorted((start, start + other.size) for other, start in starts.items() if item.meets(other))
        lowest = 0
        for start, end in taken:
            if lowest + item.size <= start:
                break
            lowest = max(lowest, end)
        top = ceiling - item.size
        hangs = 0 < lowest < top and all(end <= top or start >= ceiling for start, end in taken)
        starts[item] = top if hangs else lowest
    return starts


def end_of(starts: Mapping[Lifetime, int]) -> int:
    return max((start + item.size for item, start in starts.items()), default=0)
