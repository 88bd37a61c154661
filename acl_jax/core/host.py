"""What the machine under this process has."""

import ctypes
import os
from contextlib import suppress
from functools import cache
from pathlib import Path


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_slow_int8() -> bool:
    """Whether XLA multiplies int8 matrices hardly faster than float32 ones: on x86 with AVX2, but no AVX-512 VNNI."""
    return "avx2" in cpu_flags() and "avx512_vnni" not in cpu_flags()


def has_only_avx2() -> bool:
    return "avx2" in cpu_flags() and "avx512f" not in cpu_flags()


@cache
def cpu_flags() -> tuple[str, ...]:
    """The instruction sets of an x86 CPU under Linux; otherwise none."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as cpuinfo:
        return tuple(next((line.split()[2:] for line in cpuinfo if line.startswith("flags")), ()))
    return ()


def return_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread, unless it is asked to give it back."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
