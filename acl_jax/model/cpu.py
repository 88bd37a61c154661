"""Calling a program on a CPU from outside any trace."""

import operator
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.dtypes import canonicalize_dtype
from jax.sharding import make_single_device_sharding
from jaxlib import xla_client

from acl_jax.codegen.function import BoundFunction
from acl_jax.core.layout import joined_shape
from acl_jax.core.tensor import Array, settled
from acl_jax.model.program import Program

Runner = Callable[[Sequence[Array]], tuple[jax.Array, ...]]

# Tiles come in few sizes, since each size is a compilation.
_TILE_SIZES = (1, 4, 16, 64, 256)
_ELEMENTS_IN_CACHE = 3 * 2**18

# Handing a NumPy array to a CPU client is not a transfer that the caller's guard is meant to stop.
within_the_host = partial(jax.transfer_guard_host_to_device, "allow")


def cpu_runner(program: Program) -> Runner:
    return GeneratedRunner(program) if program.is_one_segment else TiledRunner(program)


def tile_size(program: Program) -> int | None:
    """How many samples JAX's own code should run at a time; None if there is none, as generated code has its own tiles.

    That is what fits in the cache, or four if the weights are the larger load, or one for each generated thread.
    """
    if program.is_one_segment:
        return None
    elements, threads = max(program.largest_tensor, 1), program.target.threads if program.segments else 1
    fitting = _largest_tile(max(_ELEMENTS_IN_CACHE // elements, min(4, program.weight_bytes // (2 * elements))))
    return max(fitting, _largest_tile(4 * threads - 1))


class GeneratedRunner:
    """A program that is all generated kernels needs no tracing or compiling by JAX, for any batch size."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.for_samples = lru_cache(256)(self._bind)

    def __call__(self, inputs: Sequence[Array]) -> tuple[jax.Array, ...]:
        return self.for_samples(self._program.count_samples(inputs))(inputs)

    def in_place(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Callable[[], object]:
        """A call on one sample in these arrays. An output may be an input's array, as state is."""
        (segment,), graph = self._program.segments, self._program.graph
        given, wanted = dict(zip(graph.inputs, inputs, strict=True)), dict(zip(graph.outputs, outputs, strict=True))
        written = {}
        for tensor, (shape, dtype) in zip(segment.outputs, segment.function.outputs, strict=True):
            is_direct = wanted[tensor].dtype == dtype and not any(wanted[tensor] is x for x in inputs)
            written[tensor] = wanted[tensor] if is_direct else np.empty(shape, dtype)
        call = self._function(1).in_place([given[tensor] for tensor in segment.inputs], list(written.values()))
        copies = [(y, written[t]) for t, y in zip(graph.outputs, outputs, strict=True) if y is not written[t]]

        def call_and_copy() -> None:
            call()
            for target, source in copies:
                target[...] = source

        return call_and_copy if copies else call

    def _function(self, samples: int) -> BoundFunction:
        (segment,), weights = self._program.segments, self._program.weights
        return segment.function.bind(segment.weights(weights["constants"], weights["packed"]), samples)

    def _bind(self, samples: int) -> Runner:
        (segment,), graph, function = self._program.segments, self._program.graph, self._function(samples)
        sources = [graph.inputs.index(tensor) for tensor in segment.inputs]
        results = [segment.outputs.index(tensor) for tensor in graph.outputs]
        infos = [graph.tensors[tensor] for tensor in graph.outputs]
        adopters = [_adopter(joined_shape(info.shape, samples), info.dtype) for info in infos]
        if (segment.inputs, segment.outputs) == ([*graph.inputs], [*graph.outputs]):
            return lambda inputs: tuple(map(operator.call, adopters, function(inputs)))

        def run(inputs: Sequence[Array]) -> tuple[jax.Array, ...]:
            outputs = function([inputs[index] for index in sources])
            return tuple(adopt(outputs[index]) for adopt, index in zip(adopters, results, strict=True))

        return run


class TiledRunner:
    """Any other program is compiled for a few sizes of tile, and a batch goes through in those."""

    def __init__(self, program: Program) -> None:
        self._program, self._tile = program, tile_size(program) or 1
        self._executable = jax.jit(partial(program.outputs, program.weights), compiler_options=_compiler_options())

    def __call__(self, inputs: Sequence[Array]) -> tuple[jax.Array, ...]:
        samples = self._program.count_samples(inputs)
        if samples <= 1:
            return settled(self._executable(*inputs), inputs)
        size, hosts = _largest_tile(min(self._tile, samples)), [np.asarray(x) for x in inputs]
        starts = [min(start, samples - size) for start in range(0, samples, size)]  # The last tile steps back.
        infos = [self._program.graph.tensors[tensor] for tensor in self._program.graph.outputs]
        outputs = [np.empty((samples, *info.shape), canonicalize_dtype(info.dtype)) for info in infos]
        with within_the_host():
            for start in starts:
                results = self._executable(*self._program.part(hosts, start, size))
                for output, part in zip(outputs, results, strict=True):
                    output[start : start + size] = np.asarray(part).reshape(size, *output.shape[1:])
            return tuple(jax.device_put(y.reshape(joined_shape(y.shape[1:], samples)), may_alias=True) for y in outputs)


def _adopter(shape: tuple[int, ...], dtype: np.dtype) -> Callable[[np.ndarray], jax.Array]:
    """`jax.device_put` for results of this type. Its checks outlast a small model, so jaxlib is asked first."""

    def carefully(array: np.ndarray) -> jax.Array:
        with within_the_host():
            return jax.device_put(array.astype(canonicalize_dtype(dtype), copy=False), may_alias=True)

    devices = jax.local_devices()[:1]
    aval, sharding = jax.core.ShapedArray(shape, dtype), make_single_device_sharding(devices[0])

    def adopt(array: np.ndarray) -> jax.Array:
        if jax.default_device.value is None:
            try:
                return xla_client.batched_device_put(aval, sharding, [array], devices, False, enable_x64=True)
            except (AttributeError, TypeError, jax.errors.JaxRuntimeError):  # Another jaxlib, or a transfer guard.
                pass
        return carefully(array)

    return carefully if dtype == np.int64 else adopt


def _largest_tile(limit: int) -> int:
    return max((size for size in _TILE_SIZES if size <= limit), default=1)


@cache
def _compiler_options() -> dict[str, Any]:
    # That pass would drop our barriers before fusion, as JAX 0.10 does.
    options: dict[str, Any] = {
        "xla_disable_hlo_passes": "cse_barrier_expander",
        "xla_cpu_prefer_vector_width": 512,
    }
    try:
        jax.jit(lambda: ()).lower().compile(options)
    except jax.errors.JaxRuntimeError:  # They are only for speed, and a later XLA may not know them.
        return {}
    return options
