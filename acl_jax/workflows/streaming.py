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
from acl_jax.workflows.datasets import Sample
from acl_jax.workflows.inputs import InputReader, Inputs

_FILES_A_TASK = 8  # Handing over small images one by one would cost as much as decoding them.
_BATCHES_AHEAD = 2


class _Decoded(NamedTuple):
    sample: Sample
    result: Inputs | str  # Or why the file cannot be read.
    seconds: float


class BatchStream:
    """Iterate once for (inputs, labels). Then `unreadable` has a message for each file that was left out."""

    def __init__(
        self, folder: Path, samples: Sequence[Sample], read: InputReader, size: int, advance: Callable[[int], object]
    ) -> None:
        self._folder, self._samples, self._read, self._size, self._advance = folder, samples, read, size, advance
        self.threads = min(count_cores(), max(-(-len(samples) // _FILES_A_TASK), 1))
        self.unreadable: dict[str, str] = {}
        self.recipe: str | None = None
        self.seconds = 0.0  # That decoding would have taken alone, with all its threads busy.

    def __iter__(self) -> Iterator[tuple[tuple[np.ndarray, ...], list[int]]]:
        readable = self._readable()
        while batch := list(islice(readable, self._size)):
            arrays, labels = zip(*batch, strict=True)
            yield tuple(map(np.concatenate, zip(*arrays, strict=True))), list(labels)

    def _readable(self) -> Iterator[tuple[list[np.ndarray], int]]:
        for task in self._tasks():
            for sample, result, seconds in task:
                self.seconds += seconds / self.threads
                if isinstance(result, str):
                    self.unreadable[sample.name] = result
                else:
                    self.recipe = self.recipe or result.recipe
                    yield result.arrays, sample.label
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
        start, path = time.perf_counter(), self._folder / sample.name
        result: Inputs | str
        try:
            result = self._read(path)
            require(len(result.arrays[0]) == 1, f"{path}: it holds {len(result.arrays[0])} samples; give one a file")
        except ValidationError as error:
            result = str(error)
        return _Decoded(sample, result, time.perf_counter() - start)


def one_sample(infos: Sequence[TensorInfo]) -> list[TensorInfo]:
    """What a file must hold, for inputs whose batch may be fixed at more than 1."""
    return [TensorInfo((1, *info.shape[1:]), info.dtype, info.layout, info.quant) for info in infos]
