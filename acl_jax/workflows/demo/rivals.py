"""A model beside the same network on `lax`'s convolution."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from acl_jax.graph.ir import Graph
from acl_jax.model.model import Model
from acl_jax.model.straight_through import StraightThrough
from acl_jax.workflows.timing import median_seconds

_SECONDS = 0.2


def time_beside_lax(model: Model, images: np.ndarray) -> list[dict[str, Any]]:
    """For each way to run the model: its name, its seconds a batch, and whether it gives the model's bits."""
    compiled = model.compiled
    rivals = {"acl_jax, int8": (model, images)}
    if jax.default_backend() != "gpu":  # There, lax cannot compile an integer convolution.
        rivals["lax, int8"] = _on_lax(compiled.source), images
    in_floats = StraightThrough(compiled.unoptimized).in_floats()
    rivals["lax, float32"] = _on_lax(in_floats), model.inputs[0].dequantize(images)
    expected = model(images)
    return [
        {
            "name": name,
            "exact": np.array_equal(rival(x), expected),
            "seconds": median_seconds(partial(rival, x), _SECONDS),
        }
        for name, (rival, x) in rivals.items()
    ]


def _on_lax(graph: Graph) -> Model:
    nodes = [
        replace(node, options={**node.options, "method": "xla"}) if "method" in node.op.options else node
        for node in graph.nodes
    ]
    return Model(replace(graph, nodes=tuple(nodes)), optimize=False)
