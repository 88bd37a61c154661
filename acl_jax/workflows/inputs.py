"""The command line's INPUT: an image, audio, an array in any form, or a dump, as the arrays that a model takes."""

import io
import zipfile
import zlib
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.limits import MAX_ARRAY_BYTES
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.model.inputs import takes_any_batch
from acl_jax.model.model import Model
from acl_jax.workflows import npy
from acl_jax.workflows.audio.decoding import AUDIO_SUFFIXES, has_audio_contents
from acl_jax.workflows.audio.reader import AudioReader, AudioRecipe
from acl_jax.workflows.decoding import has_image_contents
from acl_jax.workflows.images import ImageReader, ImageRecipe
from acl_jax.workflows.predictions import free_axes, is_stateful
from acl_jax.workflows.tensor_files import RAW_SUFFIXES, SUFFIXES
from acl_jax.workflows.tensor_text import TEXT_SUFFIXES, decode_values

_ZIP_MAGIC = b"PK"
_PICKLE_MAGIC = b"\x80"
_DAMAGE = (*npy.DAMAGE, RuntimeError, zipfile.BadZipFile, zlib.error)


class Inputs(NamedTuple):
    arrays: list[np.ndarray]  # One for each of the model's inputs, with the batch axis.
    recipe: str | None = None  # In words, if the file is an image or audio.
    is_sequence: bool = False  # The arrays have one more axis in front: a stream's steps, or the windows of a sound.
    seconds: np.ndarray | None = None  # For audio, when each step or window ends.

    @property
    def is_image(self) -> bool:
        return self.recipe is not None and self.seconds is None

    @property
    def recipe_note(self) -> str | None:
        return self.recipe and f"{'Image' if self.is_image else 'Audio'} recipe: {self.recipe}"


class _Wanted(NamedTuple):
    """What a file may hold for one input."""

    info: TensorInfo
    any_batch: bool
    is_stream: bool
    free_axes: Sequence[int]

    @property
    def repeats(self) -> bool:
        return self.any_batch or self.is_stream

    @property
    def repeated_shape(self) -> tuple[int, ...]:
        """With -1 for the number of samples or steps."""
        return (-1, *self.info.shape[not self.is_stream :]) if self.repeats else self.info.shape


class InputReader:
    """Reads a sample, a batch or a stream from each file, on any thread.

    Only raw values and text are known by their extension. Arrays are never converted or unpickled.
    """

    def __init__(
        self,
        infos: Sequence[TensorInfo],
        recipe: ImageRecipe,
        audio: AudioRecipe | None = None,
        *,
        is_stream: bool = False,
        free_axes: Sequence[Sequence[int]] = (),
    ) -> None:
        any_batch, axes = takes_any_batch(infos), free_axes or [()] * len(infos)
        self._wanted = [_Wanted(info, any_batch, is_stream, free) for info, free in zip(infos, axes, strict=True)]
        self._recipe, self._audio, self._is_stream = recipe, audio or AudioRecipe(), is_stream

    @classmethod
    def of(cls, model: Model, recipe: ImageRecipe, audio: AudioRecipe | None = None) -> "InputReader":
        """For a stateful model, every file is a stream."""
        recipes = recipe.with_metadata(model), (audio or AudioRecipe()).with_metadata(model)
        return cls(model.inputs, *recipes, is_stream=is_stateful(model), free_axes=free_axes(model))

    def __call__(self, path: Path) -> Inputs:
        try:
            if path.is_dir():
                return Inputs(_read_dump(path, self._wanted), is_sequence=self._is_stream)
            if (arrays := _read_arrays(path, self._wanted)) is not None:
                return Inputs(arrays, is_sequence=self._is_stream)
            if has_audio_contents(path) or (path.suffix.lower() in AUDIO_SUFFIXES and not has_image_contents(path)):
                clip = self._audio_reader(path)
                return Inputs([clip.values], self._audio_reader.describe(), True, clip.ends)
            reader = self._image_reader
        except OSError as error:
            raise ValidationError(f"cannot read {path}: {error.strerror or error}") from None
        except ValidationError as error:
            raise ValidationError(f"{path}: {error}") from None
        except _DAMAGE as error:
            raise ValidationError(f"cannot read {path}: it is damaged ({error})") from None
        image = reader(path)
        return Inputs([image[None] if self._is_stream else image], reader.describe(), self._is_stream)

    @cached_property
    def _image_reader(self) -> ImageReader:
        wanted = _only_input(self._wanted)
        reader = ImageReader(wanted.info, self._recipe, wanted.free_axes)
        fixed = f"the model takes {wanted.info.summary()}, a fixed batch; give it as an array"
        require(wanted.info.shape[0] == 1, fixed)
        return reader

    @cached_property
    def _audio_reader(self) -> AudioReader:
        wanted = _only_input(self._wanted)
        return AudioReader(wanted.info, self._audio, is_stream=self._is_stream, free_axes=wanted.free_axes)


