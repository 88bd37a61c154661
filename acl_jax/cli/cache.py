"""JAX's persistent compilation cache, set up so that a full, read-only or damaged one costs only time."""

import atexit
import os
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from acl_jax.codegen.machine import cache_folder

MAX_BYTES = 2**30

_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '([\w.-]*)"


def enable() -> None:
    """Use the user's cache folder, unless JAX's own variable names another; that one is left as its owner keeps it."""
    folder = None if "JAX_COMPILATION_CACHE_DIR" in os.environ else cache_folder()
    if folder:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        atexit.register(trim, folder, MAX_BYTES)
        _hide_zstd()
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")  # XLA writes those, out of our sight.
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, *details: Any, **named: Any) -> None:
        if not (trouble := re.match(_TROUBLE, str(message))):
            show_other_warning(message, *details, **named)
        elif folder:
            # JAX never replaces an entry, so a damaged or half-written one would cost time on every run.
            _remove_entries(folder, program=trouble[2])

    warnings.filterwarnings("always", _TROUBLE)
    warnings.showwarning = show_warning


def trim(folder: Path, max_bytes: int) -> None:
    """Remove the entries that were used longest ago, until the rest fit."""
    with suppress(OSError):
        entries = [(entry.stat(), entry) for entry in folder.glob("*-cache")]
        total = 0
        for status, entry in sorted(entries, key=lambda pair: pair[0].st_atime, reverse=True):
            total += status.st_size
            if total > max_bytes:
                entry.unlink()


def _hide_zstd() -> None:
    """JAX prefers it to zlib, but uses it without a checksum, so a flipped bit could become a wrong result."""
    modules: dict[str, Any] = sys.modules
    modules["zstandard"] = modules["compression.zstd"] = None
    if "compression" in modules:
        vars(modules["compression"]).pop("zstd", None)


def _remove_entries(folder: Path, program: str) -> None:
    with suppress(OSError):
        for entry in folder.glob(f"{program}-*-cache"):
            entry.unlink()
