"""`acl-jax dump`: golden vectors for every layer."""

from pathlib import Path
from typing import Annotated

import typer

from acl_jax.cli import options
from acl_jax.cli.printing import print_json, say


def command(
    model_path: options.ModelPath,
    input_path: options.InputPath,
    out_dir: Annotated[
        Path, typer.Option(metavar="DIR", help="A new or empty folder, or an earlier dump to replace.", readable=False)
    ],
    extension: Annotated[
        str, typer.Option("--format", metavar="NAME", help="npy, bin (raw), hex (for $readmemh) or c.")
    ] = "npy",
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
    """Write every layer's exact values to files.

    Each layer's weights, bias, accumulators, multipliers, shifts and output get a file, and manifest.json has their
    shapes and quantization.
    """
    from acl_jax.core.errors import one_of
    from acl_jax.workflows.dump import MANIFEST, write_dump
    from acl_jax.workflows.tensor_files import FORMATS

    with options.as_usage_error():
        one_of("--format", extension, FORMATS)
    options.refuse_to_overwrite(out_dir, [model_path, input_path])
    recipes = options.image_recipe(mean, std, crop, resize), options.audio_recipe(features, rate, frame_step)
    model = options.load_model(model_path, rounding, backends, threads, signature)
    layers = write_dump(model, options.read_input(input_path, model, *recipes), out_dir, extension)["layers"]
    files = sum(len(layer["files"]) for layer in layers)
    if as_json:
        written = {"out_dir": out_dir, "format": extension, "layers": len(layers), "files": files}
        print_json({"model": model_path, "rounding": model.rounding, **written})
    else:
        say(f"Wrote {files} .{extension} files for {len(layers)} layers, and {MANIFEST}, in {out_dir}")
