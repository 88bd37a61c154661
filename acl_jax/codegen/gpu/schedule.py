"""A schedule: kernels to launch in order, as plain data, with the tensors between them in one workspace."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from acl_jax.codegen.gpu.ptx import Kernel
from acl_jax.codegen.schedule import Buffer, Memory, place_in_arena

_ALIGNMENT = 256  # As XLA aligns its own buffers. Rows of a tensor then begin on cache lines where they can.


class Launch(NamedTuple):
    """Each of the kernel's pointers is a region and an offset. The regions are arguments, results and the workspace."""

    kernel: Kernel
    pointers: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Schedule:
    launches: tuple[Launch, ...]
    workspace_bytes: int

    @classmethod
    def of(
        cls, argument_bytes: Sequence[int], steps: Sequence[tuple[Kernel, Sequence[int]]], results: Sequence[int]
    ) -> Self:
        """The arguments and then the steps' outputs are numbered in turn. A step is a kernel and what it reads."""
        sizes = [*argument_bytes, *(kernel.output_bytes for kernel, _ in steps)]
        for kernel, reads in steps:
            if (given := tuple(sizes[value] for value in reads)) != kernel.input_bytes:  # The code trusts them.
                raise TypeError(f"a generated kernel takes arrays of {kernel.input_bytes} bytes, got {given}")
        pointed = [(*reads, output) for output, (_, reads) in enumerate(steps, start=len(argument_bytes))]
        places = {value: (region, 0) for region, value in enumerate([*range(len(argument_bytes)), *results])}
        workspace = len(places)
        inner = {v: Buffer(Memory.ARENA, size + -size % _ALIGNMENT) for v, size in enumerate(sizes) if v not in places}
        starts, workspace_bytes = place_in_arena([[inner[v] for v in values if v in inner] for values in pointed])
        places |= {value: (workspace, starts[buffer]) for value, buffer in inner.items()}
        pointers = [tuple(places[value] for value in values) for values in pointed]
        return cls(tuple(map(Launch, (kernel for kernel, _ in steps), pointers)), workspace_bytes)

    @cached_property
    def key(self) -> int:
        """A positive int64 that means the same schedule in every process."""
        return int.from_bytes(hashlib.sha256(repr(self).encode()).digest()[:8]) >> 1
