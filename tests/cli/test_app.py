import importlib.metadata
import os
import sys
import tomllib
from pathlib import Path

import pytest

import acl_jax as acl
from acl_jax.backends import BACKENDS
from acl_jax.cli.app import COMMANDS
from acl_jax.cli.printing import print_table
from acl_jax.core.display import plain
from acl_jax.core.extras import import_extra
from acl_jax.quant.rounding import ROUNDINGS
from tests.support.commands import acl_jax, finish, start

HELP_WITHOUT_JAX = """
import sys
from acl_jax.cli import main
from acl_jax.cli.app import COMMANDS
codes = [main(["--version"]), main(["--help"]), *(main([name, "--help"]) for name in COMMANDS)]
sys.exit(any(codes) or sorted({"jax", "numpy"} & set(sys.modules)) or 0)
"""


def test_help_and_version_import_no_jax_and_write_nothing(tmp_path):
    outcome = finish(start(python=("-c", HELP_WITHOUT_JAX), cache_home=tmp_path))
    assert (outcome.code, outcome.err) == (0, "")
    assert outcome.out.startswith(f"acl-jax {acl.__version__}\n")
    assert all(f"acl-jax {name}" in outcome.out for name in COMMANDS)
    assert not list(tmp_path.iterdir())


def test_help_names_every_rounding_and_backend():
    words = acl_jax("run", "--help").out.replace(",", " ").replace(".", " ").split()
    assert {*ROUNDINGS, *BACKENDS} <= set(words)


def test_another_program_s_process_is_left_as_it_is():
    before = dict(os.environ)
    acl_jax("run", "absent.tflite", "a.png").assert_fails("absent.tflite")
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("fly", "fly"),
        ("run m.tflite", "INPUT"),
        ("run m.tflite a.png --top 0", "--top"),
        ("run m.tflite a.png --rounding up", "'tflite_micro'"),
        ("run m.tflite a.png --backends cpu,tpu", "'neon'"),
        ("run m.tflite a.png --mean red", "mean must be a number"),
        ("run m.tflite a.png --std 0", "std must not be zero"),
        ("run m.tflite a.png --crop 2", "crop must be"),
        ("eval m.tflite f --processes 2", "must be given together"),
        ("eval m.tflite f --coordinator 127.0.0.1 --processes 2 --process-id 0", "HOST:PORT"),
        ("eval m.tflite f --coordinator 127.0.0.1:7000 --processes 2 --process-id 2", "0 to 1"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, phrase):
    outcome = acl_jax(*arguments.split())
    assert (outcome.code, outcome.out) == (2, "")
    assert phrase in outcome.err


def fail_to_load(monkeypatch, error):
    def load(*arguments, **options):
        raise error

    monkeypatch.setattr(acl, "load", load)
    return acl_jax("run", "m.tflite", "a.png")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (acl.ModelError("bad \x1b]0;name\x07\nerror: two"), "bad \\x1b]0;name\\x07\n  error: two"),
        (PermissionError(13, "Permission denied", "m.tflite"), "m.tflite: Permission denied"),
        (MemoryError(), "out of memory; try fewer samples at a time"),
        (KeyError(3), "unexpected KeyError: 3\n  Set ACL_JAX_TRACEBACK=1 to see where it happened."),
    ],
)
def test_errors_become_one_message(monkeypatch, error, message):
    monkeypatch.delenv("ACL_JAX_TRACEBACK", raising=False)
    assert fail_to_load(monkeypatch, error) == (1, "", f"error: {message}\n")


def test_a_traceback_on_request(monkeypatch):
    monkeypatch.setenv("ACL_JAX_TRACEBACK", "1")
    with pytest.raises(KeyError):
        fail_to_load(monkeypatch, KeyError(3))


def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(ImportError) as missing:
        import_extra("ai_edge_litert", "litert")
    fail_to_load(monkeypatch, missing.value).assert_fails('pip install ".[litert]"')


def test_names_stay_plain_text(capsys):
    assert plain("\x1b[31m\r\x9b\u202e\udcff é") == "\\x1b[31m\\r\\x9b\\u202e\\udcff é"
    print_table(["name", "n"], [["[red]猫[/] :cat:", 1], ["a\nb", 100]], right=[1])
    assert capsys.readouterr().out.splitlines() == [
        "name                n",
        "[red]猫[/] :cat:    1",
        "a\\nb              100",
    ]


def test_the_installed_command_is_main():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    script = importlib.metadata.EntryPoint("acl-jax", project["scripts"]["acl-jax"], "console_scripts").load()
    assert script(["--version"]) == 0
