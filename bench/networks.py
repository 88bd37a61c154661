"""Whole networks on a CPU, beside LiteRT's reference, optimised and XNNPACK kernels.

python -m bench.networks [latency] [batch] [tiny] [--chart docs/latency.png]
"""

import argparse
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import acl_jax as acl
from acl_jax.workflows.timing import noise
from bench import litert
from bench.seeded_networks import resnet
from bench.timing import DATA, machine, print_table, race


def shared(pattern: str) -> dict[str, bytes]:
    return {path.stem: path.read_bytes() for path in sorted((DATA / "models").glob(f"{pattern}.tflite"))}


def saved_resnet18() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "resnet18.tflite")
        acl.save(acl.Model(resnet(18)), path)
        return path.read_bytes()


def check(model: acl.Model, data: bytes, x: np.ndarray) -> None:
    """The first and last samples have the reference kernels' bits."""
    ends = sorted({0, len(x) - 1})
    np.testing.assert_array_equal(np.asarray(model(x))[ends], litert.interpreter(data, litert.REFERENCE)(x[ends]))


def latency(name: str, data: bytes) -> list[Any]:
    start = time.perf_counter()
    model = acl.load(data)
    (x,) = noise(model.inputs)
    jax.block_until_ready(model(x))
    ready = time.perf_counter() - start
    check(model, data, x)
    kernels = {"reference": litert.REFERENCE, "optimised": litert.OPTIMISED, "xnnpack": litert.XNNPACK}
    runners = {"ours": model} | {key: litert.interpreter(data, value) for key, value in kernels.items()}
    ms = {
        key: 1e3 * value
        for key, value in race({key: partial(run, x) for key, run in runners.items()}, rounds=5).items()
    }
    return [name, ready, *ms.values(), ms["reference"] / ms["ours"], ms["ours"] / ms["xnnpack"]]


def throughput(name: str, data: bytes, *, samples: int, batches: Sequence[int]) -> list[Any]:
    """XNNPACK gets the best of its ways, with its tensors resized to each of `batches`."""
    model = acl.load(data)
    (x,) = noise(model.inputs, samples)
    check(model, data, x)
    runners: dict[str, Any] = {"ours": model}
    for batch in batches:
        runners[f"threaded, {batch} a call"] = litert.interpreter(data, litert.XNNPACK, batch=batch)
        runners[f"one a core, {batch} a call"] = litert.interpreter_a_core(data, batch=batch)
    seconds = race({key: partial(run, x) for key, run in runners.items()}, rounds=5)
    ours, way = seconds.pop("ours"), min(seconds, key=seconds.__getitem__)
    singly = min(taken for key, taken in seconds.items() if key.endswith(" 1 a call"))
    times = [ours, singly, seconds[way]] if len(batches) > 1 else [ours, singly]
    return [name, *(taken / samples * 1e6 for taken in times), way, ours / seconds[way]]


def report(title: str, header: Sequence[str], rows: Iterator[list[Any]]) -> list[list[Any]]:
    print(f"\n{title}\n")
    table = print_table([*header, "Ours / XNNPACK"], rows)
    print(f"\nGeometric mean of the last column: {geometric_mean(row[-1] for row in table):.2f}")
    return table


def draw(latencies: list[list[Any]], path: Path) -> None:
    """Each rival's speed as a multiple of the reference kernels'."""
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    bars = [
        ("acl_jax (exact)", 2, "#1b6ca8"),
        ("LiteRT XNNPACK (not exact)", 5, "#e08e45"),
        ("LiteRT optimised (not exact)", 4, "#b0b0b0"),
    ]
    for position, (label, column, colour) in enumerate(bars):
        places = np.arange(len(latencies)) + 0.28 * (position - 1)
        drawn = axes.barh(places, [row[3] / row[column] for row in latencies], 0.26, label=label, color=colour)
        axes.bar_label(drawn, [f"{row[column]:.3g} ms" for row in latencies], padding=3, fontsize=8)
    axes.set_yticks(range(len(latencies)), [row[0] for row in latencies])
    axes.set(xlabel="Times as fast as LiteRT's exact reference kernels, at batch 1", title=machine())
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["latency", "batch", "tiny"])
    parser.add_argument("--chart", type=Path, help="where to draw the latencies")
    arguments = parser.parse_args()
    print(machine())
    networks = shared("mobilenet*") | {"resnet18_int8": saved_resnet18()}
    if "latency" in arguments.parts:
        header = ["Model", "Load and compile, s", "Ours, ms", "Reference", "Optimised", "XNNPACK", "Reference / ours"]
        latencies = report("Batch 1", header, (latency(*item) for item in networks.items()))
        if arguments.chart:
            draw(latencies, arguments.chart)
    if "batch" in arguments.parts:
        header = ["Model", "Ours, µs a sample", "XNNPACK", "XNNPACK's best way"]
        report("Batch 32", header, (throughput(*item, samples=32, batches=[1]) for item in networks.items()))
    if "tiny" in arguments.parts:
        rows = (throughput(*item, samples=1024, batches=[1, 16, 256]) for item in shared("mlperf*int8").items())
        header = ["Model", "Ours, µs a sample", "XNNPACK, as the file is", "XNNPACK, resized", "XNNPACK's best way"]
        report("MLPerf Tiny at batch 1,024", header, rows)


if __name__ == "__main__":
    main()
