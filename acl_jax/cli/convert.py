"""`acl-jax convert`: an ONNX model as a `.tflite`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import acl_jax as acl
from acl_jax.cli import options
from acl_jax.cli.printing import note, print_json, say
from acl_jax.core.errors import require

if TYPE_CHECKING:
    from acl_jax.core.tensor_info import TensorInfo

Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="1,3,H,W", help="An input's shape, as IN has it. Give one for each input."),
]
KeepLayout = Annotated[
    bool, typer.Option("--keep-layout", help="Leave NCHW inputs and outputs so, at the price of transposes.")
]


def command(
    model_path: Annotated[Path, typer.Argument(metavar="IN", help="An .onnx or .tflite file.", readable=False)],
    output: Annotated[Path, typer.Argument(metavar="OUT.tflite", help="The file to write.", readable=False)],
    shapes: Shapes = None,
    keep_layout: KeepLayout = False,
    as_json: options.Json = False,
) -> None:
    """Write an ONNX model as a .tflite.

    Images become NHWC, at the inputs and outputs too. The file has fixed shapes, which --shape chooses.
    """
    from acl_jax.workflows.conversion import converted

    source = load_source(model_path, output, shapes)
    model = converted(source, keep_layout=keep_layout)
    acl.save(model, output)
    if source.rounding == "onnx" and any(info.quant for info in model.compiled.source.tensors.values()):
        note("LiteRT rounds integers in its own way, so some results will differ from ONNX's by a few steps.")
    if as_json:
        print_json({"model": model_path, "output": output, **described_ends(model)})
    else:
        say(wrote(output, model))


def load_source(path: Path, output: Path, shapes: list[str] | None, threads: int | None = None) -> "acl.Model":
    """The model that is to be written to `output`, for the sizes of `--shape`."""
    sizes = list(map(_shape, shapes or ()))
    if output.suffix.lower() == ".onnx":
        raise typer.BadParameter(f"the result is a .tflite file, so do not name it {output.name}", param_hint="OUT")
    options.refuse_to_overwrite(output, [path])
    source = acl.load(path, threads=threads)
    require(len(sizes) in (0, len(source.inputs)), f"give --shape for each of the {len(source.inputs)} inputs")
    if source.rounding == "onnx" and not sizes and any(map(any, source.compiled.module.free_axes)):
        note(f"The model takes any size, and is written for {_listed(source.inputs)}; choose with --shape.")
    return source.resize(*sizes) if sizes else source


def wrote(output: Path, model: "acl.Model") -> str:
    return f"Wrote {output}: {_listed(model.inputs)} -> {_listed(model.outputs)}"


def described_ends(model: "acl.Model") -> dict[str, object]:
    return {side: list(map(_described, getattr(model, side))) for side in ("inputs", "outputs")}


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r" *[1-9][0-9]{0,9}( *[,x] *[1-9][0-9]{0,9})* *", text):
        raise typer.BadParameter(f"it must be sizes with commas between, got {text!r}", param_hint="--shape")
    return tuple(map(int, re.split("[,x]", text)))


def _listed(infos: "tuple[TensorInfo, ...]") -> str:
    return ", ".join(info.summary() for info in infos)


def _described(info: "TensorInfo") -> dict[str, object]:
    return {"name": info.name, "shape": info.shape, "dtype": info.dtype.name}
