"""Settings for a process that belongs to the command line. They are made before JAX is imported."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings

from acl_jax.cli import cache
from acl_jax.core.cleanup import clean_up_now

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def configure() -> None:
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As nohup and a script's `&` leave it.
            signal.signal(number, _stop)
    _open_closed_streams()
    # XLA's own log is for its developers. What goes wrong there also arrives as an exception.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # The GPU may have other users, and most models need a small part of it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # About metadata that we do not use, and sizes that we check.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may be beyond the terminal's encoding.
    gc.set_threshold(500_000)  # Collecting while JAX is imported, and again at exit, is a tenth of a short run.
    atexit.register(gc.freeze)
    cache.enable()


def _stop(number: int, _frame: object) -> None:
    """An exception would be lost if it arose in a callback, such as the one JAX gives the garbage collector."""
    clean_up_now()
    os._exit(128 + number)


def _open_closed_streams() -> None:
    """Otherwise `print` sends notes to standard output, and the next file to be opened gets what XLA logs."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # In this order each gets its own descriptor, which is the lowest that is free.
            setattr(sys, name, open(os.devnull, mode, errors="backslashreplace"))  # noqa: PTH123, SIM115
