"""Running the command line, in this process or in one of its own."""

import contextlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from acl_jax.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def report(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def assert_fails(self, *phrases):
        """Exit code 1, no results, and one message with these phrases."""
        assert (self.code, self.out) == (1, ""), self.err
        assert self.err.count("error: ") == 1
        assert "Traceback" not in self.err
        assert "unexpected" not in self.err
        for phrase in phrases:
            assert phrase in self.err


def acl_jax(*arguments):
    """In this process, where the command line changes no setting and uses no cache."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(argument) for argument in arguments])
    return Outcome(code, out.getvalue(), err.getvalue())


def start(*arguments, cache_home, python=("-m", "acl_jax"), **environment):
    """A process of its own, whose cache is under `cache_home`. Pass it to `finish`."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "ACL_JAX_"))}
    return subprocess.Popen(
        [sys.executable, *python, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env={**inherited, "JAX_PLATFORMS": "cpu", "XDG_CACHE_HOME": str(cache_home), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    with process:
        try:
            out, err = process.communicate(timeout=300)
        finally:
            process.kill()
    return Outcome(process.returncode, out, err)
