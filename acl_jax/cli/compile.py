"""`acl-jax compile`: a model as an object file and a header."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from acl_jax.cli import options
from acl_jax.cli.printing import print_json, print_table, say

if TYPE_CHECKING:
    from acl_jax.model.device import DeviceModel

TARGETS_HELP = (
    "host, x86-64, x86-64-v2, x86-64-v3, x86-64-v4, cortex-a53, cortex-a55, cortex-a72, cortex-a76, "
    "cortex-m4 or cortex-m55"
)


def command(
    model_path: options.ModelPath,
    target: Annotated[str, typer.Option("--target", metavar="CPU", help=f"{TARGETS_HELP}.")],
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


def memory_report(compiled: "DeviceModel") -> dict[str, Any]:
    from acl_jax.model.device import size_of

    code, ends = compiled.object, sum(map(size_of, (*compiled.inputs, *compiled.outputs)))
    return {
        "target": compiled.device.name,
        "instruction_set": compiled.device.isa.name,
        "flash_bytes": code.flash_bytes,
        "code_bytes": code.text_bytes,
        "constant_bytes": code.constant_bytes,
        "ram_bytes": code.arena_bytes + ends + code.stack_bytes,
        "arena_bytes": code.arena_bytes,
        "state_bytes": code.state_bytes,
        "input_output_bytes": ends,
        "stack_bytes": code.stack_bytes,
        "peak_layer": compiled.fullest_layer,
    }


def show_memory(report: dict[str, Any]) -> None:
    state = f", of which {report['state_bytes']:,} are state" * bool(report["state_bytes"])
    peak = f"; fullest at {report['peak_layer']}" * bool(report["peak_layer"])
    rows = [
        ("Flash", "flash_bytes", ""),
        ("  Constants", "constant_bytes", ""),
        ("  Code", "code_bytes", ""),
        ("RAM", "ram_bytes", ""),
        ("  Arena", "arena_bytes", state + peak),
        ("  Inputs and outputs", "input_output_bytes", ""),
        ("  Stack", "stack_bytes", " at most"),
    ]
    width = len(f"{max(report['flash_bytes'], report['ram_bytes']):,}")
    print_table(None, [[title, f"{report[key]:>{width},} bytes{remark}"] for title, key, remark in rows])
