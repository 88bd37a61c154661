"""`acl-jax bench`: how fast a model is on this machine."""

from pathlib import Path
from typing import Annotated, Any

import typer

from acl_jax.cli import options
from acl_jax.cli.printing import note, print_json, print_table, say
from acl_jax.core.display import plain

_NAME_WIDTH = 60


def command(
    model_path: options.ModelPath,
    input_path: Annotated[
        Path | None, typer.Argument(metavar="[INPUT]", help="Its first sample is used. Default: noise.", readable=False)
    ] = None,
    batch: Annotated[int, typer.Option(min=1, metavar="N", help="Samples in a call, for the throughput.")] = 32,
    seconds: Annotated[float, typer.Option(min=0, metavar="S", help="How long to take each measurement for.")] = 1.0,
    top: Annotated[int, typer.Option(min=0, metavar="K", help="How many of the slowest layers to list.")] = 10,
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
    """Measure a model's latency, throughput and compile time, and find its slowest layers.

    Inputs are in host memory, and reading them is not timed. A warm compilation cache shortens the compile time.
    """
    import jax

    from acl_jax.workflows.predictions import fitted, is_stateful, joins_samples
    from acl_jax.workflows.timing import node_seconds, time_model

    recipes = options.image_recipe(mean, std, crop, resize), options.audio_recipe(features, rate, frame_step)
    model, sample = options.load_model(model_path, rounding, backends, threads, signature), None
    if input_path:
        arrays = options.read_input(input_path, model, *recipes)
        sample = [x[0, ...] if is_stateful(model) else x[:1] if joins_samples(model) else x for x in arrays]
        model = fitted(model, sample)
    note("Compiling and measuring...")
    timing = time_model(model, batch, seconds, sample)
    nodes = node_seconds(model) if top else []
    total = sum(time for _, time in nodes)
    report: dict[str, Any] = {
        "model": model_path,
        "device": jax.devices()[0].device_kind,
        "compile_seconds": timing.compile_seconds,
        "latency_ms": timing.latency_seconds * 1e3,
        "batch": timing.batch,
        "samples_per_second": timing.samples_per_second,
        "slowest_layers": [
            {"name": node.name, "kind": node.kind, "ms": time * 1e3, "share": time / total}
            for node, time in nodes[:top]
        ],
    }
    if as_json:
        print_json(report)
    else:
        _show(report)


def _show(report: dict[str, Any]) -> None:
    say(f"{report['model']} on {report['device']}")
    figures = [
        ["Compile time", f"{report['compile_seconds']:.2f} s"],
        ["Latency", f"{report['latency_ms']:.3g} ms"],
        ["Throughput", f"{report['samples_per_second']:,.0f} samples/s at batch {report['batch']}"],
    ]
    print_table(None, figures)
    if report["slowest_layers"]:
        say("")
        rows = [
            [plain(layer["name"], _NAME_WIDTH), layer["kind"], f"{layer['ms']:.3f}", f"{layer['share']:.1%}"]
            for layer in report["slowest_layers"]
        ]
        print_table(["Slowest layers", "Kind", "ms", "Share"], rows, right=(2, 3))
