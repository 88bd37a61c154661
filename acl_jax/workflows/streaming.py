"""A dataset's files as batches, decoded on every core while the model runs, in memory that does not grow."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from acl_jax.codegen.machine import count_cores
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.model.model import Model
from acl_jax.workflows.audio.reader import AudioRecipe
from acl_jax.workflows.datasets import Sample
from acl_jax.workflows.images import ImageRecipe
from acl_jax.workflows.inputs import InputReader, Inputs
from acl_jax.workflows.predictions import joins_samples

_FILES_A_TASK = 8  # Handing over small images one by one would cost as much as decoding them.
_BATCHES_AHEAD = 2


Reader = Callable[[Path], Inputs]


class _Decoded(NamedTuple):
    sample: Sample
    result: Inputs | str  # Or why the file cannot be read.
    seconds: float


class BatchStream:
    """Iterate once for (inputs, labels). Then `unreadable` has a message for each file that was left out."""

    def __init__(
        self, folder: Path, samples: Sequence[Sample], read: Reader, size: int, advance: Callable[[int], object]
    ) -> None:
        self._folder, self._samples, self._read, self._size, self._advance = folder, samples, read, size, advance
        self.threads = min(count_cores(), max(-(-len(samples) // _FILES_A_TASK), 1))
        self.unreadable: dict[str, str] = {}
        self.waiting: deque[Sample] = deque()  # Those of the batches so far, for a caller that wants their names.
        self.recipe: str | None = None
        self.recipe_note: str | None = None
        self.seconds = 0.0  # That decoding would have taken alone, with all its threads busy.

    def __iter__(self) -> Iterator[tuple[tuple[np.ndarray, ...], list[int]]]:
        files = self.files()
        while batch := list(islice(files, self._size)):
            self.waiting += (sample for sample, _ in batch)
            inputs = zip(*(found.arrays for _, found in batch), strict=True)
            yield tuple(map(np.concatenate, inputs)), [sample.label for sample, _ in batch]

    def files(self) -> Iterator[tuple[Sample, Inputs]]:
        """In place of the batches."""
        for task in self._tasks():
            for sample, result, seconds in task:
                self.seconds += seconds / self.threads
                if isinstance(result, str):
                    self.unreadable[sample.name] = result
                else:
                    self.recipe, self.recipe_note = self.recipe or result.recipe, self.recipe_note or result.recipe_note
                    yield sample, result
            self._advance(len(task))

    def _tasks(self) -> Iterator[list[_Decoded]]:
        ahead = max(_BATCHES_AHEAD * self._size // _FILES_A_TASK, 2 * self.threads)
        pending: deque[Future[list[_Decoded]]] = deque()
        threads = ThreadPoolExecutor(self.threads)
        try:
            for start in range(0, len(self._samples), _FILES_A_TASK):
                files = self._samples[start : start + _FILES_A_TASK]
                pending.append(threads.submit(list, map(self._decode, files)))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            threads.shutdown(cancel_futures=True)

    def _decode(self, sample: Sample) -> _Decoded:
        start = time.perf_counter()
        result: Inputs | str
        try:
            result = self._read(self._folder / sample.name)
        except ValidationError as error:
            result = str(error)
        return _Decoded(sample, result, time.perf_counter() - start)


def sample_reader(model: Model, recipe: ImageRecipe, audio: AudioRecipe, *, in_batches: bool) -> Reader:
    """It refuses a file of several samples, even where the model's batch is fixed at more than 1."""
    read, has_batch = InputReader.of(model, recipe, audio), in_batches or joins_samples(model)
    if in_batches:
        infos = [TensorInfo((1, *info.shape[1:]), info.dtype, info.layout, info.quant) for info in model.inputs]
        read = InputReader(infos, recipe.with_metadata(model))

    def read_sample(path: Path) -> Inputs:
        found = read(path)
        require(
            not (in_batches and found.is_sequence), f"{path}: it is audio, so its name must end in .wav or the like"
        )
        count = len(found.arrays[0]) if has_batch and not found.is_sequence else 1
        require(count == 1, f"{path}: it holds {count} samples; give one a file")
        return found

    return read_sample
