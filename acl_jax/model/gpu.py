"""Calling a program on a GPU from outside any trace: parts that fit its memory, copied in while it computes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.model.program import Program

# Of working memory, for each element of a program's largest tensor. The plain forms keep int32 and im2col temporaries.
_BYTES_AN_ELEMENT = 64
# Parts that stay in the CPU's cache while they are staged go three times as fast as large ones.
_TRANSFER_BYTES = 2**24
_PARTS_IN_FLIGHT = 8


def _power_of_two_within(limit: int) -> int:
    return 1 << max(limit.bit_length() - 1, 0)


def memory_bytes() -> int:
    """What JAX may allocate on the default device."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**33)


class GpuRunner:
    def __init__(self, program: Program) -> None:
        self._program = program
        # The weights are constants of the executable, so a call passes only its inputs.
        self._executable = jax.jit(partial(program.outputs, program.weights))
        self._most_samples = _power_of_two_within(memory_bytes() // (_BYTES_AN_ELEMENT * program.largest_tensor))

    def __call__(self, inputs: Sequence[Any]) -> tuple[jax.Array, ...]:
        samples = self._program.count_samples(inputs)
        size = self._most_samples
        if samples > 1 and (host_bytes := sum(x.nbytes for x in inputs if isinstance(x, np.ndarray))):
            size = min(size, _power_of_two_within(_TRANSFER_BYTES * samples // host_bytes))
        if samples <= size:
            return self._executable(*inputs)
        results: list[tuple[jax.Array, ...]] = []
        for next_sample in range(0, samples, size):
            start = min(next_sample, samples - size)  # The last part overlaps, so that one executable serves them all.
            results.append(self._executable(*jax.device_put([x[start : start + size] for x in inputs])))
            if len(results) > _PARTS_IN_FLIGHT:  # Or inputs would pile up on a device that is slower than the bus.
                jax.block_until_ready(results[-_PARTS_IN_FLIGHT - 1])
        return tuple(_join(parts, samples, size) for parts in zip(*results, strict=True))


@partial(jax.jit, static_argnums=(1, 2))
def _join(parts: Sequence[jax.Array], samples: int, size: int) -> jax.Array:
    *whole, last = map(jnp.atleast_1d, parts)
    repeated_rows = -samples % size * (len(last) // size)
    return jnp.concatenate([*whole, last[repeated_rows:]])
