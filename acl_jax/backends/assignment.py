"""From a graph as it was written to the graph that runs."""

from collections.abc import Sequence
from dataclasses import replace

import jax

from acl_jax.backends import BACKENDS
from acl_jax.core.arguments import is_sequence, one_of
from acl_jax.core.errors import require
from acl_jax.graph.ir import Graph
from acl_jax.quant.rounding import Rounding


def backend_names(backends: Sequence[str] | str | None) -> tuple[str, ...]:
    """The order of preference. By default it is the backend that matches the device, then "reference"."""
    if backends is None:
        return ("gpu" if jax.default_backend() == "gpu" else "cpu", "reference")
    names = (backends,) if isinstance(backends, str) else backends
    require(is_sequence(names) and len(names), f"backends must be one or more of {list(BACKENDS)}, got {backends!r}")
    return tuple(one_of("backends", name, BACKENDS) for name in names)


def compile_graph(graph: Graph, backends: Sequence[str], rounding: Rounding, *, optimize: bool) -> Graph:
    """The graph with a backend for every node."""
    return replace(graph, nodes=tuple(replace(node, backend=backends[0]) for node in graph.nodes))
