"""Settings for a process that belongs to the command line. They are made before JAX is imported."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings

from acl_jax.cli import cache


def configure() -> None:
    # XLA's own log is for its developers. What goes wrong there also arrives as an exception.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # The GPU may have other users, and most models need a small part of it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # About metadata that we do not use, and sizes that we check.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may be beyond the terminal's encoding.
    gc.set_threshold(20_000)  # Collecting while JAX is imported, and again at exit, is a tenth of a short run.
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, _stop)
    cache.enable()


def _stop(number: int, _frame: object) -> None:
    """Unwind as for Ctrl-C, so that half-written files are removed."""
    raise SystemExit(128 + number)
