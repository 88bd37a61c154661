"""A schedule: the calls of microkernels that compute something, as plain data.

A schedule is a list of phases, which run in order. A phase is a list of tasks, which threads may run at once. A task is
a list of calls. Calls name memory as an offset into a buffer, and `Planner.finish` finds each buffer its place.
"""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from itertools import accumulate, pairwise
from typing import ClassVar, NamedTuple

import numpy as np

from acl_jax.codegen.ir import Builder
from acl_jax.codegen.isa.portable import Isa

ALIGNMENT = 64
# Handing a task to another core takes about a fifth of the first, and costs the thread that deals them the second.
_LEAST_TASK_CYCLES, _DEALING_CYCLES = 2500, 400
_SPARE_TASK_CYCLES = 100_000  # With this much to do, a thread gets it as two tasks, so that it can be relieved of one.


class Memory(Enum):
    ARGUMENT = auto()  # The caller's: an input, an output or packed weights.
    CONSTANT = auto()  # Stored in the schedule.
    ARENA = auto()  # Lives from the first phase that names it to the last.
    SCRATCH = auto()  # Lives for a task. Each thread has its own.


@dataclass(eq=False)
class Buffer:
    memory: Memory
    size: int  # Of an argument, the bytes from one sample to the next; 0 if all samples share it.
    contents: bytes = b""


@dataclass(frozen=True, slots=True)
class Address:
    buffer: Buffer
    offset: int = 0

    def __add__(self, offset: int) -> "Address":
        return Address(self.buffer, self.offset + offset)


@dataclass(frozen=True)
class Microkernel:
    """A function to generate. Its fields select the code; whatever else varies is an argument of `emit`.

    `emit(builder, *addresses, **sizes)` writes the code, and calling the microkernel with the same arguments, less the
    builder, makes a `Call` of it.
    """

    isa: Isa
    emit: ClassVar[Callable[..., None]]

    def __call__(self, *addresses: Address, **sizes: int) -> "Call":
        return Call(self, addresses, tuple(sizes[name] for name in _parameters(type(self).emit)[1]))

    def define(self, b: Builder, name: str, known: Mapping[int, int] | None = None) -> None:
        """Add a function that takes an array of the addresses and an array of the sizes.

        One that is for a single program is private to it, and the array leaves out the sizes that are `known`.
        """
        (address_count, size_names), step = _parameters(type(self).emit), b.word.itemsize
        fixed = {size_names[index]: b.constant(size) for index, size in (known or {}).items()}
        given = [name for name in size_names if name not in fixed]
        with b.function(name, 2, is_private=known is not None) as (addresses, sizes):
            self.emit(
                b,
                *(b.load(addresses, at=step * index) for index in range(address_count)),
                **{name: b.load(sizes, at=step * index) for index, name in enumerate(given)},
                **fixed,
            )


@cache
def _parameters(emit: Callable[..., None]) -> tuple[int, list[str]]:
    _, _, *parameters = inspect.signature(emit).parameters.values()
    sizes = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    return len(parameters) - len(sizes), sizes


@cache
def kernel_id(kernel: Microkernel) -> int:
    """A positive int64 that means the same microkernel in every process."""
    return int.from_bytes(hashlib.sha256(repr(kernel).encode()).digest()[:8]) >> 1 | 1


class Call(NamedTuple):
    kernel: Microkernel
    addresses: tuple[Address, ...]
    sizes: tuple[int, ...]


class Phase(NamedTuple):
    tasks: list[list[Call]]
    label: int  # For profiles: which part of the caller's program it does.

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(at.buffer for task in self.tasks for call in task for at in call.addresses))


class Header(NamedTuple):
    """The first words of an encoded schedule. Tables are given by their offset in bytes."""

    samples: int  # That the calls handle. A larger batch repeats them, with an arena for each thread.
    threads: int
    phase_count: int
    phases: int  # Each phase's first task, and then the number of tasks.
    tasks: int  # Each task's first call, and then the end of the calls.
    kernel_count: int
    kernels: int


