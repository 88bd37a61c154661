"""Calling a program on a CPU from outside any trace: cache-sized tiles of the batch, and a thread for each core."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

from acl_jax.model.program import Program

# Tiles come in few sizes, since each size is a compilation.
_TILE_SIZES = (1, 4, 16, 64, 256)
_ELEMENTS_IN_CACHE = 2**18


def tile_size(program: Program) -> int:
    """The most samples whose activations stay in a core's cache."""
    return max(size for size in _TILE_SIZES if size == 1 or size * program.largest_tensor <= _ELEMENTS_IN_CACHE)


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class CpuRunner:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._tile = tile_size(program)
        # The weights are constants of the executable, so a call passes only its inputs.
        self._executable = jax.jit(partial(program.outputs, program.weights))

    def __call__(self, inputs: Sequence[Any]) -> tuple[jax.Array, ...]:
        samples = self._program.count_samples(inputs)
        if samples <= self._tile and samples in (0, *_TILE_SIZES):
            return self._executable(*inputs)
        hosts = [np.asarray(x) for x in inputs]
        x64 = jax.enable_x64.value

        def run(start: int) -> list[np.ndarray]:
            with jax.enable_x64(x64):  # The caller's setting may be local to its thread.
                return self._run_tile([x[start : start + self._tile] for x in hosts])

        with ThreadPoolExecutor(count_cores()) as threads:
            tiles = list(threads.map(run, range(0, samples, self._tile)))
        return tuple(jax.device_put(np.concatenate(parts)) for parts in zip(*tiles, strict=True))

    def _run_tile(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        samples = len(inputs[0])
        size = min(size for size in _TILE_SIZES if size >= samples)
        filled = [x if size == samples else np.resize(x, (size, *x.shape[1:])) for x in inputs]
        outputs = [np.atleast_1d(y) for y in self._executable(*filled)]
        return [y[: len(y) // size * samples] for y in outputs]
