"""Calling a program on a GPU from outside any trace: parts that fit its memory, copied in while it computes."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.codegen.machine import count_cores
from acl_jax.core.tensor import Array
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
        self._executable = jax.jit(partial(program.outputs, program.weights), compiler_options=_compiler_options())
        self._most_samples = _power_of_two_within(memory_bytes() // (_BYTES_AN_ELEMENT * program.largest_tensor))

    def __call__(self, inputs: Sequence[Array]) -> tuple[jax.Array, ...]:
        samples = self._program.count_samples(inputs)
        size = self._most_samples
        if samples > 1 and (host_bytes := sum(x.nbytes for x in inputs if isinstance(x, np.ndarray))):
            size = min(size, _power_of_two_within(_TRANSFER_BYTES * samples // host_bytes))
        if samples <= size:
            return self._executable(*inputs)
        starts = range(0, samples, size)
        x64, device = jax.enable_x64.value, jax.default_device.value  # These settings may be local to this thread.

        def run_part(start: int) -> tuple[jax.Array, ...]:
            first = min(start, samples - size)  # The last part overlaps, so that one executable serves them all.
            with jax.enable_x64(x64), jax.default_device(device):
                part = jax.device_put(self._program.part(inputs, first, size))
                # Without the waits, inputs would pile up on a device that is slower than the bus.
                return jax.block_until_ready(self._executable(*jax.block_until_ready(part)))

        # The first part goes alone, or each thread might compile.
        results = [run_part(0), *_senders().map(run_part, starts[1:])]
        return tuple(_join(parts, samples, size) for parts in zip(*results, strict=True))


def _compiler_options() -> dict[str, int]:
    """XLA counts a whole schedule as one launch, which it would not think worth a CUDA graph."""
    return {"xla_gpu_graph_min_graph_size": 1}


@cache
def _senders() -> ThreadPoolExecutor:
    """A launch waits for its own input's copy, so a single thread would keep the bus and the GPU idle in turn."""
    return ThreadPoolExecutor(min(_PARTS_IN_FLIGHT, count_cores()), thread_name_prefix="acl_jax")


@partial(jax.jit, static_argnums=(1, 2))
def _join(parts: Sequence[jax.Array], samples: int, size: int) -> jax.Array:
    *whole, last = map(jnp.atleast_1d, parts)
    repeated_rows = -samples % size * (len(last) // size)
    return jnp.concatenate([*whole, last[repeated_rows:]])
