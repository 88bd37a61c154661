"""A classifier's accuracy over a stream of batches, on every device of every process."""

import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import cast

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from acl_jax.core.errors import ValidationError, require
from acl_jax.core.tensor import Array
from acl_jax.model.inputs import checked_inputs, takes_any_batch
from acl_jax.model.model import Model, require_model
from acl_jax.workflows.predictions import count_classes, samples_in_file
from acl_jax.workflows.processes import on_every_process

Inputs = Array | Sequence[Array]  # A sequence if the model has several.
Labelled = tuple[Inputs, ArrayLike | Sequence[int]]


@dataclass(frozen=True)
class Accuracy:
    """Of `count` samples, how many had their label first, and among the first five. `top1` and `top5` are fractions."""

    count: int = 0
    top1_count: int = 0
    top5_count: int = 0

    @property
    def top1(self) -> float:
        return self.top1_count / self.count

    @property
    def top5(self) -> float:
        return self.top5_count / self.count

    def __add__(self, other: "Accuracy") -> "Accuracy":
        return Accuracy(
            self.count + other.count, self.top1_count + other.top1_count, self.top5_count + other.top5_count
        )

    def __repr__(self) -> str:
        rates = f"top1={self.top1:.4f}, top5={self.top5:.4f}, " if self.count else ""
        return f"Accuracy({rates}count={self.count})"


def evaluate(model: Model, batches: Iterable[Labelled]) -> Accuracy:
    """Measure how often a classifier has the right class first, and among its first five.

    Each batch is shared among the local devices, and runs while the next is being made. After
    `jax.distributed.initialize`, every process passes its own part of the data, however small, and gets the totals.

    Args:
        model: A model with one output of class scores. Ties go to the lower class index.
        batches: Yields (inputs, labels): an array [N, ...] in the model's dtype, or a tuple of them for several
            inputs, and [N] class indices.

    Returns:
        `top1` and `top5`, as fractions of `count` samples.

    >>> g = acl.GraphBuilder()
    >>> model = acl.Model(g.build(g.softmax(g.input(acl.TensorInfo((1, 3), np.float32)))))
    >>> x = np.array([[9, 1, 1], [1, 9, 1], [1, 1, 9], [5, 5, 1]], np.float32)
    >>> acl.evaluate(model, [(x, [0, 1, 2, 1])])
    Accuracy(top1=0.7500, top5=1.0000, count=4)
    """
    parts = on_every_process(lambda: vars(Scorer(model).score(batches)))
    total = sum((Accuracy(**part) for part in parts), Accuracy())
    require(total.count, "batches gave no samples")
    return total


