"""What a classifier said of each file, and what that adds up to: each class's accuracy, confusions and mistakes."""

import heapq
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from acl_jax.core.tensor_info import TensorInfo
from acl_jax.model.model import Model
from acl_jax.workflows.audio.decoding import AUDIO_SUFFIXES
from acl_jax.workflows.datasets import Dataset, Sample
from acl_jax.workflows.evaluation import Accuracy, Scorer, count_right, scores_output
from acl_jax.workflows.findings import ending
from acl_jax.workflows.predictions import free_axes, is_stateful, joins_samples, predict, samples_in_file
from acl_jax.workflows.streaming import BatchStream

NO_CLASS = -1  # What is predicted when every score is NaN.
Scored = tuple[Sequence[Sample], np.ndarray]  # With real scores, [samples, classes].


class Mistake(NamedTuple):
    lead: float  # Of the best score over the true class's.
    file: str
    true: int
    predicted: int
    true_score: float
    predicted_score: float


class Tally:
    def __init__(self, most_mistakes: int) -> None:
        self._most_mistakes = most_mistakes
        self.accuracy = Accuracy()
        self.predicted: dict[Sample, int] = {}
        self.mistakes: list[Mistake] = []

    def add(self, samples: Sequence[Sample], scores: np.ndarray) -> None:
        self.accuracy += count_right(scores, np.array([sample.label for sample in samples]))
        ranked = np.where(np.isnan(scores), -np.inf, scores)
        for sample, row, best in zip(samples, scores, ranked.argmax(axis=1).tolist(), strict=True):
            self.predicted[sample] = best = NO_CLASS if np.isnan(row[best]) else best
            if best != sample.label:
                own, highest = float(row[sample.label]), float(row[best])
                lead = np.inf if np.isnan(highest - own) else highest - own
                self.mistakes.append(Mistake(lead, sample.name, sample.label, best, own, highest))
        self.mistakes = worst(self.mistakes, self._most_mistakes)

    def confusions(self) -> Counter[tuple[int, int]]:
        """How many samples of each true class were taken for each class."""
        return Counter((sample.label, best) for sample, best in self.predicted.items())

    def agreement(self, other: "Tally") -> dict[str, int]:
        """Counts over the files that both could read."""
        both = [(s.label, best, other.predicted[s]) for s, best in self.predicted.items() if s in other.predicted]
        return {
            "count": len(both),
            "same": sum(own == theirs for _, own, theirs in both),
            "top1_count": sum(theirs == label for label, _, theirs in both),
            "only_model_right": sum(own == label != theirs for label, own, theirs in both),
            "only_other_right": sum(theirs == label != own for label, own, theirs in both),
        }


def worst(mistakes: Sequence[Mistake], count: int) -> list[Mistake]:
    return heapq.nsmallest(count, mistakes, key=lambda mistake: (-mistake.lead, mistake.file))


def by_class(confusions: Mapping[tuple[int, int], int]) -> dict[int, tuple[int, int]]:
    """For each true class, how many of its samples were right, and how many it has."""
    totals = Counter[int]()
    for (true, _), count in confusions.items():
        totals[true] += count
    return {true: (confusions.get((true, true), 0), totals[true]) for true in sorted(totals)}


def is_yes_or_no(model: Model) -> bool:
    """Whether its one result is the probability of class 1 against class 0, as a wake word's is."""
    return [info.size for info in model.outputs] == [1] and ending(model, 0) == "logistic"


def count_scored_classes(model: Model) -> int:
    return 2 if is_yes_or_no(model) else scores_output(model)[1]


def goes_in_batches(model: Model, dataset: Dataset) -> bool:
    """Whether each file is one row of a batch, all of one size."""
    has_audio = any(sample.name.lower().endswith(AUDIO_SUFFIXES) for sample in dataset.samples)
    has_free_size = any(
        axis and info.shape[axis] == 1
        for info, axes in zip(model.inputs, free_axes(model), strict=True)
        for axis in axes
    )
    has_batch = joins_samples(model) or samples_in_file(model) > 1
    return has_batch and not (has_audio or has_free_size or is_stateful(model) or is_yes_or_no(model))


def scored_batches(model: Model, scorer: Scorer, stream: BatchStream) -> Iterator[Scored]:
    info = model.outputs[scores_output(model)[0]]
    for scores, _ in scorer.scores(stream):
        yield [stream.waiting.popleft() for _ in scores], _real(scores, info)


class FileScorer:
    """For files that are each a sound or a stream, and models that take no batch. It scores one file at a time."""

    def __init__(self, model: Model) -> None:
        self._model, self._is_yes_or_no = model, is_yes_or_no(model)
        self._output = 0 if self._is_yes_or_no else scores_output(model)[0]
        self.seconds = 0.0

    def scored(self, stream: BatchStream) -> Iterator[Scored]:
        for position, (sample, found) in enumerate(stream.files()):
            if not position:  # Keep the compilation out of `seconds`.
                predict(self._model, found.arrays, is_sequence=found.is_sequence)
            start = time.perf_counter()
            model, outputs = predict(self._model, found.arrays, is_sequence=found.is_sequence)
            self.seconds += time.perf_counter() - start
            rows = outputs[self._output]
            yield [sample], self._over_time(_real(rows.reshape(len(rows), -1), model.outputs[self._output]))[None]

    def _over_time(self, rows: np.ndarray) -> np.ndarray:
        """A word counts if it is heard at any moment. A stream's last step has seen it all; windows are averaged."""
        if self._is_yes_or_no:
            return np.array([1 - rows.max(), rows.max()])
        return rows[-1] if is_stateful(self._model) else rows.mean(axis=0, dtype=np.float64)


def _real(scores: np.ndarray, info: TensorInfo) -> np.ndarray:
    if not info.quant:
        return scores
    return (scores.astype(np.float64) - np.ravel(info.quant.zero_point)) * np.ravel(info.quant.scale)
