"""`acl-jax run`: a model's answer for each input."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from acl_jax.cli import options
from acl_jax.cli.printing import note, print_json
from acl_jax.core.files import atomic_file

if TYPE_CHECKING:
    import numpy as np

    from acl_jax.model.model import Model
    from acl_jax.workflows.images import ImageRecipe

_SAMPLES_AT_ONCE = 64


def command(
    model_path: options.ModelPath,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT", help=options.INPUT_HELP, readable=False)],
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Class names. Default: those packed in the model.", readable=False),
    ] = None,
    top: Annotated[int | None, typer.Option(metavar="K", min=1, help="How many classes to show. Default: 5.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Save output_0, output_1, ..., with one row a sample.")
    ] = None,
    rounding: options.Rounding = None,
    backends: options.Backends = None,
    threads: options.Threads = None,
    mean: options.Mean = None,
    std: options.Std = None,
    crop: options.Crop = 1.0,
    resize: options.Resize = "bilinear",
    as_json: options.Json = False,
) -> None:
    """Run a model on images or arrays.

    A classifier's best classes are shown for each sample. Any other output is summarised, and --out saves it whole.
    """
    import numpy as np

    from acl_jax.cli.answers import Answers
    from acl_jax.workflows.predictions import rows_of_outputs

    if out is not None:
        options.refuse_to_overwrite(out, [model_path, *inputs, labels])
        if out.suffix.lower() != ".npz":
            raise typer.BadParameter(f"--out must end in .npz, got {out.name!r}")
    recipe = options.image_recipe(mean, std, crop, resize)
    model = options.load_model(model_path, rounding, backends, threads)
    answers = Answers(model, labels, top)
    recipes: list[str] = []
    samples, kept = [], []
    with ExitStack() as stack:
        file = None if out is None else stack.enter_context(atomic_file(out))
        for sources, arrays in _batches(model, inputs, recipe, recipes):
            rows = rows_of_outputs(model, arrays)
            for position, (path, row) in enumerate(sources):
                samples.append(answers.describe(path, row, [output[position] for output in rows]))
            if file:
                kept.append(rows)
        if file:
            outputs: dict[str, Any] = {f"output_{i}": np.concatenate(p) for i, p in enumerate(zip(*kept, strict=True))}
            np.savez(file, **outputs)

    if as_json:
        used = recipes[0] if recipes else None
        print_json({"model": model_path, "rounding": model.rounding, "recipe": used, "samples": samples, "out": out})
    else:
        answers.show(samples)
    if out is not None:
        note(f"Saved {', '.join(outputs)} in {out}")


def _batches(
    model: "Model", paths: Sequence[Path], recipe: "ImageRecipe", recipes: list[str]
) -> Iterator[tuple[list[tuple[Path, int]], "list[np.ndarray]"]]:
    """Files joined into batches, with each sample's file and row. The recipe is noted, and put in `recipes`, once."""
    import numpy as np

    from acl_jax.model.inputs import takes_any_batch
    from acl_jax.workflows.inputs import InputReader
    from acl_jax.workflows.predictions import samples_in_file

    read, any_batch = InputReader(model.inputs, recipe), takes_any_batch(model.inputs)
    sources, parts = [], []
    for position, path in enumerate(paths, start=1):
        found = read(path)
        if found.recipe and not recipes:
            recipes.append(found.recipe)
            note(f"Image recipe: {found.recipe}")
        sources += [(path, row) for row in range(len(found.arrays[0]) if any_batch else samples_in_file(model))]
        parts.append(found.arrays)
        if not any_batch or len(sources) >= _SAMPLES_AT_ONCE or position == len(paths):
            yield sources, parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts, strict=True)))
            sources, parts = [], []
