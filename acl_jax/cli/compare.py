"""`acl-jax compare`: the first layer that differs, and by how much."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import acl_jax as acl
from acl_jax.cli import options
from acl_jax.cli.printing import print_json, print_table, say

if TYPE_CHECKING:
    from acl_jax.workflows.comparison import LayerDifference

DIFFERENT = 3


def command(
    model_path: options.ModelPath,
    input_path: options.InputPath,
    against: Annotated[
        str,
        typer.Option(
            metavar="WHAT",
            help="litert (its reference kernels), a rounding, another .tflite, a device's output file, or a folder of "
            "its tensors.",
        ),
    ] = "litert",
    isolate: Annotated[
        bool, typer.Option("--isolate", help="Give each layer the other side's inputs, so that no fault spreads.")
    ] = False,
    signature: options.Signature = None,
    rounding: options.Rounding = None,
    backends: options.Backends = None,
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
    """Find the first layer that differs from a reference.

    Exits with 3 if one does, and names any rounding that would have matched it.
    """
    recipes = options.image_recipe(mean, std, crop, resize), options.audio_recipe(features, rate, frame_step)
    model = options.load_model(model_path, rounding, backends, threads, signature)
    report = acl.compare(model, *options.read_input(input_path, model, *recipes), against=against, isolate=isolate)
    if as_json:
        settings = {"model": model_path, "rounding": model.rounding, "against": against, "isolate": isolate}
        print_json({**settings, "ok": report.ok, "first": report.first and asdict(report.first), **asdict(report)})
    else:
        if differing := [_row(layer) for layer in report.layers if layer.mismatches and not report.fidelity]:
            print_table(("layer", "kind", "part", "differ", "of", "by up to", "first at"), differing, right=(0, 3, 4))
            say("")
        say(*str(report).splitlines())
    if not report.ok:
        raise typer.Exit(DIFFERENT)


def _row(layer: "LayerDifference") -> tuple[object, ...]:
    largest = f"{layer.max_abs:.6g}{' (real)' if layer.in_real_units else ''}"
    counts = f"{layer.mismatches:,}", f"{layer.size:,}"
    return layer.index, layer.kind, layer.part, *counts, largest, layer.first_position
