"""`acl-jax run`: a model's answer for each input."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import typer

from acl_jax.cli import options
from acl_jax.cli.printing import note, print_json
from acl_jax.core.errors import require
from acl_jax.core.files import atomic_file

if TYPE_CHECKING:
    from acl_jax.cli.answers import Answers, Sample
    from acl_jax.cli.pictures import Album
    from acl_jax.workflows.findings import Decoder
    from acl_jax.workflows.runs import Result


def command(
    model_path: options.ModelPath,
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT", help=f"{options.INPUT_HELP} Or a folder of them.", readable=False)
    ],
    labels: options.Labels = None,
    top: Annotated[int | None, typer.Option(metavar="K", min=1, help="How many classes to show. Default: 5.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Save output_0, output_1, ..., with one row a sample.")
    ] = None,
    draw: Annotated[
        Path | None,
        typer.Option(metavar="OUT.png", help="Draw the results on the image. For several images, give a new folder."),
    ] = None,
    draw_as: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="boxes, mask, keypoints or classes. Default: what the outputs look like."),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="SCORE", help="The least score of a box or a mask (default 0.5), or a keypoint (0.2)."),
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="Images: run the model at this size, in place of its own.")
    ] = None,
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
    """Run a model on images, audio or arrays.

    It shows a classifier's best classes, a detector's boxes, and the scores of a sound or a stream over time. Any other
    output is summarised, and --out saves it whole.
    """
    from acl_jax.cli.answers import Answers, Wishes
    from acl_jax.cli.pictures import album
    from acl_jax.core.errors import one_of
    from acl_jax.workflows.findings import KINDS, box_decoder, find_decoder
    from acl_jax.workflows.images import for_image_size
    from acl_jax.workflows.inputs import InputReader
    from acl_jax.workflows.runs import Run

    for output in filter(None, (out, draw)):
        options.refuse_to_overwrite(output, [model_path, *inputs, labels])
    with options.as_usage_error():
        require(out is None or out.suffix.lower() == ".npz", f"--out must end in .npz, got {out and out.name!r}")
        sides = re.fullmatch(r"0*([1-9][0-9]{0,5})[xX]0*([1-9][0-9]{0,5})", size or "")
        require(sides or size is None, f"--size must be a width and a height, as in 320x240, got {size!r}")
        if draw_as is not None:
            one_of("--draw-as", draw_as, KINDS)
    recipes = options.image_recipe(mean, std, crop, resize), options.audio_recipe(features, rate, frame_step)
    model = options.load_model(model_path, rounding, backends, threads, signature)
    model = for_image_size(model, *map(int, sides.groups())) if sides else model
    run = Run(model, InputReader.of(model, *recipes), inputs, note)
    for output in filter(None, (out, draw)):
        options.refuse_to_overwrite(output, run.files)

    samples: list[Sample] = []
    kept: list[Result] = []
    with ExitStack() as stack:
        file = None if out is None else stack.enter_context(atomic_file(out))
        pictures = None if draw is None else stack.enter_context(album(draw, run.files))
        answers, sized_model = None, None
        for result in run:
            if result.model.compiled is not sized_model:
                sized_model = result.model.compiled
                decoder = find_decoder(result.model, draw_as) if draw or draw_as else box_decoder(result.model)
            answers = answers or Answers(result.model, decoder, Wishes(labels, top, threshold, crop))
            samples += _describe(result, answers, decoder, pictures)
            kept += [result] if file else []
        names = _save(file, kept) if file else []

    if as_json:
        unreadable = [{"file": path, "reason": reason} for path, reason in run.unreadable.items()]
        settings = {"model": model_path, "rounding": model.rounding, "recipe": run.recipe}
        print_json({**settings, "samples": samples, "unreadable": unreadable, "out": out, "draw": draw})
    elif answers:
        answers.show(samples)
    if out is not None:
        note(f"Saved {', '.join(names)} in {out}")
    if draw is not None and decoder:
        note(f"Drew the {decoder.kind} in {draw}")


def _describe(
    result: "Result", answers: "Answers", decoder: "Decoder | None", pictures: "Album | None"
) -> "Iterator[Sample]":
    from acl_jax.workflows.decoding import decode_image

    path, infos = result.path, result.model.outputs
    require(result.is_image or not pictures, f"--draw needs images to draw on, and {path} is not one")
    photo = decode_image(path, "RGB") if decoder and result.is_image else None
    for row, outputs in enumerate(zip(*result.rows, strict=True)):
        sample = {"input": path, "row": row, **result.moment(row), **answers.describe(outputs, infos)}
        if decoder:
            finding = answers.find(decoder, outputs, infos)
            sample |= answers.report(finding, photo.size if photo else None)
            if pictures and photo:
                sample["picture"] = pictures(path, answers.draw(photo, finding))
        yield sample


def _save(file: BinaryIO, results: "Sequence[Result]") -> list[str]:
    import numpy as np

    for result in results:
        require(
            [rows.shape[1:] for rows in result.rows] == [rows.shape[1:] for rows in results[0].rows],
            f"--out needs outputs of one size, but those of {results[0].path} and {result.path} differ; "
            "run them one at a time, or give images one --size",
        )
    columns = zip(*(result.rows for result in results), strict=True)
    outputs: dict[str, Any] = {f"output_{index}": np.concatenate(parts) for index, parts in enumerate(columns)}
    np.savez(file, **outputs)
    return list(outputs)
