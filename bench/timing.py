"""How every benchmark measures: results checked first, then rivals interleaved in one run, after warm-up."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

DATA = Path(os.environ.get("ACL_JAX_DATA", Path(__file__).parents[2] / "shared"))
CORES = len(os.sched_getaffinity(0))


def race(rivals: Mapping[str, Callable[[], Any]], *, rounds: int = 7, seconds: float = 0.1) -> dict[str, float]:
    """Each rival's median seconds a call. They take turns, so that a change in the machine's speed meets them all."""
    for run in rivals.values():
        jax.block_until_ready(run())
    turns: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, run in rivals.items():
            time.sleep(0.02)  # Lets the last rival's worker threads stop spinning.
            turns[name].append(statistics.median(_calls_for(seconds, run)))
    return {name: statistics.median(times) for name, times in turns.items()}


def _calls_for(seconds: float, run: Callable[[], Any]) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        jax.block_until_ready(run())
        times.append(time.perf_counter() - start)
    return times


def machine() -> str:
    """The hardware and software that a figure belongs to."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    facts = dict(map(str.strip, line.split(":", 1)) for line in lines if ":" in line)
    vectors = [flag for flag in ("avx2", "avx512f", "avx512_vnni") if flag in facts.get("flags", "").split()]
    cpu = f"{facts.get('model name', platform.machine())} ({', '.join(vectors) or 'no AVX2'}), {CORES} cores"
    device = cpu if jax.default_backend() == "cpu" else jax.devices()[0].device_kind
    return f"{device}; JAX {jax.__version__}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[Any]:
    """A Markdown table, a row at a time as the rows are measured. It returns them."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    printed = []
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)
        printed.append(row)
    return printed


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.3g}" if value < 999 else f"{value:.0f}"
