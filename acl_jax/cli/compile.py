"""`acl-jax compile`: a model as an object file and a header."""

from pathlib import Path
from typing import Annotated

import typer

from acl_jax.cli import options
from acl_jax.cli.printing import print_json, say
from acl_jax.cli.targets import DEVICES_HELP, memory_report, show_memory


def command(
    model_path: options.ModelPath,
    target: Annotated[str, typer.Option("--target", metavar="CPU", help=f"{DEVICES_HELP}.")],
    output: Annotated[
        Path, typer.Option("--output", metavar="FOLDER", help="Its other files are left alone.", readable=False)
    ],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="Of the files and the C functions.")] = "model",
    rounding: options.Rounding = None,
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Also write a C program that checks the object on the board.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Compile a model into an object file and a header, for a C program.

    The code needs no runtime, heap or threads, and gives the integers that the model gives here.
    """
    from acl_jax.codegen.devices import DEVICE_NAMES, device_named
    from acl_jax.core.errors import one_of
    from acl_jax.model.device import compile_for_device
    from acl_jax.workflows.c_library import check_name, library_files, write_files

    with options.as_usage_error():
        one_of("--target", target, DEVICE_NAMES)
        check_name(name)
    model = options.load_model(model_path, rounding, "cpu,reference")
    compiled = compile_for_device(model.compiled, device_named(target), name)
    files = library_files(compiled, model if self_test else None)
    for file in files:
        options.refuse_to_overwrite(output / file, [model_path])
    write_files(output, files)
    report = memory_report(compiled)
    if as_json:
        print_json({"model": model_path, "rounding": model.rounding, "output": output, "files": [*files], **report})
    else:
        say(f"Wrote {', '.join(files)} in {output}, for {target}, with rounding {model.rounding}")
        show_memory(report)