@dataclass(frozen=True, eq=False)
class Schedule:
    """`words` is the header, its tables, the calls and the constants.

    A call is its kernel's id, its numbers of addresses and of sizes, the addresses, and the sizes. An address is four
    words: a region, an offset, and what to add for each sample and for each thread. Region 0 is `words`, then come the
    arguments, and the last is the workspace.
    """

    words: np.ndarray
    kernels: tuple[Microkernel, ...]
    workspace_bytes: int
    threads: int
    labels: tuple[int, ...]


class Planner:
    """Collects the phases for `samples` samples, divided among `threads` threads.

    One that `saves_memory` is for a device: its bands are low, and it notes which results may overwrite an operand.
    """

    def __init__(self, isa: Isa, samples: int, threads: int, *, saves_memory: bool = False) -> None:
        self.isa, self.samples, self.threads, self.saves_memory = isa, samples, threads, saves_memory
        self.overwritable: list[tuple[int, Buffer, Buffer]] = []  # A phase, an operand of it, and its result.
        self.label = 0
        self.phases: list[Phase] = []
        self._constants: dict[bytes, Address] = {}
        self._scratch: dict[tuple[int, str], Buffer] = {}

    @contextmanager
    def each(self, parts: int) -> Iterator[None]:
        """Within it, each of a sample's `parts`, such as its images or its rows, counts as a sample."""
        self.samples *= parts
        yield
        self.samples //= parts

    def tensor(self, sample_bytes: int) -> Address:
        return Address(Buffer(Memory.ARENA, self.samples * sample_bytes))

    def scratch(self, name: str, size: int) -> Address:
        """Calls of a phase that give the same name get the same memory."""
        buffer = self._scratch.setdefault((len(self.phases), name), Buffer(Memory.SCRATCH, 0))
        buffer.size = max(buffer.size, size)
        return Address(buffer)

    def constant(self, array: np.ndarray) -> Address:
        contents = array.tobytes()
        return self._constants.setdefault(contents, Address(Buffer(Memory.CONSTANT, len(contents), contents)))

    def allow_in_place(self, operand: Address, result: Address) -> None:
        """Promise that the next phase would also be right if the two were the same memory."""
        if operand.offset == result.offset == 0:
            self.overwritable.append((len(self.phases), operand.buffer, result.buffer))

    def replace(self, old: Buffer, new: Buffer) -> None:
        """In the calls so far."""
        for task in (task for phase in self.phases if old in phase.buffers for task in phase.tasks):
            for index, call in enumerate(task):
                moved = (Address(new, at.offset) if at.buffer is old else at for at in call.addresses)
                task[index] = call._replace(addresses=tuple(moved))

    def count_tasks(self, cycles: float) -> int:
        """How many tasks work of about this many cycles is worth."""
        tasks = int(min(cycles / _LEAST_TASK_CYCLES, (cycles / _DEALING_CYCLES) ** 0.5, self.threads))
        return 2 * tasks if tasks > 1 and cycles >= tasks * _SPARE_TASK_CYCLES else max(tasks, 1)

    def phase(self, tasks: Iterable[Iterable[Call]]) -> None:
        self.phases.append(Phase([list(task) for task in tasks], self.label))

    def share(self, units: int, cycles: float, calls: Callable[[range], Iterable[Call]]) -> None:
        """Add a phase of `units` independent pieces of work, where `calls` does a range of them."""
        self.phase(map(calls, split(range(units), self.count_tasks(cycles))))

    def finish(self, arguments: Sequence[Address], repeating_threads: int = 0) -> Schedule:
        """With `repeating_threads`, that many threads each run the whole schedule on samples of their own."""
        uses = [phase.buffers for phase in self.phases]
        arena, arena_bytes = place_in_arena(uses)
        scratch, scratch_bytes = _place_in_scratch(uses)
        tasks = [task for phase in self.phases for task in phase.tasks]
        kernels = tuple(dict.fromkeys(call.kernel for task in tasks for call in task))
        threads = repeating_threads or min(self.threads, max((len(phase.tasks) for phase in self.phases), default=1))

        phases_at = 8 * len(Header._fields)
        tasks_at = phases_at + 8 * (len(self.phases) + 1)
        kernels_at = tasks_at + 8 * (len(tasks) + 1)
        lengths = (sum(3 + 4 * len(call.addresses) + len(call.sizes) for call in task) for task in tasks)
        starts = list(accumulate((8 * length for length in lengths), initial=kernels_at + 8 * len(kernels)))
        constants = [address.buffer for address in self._constants.values()]
        constant_starts = list(accumulate((aligned(item.size) for item in constants), initial=aligned(starts[-1])))

        workspace, own_arena = len(arguments) + 1, arena_bytes if repeating_threads else 0
        stride = scratch_bytes + own_arena
        places = {at.buffer: (region, 0, at.buffer.size, 0) for region, at in enumerate(arguments, start=1)}
        places |= {buffer: (0, start, 0, 0) for buffer, start in zip(constants, constant_starts, strict=False)}
        places |= {buffer: (workspace, start, 0, stride if own_arena else 0) for buffer, start in arena.items()}
        places |= {buffer: (workspace, arena_bytes + start, 0, stride) for buffer, start in scratch.items()}

        ids = {kernel: kernel_id(kernel) for kernel in kernels}
        words = [*Header(self.samples, threads, len(self.phases), phases_at, tasks_at, len(kernels), kernels_at)]
        words += [*accumulate((len(phase.tasks) for phase in self.phases), initial=0), *starts, *ids.values()]
        for kernel, addresses, sizes in (call for task in tasks for call in task):
            words += ids[kernel], len(addresses), len(sizes)
            for address in addresses:
                region, start, per_sample, per_thread = places[address.buffer]
                words += region, start + address.offset, per_sample, per_thread
            words += sizes
        parts = [np.array(words, np.int64).tobytes(), *(buffer.contents for buffer in constants)]
        encoded = np.frombuffer(b"".join(part.ljust(aligned(len(part)), b"\0") for part in parts), np.uint32)
        workspace_bytes = arena_bytes - own_arena + threads * stride
        return Schedule(aligned_copy(encoded), kernels, workspace_bytes, threads, tuple(p.label for p in self.phases))


