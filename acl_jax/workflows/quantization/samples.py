"""The caller's samples: read once, checked, and a few of them kept."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from acl_jax.core.errors import ValidationError, require
from acl_jax.core.limits import MIB
from acl_jax.graph.ir import Graph
from acl_jax.model.inputs import checked_inputs, checked_steps, takes_any_batch
from acl_jax.model.model import Model
from acl_jax.model.state import checked_state

Samples = Iterable[ArrayLike | Sequence[ArrayLike]]  # Batches; each is a sequence if the model has several inputs.
Sample = Sequence[np.ndarray]  # All the inputs of the graph, with its state, in the graph's own shapes.

_FEWEST_KEPT, _MOST_KEPT = 4, 64
_KEPT_BYTES = 112 * MIB  # Of the largest tensor, for all the kept samples.


def checked_batches(samples: Samples, model: Model) -> tuple[Sequence[Any], Iterator[Sequence[Any]]]:
    """(the first batch, the others). One array of the input's rank is one batch."""
    given: Any = [samples] if getattr(samples, "ndim", None) == model.inputs[0].ndim else samples
    is_iterable = isinstance(given, Iterable) and not isinstance(given, str)
    require(is_iterable, f"samples must yield input batches, got a {type(given).__name__}")
    batches = (batch if isinstance(batch, tuple | list) else [batch] for batch in given)
    if (first := next(batches, None)) is None:
        raise ValidationError("samples must yield at least one input batch, got none")
    return first, batches


def each_sample(batches: Iterable[Sequence[Any]], model: Model) -> Iterator[Sample]:
    for index, batch in enumerate(batches):
        try:
            for sample in _steps(batch, model) if model.compiled.source.initial_state else _rows(batch, model):
                require(all(np.isfinite(x).all() for x in sample), "its values must be finite")
                yield sample
        except ValidationError as error:
            raise ValidationError(f"batch {index} of samples: {error}") from None


def _rows(batch: Sequence[Any], model: Model) -> Iterable[Sample]:
    arrays = list(map(np.asarray, checked_inputs(batch, model.inputs)))
    return zip(*(x[:, None] for x in arrays), strict=True) if takes_any_batch(model.inputs) else [arrays]


def _steps(stream: Sequence[Any], model: Model) -> Iterator[Sample]:
    state = model.initial_state()
    for step in checked_steps(stream, model.inputs):
        yield [np.asarray(x) for x in (*step, *checked_state(model.compiled.source, state, 1))]
        state, _ = model.step(state, *step)


class Reservoir:
    """A bounded, even draw from all the samples, for the steps that need to see some again."""

    def __init__(self, graph: Graph) -> None:
        size = max(4 * info.size for tensor, info in graph.tensors.items() if tensor not in graph.constants)
        self._capacity = int(np.clip(_KEPT_BYTES // max(size, 1), _FEWEST_KEPT, _MOST_KEPT))
        self._rng, self.seen = np.random.default_rng(0), 0
        self.samples: list[Sample] = []

    def add(self, sample: Sample) -> None:
        self.seen += 1
        place = len(self.samples) if self.seen <= self._capacity else self._rng.integers(self.seen)
        if place < self._capacity:  # A copy, since a loader may fill the same array again.
            self.samples[place : place + 1] = [[x.copy() for x in sample]]
