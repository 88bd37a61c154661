"""A generated function of a batch, to call under JAX's transformations or straight from NumPy."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from operator import attrgetter
from timeit import timeit
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from acl_jax.codegen import ffi
from acl_jax.codegen.batching import over_samples
from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.runtime import MAX_THREADS, Runtime
from acl_jax.codegen.schedule import ALIGNMENT, Address, Buffer, Memory, Planner, Schedule, aligned_empty
from acl_jax.core.layout import joined_shape
from acl_jax.core.target import Target

_TILE_BYTES = 2**18  # The workspace of the samples that a thread takes at once should stay in its cache.
_LEAST_BALANCE = 0.85  # Threads take whole samples if that keeps them this busy.

# Asking for each array's address would cost more than a small model, so the code reads them as C extensions do.
_TUPLE_ITEMS, _ARRAY_DATA = tuple.__basicsize__, object.__basicsize__
_nbytes = attrgetter("nbytes")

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
        return over_samples(self._call)(list(inputs), list(weights))

    def _call(self, inputs: list[jax.Array], weights: list[jax.Array]) -> list[jax.Array]:
        samples = self._count_samples(inputs, weights)
        results = [jax.ShapeDtypeStruct((samples, *shape), dtype) for shape, dtype in self.outputs]
        if not samples:
            return [jnp.zeros(result.shape, result.dtype) for result in results]
        schedule = self.schedule(samples)
        workspace = jax.ShapeDtypeStruct((schedule.workspace_bytes // ALIGNMENT + 1, ALIGNMENT), np.uint8)
        handler = jax.ffi.ffi_call(_handler_name(), [*results, workspace])
        return list(handler(schedule.words, *inputs, *weights)[:-1])

    def bind(self, weights: Sequence[np.ndarray], samples: int) -> "BoundFunction":
        self._count_samples((), weights)
        return BoundFunction(self, weights, samples)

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
    """A function with its weights and its batch size, which runs on NumPy arrays with no help from XLA.

    A small model takes microseconds, so whatever a call can do without is done here, once.
    """

    def __init__(self, function: Function, weights: Sequence[np.ndarray], samples: int) -> None:
        self._schedule, self._samples, self._run = function.schedule(max(samples, 1)), samples, _runtime().run
        self._weights = [np.ascontiguousarray(array) for array in weights]
        self._input_bytes = [samples * item.size for item in function.inputs]
        self._shapes = [joined_shape(item.shape, samples) for item in function.outputs]
        self._dtypes = [item.dtype for item in function.outputs]
        self._phases = 0, len(self._schedule.labels)

    def __call__(self, inputs: Iterable[ArrayLike], phases: tuple[int, int] | None = None) -> list[np.ndarray]:
        """In the inputs and the outputs, the samples are joined along the first axis."""
        schedule, arrays = self._schedule, [*map(np.ascontiguousarray, inputs)]
        if [*map(_nbytes, arrays)] != self._input_bytes:
            raise TypeError(f"a generated kernel takes {self._input_bytes} bytes, got {[x.shape for x in arrays]}")
        if len(workspace := _workspace.memory) < schedule.workspace_bytes:
            workspace = _workspace.memory = aligned_empty(schedule.workspace_bytes)
        outputs = [*map(np.empty, self._shapes, self._dtypes)]
        buffers = (schedule.words, *arrays, *self._weights, *outputs, workspace)
        self._run(id(buffers) + _TUPLE_ITEMS, len(buffers), _ARRAY_DATA, self._samples, *(phases or self._phases))
        return outputs

    def in_place(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Callable[[], object]:
        """The call on these arrays, again and again. It has a workspace of its own, and nothing is left to check."""
        schedule, arrays = self._schedule, (*inputs, *outputs)
        sizes = self._input_bytes + [Type(*each).size for each in zip(self._shapes, self._dtypes, strict=True)]
        if [*map(_nbytes, arrays)] != sizes or not all(array.flags.c_contiguous for array in arrays):
            raise TypeError(f"a generated kernel takes arrays of {sizes} bytes, got {[x.shape for x in arrays]}")
        buffers = (schedule.words, *inputs, *self._weights, *outputs, aligned_empty(schedule.workspace_bytes))
        call = partial(self._run, id(buffers) + _TUPLE_ITEMS, len(buffers), _ARRAY_DATA, self._samples, *self._phases)
        vars(call)["buffers"] = buffers  # They must live as long as their address does.
        return call

    def profile(self, inputs: Sequence[np.ndarray], calls: int) -> dict[int, float]:
        """The seconds that one sample spends in the phases of each label: medians, less the cost of an empty call."""
        labels = self._schedule.labels
        parts = [(phase, phase + 1) for phase in range(len(labels))] + [(0, 0)]
        times = [[timeit(partial(self, inputs, part), number=1) for part in parts] for _ in range(calls)]
        *medians, empty = np.median(times, axis=0)
        totals = dict.fromkeys(labels, 0.0)
        for label, seconds in zip(labels, medians, strict=True):
            totals[label] += max(seconds - empty, 1e-8)
        return totals


class _Workspace(threading.local):
    """Each calling thread keeps one, as large as its largest call has needed, since fresh pages are slow to touch."""

    memory = np.empty(0, np.uint8)


_workspace = _Workspace()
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
