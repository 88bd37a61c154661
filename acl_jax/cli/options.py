"""The arguments and options that commands share, and what they turn into."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import acl_jax as acl
from acl_jax.cli.printing import note
from acl_jax.core.errors import ValidationError, require

if TYPE_CHECKING:
    import numpy as np

    from acl_jax.workflows.audio.reader import AudioRecipe
    from acl_jax.workflows.images import ImageRecipe

INPUT_HELP = (
    "An image, audio, .npy, raw .bin, .hex, .c or a dump; for several inputs, an .npz with input_0, input_1, ..."
)

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A .tflite or .onnx file.", readable=False)]
InputPath = Annotated[Path, typer.Argument(metavar="INPUT", help=INPUT_HELP, readable=False)]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Rounding = Annotated[
    str | None,
    typer.Option(
        "--rounding",
        metavar="NAME",
        help="Whose bits to give: tflite, tflite_micro, tflite_single, tflite_2_14, acl, xnnpack or onnx. "
        "Default: onnx for an ONNX file, else tflite.",
    ),
]
Backends = Annotated[
    str | None,
    typer.Option(
        "--backends",
        metavar="A,B",
        help="In order of preference, from cpu, gpu, neon and reference. Default: the device's, then reference.",
    ),
]
Threads = Annotated[
    int | None,
    typer.Option("--threads", min=1, metavar="N", help="For the kernels on a CPU. Default: every core allowed."),
]
Mean = Annotated[
    str | None,
    typer.Option("--mean", metavar="M|R,G,B", help="Images: subtract this from the 0..255 pixels."),
]
Std = Annotated[
    str | None,
    typer.Option("--std", metavar="S|R,G,B", help="Images: then divide by this, and quantize for the input."),
]
Crop = Annotated[
    float,
    typer.Option("--crop", metavar="FRACTION", help="Images: keep this much of the height and width, centred."),
]
Resize = Annotated[
    str,
    typer.Option("--resize", metavar="FILTER", help="Images: nearest, bilinear, bicubic, lanczos or area."),
]
Features = Annotated[
    str | None,
    typer.Option(
        "--features",
        metavar="KIND",
        help="Audio: waveform, micro (TFLite Micro's front end) or mfcc. Default: what the input looks like.",
    ),
]
Rate = Annotated[
    int | None,
    typer.Option("--rate", metavar="HZ", help="Audio: the model's sample rate. Default: its metadata's, or 16000."),
]
FrameStep = Annotated[
    float | None,
    typer.Option(
        "--frame-step", metavar="MS", help="Audio: from one frame of features to the next. Default: 20 or 10."
    ),
]
Labels = Annotated[
    Path | None,
    typer.Option("--labels", metavar="FILE", help="Class names. Default: those packed in the model.", readable=False),
]
Signature = Annotated[
    str | None,
    typer.Option("--signature", metavar="KEY", help="Which of the file's entry points to use. Default: the first."),
]


def load_model(
    path: Path, rounding: str | None, backends: str | None, threads: int | None = None, signature: str | None = None
) -> "acl.Model":
    """The model for MODEL, `--rounding`, `--backends`, `--threads` and `--signature`."""
    from acl_jax.backends.assignment import backend_names
    from acl_jax.quant.rounding import as_rounding

    with as_usage_error():
        names = None if backends is None else backend_names([name.strip() for name in backends.split(",")])
        if rounding is not None:
            as_rounding(rounding)
    return acl.load(path, rounding=rounding, backends=names, threads=threads, signature=signature)


def image_recipe(mean: str | None, std: str | None, crop: float, resize: str) -> "ImageRecipe":
    """The recipe for `--mean`, `--std`, `--crop` and `--resize`."""
    from acl_jax.workflows.images import ImageRecipe

    with as_usage_error():
        return ImageRecipe(_numbers("mean", mean), _numbers("std", std), crop, resize)


def audio_recipe(features: str | None, rate: int | None, frame_step: float | None) -> "AudioRecipe":
    """The recipe for `--features`, `--rate` and `--frame-step`."""
    from acl_jax.workflows.audio.reader import AudioRecipe

    with as_usage_error():
        return AudioRecipe(features, rate, frame_step)


def read_input(
    path: Path, model: "acl.Model", recipe: "ImageRecipe", audio: "AudioRecipe | None" = None
) -> "list[np.ndarray]":
    """The arrays in one INPUT: for `model(*arrays)`, or with a first axis of steps if the model is stateful.

    The recipe of an image or of audio is noted on standard error.
    """
    from acl_jax.workflows.inputs import InputReader
    from acl_jax.workflows.predictions import is_stateful, joins_samples

    found = InputReader.of(model, recipe, audio)(path)
    if found.recipe_note:
        note(found.recipe_note)
    if is_stateful(model) or not found.is_sequence:
        return found.arrays
    (windows,) = found.arrays
    if len(windows) > 1 and joins_samples(model):
        return [windows[:, 0]]
    if len(windows) > 1:
        note(f"Note: the model takes no batch, so only the first of the {len(windows):,} windows is used.")
    return [windows[0]]


def refuse_to_overwrite(output: Path, inputs: Iterable[Path | None]) -> None:
    """An output file or folder must not be an input under any name, nor hold one."""
    for source in filter(None, inputs):
        for place in (source, *Path(os.path.realpath(source)).parents):
            with suppress(OSError):
                require(not place.samefile(output), f"writing {output} would overwrite the input {source}")


@contextmanager
def as_usage_error() -> Iterator[None]:
    """For checks of options that no file could put right: they exit with 2."""
    try:
        yield
    except ValidationError as error:
        raise typer.BadParameter(str(error)) from None


def _numbers(name: str, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(float(part) for part in text.split(","))
    except ValueError:
        raise ValidationError(f"{name} must be a number, or numbers with commas between, got {text!r}") from None
