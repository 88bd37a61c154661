"""The table of commands."""

import importlib
from typing import Annotated

import typer

import acl_jax

# In the order of `--help`. Each is the function `command` of the module of that name, and its docstring is its help.
COMMANDS = [
    "run",
    "eval",
    "inspect",
    "dump",
    "compare",
    "convert",
    "quantize",
    "compile",
    "bench",
    "demo",
]


def build_app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_program)
    for name in COMMANDS:
        app.command(name)(importlib.import_module(f"acl_jax.cli.{name}").command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"acl-jax {acl_jax.__version__}")
        raise typer.Exit


def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Run, check and measure .tflite models, with the exact bits of LiteRT's reference kernels."""
