"""Kernels in sequence as one function of a batch, to call under JAX's transformations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from acl_jax.codegen.batching import over_samples
from acl_jax.codegen.gpu import handler
from acl_jax.codegen.gpu.ptx import Kernel
from acl_jax.codegen.gpu.schedule import Schedule

MOST_BYTES = 2**30  # In a tensor of one launch, whose offsets are 32-bit.


class Step(NamedTuple):
    kernel: Callable[[int], Kernel]  # For this many samples.
    reads: tuple[int, ...]


@dataclass(frozen=True)
class Function:
    """Its values are numbered in turn: the inputs, the weights, and each step's output.

    Inputs and outputs have a first axis of any length, which counts samples. All samples share the weights.
    """

    steps: Sequence[Step]
    results: Sequence[int]
    sample_bytes: int  # The most that one sample takes in any tensor.

    def __call__(self, inputs: Sequence[jax.Array], weights: Sequence[jax.Array]) -> list[jax.Array]:
        """Each output has a row for each sample. There is no derivative."""
        return over_samples(self._in_parts)(list(inputs), list(weights))

    def _in_parts(self, inputs: list[jax.Array], weights: list[jax.Array]) -> list[jax.Array]:
        samples, most = len(inputs[0]), MOST_BYTES // self.sample_bytes
        if not samples:
            one = [jnp.zeros((1, *x.shape[1:]), x.dtype) for x in inputs]
            return [y[:0] for y in self._launch(one, weights)]
        parts = [self._launch([x[start : start + most] for x in inputs], weights) for start in range(0, samples, most)]
        return [jnp.concatenate(outputs) for outputs in zip(*parts, strict=True)]

    def _launch(self, inputs: list[jax.Array], weights: list[jax.Array]) -> list[jax.Array]:
        samples, arguments = len(inputs[0]), [*inputs, *weights]
        steps = [(step.kernel(samples), step.reads) for step in self.steps]
        schedule = Schedule.of([array.size * array.dtype.itemsize for array in arguments], steps, self.results)
        makers = [steps[value - len(arguments)][0] for value in self.results]
        sizes = [(kernel.output_bytes // kernel.output_dtype.itemsize, kernel.output_dtype) for kernel in makers]
        return handler.call(schedule, arguments, [jax.ShapeDtypeStruct((samples, n // samples), t) for n, t in sizes])
