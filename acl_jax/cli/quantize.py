"""`acl-jax quantize`: a float model and samples to an integer `.tflite`, with a report."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from acl_jax.cli import convert, options
from acl_jax.cli.printing import note, print_json, say
from acl_jax.core.files import atomic_file

if TYPE_CHECKING:
    import numpy as np

    from acl_jax.workflows.runs import Run

_EDGE_TYPES = "int8, uint8, int16 or float32"


def command(
    model_path: Annotated[Path, typer.Argument(metavar="IN", help="A float .tflite or .onnx file.", readable=False)],
    samples: Annotated[
        list[Path],
        typer.Argument(
            metavar="SAMPLES", help="Typical inputs of IN: images, audio, arrays or folders.", readable=False
        ),
    ],
    output: Annotated[Path, typer.Option("--output", metavar="OUT.tflite", help="The file to write.", readable=False)],
    calibration: Annotated[
        str, typer.Option(metavar="HOW", help="How ranges are chosen: mse (least error), percentile or minmax.")
    ] = "mse",
    percentile: Annotated[float, typer.Option(metavar="P", help="What percentile keeps, at each end.")] = 99.99,
    activations: Annotated[str, typer.Option(metavar="TYPE", help="int8 or int16.")] = "int8",
    weights: Annotated[str, typer.Option(metavar="TYPE", help="int8 or int4.")] = "int8",
    keep_float: Annotated[
        list[str] | None, typer.Option(metavar="LAYER", help="Leave in floats: numbers with commas, a name or a kind.")
    ] = None,
    input_type: Annotated[
        str | None, typer.Option(metavar="TYPE", help=f"{_EDGE_TYPES}. Default: the activations'.")
    ] = None,
    output_type: Annotated[
        str | None, typer.Option(metavar="TYPE", help=f"{_EDGE_TYPES}. Default: as each is computed.")
    ] = None,
    shapes: convert.Shapes = None,
    keep_layout: convert.KeepLayout = False,
    threads: options.Threads = None,
    mean: options.Mean = None,
    std: options.Std = None,
    crop: options.Crop = 1.0,
    resize: options.Resize = "bilinear",
    features: options.Features = None,
    rate: options.Rate = None,
    frame_step: options.FrameStep = None,
    as_json: options.Json = False,
) -> None:
    """Quantize a float model, and report what that costs.

    As with convert, the file has NHWC images and fixed shapes.
    """
    from acl_jax.model.files import saved_bytes
    from acl_jax.workflows.conversion import converted
    from acl_jax.workflows.fidelity import measure_fidelity
    from acl_jax.workflows.inputs import InputReader
    from acl_jax.workflows.predictions import is_stateful
    from acl_jax.workflows.quantization.pipeline import quantized
    from acl_jax.workflows.quantization.scheme import Scheme
    from acl_jax.workflows.runs import Run

    with options.as_usage_error():
        scheme = Scheme.of(
            calibration=calibration, percentile=percentile, activations=activations, weights=weights,
            input_type=input_type, output_type=output_type,
        )  # fmt: skip
    recipe, audio = options.image_recipe(mean, std, crop, resize), options.audio_recipe(features, rate, frame_step)
    source = convert.load_source(model_path, output, shapes, threads)
    read = InputReader(
        source.inputs, recipe.with_metadata(source), audio.with_metadata(source), is_stream=is_stateful(source)
    )
    run = Run(source, read, samples, note)
    options.refuse_to_overwrite(output, run.files)
    with atomic_file(output) as file:  # A path that cannot be written is refused before the work.
        result = quantized(source, _batches(run, is_stream=is_stateful(source)), scheme, _layers(keep_float or ()))
        fidelity = measure_fidelity(result.float_model, result.model, result.kept)
        model = converted(result.model, keep_layout=keep_layout)
        file.write(saved_bytes(model))

    for remark in (*result.remarks, *fidelity.ruined * as_json):
        note(f"Warning: {remark}")
    if as_json:
        unreadable = [{"file": path, "reason": reason} for path, reason in run.unreadable.items()]
        report = {"samples": result.seen, "unreadable": unreadable, "fidelity": asdict(fidelity)}
        print_json({"model": model_path, "output": output, **convert.described_ends(model), **report})
    else:
        say(f"{convert.wrote(output, model)}, from {result.seen:,} samples", *repr(fidelity).splitlines())


def _batches(run: "Run", *, is_stream: bool) -> "Iterator[Sequence[np.ndarray]]":
    for _, found in run.readable():
        yield from zip(*found.arrays, strict=True) if found.is_sequence and not is_stream else [found.arrays]


def _layers(texts: Sequence[str]) -> Iterator[int | str]:
    for text in texts:
        parts = [part.strip() for part in text.split(",")]
        yield from map(int, parts) if all(map(str.isdecimal, parts)) else [text]
