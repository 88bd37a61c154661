"""Time and memory at ten times the graph, the image and the batch; and what 10,000 calls leave behind.

python -m bench.scaling

Each case has a fresh process. Time is CPU time, summed over threads. Exits with 1 if a check fails.
"""

import gc
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import acl_jax as acl
from bench.timing import machine, print_table

CHANNELS = 16
CALLS = 10_000
MOST_GROWTH = 15  # For ten times the work. The rest allows for noise, and for tensors that outgrow the CPU's caches.
MOST_LEAKED_BYTES = 100  # A call. One leaked array or closure is more.


class Size(NamedTuple):
    blocks: int = 3
    side: int = 96
    batch: int = 8


LARGER = {"Graph": Size(blocks=30), "Image": Size(side=304), "Batch": Size(batch=80)}


def network(size: Size) -> acl.Model:
    """Residual depthwise-separable int8 blocks, each with weights of its own."""
    rng, quant, g = np.random.default_rng(0), acl.Quantization(0.05, -3), acl.GraphBuilder()

    def weights(*shape: int) -> acl.Tensor:
        return acl.Tensor(rng.integers(-127, 128, shape, dtype=np.int8), quant=acl.Quantization(0.002))

    x = g.input(acl.TensorInfo((1, size.side, size.side, CHANNELS), np.int8, "NHWC", quant))
    for _ in range(size.blocks):
        y = g.depthwise_conv2d(x, weights(3, 3, 1, CHANNELS), padding="SAME", activation="relu6", out_quant=quant)
        x = g.add(x, g.conv2d(y, weights(1, 1, CHANNELS, CHANNELS), out_quant=quant), out_quant=quant)
    return acl.Model(g.build(x))


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def cpu_seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    start = time.process_time()
    for _ in range(repeats):
        jax.block_until_ready(work())
    return (time.process_time() - start) / repeats


def measure(size: Size) -> tuple[float, float, float]:
    """Seconds to build, compile and call once; ms for a later call; and MiB of peak memory, the input included."""
    network(Size(1, 8))(np.zeros((1, 8, 8, CHANNELS), np.int8))  # Loads the compiler, which is no part of any case.
    baseline = resident_bytes()
    x = np.random.default_rng(0).integers(-128, 128, (size.batch, size.side, size.side, CHANNELS), dtype=np.int8)
    start = time.process_time()
    model = network(size)
    jax.block_until_ready(model(x))
    first = time.process_time() - start
    later = cpu_seconds(lambda: model(x), repeats=30 if size == Size() else 3)
    return first, later * 1e3, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - baseline) / 2**20


def leaks(batch: int) -> tuple[int, int, float]:
    """JAX arrays and Python objects that the calls leave behind, and resident bytes a call."""
    model, x = network(Size(1, 8)), np.zeros((batch, 8, 8, CHANNELS), np.int8)

    def after(calls: int) -> np.ndarray:
        cpu_seconds(lambda: model(x.copy()), calls)
        gc.collect()
        return np.array([len(jax.live_arrays()), len(gc.get_objects()), resident_bytes()])

    before = after(CALLS // 5)
    arrays, objects, resident = (after(CALLS) - before).tolist()
    return arrays, objects, resident / CALLS


def main() -> None:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["acl_jax.model.model"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        usual, *larger = np.array(list(fresh.map(measure, [Size(), *LARGER.values()])))
        left = dict(zip((1, 3), fresh.map(leaks, (1, 3)), strict=True))  # A whole tile, and one that must be filled.

    print(f"{machine()}\n")
    rows = [["Usual", *Size(), *usual, ""]]
    for (name, size), costs in zip(LARGER.items(), larger, strict=True):
        rows.append([f"{name} x 10", *size, *costs, ", ".join(f"{ratio:.1f}" for ratio in costs / usual)])
    print_table(["Case", "Blocks", "Side", "Batch", "First call, s", "Call, ms", "Memory, MiB", "Growth"], rows)
    print()
    print_table(
        [f"{CALLS:,} calls at batch", "Arrays left", "Objects left", "Bytes a call"], ([b, *left[b]] for b in left)
    )
    if np.max(np.array(larger) / usual) > MOST_GROWTH:
        sys.exit("A cost grows faster than the work.")
    if any(arrays > 0 or objects > CALLS // 100 or size > MOST_LEAKED_BYTES for arrays, objects, size in left.values()):
        sys.exit("Calls leak.")


if __name__ == "__main__":
    main()
