"""The command line's INPUT: an image, an array in any of its forms, or a dump, as the arrays that a model takes."""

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
from acl_jax.workflows import npy
from acl_jax.workflows.decoding import has_image_contents
from acl_jax.workflows.images import ImageReader, ImageRecipe
from acl_jax.workflows.tensor_files import RAW_SUFFIXES, SUFFIXES
from acl_jax.workflows.tensor_text import TEXT_SUFFIXES, decode_values

_ZIP_MAGIC = b"PK"
_PICKLE_MAGIC = b"\x80"
_DAMAGE = (*npy.DAMAGE, RuntimeError, zipfile.BadZipFile, zlib.error)


class Inputs(NamedTuple):
    arrays: list[np.ndarray]  # One for each of the model's inputs, with the batch axis.
    recipe: str | None = None  # In words, if the file is an image.


class InputReader:
    """Reads a sample or a batch from each file, on any thread.

    Only raw values and text are known by their extension. Arrays are never converted or unpickled.
    """

    def __init__(self, infos: Sequence[TensorInfo], recipe: ImageRecipe) -> None:
        self._infos, self._recipe = infos, recipe

    def __call__(self, path: Path) -> Inputs:
        try:
            if path.is_dir():
                return Inputs(_read_folder(path, self._infos))
            if (arrays := _read_arrays(path, self._infos)) is not None:
                return Inputs(arrays)
            reader = self._image_reader
        except OSError as error:
            raise ValidationError(f"cannot read {path}: {error.strerror or error}") from None
        except ValidationError as error:
            raise ValidationError(f"{path}: {error}") from None
        except _DAMAGE as error:
            raise ValidationError(f"cannot read {path}: it is damaged ({error})") from None
        return Inputs([reader(path)], reader.describe())

    @cached_property
    def _image_reader(self) -> ImageReader:
        info = _only_input(self._infos)
        reader = ImageReader(info, self._recipe)
        require(info.shape[0] == 1, f"the model takes {info.summary()}, a fixed batch; give it as an array")
        return reader


def _read_arrays(path: Path, infos: Sequence[TensorInfo]) -> list[np.ndarray] | None:
    """None if the file can only be an image."""
    require(path.is_file() or not path.exists(), "it is a pipe or a device; give a file")
    any_batch, size = takes_any_batch(infos), path.stat().st_size
    with path.open("rb") as file:
        start = file.read(len(npy.MAGIC))
        file.seek(0)
        require(start, "it is empty")
        if start == npy.MAGIC:
            return [_read_npy(file, size, _only_input(infos), any_batch)]
        if path.suffix.lower() in RAW_SUFFIXES:
            return [_read_raw(file, size, _only_input(infos), any_batch)]
        if start.startswith(_ZIP_MAGIC):
            return _read_npz(file, infos, any_batch)
    require(not start.startswith(_PICKLE_MAGIC), "it is a pickle, which is never loaded; write the array with np.save")
    if path.suffix.lower() in (".npy", ".npz"):
        require(has_image_contents(path), "it is not a NumPy file; write it with np.save, or name raw values .bin")
    if path.suffix.lower() in TEXT_SUFFIXES and not has_image_contents(path):
        return [_read_text(path, _only_input(infos), any_batch)]
    return None


def _read_folder(folder: Path, infos: Sequence[TensorInfo]) -> list[np.ndarray]:
    """The inputs of a dump."""
    arrays = []
    for index, info in enumerate(infos):
        paths = sorted(path for path in folder.glob(f"input_{index}.*") if path.suffix.lower() in SUFFIXES)
        require(paths, f"it is a directory without a dump's input_{index}; give the files in it instead")
        require(len(paths) == 1, f"it has both {paths[0].name} and {paths[-1].name}; give one of them")
        found = _read_arrays(paths[0], [info]) or []
        require(found, f"{paths[0].name} must be an array, not an image")
        arrays += found
    return _of_one_length(arrays, takes_any_batch(infos))


def _only_input(infos: Sequence[TensorInfo]) -> TensorInfo:
    require(len(infos) == 1, f"the model has {len(infos)} inputs, so it needs an .npz with input_0, input_1, ...")
    return infos[0]


