"""What a model's optional metadata says about its first input: a second flatbuffer, in one of the model's buffers."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from acl_jax.core.errors import ModelError
from acl_jax.core.limits import MAX_TENSORS
from acl_jax.tflite.flatbuffer import Flatbuffer, Table
from acl_jax.tflite.schema import OFFSET, Slot

# The fields that are read, by their places in TFLite Support's metadata_schema.fbs.
_FIELDS = {
    "ModelMetadata": {"subgraphs": (3, OFFSET)},
    "SubGraphMetadata": {"inputs": (2, OFFSET)},
    "TensorMetadata": {"content": (3, OFFSET), "process_units": (4, OFFSET)},
    "Content": {"type": (0, "uint8"), "properties": (1, OFFSET)},
    "AudioProperties": {"sample_rate": (0, "uint32"), "channels": (1, "uint32")},
    "ProcessUnit": {"type": (0, "uint8"), "options": (1, OFFSET)},
    "NormalizationOptions": {"mean": (0, OFFSET), "std": (1, OFFSET)},
}
_AUDIO_PROPERTIES, _NORMALIZATION_OPTIONS = 4, 1  # Among the members of their unions.


class InputMetadata(NamedTuple):
    """Zero or empty wherever the model does not say."""

    sample_rate: int = 0
    channels: int = 0
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()


def input_metadata(file: bytes) -> InputMetadata:
    with suppress(ModelError):  # A model runs without its metadata.
        if (tensor := _first_input(file)) is not None:
            return InputMetadata(*_audio(tensor), *_normalization(tensor))
    return InputMetadata()


def _first_input(file: bytes) -> Table | None:
    if file[4:8] != b"TFL3":
        return None
    model = Flatbuffer(file).root("Model")
    indices = {m.text("name"): m.scalar("buffer") for m in model.tables("metadata", "Metadata", MAX_TENSORS)}
    buffers = model.tables("buffers", "Buffer", MAX_TENSORS) if "TFLITE_METADATA" in indices else []
    if not 0 <= indices.get("TFLITE_METADATA", -1) < len(buffers):
        return None
    root = Flatbuffer(bytes(buffers[indices["TFLITE_METADATA"]].view("data")), _slots).root("ModelMetadata")
    subgraphs = root.tables("subgraphs", "SubGraphMetadata", MAX_TENSORS)
    return next(iter(subgraphs[0].tables("inputs", "TensorMetadata", MAX_TENSORS)), None) if subgraphs else None


def _audio(tensor: Table) -> tuple[int, int]:
    content = tensor.table("content", "Content")
    is_audio = content and content.scalar("type") == _AUDIO_PROPERTIES
    audio = content.table("properties", "AudioProperties") if content and is_audio else None
    return (audio.scalar("sample_rate"), audio.scalar("channels")) if audio else (0, 0)


def _normalization(tensor: Table) -> tuple[tuple[float, ...], tuple[float, ...]]:
    for unit in tensor.tables("process_units", "ProcessUnit", MAX_TENSORS):
        if unit.scalar("type") == _NORMALIZATION_OPTIONS and (options := unit.table("options", "NormalizationOptions")):
            mean, std = (options.array(field, np.float32) for field in ("mean", "std"))
            if np.isfinite([*mean, *std]).all() and std.all():
                return tuple(mean.tolist()), tuple(std.tolist())
    return (), ()


def _slots(table: str) -> dict[str, Slot]:
    return {name: Slot(position, stored_as, 0) for name, (position, stored_as) in _FIELDS[table].items()}
