"""What a shell can do to a command: stop it, and close its streams."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import finish, start

# An exception that is raised in a collector's callback is dropped, and JAX runs one from the start of its import.
STOPPED_IN_A_CALLBACK = """
import gc, signal, sys
from acl_jax.cli import process
from acl_jax.core.files import atomic_folder
number, folder = int(sys.argv[1]), sys.argv[2]
signal.signal(number, signal.SIG_DFL)
process.configure()
with atomic_folder(folder, replace=True) as draft:
    (draft / "a").write_text("new")
    gc.callbacks.append(lambda *_: signal.raise_signal(number))
    gc.collect()
"""

NOTE_AND_RESULT = """
import os, sys
from acl_jax.cli import main, printing
code = main(["run", "--top"])
with open(sys.argv[1], "w"):
    os.write(2, b"what a library logs")
printing.note("a note")
printing.print_json({"code": code})
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_is_never_lost_and_leaves_the_old_files(tmp_path, number):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a").write_text("old")
    stopped = start(int(number), tmp_path / "out", python=("-c", STOPPED_IN_A_CALLBACK), cache_home=tmp_path)
    assert finish(stopped) == (128 + number, "", "")
    assert (os.listdir(tmp_path), (tmp_path / "out/a").read_text()) == (["out"], "old")  # noqa: PTH208


@pytest.mark.parametrize("closed", ["2>&-", "2>&- <&-"])
def test_without_standard_error_the_results_stay_clean(tmp_path, closed):
    command = ["sh", "-c", f'"$@" {closed}', "sh", sys.executable, "-c", NOTE_AND_RESULT, tmp_path / "file"]
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    out = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment)
    assert (json.loads(out)["code"], (tmp_path / "file").read_text()) == (2, "")
