"""Whole networks on a CPU, beside LiteRT's reference kernels and the best way of running XNNPACK.

python -m bench.networks [8-bit] [float] [other] [--batch 1 32] [--only NAME] [--chart docs/latency.png]
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import jax
import numpy as np

import acl_jax as acl
from acl_jax.workflows.timing import median_seconds, noise
from bench import litert, seeded_networks
from bench.timing import CORES, DATA, machine, print_table, race

SEEDED: dict[str, Callable[..., Any]] = {
    "resnet18": partial(seeded_networks.resnet, 18),
    "efficientnet_lite0": seeded_networks.efficientnet_lite,
    "efficientnet_b0": seeded_networks.efficientnet,
    "odd_channels": seeded_networks.odd_channels,
}
OTHER = ("resnet8_16x8", "seanet_conv_16x8", "resnet8_int4", "kws_dynamic_range")


def networks(kind: str, only: str) -> Iterator[tuple[str, bytes]]:
    if kind == "other":
        yield from ((name, (DATA / f"models/more/{name}.tflite").read_bytes()) for name in OTHER if only in name)
        return
    for path in sorted((DATA / "models").glob("*.tflite")):
        if only in path.stem and path.stem.endswith("int8") == (kind == "8-bit"):
            yield path.stem, path.read_bytes()
    dtype = np.int8 if kind == "8-bit" else np.float32
    for name in (name for name in SEEDED if only in name):
        with tempfile.TemporaryDirectory() as folder:
            acl.save(acl.Model(SEEDED[name](dtype=dtype)), path := Path(folder, "model.tflite"))
            yield f"{name}_{dtype.__name__}", path.read_bytes()


def check(run: Callable[[np.ndarray], Any], reference: litert.Runner, x: np.ndarray) -> None:
    """The first and last samples' first outputs: integers bit for bit, and floats to the rounding of long sums."""
    ends = sorted({0, len(x) - 1})
    ours, expected = np.asarray(jax.tree.leaves(run(x))[0]).reshape(len(x), -1)[ends], reference(x[ends])
    slack = 1e-4 * np.abs(expected).max() if x.dtype.kind == ours.dtype.kind == "f" else 0
    np.testing.assert_allclose(ours, expected.reshape(ours.shape), rtol=0, atol=slack)


def xnnpack_ways(data: bytes, samples: int) -> dict[str, litert.Runner]:
    ways = {"one thread": litert.interpreter(data, litert.XNNPACK, threads=1)} if samples == 1 else {}
    ways["threaded"] = litert.interpreter(data, litert.XNNPACK)
    if samples > 1:
        ways["one a core"] = litert.interpreter_a_core(data)
        if litert.can_resize(data):
            ways["threaded, resized"] = litert.interpreter(data, litert.XNNPACK, batch=samples)
            ways["one a core, resized"] = litert.interpreter_a_core(data, batch=max(samples // CORES, 1))
    return ways


def measure(name: str, data: bytes, samples: int) -> list[Any]:
    model, reference = acl.load(data), litert.interpreter(data, litert.REFERENCE)
    (x,) = noise(model.inputs, samples)
    ours = {"plain": model, "jit": jax.jit(model)}
    for run in ours.values():
        check(run, reference, x)
    seconds = race({key: partial(run, x) for key, run in (ours | xnnpack_ways(data, samples)).items()}, rounds=5)
    plain, jitted = seconds.pop("plain"), seconds.pop("jit")
    way = min(seconds, key=seconds.__getitem__)
    times = [median_seconds(partial(reference, x[:1]), 0.1), *(t / samples for t in (plain, jitted, seconds[way]))]
    return [name, *(1e3 * time for time in times), way, plain / seconds[way], jitted / seconds[way]]


def draw(rows: list[list[Any]], path: Path) -> None:
    """Our speed and XNNPACK's as multiples of the reference kernels'."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5.5), layout="constrained")
    axes = figure.subplots()
    bars = [("acl_jax (exact)", 2, "#1b6ca8"), ("XNNPACK (not exact)", 4, "#e08e45")]
    for position, (label, column, colour) in enumerate(bars):
        places = np.arange(len(rows)) + 0.4 * (position - 0.5)
        drawn = axes.barh(places, [row[1] / row[column] for row in rows], 0.38, label=label, color=colour)
        axes.bar_label(drawn, [f"{row[column]:.3g} ms" for row in rows], padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.set(xlabel="Times as fast as LiteRT's exact reference kernels, at batch 1", title=machine())
    axes.invert_yaxis()
    axes.margins(x=0.12, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=["8-bit", "float", "other"])
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--only", default="", help="a part of the networks' names")
    parser.add_argument("--chart", type=Path, help="where to draw the 8-bit networks at batch 1")
    arguments = parser.parse_args()
    print(machine())
    header = ["Network", "Reference", "Ours", "Under jit", "XNNPACK", "Its best way", "Ours / XNNPACK", "Under jit"]
    for kind in arguments.kinds:
        for samples in arguments.batch:
            print(f"\n{kind}, batch {samples}, in ms a sample\n")
            rows = print_table(header, (measure(*item, samples) for item in networks(kind, arguments.only)))
            means = [geometric_mean([row[column] for row in rows] or [1]) for column in (-2, -1)]
            print("\nGeometric means: {:.2f}, and under jit {:.2f}".format(*means))
            if arguments.chart and (kind, samples) == ("8-bit", 1):
                draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
