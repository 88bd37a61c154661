"""A generated function of a batch, to call under JAX's transformations or straight from NumPy."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.codegen import ffi
from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.runtime import MAX_THREADS, Runtime
from acl_jax.codegen.schedule import ALIGNMENT, Address, Buffer, Memory, Planner, Schedule, aligned_empty
from acl_jax.core.host import Target

_TILE_BYTES = 2**18  # The workspace of the samples that a thread takes at once should stay in its cache.
_LEAST_BALANCE = 0.85  # Threads take whole samples if that keeps them this busy.

# Adds phases to the planner, given the addresses of the inputs, the weights and the outputs.
Describe = Callable[[Planner, Sequence[Address], Sequence[Address], Sequence[Address]], None]


class Type(NamedTuple):
    """Of one sample's input or output, or of packed weights."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Function:
    """Inputs and outputs have a first axis of any length, which counts samples. All samples share the weights."""

    def __init__(
        self, describe: Describe, target: Target, *, inputs: Sequence[Type], weights: Sequence[Type],
        outputs: Sequence[Type],
    ) -> None:  # fmt: skip
        self._describe, self.isa, self._threads = describe, ISAS[str(target.isa)], min(target.threads, MAX_THREADS)
        self.inputs, self.weights, self.outputs = inputs, weights, outputs
        self._build = lru_cache(16)(self._build_schedule)
        self.schedule = lru_cache(256)(self._choose_schedule)

    def __call__(self, inputs: Sequence[jax.Array], weights: Sequence[jax.Array]) -> list[jax.Array]:
        """As one FFI call. It has no derivative."""

        @jax.custom_batching.custom_vmap
        def call(inputs: list[jax.Array], weights: list[jax.Array]) -> list[jax.Array]:
            samples = self._count_samples(inputs, weights)
            results = [jax.ShapeDtypeStruct((samples, *shape), dtype) for shape, dtype in self.outputs]
            if not samples:
                return [jnp.zeros(result.shape, result.dtype) for result in results]
            schedule = self.schedule(samples)
            workspace = jax.ShapeDtypeStruct((schedule.workspace_bytes // ALIGNMENT + 1, ALIGNMENT), np.uint8)
            handler = jax.ffi.ffi_call(_handler_name(), [*results, workspace])
            return list(handler(schedule.words, *inputs, *weights)[:-1])

        @call.def_vmap
        def mapped(size: int, batched: list, inputs: list, weights: list) -> tuple[list[jax.Array], list[bool]]:
            inputs_vary, weights_vary = batched
            inputs = [x if varies else lax.broadcast(x, [size]) for x, varies in zip(inputs, inputs_vary, strict=True)]
            if any(weights_vary):

                def one(index: jax.Array) -> list[jax.Array]:
                    own = [w[index] if varies else w for w, varies in zip(weights, weights_vary, strict=True)]
                    return call([x[index] for x in inputs], own)

                return lax.map(one, jnp.arange(size)), [True] * len(self.outputs)
            results = call([lax.collapse(x, 0, 2) for x in inputs], weights)
            return [y.reshape(*inputs[0].shape[:2], *y.shape[1:]) for y in results], [True] * len(results)

        return call(list(inputs), list(weights))

    def bind(self, weights: Sequence[np.ndarray]) -> "BoundFunction":
        self._count_samples((), weights)
        return BoundFunction(self, weights)

    def _count_samples(self, inputs: Sequence[jax.Array], weights: Sequence[jax.Array | np.ndarray]) -> int:
        """The code trusts these types, so they are checked."""
        samples = inputs[0].shape[0] if inputs else 0
        expected = [Type((samples, *shape), dtype) for shape, dtype in self.inputs[: len(inputs)]] + list(self.weights)
        for array, wanted in zip((*inputs, *weights), expected, strict=True):
            if (array.shape, array.dtype) != wanted:
                raise TypeError(f"a generated kernel takes {wanted.dtype}{list(wanted.shape)}, got {jax.typeof(array)}")
        return samples

    def _choose_schedule(self, samples: int) -> Schedule:
        threads = self._threads
        if samples == 1 or samples < _LEAST_BALANCE * (samples + -samples % threads):
            return self._build(samples, False)
        sample_bytes = self._build(1, True).workspace_bytes + sum(item.size for item in (*self.inputs, *self.outputs))
        # Large weights are worth sharing among a few samples, even if those leave the cache.
        fitting = max(_TILE_BYTES, sum(item.size for item in self.weights) // 4) // sample_bytes
        tile = 1 << max(min(fitting, samples // threads), 1).bit_length() - 1
        while tile > 1 and samples < _LEAST_BALANCE * (samples + -samples % (threads * tile)):
            tile //= 2
        return self._build(tile, True)

    def plan(self, plan: Planner) -> list[Address]:
        """Add the function's phases, and give the addresses of its inputs, its weights and its outputs."""
        inputs, weights, outputs = (
            [Address(Buffer(Memory.ARGUMENT, item.size * per_sample)) for item in types]
            for types, per_sample in ((self.inputs, True), (self.weights, False), (self.outputs, True))
        )
        self._describe(plan, inputs, weights, outputs)
        return [*inputs, *weights, *outputs]

    def _build_schedule(self, samples: int, repeats: bool) -> Schedule:
        plan = Planner(self.isa, samples, 1 if repeats else self._threads)
        schedule = plan.finish(self.plan(plan), self._threads if repeats else 0)
        _runtime().prepare(schedule)
        return schedule


class BoundFunction:
    """A function with its weights, which runs on NumPy arrays with no help from XLA."""

    def __init__(self, function: Function, weights: Sequence[np.ndarray]) -> None:
        self._function, self._weights = function, [np.ascontiguousarray(array) for array in weights]
        self._run = _runtime().run
        self._frames = threading.local()

    def __call__(self, inputs: Sequence[np.ndarray], samples: int) -> list[np.ndarray]:
        """The outputs' bytes have the samples in turn, and so must the inputs', whatever their shapes."""
        outputs, (regions, phases, _inputs) = self._set_up(inputs, samples)
        self._run(regions, samples, 0, phases)
        return outputs

    def profile(self, inputs: Sequence[np.ndarray], calls: int) -> Counter[int]:
        """The seconds that one sample spends in the phases of each label, as the median of this many calls."""
        _outputs, (regions, phases, _inputs) = self._set_up(inputs, 1)
        marks = np.empty((calls, phases + 1))
        for call_marks in marks:
            for phase in range(phases):
                call_marks[phase] = time.perf_counter()
                self._run(regions, 1, phase, phase + 1)
            call_marks[phases] = time.perf_counter()
        totals: Counter[int] = Counter()
        for label, seconds in zip(self._function.schedule(1).labels, np.median(np.diff(marks), 0), strict=True):
            totals[label] += seconds
        return totals

    def _set_up(self, inputs: Sequence[np.ndarray], samples: int) -> tuple[list[np.ndarray], tuple]:
        function = self._function
        schedule = function.schedule(samples)
        frame = getattr(self._frames, "frame", None)
        if frame is None or frame.schedule is not schedule:
            frame = self._frames.frame = _Frame(schedule, len(inputs), self._weights, len(function.outputs))
        arrays = [np.ascontiguousarray(x, item.dtype) for x, item in zip(inputs, function.inputs, strict=True)]
        for index, (array, item) in enumerate(zip(arrays, function.inputs, strict=True)):
            if array.nbytes != samples * item.size:
                raise TypeError(f"input {index} must have {samples} samples of {item.size} bytes, got {array.shape}")
            frame.regions[1 + index] = array.ctypes.data
        outputs = [np.empty((samples, *shape), dtype) for shape, dtype in function.outputs]
        for index, array in enumerate(outputs, start=-1 - len(outputs)):
            frame.regions[index] = array.ctypes.data
        return outputs, (frame.address, len(schedule.labels), arrays)


class _Frame:
    """What a thread keeps from one call to the next: its workspace, and the addresses that do not change."""

    def __init__(self, schedule: Schedule, inputs: int, weights: Sequence[np.ndarray], outputs: int) -> None:
        self.schedule, self._workspace = schedule, aligned_empty(schedule.workspace_bytes)
        arrays = [schedule.words, *[None] * inputs, *weights, *[None] * outputs, self._workspace]
        self.regions = np.array([0 if array is None else array.ctypes.data for array in arrays], np.int64)
        self.address = self.regions.ctypes.data


_starting = threading.RLock()


def _runtime() -> Runtime:
    with _starting:
        return _start_runtime()


def _handler_name() -> str:
    with _starting:
        return _register_handler()


@cache
def _start_runtime() -> Runtime:
    return Runtime()


@cache
def _register_handler() -> str:
    _runtime()
    return ffi.register()
