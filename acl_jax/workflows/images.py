"""An image file as a model's input: cropped, resized, normalised and quantized."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from PIL import Image

from acl_jax.core import layout as layouts
from acl_jax.core.errors import ValidationError, is_sequence, one_of, require
from acl_jax.core.quantization import round_half_away
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.model.model import Model
from acl_jax.tflite.metadata import input_metadata
from acl_jax.workflows.decoding import decode_image
from acl_jax.workflows.predictions import free_axes

_FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
    "area": Image.Resampling.BOX,
}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}

PerChannel = float | Sequence[float] | None


def read_image(
    path: str | os.PathLike[str],
    info: TensorInfo,
    *,
    mean: PerChannel = None,
    std: PerChannel = None,
    crop: float = 1.0,
    resize: str = "bilinear",
) -> np.ndarray:
    """Read an image file as a model's input: upright, cropped, resized, normalised and quantized.

    Without `mean` and `std`, uint8 takes the pixels, int8 pixel - 128, and float pixel / 127.5 - 1.

    Args:
        path: A JPEG, PNG, WebP, BMP, GIF, TIFF or PPM file.
        info: The input, such as `model.inputs[0]`: [1, H, W, C], [1, C, H, W] or, in gray, [1, H, W].
        mean: Subtracted from the 0..255 pixels; one number, or one a channel.
        std: Then divides them; one number, or one a channel.
        crop: The central fraction of the height and width to keep.
        resize: The filter: "nearest", "bilinear", "bicubic", "lanczos" or "area".

    Returns:
        A batch of one, with the input's shape and type.

    >>> path = getfixture("tmp_path") / "red.png"
    >>> Image.new("RGB", (64, 48), "red").save(path)
    >>> x = acl.read_image(path, acl.TensorInfo((1, 8, 8, 3), np.int8))
    >>> x.shape, x[0, 0, 0]
    ((1, 8, 8, 3), array([ 127, -128, -128], dtype=int8))
    """
    require(isinstance(path, str | os.PathLike), f"path must be a file's path, got {type(path).__name__}")
    require(isinstance(info, TensorInfo), f"info must be a TensorInfo, as model.inputs[0], got {type(info).__name__}")
    return ImageReader(info, ImageRecipe(mean, std, crop, resize))(path)


@dataclass(frozen=True)
class ImageRecipe:
    """The options of `read_image`, checked."""

    mean: PerChannel = None
    std: PerChannel = None
    crop: float = 1.0
    resize: str = "bilinear"

    def __post_init__(self) -> None:
        for name, value in (("mean", self.mean), ("std", self.std)):
            numbers: Sequence[object] = value if is_sequence(value) else [value]
            are_finite = len(numbers) and all(isinstance(x, Real) and np.isfinite(float(x)) for x in numbers)
            require(value is None or are_finite, f"{name} must be a finite number or one a channel, got {value!r}")
        require(self.std is None or np.all(self.std), f"std must not be zero, got {self.std!r}")
        is_fraction = isinstance(self.crop, Real) and 0 < self.crop <= 1
        require(is_fraction, f"crop must be a fraction above 0 and at most 1, got {self.crop!r}")
        one_of("resize", self.resize, _FILTERS)

    def with_metadata(self, model: Model) -> "ImageRecipe":
        """A float input has no scale to go by, so it gets the mean and std that the model states, if none is given."""
        said = input_metadata(model.compiled.module.file)
        is_default = {*said.mean, *said.std} <= {127.5}
        if is_default or self.mean is not None or self.std is not None or model.inputs[0].dtype.kind != "f":
            return self
        return replace(self, mean=said.mean or None, std=said.std or None)


class ImageReader:
    """A recipe applied for one input. It may be called from many threads."""

    def __init__(self, info: TensorInfo, recipe: ImageRecipe, free_axes: Sequence[int] = ()) -> None:
        self._info, self._recipe = info, recipe
        self._layout = image_layout(info, free_axes)
        sizes = dict(zip(self._layout, info.shape, strict=True))
        # A file writes 1 for a free axis that has no usual size. Each picture then keeps its own.
        is_free = all(sizes[axis] == 1 and self._layout.index(axis) in free_axes for axis in "HW")
        self._size = None if is_free else (sizes["W"], sizes["H"])
        self._channels = sizes.get("C", 1)
        self._table, self._formula = _stored_values(info, recipe, self._channels)

    def __call__(self, path: str | os.PathLike[str]) -> np.ndarray:
        image = decode_image(path, _MODES[self._channels])
        image = image if self._recipe.crop == 1 else image.crop(centre(image.size, self._recipe.crop))
        pixels = np.atleast_3d(np.asarray(image.resize(self._size or image.size, _FILTERS[self._recipe.resize])))
        stored = np.empty(pixels.shape, self._info.dtype)
        for channel, table in enumerate(self._table):
            stored[..., channel] = table.take(pixels[..., channel])
        if "C" not in self._layout:
            return stored[None, ..., 0]
        return np.ascontiguousarray(layouts.convert(stored[None], layouts.NHWC, self._layout))

    def describe(self) -> str:
        """The recipe in words, as in "RGB, bilinear resize to 224x224, pixel - 128, as int8 NHWC"."""
        steps = [
            "gray" if self._channels == 1 else _MODES[self._channels],
            f"central {self._recipe.crop:.1%}" if self._recipe.crop < 1 else "no crop",
            f"{self._recipe.resize} resize to {self._size[0]}x{self._size[1]}" if self._size else "no resize",
            self._formula,
            f"as {self._info.dtype} {self._layout}",
        ]
        return ", ".join(steps)


def for_image_size(model: Model, width: int, height: int) -> Model:
    require(len(model.inputs) == 1, f"an image needs a model with one input, but this one has {len(model.inputs)}")
    info, sizes = model.inputs[0], {"W": width, "H": height}
    layout = image_layout(info, free_axes(model)[0])
    return model.resize([sizes.get(axis, size) for axis, size in zip(layout, info.shape, strict=True)])


def image_layout(info: TensorInfo, free_axes: Sequence[int] = ()) -> str:
    """Found from the shape, since a .tflite file does not record it. The input's own layout settles a tie."""
    if info.size and info.ndim == 3 and info.shape[0] == 1:
        return "NHW"
    if info.size and info.ndim == 4:
        for layout in sorted(layouts.ACTIVATION_LAYOUTS, key=lambda layout: layout != info.layout):
            axis = layouts.axis(layout, "C")
            if info.shape[axis] in _MODES and axis not in free_axes:
                return layout
    raise ValidationError(
        f"an image cannot be the input {info.summary()}: that needs [N, H, W, C] or [N, C, H, W] with 1, 3 or 4 "
        "channels, or [1, H, W]; give an array instead"
    )


