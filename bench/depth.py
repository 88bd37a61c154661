"""Depth must cost linear time: compiling and calling int8 networks of a usual depth, and of ten times it.

python -m bench.depth
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np

import acl_jax as acl
from acl_jax.workflows.timing import median_seconds, noise
from bench.seeded_networks import Network
from bench.timing import machine, print_table

DEPTHS = 8, 80
BLOCKS: dict[str, Callable[[Network, Any], Any]] = {
    "1x1 and ADD": lambda net, x: net.builder.add(net.conv(x, 1, 16, relu=False), x, **net.ending(relu=False)),
    "depthwise": lambda net, x: net.depthwise(x, 3),
}
WAYS: dict[str, Callable[[Any], Callable[[np.ndarray], Any]]] = {
    "call": acl.Model,
    "activations": lambda graph: acl.Model(graph).activations,
    "layers": lambda graph: acl.Model(graph).layers,
    "JAX forms": partial(acl.Model, backends=["reference"]),
    "JAX forms, under jit": lambda graph: jax.jit(acl.Model(graph, backends=["reference"])),
}


def seconds(block: str, way: str, depth: int) -> tuple[float, float]:
    """Of the first call and of a later one."""
    net = Network(16, 16)
    x = net.x
    for _ in range(depth):
        x = BLOCKS[block](net, x)
    graph = net.builder.build(x)
    run, inputs = WAYS[way](graph), noise([net.x.info])
    start = time.perf_counter()
    last = jax.tree.leaves(jax.block_until_ready(run(*inputs)))
    first = time.perf_counter() - start
    expected = acl.Model(graph, optimize=False)(*inputs)
    assert any(np.array_equal(array, expected) for array in last)
    return first, median_seconds(partial(run, *inputs), 0.1)


def rows() -> Iterator[list[Any]]:
    for block, way in product(BLOCKS, WAYS):
        seconds(block, way, 2)
        (first, call), (deep_first, deep_call) = (seconds(block, way, depth) for depth in DEPTHS)
        yield [block, way, first, deep_first / first, call * 1e3, deep_call / call]


if __name__ == "__main__":
    print(f"{machine()}; {DEPTHS[0]} blocks, and the growth to {DEPTHS[1]}\n")
    print_table(["Block", "Way", "First call, s", "Growth", "Later, ms", "Growth"], rows())
