"""From an audio file to what a model takes at each moment: a window of the sound, or the next step of a stream."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from acl_jax.core.errors import ValidationError, integer, one_of, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.model.model import Model, require_model
from acl_jax.tflite.metadata import input_metadata
from acl_jax.workflows.audio import mfcc, micro
from acl_jax.workflows.audio.decoding import MAX_RATE, as_pcm, decode_audio
from acl_jax.workflows.predictions import free_axes, is_stateful

_USUAL_RATE = 16_000
_FRAME_SECONDS = 0.03
_FRAMES_IN_A_SECOND = {49: 20, 98: 10}  # And the milliseconds from one to the next.
_SHORTEST_WAVEFORM = 4000  # Of those that are known by their shape alone.


def read_audio(
    path: str | os.PathLike[str],
    model: Model,
    *,
    features: str | None = None,
    rate: int | None = None,
    frame_step: float | None = None,
) -> np.ndarray:
    """Read an audio file as a model's inputs over time: resampled, turned into features, and quantized.

    A stateful model gets consecutive steps. Any other gets windows of its input's length, which overlap by half.

    Args:
        path: A WAV, FLAC, Ogg, MP3 or AIFF file, at any rate and with any number of channels.
        model: A model with one input.
        features: "waveform", "micro" (TFLite Micro's front end) or "mfcc". By default, what the input looks like.
        rate: The model's samples a second. By default its metadata's, or else 16,000.
        frame_step: The milliseconds from one frame of features to the next. By default 20 or 10, by the input's shape.

    Returns:
        An array [steps or windows, *model.inputs[0].shape] of the input's type.

    >>> import soundfile
    >>> path = getfixture("tmp_path") / "two seconds.wav"
    >>> soundfile.write(path, np.zeros((88_200, 2)), 44_100)
    >>> g = acl.GraphBuilder()
    >>> model = acl.Model(g.build(g.abs(g.input(acl.TensorInfo((1, 49, 40), np.float32)))))
    >>> acl.read_audio(path, model).shape
    (3, 1, 49, 40)
    """
    require(isinstance(path, str | os.PathLike), f"path must be a file's path, got {type(path).__name__}")
    require_model(model)
    require(len(model.inputs) == 1, f"audio needs a model with one input, but this one has {len(model.inputs)}")
    recipe = AudioRecipe(features, rate, frame_step).with_metadata(model)
    reader = AudioReader(model.inputs[0], recipe, is_stream=is_stateful(model), free_axes=free_axes(model)[0])
    try:
        return reader(Path(path)).values
    except (OSError, ValidationError) as error:
        raise ValidationError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


@dataclass(frozen=True)
class AudioRecipe:
    """The options of `read_audio`, checked. None leaves one to the model."""

    features: str | None = None
    rate: int | None = None
    frame_step: float | None = None
    channels: int = 1

    def __post_init__(self) -> None:
        if self.features is not None:
            one_of("features", self.features, ("waveform", "micro", "mfcc"))
        if self.rate is not None:
            is_rate = integer("rate", self.rate, minimum=1000) <= MAX_RATE
            require(is_rate, f"rate must be at most {MAX_RATE:,} Hz, got {self.rate:,}")
        is_step = self.frame_step is None or (isinstance(self.frame_step, Real) and 1 <= self.frame_step <= 1000)
        require(is_step, f"frame_step must be 1 to 1000 milliseconds, got {self.frame_step!r}")

    def with_metadata(self, model: Model) -> "AudioRecipe":
        said = input_metadata(model.compiled.module.file)
        if not 1000 <= said.sample_rate <= MAX_RATE:
            return self
        features, rate = self.features or "waveform", self.rate or said.sample_rate
        return replace(self, features=features, rate=rate, channels=max(said.channels, 1))


class Clip(NamedTuple):
    values: np.ndarray  # [steps or windows, *shape]
    ends: np.ndarray  # The second at which each ends.


class AudioReader:
    """A recipe applied for one input, which holds `frames` rows of `width` values. A waveform's row is one sample."""

    def __init__(
        self, info: TensorInfo, recipe: AudioRecipe, *, is_stream: bool = False, free_axes: Sequence[int] = ()
    ) -> None:
        self._info, self._is_stream, self._rate = info, is_stream, recipe.rate or _USUAL_RATE
        # A file writes 1 for a free axis that has no usual size. It is time, unless it is the batch.
        time_axes = [axis for axis in free_axes if (axis or info.ndim == 1) and info.shape[axis] == 1]
        self._time_axis = time_axes[0] if time_axes and not is_stream else None
        self._features = recipe.features or _usual_features(info, self._time_axis is not None)
        self._width = _row_width(info, self._features, recipe.channels)
        self._frames = info.size // self._width
        self._frame = self._step = 1  # In samples: the length of a row, and the distance to the next.
        if self._features != "waveform":
            # microWakeWord's first models take one frame a step; later ones take several, twice as close.
            usual = 10 if is_stream and self._frames > 1 else _FRAMES_IN_A_SECOND.get(self._frames, 20)
            self._frame = round(_FRAME_SECONDS * self._rate)
            self._step = round((recipe.frame_step or usual) * self._rate / 1000)
        require(self._features != "micro" or self._rate == micro.RATE, "TFLite Micro's front end needs 16,000 Hz")

    def __call__(self, path: Path) -> Clip:
        sound = decode_audio(path, self._rate, self._width if self._features == "waveform" else 1)
        shape, length = list(self._info.shape), self._length(self._frames)
        if self._time_axis is not None:
            rows = self._rows(_padded(sound, self._frame))
            shape[self._time_axis] = len(rows)
            return Clip(rows.reshape(1, *shape), np.array([len(sound) / self._rate]))
        hop = self._frames * self._step if self._is_stream else max(length // 2, 1)
        count = max(len(sound) - length + (0 if self._is_stream else hop // 2), 0) // hop + 1
        ends = np.arange(count) * hop + length
        sound = _padded(sound, ends[-1])[: ends[-1]]
        if self._is_stream:
            rows = self._rows(sound)
        else:
            rows = np.stack([self._rows(window.T) for window in sliding_window_view(sound, length, axis=0)[::hop]])
        return Clip(rows.reshape(count, *shape), ends / self._rate)

    def describe(self) -> str:
        """The recipe in words, as in "mono at 16,000 Hz, samples of -1..1, windows of 1 s, as float32"."""
        channels = self._width if self._features == "waveform" else 1
        every = f"every {1000 * self._step / self._rate:g} ms"
        features = {
            "waveform": "16-bit samples" if self._takes_pcm else "samples of -1..1",
            "micro": f"TFLite Micro's front end {every}",
            "mfcc": f"{self._width} MFCCs {every}",
        }
        if self._is_stream:
            parts = f"steps of {1000 * self._frames * self._step / self._rate:g} ms"
        else:
            parts = (
                "whole" if self._time_axis is not None else f"windows of {self._length(self._frames) / self._rate:g} s"
            )
        sound = f"{'mono' if channels == 1 else f'{channels} channels'} at {self._rate:,} Hz"
        return f"{sound}, {features[self._features]}, {parts}, as {self._info.dtype}"

    @property
    def _takes_pcm(self) -> bool:
        return self._info.dtype.kind == "i" and self._info.dtype.itemsize > 1 and not self._info.quant

    def _length(self, frames: int) -> int:
        return (frames - 1) * self._step + self._frame

    def _rows(self, sound: np.ndarray) -> np.ndarray:
        """From [samples, channels] to [frames, width], in the input's type."""
        info = self._info
        if self._features == "micro":
            features = micro.micro_features(as_pcm(sound[:, 0]), self._step)
            if info.dtype == np.int8 and _has_micro_range(info):
                return micro.as_int8(features)
            real = features * micro.UNIT
        elif self._features == "mfcc":
            real = mfcc.mfcc(sound[:, 0], self._rate, self._frame, self._step)[:, : self._width]
        else:
            real = as_pcm(sound) if self._takes_pcm else sound
        return info.quantize(real.astype(np.float32)) if info.quant else real.astype(info.dtype)


def _usual_features(info: TensorInfo, has_any_length: bool) -> str:
    """Found from the shape and the range, since few files record it."""
    sizes = [size for size in info.shape if size != 1]
    has_bands = sizes[-1:] == [micro.BANDS] and len(sizes) <= 2
    is_flat = len(sizes) == 1 and info.size / micro.BANDS in _FRAMES_IN_A_SECOND
    if (has_bands or is_flat) and (info.dtype.itemsize > 1 or _has_micro_range(info)):
        return "micro"
    if len(sizes) == 2 and sizes[0] in _FRAMES_IN_A_SECOND and sizes[1] < mfcc.BANDS:
        return "mfcc"
    if (len(sizes) == 1 and sizes[0] >= _SHORTEST_WAVEFORM) or (has_any_length and not sizes):
        return "waveform"
    raise ValidationError(
        f"it is audio, and the input {info.summary()} does not look like a waveform or like features that acl_jax "
        "makes; name them with --features waveform, micro or mfcc, or give the model's own features as an array"
    )


def _has_micro_range(info: TensorInfo) -> bool:
    """Whether it is quantized from 0 to about 26, as an input that was calibrated on those features is."""
    if not info.quant or np.ndim(info.quant.scale):
        return False
    limits = np.iinfo(info.dtype)
    return info.zero_point == limits.min and 24 < info.quant.scale * (limits.max - limits.min) < 28


def _row_width(info: TensorInfo, features: str, channels: int) -> int:
    sizes = [size for size in info.shape if size != 1]
    last = sizes[-1] if sizes else 1
    mfccs = last // 49 if len(sizes) == 1 and last % 49 == 0 else last  # A second of them may be flattened.
    width = {"waveform": channels, "micro": micro.BANDS, "mfcc": mfccs}[features]
    fits = info.size and info.size % width == 0 and (len(sizes) < 2 or sizes[1:] == [width])
    needs = {"waveform": f"[samples, {width}]", "micro": f"[frames, {width}]", "mfcc": "[frames, 40 or fewer]"}
    require(
        fits and (features != "mfcc" or width <= mfcc.BANDS),
        f"{features} features are {needs[features]}, which does not fit the input {info.summary()}",
    )
    is_real = info.quant or info.dtype.kind == "f" or (features == "waveform" and info.dtype in (np.int16, np.int32))
    require(is_real, f"the input {info.summary()} has no quantization, so it cannot hold {features} features")
    return width


def _padded(sound: np.ndarray, length: int) -> np.ndarray:
    return np.pad(sound, ((0, max(length - len(sound), 0)), (0, 0)))
