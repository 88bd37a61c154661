"""A schedule as an object file that stands alone: its microkernels, its constants, and a loop over a table of calls.

A call in the table is its kernel's number, where its sizes are, and its addresses. An address is one word, whose low
bits name a region (the constants, the arena, or a further argument of the function) and whose others are an offset.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from acl_jax.codegen import machine_code
from acl_jax.codegen.arena import plan_arena
from acl_jax.codegen.devices import Device
from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.schedule import ALIGNMENT, Buffer, Call, Memory, Microkernel, Planner, aligned
from acl_jax.core.errors import UnsupportedError

_CONSTANTS, _ARENA = 0, 1
_HELPER_STACK_BYTES = 96  # For the compiler's own routines, such as a float64 product on a microcontroller.
_PUSHED_BYTES = {"q": 16, "d": 8}


@dataclass(frozen=True)
class ObjectFile:
    code: bytes
    text_bytes: int
    constant_bytes: int
    arena_bytes: int
    state_starts: tuple[int, ...]
    state_bytes: int  # At the start of the arena. The rest holds nothing from one run to the next.
    stack_bytes: int
    fullest_label: int | None

    @property
    def flash_bytes(self) -> int:
        return self.text_bytes + self.constant_bytes


def link(
    name: str, device: Device, *, run: Planner, reset: Planner, arguments: Sequence[Buffer], state: Sequence[Buffer]
) -> ObjectFile:
    """Defines `NAME_run(arena, *arguments)` and `NAME_reset(arena)`. The `state` stays in the arena between calls."""
    alignment = max(device.isa.vector_bytes, 8)
    *state_starts, state_bytes = np.cumsum([0, *(aligned(buffer.size, alignment) for buffer in state)]).tolist()
    arena = plan_arena(run, alignment)
    places = {buffer: (_ARENA, start) for buffer, start in zip(state, state_starts, strict=True)}
    places |= {buffer: (_ARENA, state_bytes + start) for buffer, start in arena.starts.items()}
    places |= {buffer: (region, 0) for region, buffer in enumerate(arguments, start=_ARENA + 1)}
    entries = {f"{name}_reset": (reset, 1), f"{name}_run": (run, 1 + len(arguments))}
    module = _Writer(name, device, places, alignment, len(arguments)).write(entries)

    code, assembly = (
        machine_code.compile_module(module, device.isa, device.triple, device.cpu, assembly=as_text)
        for as_text in (False, True)
    )
    if device.isa.is_small:  # Newlib lacks this section, and the linker warns if only some objects have it.
        code = b".note.unread\0\0\0".join(code.rsplit(b".note.GNU-stack", 1))
    sections = [
        (s.is_text(), s.name() or b"", s.size()) for s in machine_code.llvm().ObjectFileRef.from_data(code).sections()
    ]
    frames = _frame_sizes(assembly)
    return ObjectFile(
        code,
        text_bytes=sum(size for is_text, _, size in sections if is_text),
        constant_bytes=sum(size for _, title, size in sections if re.match(rb"\.rodata|__const|__literal", title)),
        arena_bytes=aligned(max(state_bytes + arena.size, 1), ALIGNMENT),
        state_starts=tuple(state_starts),
        state_bytes=state_bytes,
        stack_bytes=max(frames[-2:]) + max(frames[:-2], default=0) + _HELPER_STACK_BYTES,
        fullest_label=None if arena.fullest_phase is None else run.phases[arena.fullest_phase].label,
    )


class _Writer:
    def __init__(
        self, name: str, device: Device, places: Mapping[Buffer, tuple[int, int]], alignment: int, arguments: int
    ) -> None:
        self._name, self._device, self._places, self._alignment = name, device, places, alignment
        self._b = Builder(device.isa.word, "noinline noredzone")
        self._word, self._region_bits = self._b.word.itemsize, (_ARENA + arguments).bit_length()
        self._constants, self._constant_starts = bytearray(), dict[bytes, int]()
        self._kernels: dict[Microkernel, tuple[str, dict[int, int]]] = {}

    def write(self, entries: Mapping[str, tuple[Planner, int]]) -> Builder:
        """`entries` has each public function's schedule and number of arguments."""
        calls = {
            entry: [call for phase in plan.phases for task in phase.tasks for call in task]
            for entry, (plan, _) in entries.items()
        }
        self._define_kernels([call for some in calls.values() for call in some])
        tables = {entry: self._table(some) for entry, some in calls.items()}
        for entry, (_, arity) in entries.items():
            with self._b.function(entry, arity) as arguments:
                if calls[entry]:
                    constants = self._b.read_only(f"{self._name}_constants", bytes(self._constants), self._alignment)
                    self._make_calls([constants, *arguments], calls[entry], tables[entry])
        return self._b

    def _define_kernels(self, calls: Sequence[Call]) -> None:
        """A size that all of a kernel's calls agree on becomes a constant in its code."""
        sizes = defaultdict(list)
        for call in calls:
            sizes[call.kernel].append(call.sizes)
        for kernel, rows in sizes.items():
            self._words([size for row in rows for size in row])
            known = {index: int(row[0]) for index, row in enumerate(zip(*rows, strict=True)) if len(set(row)) == 1}
            symbol = f"{self._name}_{type(kernel).__name__}_{len(self._kernels)}"
            kernel.define(self._b, symbol, known)
            self._kernels[kernel] = symbol, known

    def _table(self, calls: Sequence[Call]) -> range:
        """Where it is among the constants."""
        words, numbers = list[int](), {kernel: number for number, kernel in enumerate(self._kernels)}
        for kernel, addresses, sizes in calls:
            _, known = self._kernels[kernel]
            given = self._words([size for index, size in enumerate(sizes) if index not in known])
            words += numbers[kernel] << 8 | len(addresses), self._store(given, self._word)
            for at in addresses:
                is_constant = at.buffer.memory is Memory.CONSTANT
                region, start = (
                    (_CONSTANTS, self._store(at.buffer.contents, self._alignment))
                    if is_constant
                    else self._places[at.buffer]
                )
                words.append((start + int(at.offset)) << self._region_bits | region)
        start = self._store(self._words(words), self._word)
        return range(start, start + len(words) * self._word)

    def _words(self, numbers: Sequence[int]) -> bytes:
        words = np.array(numbers, np.int64)
        if (words.astype(self._b.word) != words).any():
            raise UnsupportedError(f"the model is too large for the 32-bit addresses of {self._device.name}")
        return words.astype(self._b.word).tobytes()

    def _store(self, contents: bytes, alignment: int) -> int:
        start = self._constant_starts.get(contents)
        if start is None or start % alignment:
            start = self._constant_starts[contents] = aligned(len(self._constants), alignment)
            self._constants += bytes(start - len(self._constants)) + contents
        return start

    def _make_calls(self, bases: Sequence[Value], calls: Sequence[Call], table: range) -> None:
        b, word, constants = self._b, self._word, bases[_CONSTANTS]
        regions, addresses = b.stack(word * len(bases)), b.stack(word * max(len(call.addresses) for call in calls))
        for region, base in enumerate(bases):
            b.store(regions, base, at=word * region)
        used, call = {call.kernel for call in calls}, b.variable(constants + table.start)
        with b.forever() as leave_if:
            head, sizes = b.load(call.get()), constants + b.load(call.get(), at=word)
            call.add(2 * word)
            with b.loop(0, (head & 255) * word, word) as at:
                address = b.load(call.get())
                base = b.load(regions, at=(address & (1 << self._region_bits) - 1) * word)
                b.store(addresses, base + (address >> self._region_bits), at=at)
                call.add(word)
            number = head >> 8
            for index, (kernel, (symbol, _)) in enumerate(self._kernels.items()):
                if kernel in used:
                    with b.when(number.equals(index)):
                        b.call(symbol, addresses, sizes)
            leave_if(call.get().equals(constants + table.stop))


def _frame_sizes(assembly: str) -> list[int]:
    """For each function, the sum of all that lowers or aligns the stack pointer, and 16 for a return address."""
    sizes = []
    for function in re.findall(r"-- Begin function.*?-- End function|^\w+:.*?^\.Lfunc_end", assembly, re.S | re.M):
        lists = re.findall(r"^\tv?push(?:\.w)?\t\{(.*)\}", function, re.M)
        size = sum(_PUSHED_BYTES.get(register[0], 4) for names in lists for register in names.split(", "))
        size += sum(
            int(n) << 12 * bool(shift) for n, shift in re.findall(r"\tsub\S*\t(?:sp|\w+, sp), #(\d+)(, lsl)?", function)
        )
        size += sum(map(int, re.findall(r"\[sp, #-(\d+)\]!", function)))
        size += sum(map(int, re.findall(r"\t(?:sub|and)q\t\$-?(\d+), %rsp", function)))
        sizes.append(size + 8 * function.count("\tpushq\t") + 16)
    return sizes