def centre(size: tuple[int, int], fraction: float) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of what a crop keeps."""
    width, height = (max(round(side * fraction), 1) for side in size)
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    return left, top, left + width, top + height


def _stored_values(info: TensorInfo, recipe: ImageRecipe, channels: int) -> tuple[np.ndarray, str]:
    """What each channel stores for each of the 256 pixel values, and the formula in words."""
    pixel = np.arange(256, dtype=np.float32)[:, None].repeat(channels, axis=1)
    is_float = info.dtype.kind not in "iub"
    if recipe.mean is None and recipe.std is None:
        if is_float:
            values, formula = pixel / np.float32(127.5) - 1, "pixel / 127.5 - 1"
        else:
            values, formula = (pixel - 128, "pixel - 128") if info.dtype == np.int8 else (pixel, "pixels 0..255")
    else:
        mean = _per_channel("mean", 0 if recipe.mean is None else recipe.mean, channels)
        std = _per_channel("std", 1 if recipe.std is None else recipe.std, channels)
        values, formula = (pixel - mean) / std, f"(pixel - {_in_words(mean)}) / {_in_words(std)}"
        if not is_float:
            values, formula = _quantized(values, info), f"{formula}, {'quantized' if info.quant else 'rounded'}"
    return np.ascontiguousarray(values.T, info.dtype), formula


def _quantized(real: np.ndarray, info: TensorInfo) -> np.ndarray:
    if info.quant:
        return info.quantize(real)
    limits = np.iinfo(info.dtype)
    return np.clip(round_half_away(real), limits.min, limits.max)


def _per_channel(name: str, value: PerChannel, channels: int) -> np.ndarray:
    values = np.atleast_1d(np.asarray(value, np.float32))
    require(
        len(values) in (1, channels),
        f"{name} must be one number, or one for each of the input's {channels} channels, got {len(values)}",
    )
    return values


def _in_words(values: np.ndarray) -> str:
    text = ", ".join(f"{value:g}" for value in values)
    return text if len(values) == 1 else f"[{text}]"