def is_dump(folder: Path, inputs: int) -> bool:
    """Whether a folder is the inputs of one call, rather than files that are an INPUT each."""
    return bool(_dumped(folder, 0)) and not _dumped(folder, inputs)


def _dumped(folder: Path, index: int) -> list[Path]:
    return sorted(path for path in folder.glob(f"input_{index}.*") if path.suffix.lower() in SUFFIXES)


def _read_arrays(path: Path, wanted: Sequence[_Wanted]) -> list[np.ndarray] | None:
    """None if the file can only be an image or audio."""
    require(path.is_file() or not path.exists(), "it is a pipe or a device; give a file")
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(len(npy.MAGIC))
        file.seek(0)
        require(start, "it is empty")
        if start == npy.MAGIC:
            return [_read_npy(file, size, _only_input(wanted))]
        if path.suffix.lower() in RAW_SUFFIXES:
            return [_read_raw(file, size, _only_input(wanted))]
        if start.startswith(_ZIP_MAGIC):
            return _read_npz(file, wanted)
    require(not start.startswith(_PICKLE_MAGIC), "it is a pickle, which is never loaded; write the array with np.save")
    if has_audio_contents(path):
        return None
    if path.suffix.lower() in (".npy", ".npz"):
        require(has_image_contents(path), "it is not a NumPy file; write it with np.save, or name raw values .bin")
    if path.suffix.lower() in TEXT_SUFFIXES and not has_image_contents(path):
        return [_read_text(path, _only_input(wanted))]
    return None


def _read_dump(folder: Path, wanted: Sequence[_Wanted]) -> list[np.ndarray]:
    arrays = []
    for index, one in enumerate(wanted):
        paths = _dumped(folder, index)
        require(paths, f"it is a directory without a dump's input_{index}; give the files in it instead")
        require(len(paths) == 1, f"it has both {paths[0].name} and {paths[-1].name}; give one of them")
        found = _read_arrays(paths[0], [one]) or []
        require(found, f"{paths[0].name} must be an array, not an image")
        arrays += found
    return _of_one_length(arrays, wanted)


def _only_input(wanted: Sequence[_Wanted]) -> _Wanted:
    require(len(wanted) == 1, f"the model has {len(wanted)} inputs, so it needs an .npz with input_0, input_1, ...")
    return wanted[0]


def _read_text(path: Path, wanted: _Wanted) -> np.ndarray:
    raw = io.BytesIO()
    try:
        decode_values(path, wanted.info.dtype, partial(_check_raw_size, wanted), raw)
    except ValidationError as error:
        raise ValidationError(f"it is not a JPEG, PNG or other image, and as text, {error}") from None
    size = raw.tell()
    raw.seek(0)
    return _read_raw(raw, size, wanted)


def _check_raw_size(wanted: _Wanted, size: int) -> None:
    each = wanted.info.size * wanted.info.dtype.itemsize
    for_each = f" for each {'step' if wanted.is_stream else 'sample'}" * wanted.repeats
    require(
        size == each or (wanted.repeats and each and size and size % each == 0),
        f"it has {size:,} bytes, but {wanted.info.summary()} needs {each:,}{for_each}",
    )
    _check_size(size)


def _read_raw(file: IO[bytes], size: int, wanted: _Wanted) -> np.ndarray:
    _check_raw_size(wanted, size)
    dtype = wanted.info.dtype
    return np.frombuffer(file.read(), dtype.newbyteorder("<")).astype(dtype, copy=False).reshape(wanted.repeated_shape)


