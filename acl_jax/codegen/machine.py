"""What the machine under this process has."""

import math
import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path


def machine_name() -> str:
    """The processor's family, as LLVM names it."""
    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


def count_cores() -> int:
    """Those that the process may run on, but no more than its cgroup's quota keeps busy."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(int(min(allowed, cpu_quota())), 1)


@cache
def cpu_quota(groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> float:
    """In cores: the least of the process's cgroup and those above it, in either version of Linux's layout."""
    quotas = [math.inf]
    with suppress(OSError):
        for _, controllers, name in (line.split(":", 2) for line in groups.read_text().splitlines()):
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            for group in (Path(name), *Path(name).parents):
                folder = root / controllers / group.relative_to("/")
                with suppress(OSError, ValueError):  # No limit is "max", or -1.
                    quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                    quotas += [quota / period] * (quota > 0)
    return min(quotas)


def cache_folder() -> Path | None:
    """None for a user who has no home."""
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    with suppress(RuntimeError):
        return (base if base.is_absolute() else Path.home() / ".cache") / "acl-jax"
    return None
