"""Calling a program on a CPU from outside any trace: cache-sized tiles of the batch, and a thread for each core."""

import math
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.dtypes import canonicalize_dtype
from jax.sharding import make_single_device_sharding

from acl_jax.core.host import count_cores
from acl_jax.graph.costs import multiply_accumulates
from acl_jax.graph.ir import Graph
from acl_jax.model.crew import Crew, Executable, lone_device, within_the_host
from acl_jax.model.program import Program

# Tiles come in few sizes, since each size is a compilation.
_TILE_SIZES = (1, 4, 16, 64, 256)
_ELEMENTS_IN_CACHE = 3 * 2**18
# A pinned thread's copy of a program takes about six times its weights, so beyond this many in all they share one.
_MOST_COPIED_BYTES = 2**27
# Below these, waking a second core costs a single sample more than it gains.
_ELEMENTS_WORTH_SPLITTING, _MULTIPLY_ADDS_WORTH_SPLITTING = 2**17, 2**25
# JAX adopts a host buffer that is aligned like its own. A large one that is not is copied, and run, by another thread.
_ALIGNMENT, _LARGE_BYTES = 64, 100_000


def tile_size(program: Program) -> int:
    """How many samples to run at a time: what fits in the cache, or four if the weights are the larger load."""
    elements = max(program.largest_tensor, 1)
    return _largest_tile(max(_ELEMENTS_IN_CACHE // elements, min(4, program.weight_bytes // (2 * elements))))


def compiled_for_cpu(function: Executable, *, one_core: bool, **options: Any) -> jax.stages.Wrapped:
    return jax.jit(function, compiler_options=_compiler_options(one_core), **options)


class CpuRunner:
    """XLA shares one large sample among the cores. A small one stays on the caller's thread. A batch goes in tiles."""

    def __init__(self, program: Program, function: Executable) -> None:
        self._program, self._function = program, function
        self._tile = tile_size(program)
        one_core = program.largest_tensor < _ELEMENTS_WORTH_SPLITTING
        self._device = lone_device() if one_core and _has_little_work(program.graph) else None
        placement = {"in_shardings": make_single_device_sharding(self._device)} if self._device else {}
        self._for_one_sample = compiled_for_cpu(function, one_core=one_core, **placement)
        self._crews: dict[tuple[int, bool, bool], Crew] = {}
        self._compiling = threading.Lock()

    def __call__(self, inputs: Sequence[Any]) -> tuple[jax.Array, ...]:
        samples = self._program.count_samples(inputs)
        if samples <= 1 and self._device:
            with within_the_host():
                results = self._for_one_sample(*(_aligned(np.asarray(x)) for x in inputs))
                return _on_jax_device(*map(np.asarray, results))
        if samples <= 1:
            return self._for_one_sample(*inputs)
        # Two tiles for each core, at least, keep the last one from being much of the wait.
        size = _largest_tile(min(self._tile, samples // (2 * count_cores())))
        hosts, graph = [np.asarray(x) for x in inputs], self._program.graph
        infos = (graph.tensors[tensor] for tensor in graph.outputs)
        outputs = [_empty((samples, *info.shape), canonicalize_dtype(info.dtype)) for info in infos]

        def run_tile(executable: Executable, start: int) -> None:
            with within_the_host():
                results = executable(*(_aligned(_filled(x[start : start + size], size)) for x in hosts))
            for output, result in zip(outputs, results, strict=True):
                output[start : start + size] = np.asarray(result).reshape(size, *output.shape[1:])[: samples - start]

        self._crew(samples, size, hosts).share_out(run_tile, range(0, samples, size))
        return tuple(jax.device_put(_joined(output), may_alias=True) for output in outputs)

    def _crew(self, samples: int, size: int, inputs: Sequence[np.ndarray]) -> Crew:
        key = size, samples >= count_cores(), jax.enable_x64.value
        with self._compiling:
            if key not in self._crews:
                tiles = [jax.ShapeDtypeStruct((size, *x.shape[1:]), canonicalize_dtype(x.dtype)) for x in inputs]
                self._crews[key] = self._new_crew(samples, tiles)
            return self._crews[key]

    def _new_crew(self, samples: int, tiles: Sequence[jax.ShapeDtypeStruct]) -> Crew:
        if samples < count_cores():  # With cores to spare, XLA may as well share out each sample.
            return Crew.loose(self._for_one_sample.lower(*tiles).compile())
        function = compiled_for_cpu(self._function, one_core=True)
        if self._program.weight_bytes * count_cores() > _MOST_COPIED_BYTES:
            return Crew.loose(function.lower(*tiles).compile())
        return Crew.pinned(function, tiles)


def _has_little_work(graph: Graph) -> bool:
    return sum(multiply_accumulates(node, graph) for node in graph.nodes) < _MULTIPLY_ADDS_WORTH_SPLITTING


@jax.jit
def _on_jax_device(*arrays: Any) -> tuple[jax.Array, ...]:
    """As `device_put`, in a tenth of its time."""
    return arrays


def _largest_tile(limit: int) -> int:
    return max((size for size in _TILE_SIZES if size <= limit), default=1)


def _filled(tile: np.ndarray, size: int) -> np.ndarray:
    return tile if len(tile) == size else np.resize(tile, (size, *tile.shape[1:]))


def _aligned(array: np.ndarray) -> np.ndarray:
    if array.nbytes < _LARGE_BYTES or (array.flags.c_contiguous and array.ctypes.data % _ALIGNMENT == 0):
        return array
    copy = _empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def _empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    length = math.prod(shape) * dtype.itemsize
    memory = np.empty(length + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + length].view(dtype).reshape(shape)


def _joined(stacked: np.ndarray) -> np.ndarray:
    return stacked.reshape(math.prod(stacked.shape[:2]), *stacked.shape[2:])


@cache
def _compiler_options(one_core: bool) -> dict[str, Any]:
    # The first pass would drop our barriers before fusion, as JAX 0.10 does.
    skipped_passes = ["cse_barrier_expander", *(["cpu-parallel-task-assigner"] if one_core else [])]
    options: dict[str, Any] = {"xla_disable_hlo_passes": ",".join(skipped_passes), "xla_cpu_prefer_vector_width": 512}
    if one_core:
        options |= {"xla_cpu_multi_thread_eigen": False, "xla_cpu_enable_concurrency_optimized_scheduler": False}
    try:
        jax.jit(lambda: ()).lower().compile(options)
    except jax.errors.JaxRuntimeError:  # They are only for speed, and a later XLA may not know them.
        return {}
    return options
