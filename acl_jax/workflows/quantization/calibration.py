"""The least and the greatest value that each float tensor takes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from acl_jax.core.errors import ValidationError, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.model.inputs import checked_inputs, takes_any_batch
from acl_jax.model.program import Program, Weights

Range = tuple[float, float]
Samples = Iterable[ArrayLike | Sequence[ArrayLike]]  # Batches; each is a sequence if the model has several inputs.

_SAMPLES_AT_ONCE = 8


def observed_ranges(program: Program, samples: Samples) -> dict[int, Range]:
    """For every float32 tensor. Each range holds zero, which padding needs, and leaves out infinities."""
    graph = program.graph
    floats = [tensor for tensor, info in graph.tensors.items() if info.dtype == np.float32]
    computed = [tensor for tensor in floats if tensor not in graph.constants]

    @jax.jit
    def extremes(weights: Weights, *inputs: jax.Array) -> jax.Array:
        values = program.tensors(weights, *inputs)
        return jnp.array([_extremes(values[tensor]) for tensor in computed])

    weights, lows, highs, count = jax.device_put(program.weights), np.zeros(len(computed)), np.zeros(len(computed)), 0
    for inputs in _parts(samples, [graph.tensors[tensor] for tensor in graph.inputs]):
        low, high = np.asarray(extremes(weights, *inputs)).T
        lows, highs, count = np.minimum(lows, low), np.maximum(highs, high), count + 1
    require(count, "samples must yield at least one input batch, got none")

    ranges = dict(zip(computed, zip(lows.tolist(), highs.tolist(), strict=True), strict=True))
    ranges |= {tensor: _extremes(graph.constants[tensor]) for tensor in floats if tensor in graph.constants}
    for tensor, (low, _) in ranges.items():
        require(not np.isnan(low), f"tensor {tensor} ({graph.tensors[tensor].name}) is NaN, so it cannot be quantized")
    return ranges


def _extremes(values: np.ndarray | jax.Array) -> Range:
    xp = jnp if isinstance(values, jax.Array) else np
    finite = xp.where(xp.isinf(values), 0, values)
    # XLA's reductions may drop a NaN.
    return xp.where(xp.isnan(values).any(), np.nan, finite.min(initial=0))[()], finite.max(initial=0)


def _parts(samples: Samples, infos: Sequence[TensorInfo]) -> Iterator[list[np.ndarray]]:
    """Batches of only two sizes, since each size is a compilation, and small enough for any memory."""
    if getattr(samples, "ndim", None) == infos[0].ndim:
        samples = [cast(ArrayLike, samples)]
    require(isinstance(samples, Iterable), f"samples must yield input batches, got a {type(samples).__name__}")
    for index, batch in enumerate(samples):
        try:
            inputs = list(map(np.asarray, checked_inputs(batch if isinstance(batch, tuple | list) else [batch], infos)))
            require(all(np.isfinite(x).all() for x in inputs), "its values must be finite")
        except ValidationError as error:
            raise ValidationError(f"batch {index} of samples: {error}") from None
        if not takes_any_batch(infos):
            yield inputs
            continue
        start = 0
        while left := len(inputs[0]) - start:
            size = _SAMPLES_AT_ONCE if left >= _SAMPLES_AT_ONCE else 1
            yield [x[start : start + size] for x in inputs]
            start += size