def _read_npz(file: IO[bytes], wanted: Sequence[_Wanted]) -> list[np.ndarray]:
    with zipfile.ZipFile(file) as archive:
        members = {m.filename.removesuffix(".npy"): m for m in archive.infolist() if m.filename.endswith(".npy")}
        names = [f"input_{index}" for index in range(len(wanted))]
        if len(members) == len(wanted) == 1:
            names = list(members)
        require(set(names) <= set(members), f"it must hold the arrays {names}, but has {list(members)[:20]}")
        arrays = []
        for name, one in zip(names, wanted, strict=True):
            with archive.open(members[name]) as member:
                arrays.append(_read_npy(member, members[name].file_size, one, name))
    return _of_one_length(arrays, wanted)


def _of_one_length(arrays: list[np.ndarray], wanted: Sequence[_Wanted]) -> list[np.ndarray]:
    if any(one.repeats for one in wanted):
        counts, what = [len(array) for array in arrays], "steps" if wanted[0].is_stream else "samples"
        require(len(set(counts)) == 1, f"its arrays must have the same number of {what}, got {counts}")
    return arrays


def _read_npy(file: IO[bytes], size: int, wanted: _Wanted, name: str = "the array") -> np.ndarray:
    header, info = npy.read_header(file), wanted.info
    dtype = header.dtype
    require(not dtype.hasobject, f"{name} holds Python objects, which are never unpickled; save {info.dtype} values")
    if dtype.newbyteorder("=") != info.dtype:
        cure = "model.inputs[i].quantize(x)" if info.quant and dtype.kind == "f" else f"x.astype(np.{info.dtype})"
        raise ValidationError(f"{name} must be {info.dtype}, got {dtype.name}; arrays are never converted: save {cure}")
    shape = _with_steps(header.shape, wanted, name) if wanted.is_stream else _with_batch(header.shape, wanted, name)
    header.require_values(size - file.tell(), name)
    _check_size(header.nbytes)
    return np.asarray(npy.read_values(file, header), info.dtype, order="C").reshape(shape)


def _with_batch(shape: tuple[int, ...], wanted: _Wanted, name: str) -> tuple[int, ...]:
    info = wanted.info
    batched = (1, *shape) if len(shape) == info.ndim - 1 else shape
    if _fits(batched, wanted, wanted.any_batch):
        require(not wanted.any_batch or batched[0] > 0, f"{name} has no samples: its shape is {shape}")
        return batched
    sizes = _in_words(wanted)
    fitting = f"{_tuple(sizes[1:])} or {_tuple(['N', *sizes[1:]])}" if wanted.any_batch else _tuple(sizes)
    hint = ""
    for source, target in (layouts.ACTIVATION_LAYOUTS, layouts.ACTIVATION_LAYOUTS[::-1]):
        if len(batched) == 4 and layouts.convert_shape(batched, source, target)[1:] == info.shape[1:]:
            hint = f"; it looks like {source}, and the model takes {target}"
    raise ValidationError(f"{name} must have shape {fitting}, got {shape}{hint}")


def _with_steps(shape: tuple[int, ...], wanted: _Wanted, name: str) -> tuple[int, ...]:
    """The axis of steps may be left out, or stand in the place of a batch of 1."""
    for stepped in (shape, (*shape[:1], 1, *shape[1:]), (1, *shape), (1, 1, *shape)):
        if stepped and _fits(stepped[1:], wanted, any_batch=False):
            require(stepped[0], f"{name} has no steps: its shape is {shape}")
            return stepped
    sizes = _in_words(wanted)
    raise ValidationError(f"{name} must have shape {_tuple(sizes)} or {_tuple(['steps', *sizes])}, got {shape}")


def _fits(shape: tuple[int, ...], wanted: _Wanted, any_batch: bool) -> bool:
    free, own = {*wanted.free_axes, *[0] * any_batch}, wanted.info.shape
    return len(shape) == len(own) and all(axis in free or size == own[axis] for axis, size in enumerate(shape))


def _in_words(wanted: _Wanted) -> list[str]:
    return ["any" if axis in wanted.free_axes else str(size) for axis, size in enumerate(wanted.info.shape)]


def _tuple(sizes: Sequence[str]) -> str:
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def _check_size(size: int) -> None:
    require(size <= MAX_ARRAY_BYTES, f"it has {size:,} bytes, and the limit is {MAX_ARRAY_BYTES:,}; split the batch")