class Scorer:
    """Counts a model's right answers in this process, and the seconds that the model takes."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._output, self.classes = scores_output(model)
        self.fixed_batch = None if takes_any_batch(model.inputs) else samples_in_file(model)
        require(self.fixed_batch != 1, f"accuracy needs inputs and outputs with a batch axis first, got {model}")
        self.devices = jax.local_devices()[: 1 if self.fixed_batch else None]
        self._sharding = NamedSharding(Mesh(np.array(self.devices), ("batch",)), PartitionSpec("batch"))
        self._compiled_sizes: set[int] = set()
        self.seconds = 0.0

    def compile(self, samples: int) -> None:
        """Keep the compilation for batches of up to `samples` out of `seconds`."""
        zeros = [np.zeros((samples, *info.shape[1:]), info.dtype) for info in self._model.inputs]
        self._scores(self._filled(zeros, samples))

    def score(self, batches: Iterable[Labelled]) -> Accuracy:
        return sum((count_right(*scored) for scored in self.scores(batches)), Accuracy())

    def scores(self, batches: Iterable[Labelled]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each batch's stored scores, [samples, classes], and its labels."""
        require(isinstance(batches, Iterable), f"batches must yield (inputs, labels), got {type(batches).__name__}")
        running: list[Future[tuple[np.ndarray, np.ndarray]]] = []
        # The model gets the thread, since the caller's iterator may be tied to the caller's.
        with ThreadPoolExecutor(1) as worker:
            for inputs, labels in self._checked(batches):
                done = [job.result() for job in running]
                running = [worker.submit(self._timed, inputs, labels)]
                yield from done
            yield from (job.result() for job in running)

    def _checked(self, batches: Iterable[Labelled]) -> Iterator[tuple[list[Array], np.ndarray]]:
        for position, batch in enumerate(batches):
            try:
                is_pair = isinstance(batch, tuple | list) and len(batch) == 2
                require(is_pair, f"it must be a pair (inputs, labels), got a {type(batch).__name__}")
                labels = _checked_labels(batch[1], self.classes)
                inputs = self._checked_inputs(batch[0], len(labels))
            except ValidationError as error:
                raise ValidationError(f"batch {position}: {error}") from None
            if len(labels):
                yield self._filled(inputs, len(labels)), labels

    def _checked_inputs(self, given: Inputs, samples: int) -> list[Array]:
        inputs = list(given) if isinstance(given, tuple | list) else [cast(Array, given)]
        if self.fixed_batch and samples < self.fixed_batch and all(np.shape(x)[:1] == (samples,) for x in inputs):
            return checked_inputs(self._filled(inputs, samples), self._model.inputs)
        inputs = checked_inputs(inputs, self._model.inputs)
        require(len(inputs[0]) == samples, f"it has {len(inputs[0])} samples but {samples} labels")
        return inputs

    def _filled(self, inputs: Sequence[Array], samples: int) -> list[Array]:
        """Copies, as an iterator may reuse its buffers, filled up to a size that has been compiled if one will do."""
        whole_shares = samples + -samples % len(self.devices)
        size = self.fixed_batch or min((size for size in self._compiled_sizes if size >= samples), default=whole_shares)
        self._compiled_sizes.add(size)
        return [
            x if isinstance(x, jax.Array) and len(x) == size else np.resize(np.asarray(x), (size, *x.shape[1:]))
            for x in inputs
        ]

    def _scores(self, inputs: Sequence[Array]) -> np.ndarray:
        results = self._model(*(jax.device_put(inputs, self._sharding) if len(self.devices) > 1 else inputs))
        return np.asarray(results[self._output] if isinstance(results, tuple) else results).reshape(-1, self.classes)

    def _timed(self, inputs: Sequence[Array], labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        start = time.perf_counter()
        scores = self._scores(inputs)[: len(labels)]
        self.seconds += time.perf_counter() - start
        return scores, labels


def count_right(scores: np.ndarray, labels: np.ndarray) -> Accuracy:
    own = np.take_along_axis(scores, labels[:, None], axis=1)
    is_lower = np.arange(scores.shape[1]) < labels[:, None]
    ahead = np.count_nonzero((scores > own) | ((scores == own) & is_lower), axis=1)
    ahead = ahead[~np.isnan(own[:, 0])]  # NaN is never a right answer.
    return Accuracy(len(labels), int(np.sum(ahead < 1)), int(np.sum(ahead < 5)))


def scores_output(model: Model) -> tuple[int, int]:
    """The position of the output that has a score for each class, and the number of classes."""
    require_model(model)
    outputs = model.outputs
    found = [(position, classes) for position, info in enumerate(outputs) if (classes := count_classes(model, info))]
    summary = ", ".join(info.summary() for info in outputs)
    require(len(found) == 1, f"accuracy needs one output with a score for each class, but the model gives {summary}")
    return found[0]


def _checked_labels(given: ArrayLike | Sequence[int], classes: int) -> np.ndarray:
    labels = np.array(given)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    require(
        labels.ndim == 1 and (labels.dtype.kind in "iu" or not labels.size),
        f"labels must be one integer class index a sample, got {labels.dtype}{list(labels.shape)}",
    )
    outside = labels[(labels < 0) | (labels >= classes)]
    if outside.size:
        raise ValidationError(f"labels must be 0 to {classes - 1} for a model of {classes} classes, got {outside[0]}")
    return labels.astype(np.int64)
