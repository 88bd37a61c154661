"""The optimiser's work grows with the graph and no faster, and it neither recurses nor compiles node by node."""

import sys

import jax
import numpy as np
import pytest

import acl_jax as acl
from bench.graphs import FAMILIES
from tests.support.graphs import Sketch, kinds


def calls_to_optimise(graph):
    """Python function calls, which unlike seconds are the same on every run."""
    count = 0

    def profile(frame, event, argument):
        nonlocal count
        count += event == "call"

    acl.Model(graph, backends=("neon", "reference"))  # Fills the caches.
    sys.setprofile(profile)
    try:
        acl.Model(graph, backends=("neon", "reference"))
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("family", FAMILIES)
def test_work_is_linear(family):
    small, large = (calls_to_optimise(FAMILIES[family](nodes)) for nodes in (48, 192))
    assert large < 4.4 * small


@pytest.mark.parametrize(("family", "left"), [("blocks", 1875), ("transposed chain", 4998), ("reshapes", 1)])
def test_five_thousand_nodes(family, left):
    assert len(acl.Model(FAMILIES[family](5000), backends=["reference"]).graph.nodes) == left


@pytest.mark.parametrize(("kind", "programs"), [("dequantize", 0), ("neg", 1)])
def test_constant_folding_compiles_one_program_at_most(kind, programs, caplog):
    g = Sketch()
    folded = [getattr(g, kind)(np.ones((1, size), np.float16)) for size in range(1, 20)]
    graph = g.build(g.image(), *folded)
    with jax.log_compiles():
        assert kinds(acl.Model(graph)) == []
    assert caplog.text.count("Finished XLA compilation") == programs