def _read_text(path: Path, info: TensorInfo, any_batch: bool) -> np.ndarray:
    raw = io.BytesIO()
    try:
        decode_values(path, info.dtype, partial(_check_raw_size, info, any_batch), raw)
    except ValidationError as error:
        raise ValidationError(f"it is not a JPEG, PNG or other image, and as text, {error}") from None
    size = raw.tell()
    raw.seek(0)
    return _read_raw(raw, size, info, any_batch)


def _check_raw_size(info: TensorInfo, any_batch: bool, size: int) -> None:
    each = info.size * info.dtype.itemsize
    require(
        size == each or (any_batch and each and size and size % each == 0),
        f"it has {size:,} bytes, but {info.summary()} needs {each:,}{' for each sample' if any_batch else ''}",
    )
    _check_size(size)


def _read_raw(file: IO[bytes], size: int, info: TensorInfo, any_batch: bool) -> np.ndarray:
    _check_raw_size(info, any_batch, size)
    values = np.frombuffer(file.read(), info.dtype.newbyteorder("<")).astype(info.dtype, copy=False)
    return values.reshape((-1, *info.shape[1:]) if any_batch else info.shape)


def _read_npz(file: IO[bytes], infos: Sequence[TensorInfo], any_batch: bool) -> list[np.ndarray]:
    with zipfile.ZipFile(file) as archive:
        members = {m.filename.removesuffix(".npy"): m for m in archive.infolist() if m.filename.endswith(".npy")}
        names = [f"input_{index}" for index in range(len(infos))]
        if len(members) == len(infos) == 1:
            names = list(members)
        require(set(names) <= set(members), f"it must hold the arrays {names}, but has {list(members)[:20]}")
        arrays = []
        for name, info in zip(names, infos, strict=True):
            with archive.open(members[name]) as member:
                arrays.append(_read_npy(member, members[name].file_size, info, any_batch, name))
    return _of_one_length(arrays, any_batch)


def _of_one_length(arrays: list[np.ndarray], any_batch: bool) -> list[np.ndarray]:
    if any_batch:
        counts = [len(array) for array in arrays]
        require(len(set(counts)) == 1, f"its arrays must have the same number of samples, got {counts}")
    return arrays


def _read_npy(file: IO[bytes], size: int, info: TensorInfo, any_batch: bool, name: str = "the array") -> np.ndarray:
    header = npy.read_header(file)
    dtype = header.dtype
    require(not dtype.hasobject, f"{name} holds Python objects, which are never unpickled; save {info.dtype} values")
    if dtype.newbyteorder("=") != info.dtype:
        cure = "model.inputs[i].quantize(x)" if info.quant and dtype.kind == "f" else f"x.astype(np.{info.dtype})"
        raise ValidationError(f"{name} must be {info.dtype}, got {dtype.name}; arrays are never converted: save {cure}")
    batch_shape = _with_batch_axis(header.shape, info, any_batch, name)
    header.require_values(size - file.tell(), name)
    _check_size(header.nbytes)
    return np.asarray(npy.read_values(file, header), info.dtype, order="C").reshape(batch_shape)


def _with_batch_axis(shape: tuple[int, ...], info: TensorInfo, any_batch: bool, name: str) -> tuple[int, ...]:
    batched = (1, *shape) if len(shape) == info.ndim - 1 else shape
    if batched == info.shape or (any_batch and len(batched) == info.ndim and batched[1:] == info.shape[1:]):
        require(not any_batch or batched[0] > 0, f"{name} has no samples: its shape is {shape}")
        return batched
    wanted = f"{info.shape[1:]} or ({', '.join(['N', *map(str, info.shape[1:])])})" if any_batch else info.shape
    hint = ""
    for source, target in (layouts.ACTIVATION_LAYOUTS, layouts.ACTIVATION_LAYOUTS[::-1]):
        if len(batched) == 4 and layouts.convert_shape(batched, source, target)[1:] == info.shape[1:]:
            hint = f"; it looks like {source}, and the model takes {target}"
    raise ValidationError(f"{name} must have shape {wanted}, got {shape}{hint}")


def _check_size(size: int) -> None:
    require(size <= MAX_ARRAY_BYTES, f"it has {size:,} bytes, and the limit is {MAX_ARRAY_BYTES:,}; split the batch")
