"""The protocol, with made-up backends: the order of preference, refusals, and a backend's own rewrites."""

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.backends import BACKENDS
from acl_jax.backends.backend import Backend
from acl_jax.graph.editor import Substitution
from acl_jax.graph.ir import Node
from acl_jax.graph.opdef import OPS, Computation, OpDef
from acl_jax.graph.rewrites.fusion import fuse_activation
from tests.support.graphs import AROUND, assert_all_agree, fired, kinds, record, sketched

CHAIN = sketched(lambda g: g.abs(g.neg(g.neg(g.image(np.float32)))))
BLOCK = sketched(lambda g: g.activation(g.conv(g.pad(g.image(), AROUND)), "relu"))


@pytest.fixture
def register(monkeypatch):
    def add(*rules, refuses=lambda node: False, **fields):
        def objection(node, graph, rounding):
            return "not today" if refuses(node) else None

        monkeypatch.setitem(BACKENDS, "picky", Backend("picky", None, rules=rules, objection=objection, **fields))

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
    register(fuse_activation, refuses=refuses)
    assert kinds(acl.Model(BLOCK, backends=["picky", "reference"])) == ["conv2d", "activation"]


def test_the_readers_of_deleted_nodes_are_reconnected(register):
    def cancel(editor, node):
        first = editor.private_producer(node.inputs[0], "neg") if node.kind == "neg" else None
        return first and Substitution((first, node), aliases={node.outputs[0]: first.inputs[0]})

    register(cancel)
    model = acl.Model(CHAIN, backends=["picky"])
    assert [node.inputs for node in model.graph.nodes] == [CHAIN.inputs]
    assert list(record(model).successors().values()) == [None, None, *model.graph.nodes]


def test_a_backend_can_fuse_nodes_into_an_operator_of_its_own(register, monkeypatch):
    def join(graph, rounding):
        first, second, _ = graph.nodes
        yield Substitution((first, second), (Node("copy", "both", first.inputs, second.outputs),))

    copy = OpDef("copy", lambda context, x: Computation((x,), lambda array: array), backend="picky")
    monkeypatch.setitem(OPS, "copy", copy)
    register(fuse=join)
    model = acl.Model(CHAIN, backends=["picky"])
    (rewrite,) = record(model).rewrites
    assert (rewrite.rule, rewrite.backend, [node.name for node in rewrite.old]) == ("join", "picky", ["neg_0", "neg_1"])
    assert placed(model) == [("copy", "picky"), ("abs", "picky")]
    assert_all_agree(acl.Model(CHAIN), model)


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