def place_in_arena(uses: Sequence[Sequence[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Each buffer, when it is first used, takes the lowest gap that the live ones leave."""
    last_use = {buffer: phase for phase, buffers in enumerate(uses) for buffer in buffers}
    starts: dict[Buffer, int] = {}
    live: list[Buffer] = []
    for phase, buffers in enumerate(uses):
        live = [buffer for buffer in live if last_use[buffer] >= phase]
        for new in (buffer for buffer in buffers if buffer.memory is Memory.ARENA and buffer not in starts):
            start = 0
            for other in sorted(live, key=starts.__getitem__):
                if start + new.size <= starts[other]:
                    break
                start = starts[other] + aligned(other.size)
            starts[new] = start
            live.append(new)
    return starts, max((start + aligned(buffer.size) for buffer, start in starts.items()), default=0)


def _place_in_scratch(uses: Sequence[Sequence[Buffer]]) -> tuple[dict[Buffer, int], int]:
    starts, most = {}, 0
    for buffers in uses:
        end = 0
        for buffer in (buffer for buffer in buffers if buffer.memory is Memory.SCRATCH):
            starts[buffer], end = end, end + aligned(buffer.size)
        most = max(most, end)
    return starts, most


def split(whole: range, parts: int, multiple: int = 1) -> list[range]:
    """At most `parts` ranges of nearly equal length. All but the last are a multiple of `multiple` long."""
    units = -(-len(whole) // multiple)
    parts = max(min(parts, units), 1)
    return [
        whole[start:stop] for start, stop in pairwise(units * part // parts * multiple for part in range(parts + 1))
    ]


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def aligned_empty(size: int) -> np.ndarray:
    """Bytes that start on a cache line."""
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


def aligned_copy(array: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    dtype = dtype or array.dtype
    copy = aligned_empty(array.size * dtype.itemsize).view(dtype).reshape(array.shape)
    np.copyto(copy, array, casting="unsafe")
    return copy
