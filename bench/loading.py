"""Seconds to load and optimise: real models, then built graphs of growing size. Nothing is compiled or run.

python -m bench.loading
"""

import time
from collections.abc import Iterator
from functools import partial

import acl_jax as acl
from bench.graphs import FAMILIES
from bench.timing import DATA, machine, print_table, race

MODELS = (
    "mobilenet_v2_1.0_224_int8",
    "mobilenet_v2_1.0_224_uint8",
    "mobilenet_v2_pytorch_int8",
    "blazeface_short_fp16",
)
BACKENDS = {"default": None, "neon": ("neon", "reference")}
SIZES = (625, 1250, 2500, 5000)


def model_rows() -> Iterator[list[object]]:
    load = acl.load  # Imports acl_jax, which is not what is being timed.
    for name in MODELS:
        path = DATA / "models" / f"{name}.tflite"
        start = time.perf_counter()
        model = load(path)
        first = time.perf_counter() - start
        seconds = race({key: partial(load, path, backends=names) for key, names in BACKENDS.items()}, rounds=3)
        yield [name, len(load(path, optimize=False).graph.nodes), len(model.graph.nodes), first, *seconds.values()]


def growth_rows() -> Iterator[list[object]]:
    for name, family in FAMILIES.items():
        seconds = list(race({str(size): partial(acl.Model, family(size)) for size in SIZES}, rounds=3).values())
        yield [name, *seconds, seconds[-1] / SIZES[-1] / (seconds[0] / SIZES[0])]


if __name__ == "__main__":
    print(machine(), end="\n\n")
    print_table(["Model", "Operators", "Nodes", "First load", *(f"Again, {key}" for key in BACKENDS)], model_rows())
    print()
    print_table(["Graph", *(f"{size} nodes" for size in SIZES), "Time a node, largest / smallest"], growth_rows())
