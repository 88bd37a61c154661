"""A model run over a list of files and folders."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from acl_jax.core.errors import ValidationError, require
from acl_jax.model.model import Model
from acl_jax.workflows.datasets import files_below, is_sample
from acl_jax.workflows.inputs import InputReader, Inputs, is_dump
from acl_jax.workflows.predictions import joins_samples, predict

_FILES_AT_ONCE = 64


class Result(NamedTuple):
    """The outputs for one file."""

    path: Path
    model: Model  # For the sizes that its inputs had.
    rows: list[np.ndarray]  # For each output, a row for each sample or step.
    is_image: bool
    steps: int = 0  # If the file is a sequence.
    seconds: np.ndarray | None = None

    def moment(self, row: int) -> dict[str, float]:
        """When a row of a sequence comes: its step, and for audio the second at which that ends."""
        if not self.steps:
            return {}
        step = row * self.steps // len(self.rows[0])
        return {"step": step} if self.seconds is None else {"step": step, "seconds": self.seconds[step]}


class Run:
    """Iterate once for a `Result` a file. Of a folder's files, those that cannot be read go into `unreadable`."""

    def __init__(self, model: Model, read: InputReader, paths: Sequence[Path], note: Callable[[str], None]) -> None:
        self._model, self._read, self._named, self._note = model, read, set(paths), note
        self.files = [file for path in paths for file in _listed(path, len(model.inputs))]
        self.unreadable: dict[Path, str] = {}
        self.recipe: str | None = None

    def __iter__(self) -> Iterator[Result]:
        joins, shapes = joins_samples(self._model), [info.shape for info in self._model.inputs]

        def is_one_sample(file: tuple[Path, Inputs]) -> bool:
            return joins and not file[1].is_sequence and [x.shape for x in file[1].arrays] == shapes

        for are_joined, files in groupby(self.readable(), is_one_sample):
            while batch := list(islice(files, _FILES_AT_ONCE if are_joined else 1)):
                yield from self._joined(batch) if are_joined else [self._alone(*batch[0])]

    def _joined(self, batch: Sequence[tuple[Path, Inputs]]) -> Iterator[Result]:
        arrays = [np.concatenate(parts) for parts in zip(*(found.arrays for _, found in batch), strict=True)]
        model, outputs = predict(self._model, arrays)
        for row, (path, found) in enumerate(batch):
            yield Result(path, model, [rows[row : row + 1] for rows in outputs], found.is_image)

    def _alone(self, path: Path, found: Inputs) -> Result:
        try:
            model, rows = predict(self._model, found.arrays, is_sequence=found.is_sequence)
        except ValidationError as error:
            cure = "\nGive --size WxH to resize the image." * found.is_image
            raise ValidationError(f"{path}: {error}{cure}") from None
        return Result(
            path, model, rows, found.is_image, len(found.arrays[0]) if found.is_sequence else 0, found.seconds
        )

    def readable(self) -> Iterator[tuple[Path, Inputs]]:
        has_read = False
        for path in self.files:
            try:
                found = self._read(path)
            except ValidationError as error:
                if path in self._named:
                    raise
                self.unreadable[path] = str(error)
                continue
            if found.recipe_note and not self.recipe:
                self.recipe = found.recipe
                self._note(found.recipe_note)
            has_read = True
            yield path, found
        reasons = list(self.unreadable.values())
        require(has_read, f"none of the {len(reasons):,} files can be read; the first: {''.join(reasons[:1])}")
        for reason in reasons:
            self._note(f"Skipped: {reason}")


def _listed(path: Path, inputs: int) -> list[Path]:
    if not path.is_dir() or is_dump(path, inputs):
        return [path]
    files = list(filter(is_sample, files_below(path)))
    require(files, f"the directory {path} has no images, audio or arrays")
    return files
