"""The protocol, with made-up backends: the order of preference, refusals, and answers for every node."""

from dataclasses import replace

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.backends import BACKENDS
from acl_jax.backends.backend import Backend
from acl_jax.backends.views import Stage, Views, from_pass, from_rule
from acl_jax.graph.editor import Substitution
from acl_jax.graph.ir import Node
from acl_jax.graph.kernel import Kernel
from acl_jax.graph.rewrites.fusion import fuse_activation
from tests.support.graphs import AROUND, assert_all_agree, fired, kinds, record, sketched

CHAIN = sketched(lambda g: g.abs(g.neg(g.neg(g.image(np.float32)))))
BLOCK = sketched(lambda g: g.activation(g.conv(g.pad(g.image(), AROUND)), "relu"))


@pytest.fixture
def register(monkeypatch):
    def add(*stages, refuses=lambda node: False, **fields):
        def objection(node, graph, rounding):
            return "not today" if refuses(node) else None

        monkeypatch.setitem(BACKENDS, "picky", Backend("picky", None, stages=stages, objection=objection, **fields))

    return add


def placed(model):
    return [(node.kind, node.backend) for node in model.graph.nodes]


def test_the_first_backend_that_accepts_a_node_gets_it(register):
    register(refuses=lambda node: node.kind == "abs")
    model = acl.Model(CHAIN, backends=["picky", "reference", "cpu"])
    assert placed(model) == [("neg", "picky"), ("neg", "picky"), ("abs", "reference")]
    assert [(r.backend, r.node.name, r.reason) for r in record(model).refusals] == [("picky", "abs_2", "not today")]
    assert not record(acl.Model(CHAIN, backends=["reference", "picky"])).refusals


@pytest.mark.parametrize("optimize", [True, False])
def test_there_is_no_fallback_and_the_error_lists_every_refusal(register, optimize):
    register(refuses=lambda node: node.kind == "neg")
    with pytest.raises(acl.UnsupportedError, match=r"(?s)2 of the nodes.*neg_0.*not today.*neg_1.*Add 'reference'"):
        acl.Model(CHAIN, backends=["picky"], optimize=optimize)


@pytest.mark.parametrize("backends", [[], ["npu"], [None], 3])
def test_bad_backends_are_refused(backends):
    with pytest.raises(acl.ValidationError, match=r"backends must be .*neon"):
        acl.Model(CHAIN, backends=backends)


def test_a_generic_rule_does_not_cost_a_node_its_backend(register):
    register(refuses=lambda node: node.options.get("padding", "VALID") != "VALID")
    assert kinds(acl.Model(BLOCK, backends=["picky", "reference"])) == ["pad", "conv2d", "activation"]
    assert kinds(acl.Model(BLOCK, backends=["reference", "picky"])) == ["conv2d", "activation"]


@pytest.mark.parametrize(
    "refuses", [lambda node: node.kind == "conv2d", lambda node: node.options.get("activation")], ids=["part", "result"]
)
def test_a_backend_fuses_only_its_own_nodes_into_what_it_accepts(register, refuses):
    register(from_rule(fuse_activation), refuses=refuses)
    assert kinds(acl.Model(BLOCK, backends=["picky", "reference"])) == ["conv2d", "activation"]


def test_failed_nodes_go_to_the_next_backend_which_optimises_them(register):
    register(Stage("give_up", lambda editor, nodes: Views(failed=dict.fromkeys(nodes, "out of memory"))))
    model = acl.Model(BLOCK, backends=["picky", "cpu"])
    assert placed(model) == [("conv2d", "cpu")]
    assert [refusal.reason for refusal in record(model).refusals] == ["out of memory"] * 2
    with pytest.raises(acl.UnsupportedError, match="out of memory"):
        acl.Model(BLOCK, backends=["picky"])


def test_the_readers_of_deleted_nodes_are_reconnected(register):
    register(Stage("cancel", lambda editor, nodes: Views(deleted=nodes[:2], untouched=nodes[2:])))
    model = acl.Model(CHAIN, backends=["picky"])
    assert [node.inputs for node in model.graph.nodes] == [CHAIN.inputs]
    assert list(record(model).successors().values()) == [None, None, *model.graph.nodes]


def test_a_pass_over_the_graph_is_answered_as_substitutions(register):
    def join(graph, rounding):
        first, second, last = graph.nodes
        return replace(graph, nodes=(Node("copy", "both", first.inputs, second.outputs), last))

    register(from_pass(join), kinds={"copy": lambda context, x: Kernel((x,), lambda array: array)})
    model = acl.Model(CHAIN, backends=["picky"])
    (rewrite,) = record(model).rewrites
    assert (rewrite.rule, rewrite.backend, [node.name for node in rewrite.old]) == ("join", "picky", ["neg_0", "neg_1"])
    assert placed(model) == [("copy", "picky"), ("abs", "picky")]
    assert_all_agree(acl.Model(CHAIN), model)


@pytest.mark.parametrize(
    "answer",
    [
        lambda editor, nodes: Views(untouched=nodes[1:]),
        lambda editor, nodes: Views(untouched=nodes, deleted=nodes[:1]),
        lambda editor, nodes: Views([Substitution((nodes[0],))], untouched=nodes[1:], failed={nodes[0]: "no"}),
        lambda editor, nodes: Views(untouched=[*nodes, CHAIN.nodes[0]]),
    ],
    ids=["left out", "twice", "replaced and failed", "a stranger"],
)
def test_every_node_must_be_accounted_for_once(register, answer):
    register(Stage("careless", answer))
    with pytest.raises(RuntimeError, match=r"each of its nodes once.*\['neg_0'\]"):
        acl.Model(CHAIN, backends=["picky"])


def test_the_record_follows_each_node_through_the_rewrites():
    model = acl.Model(BLOCK, backends=["cpu"])
    (node,) = model.graph.nodes
    assert node.name == "fused-activation_2-into-folded-pad_0-into-conv2d_1"
    assert [(r.rule, r.backend) for r in record(model).rewrites] == [
        ("fold_pad_into_convolution", None),
        ("fuse_activation", "cpu"),
    ]
    assert record(model).source is BLOCK
    assert record(model).successors() == dict.fromkeys(BLOCK.nodes, node)
    assert "fuse_activation" not in fired(acl.Model(BLOCK, backends=["reference"]))
