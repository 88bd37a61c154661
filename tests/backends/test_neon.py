"""ACL's acceptance rules, and the pad before a quantized average pool that once made Arm NN refuse a valid model."""

import jax.numpy as jnp
import numpy as np
import pytest

import acl_jax as acl
from tests.support import oracles
from tests.support.graphs import AROUND, assert_all_agree, kinds, quant, random_inputs, record, sketched

F32, I8, U8 = np.float32, np.int8, np.uint8


def pad_then_average(dtype):
    return sketched(lambda g: g.pool2d(g.pad(g.image(dtype, layout="NHWC"), AROUND), "avg", 3, stride=1))


def counting(g, dtype=I8, kind="avg", size=3, padding=1, **options):
    return g.pool2d(g.image(dtype), kind, size, padding=padding, **{"exclude_padding": False} | options)


def with_weights(g, dtype, w_dtype, w_quant, out_quant=True):
    w = acl.Tensor(np.ones((1, 1, 3, 2), w_dtype), quant=w_quant)
    return g.conv2d(g.image(dtype), w, out_quant=quant(dtype) if out_quant else None)


@pytest.mark.parametrize("dtype", [I8, U8])
@pytest.mark.parametrize("backend", ["cpu", "gpu", "reference", "neon"])
def test_only_neon_runs_the_pad_apart_and_all_count_real_zeros(backend, dtype):
    model = acl.Model(pad_then_average(dtype), backends=[backend], rounding="tflite")
    assert kinds(model) == (["pad", "pool2d"] if backend == "neon" else ["pool2d"])
    assert [rewrite.backend for rewrite in record(model).rewrites] == ([] if backend == "neon" else [backend])
    (x,) = random_inputs(model)
    padded = np.pad(x, AROUND, constant_values=model.inputs[0].zero_point)
    mean = oracles.pool2d(padded, "avg", (3, 3), (1, 1), ((0, 0), (0, 0)))
    np.testing.assert_array_equal(model(x), np.vectorize(oracles.round_half_away)(mean))


def test_neon_keeps_both_nodes_from_a_later_backend_that_would_fold_them():
    graph = pad_then_average(I8)
    model = acl.Model(graph, backends=["neon", "reference"])
    assert [(node.kind, node.backend) for node in model.graph.nodes] == [("pad", "neon"), ("pool2d", "neon")]
    assert model.rounding == "acl"
    assert_all_agree(model, acl.Model(graph, backends=["cpu"], rounding="acl"))


def test_a_pad_is_not_folded_into_a_convolution_that_acl_would_then_refuse():
    graph = sketched(lambda g: g.conv(g.pad(g.image(), AROUND), (1, 1)))
    assert kinds(acl.Model(graph, backends=["neon"])) == ["pad", "conv2d"]


def dense(g, w_quant, **options):
    w = acl.Tensor(np.ones((3, 2), I8), quant=w_quant)
    return g.fully_connected(g.image(), w, out_quant=quant(I8), **options)


@pytest.mark.parametrize("kind", ["add", "sub", "mul", "div"])
def test_arithmetic_takes_no_activation(kind):
    graph = sketched(lambda g: g.activation(getattr(g, kind)(g.image(F32), g.image(F32)), "relu"))
    assert kinds(acl.Model(graph, backends=["neon"])) == [kind, "activation"]
    assert kinds(acl.Model(graph, backends=["cpu"])) == [kind]


REFUSED = [
    (lambda g: dense(g, acl.Quantization([1, 2], axis=1)), "one scale only"),
    (lambda g: dense(g, acl.Quantization(1), activation="abs"), "only in a ReLU"),
    (lambda g: counting(g), "cannot count the padding"),
    (lambda g: counting(g, U8, padding=((0, 0), (0, 1))), "cannot count the padding"),
    (lambda g: counting(g, kind="max", size=2, padding=2), "larger than that padding"),
    (lambda g: g.conv(g.image(F32, (1, 4, 4, 4)), groups=2), "no groups, got 2"),
    (lambda g: g.conv(g.image(), (1, 1), padding=1), "skips im2col"),
    (lambda g: with_weights(g, U8, I8, acl.Quantization(1)), "must be uint8 like the input"),
    (lambda g: with_weights(g, I8, I8, acl.Quantization([1, 2], 3, axis=3)), "zero point 0"),
    (lambda g: with_weights(g, I8, I8, acl.Quantization(1), out_quant=False), "int32 accumulators"),
    (lambda g: g.conv(g.image(jnp.bfloat16), depthwise=True), "no depthwise_conv2d for bfloat16"),
    (lambda g: g.activation(g.image(U8), "logistic"), r"logistic must have .*0.00390625, zero_point=0\)"),
    (lambda g: g.conv(g.image(), activation="tanh"), r"tanh must have .*0.0078125, zero_point=0\)"),
    (lambda g: g.softmax(g.image(), out_quant=quant(I8)), "softmax must have"),
    (lambda g: g.transpose(g.image(I8, (1, 2, 3, 4, 5)), (0, 4, 3, 2, 1)), "at most 4 axes"),
    (lambda g: g.div(g.image(), g.image()), "no div for int8"),
    (lambda g: g.ceil(g.image(F32)), "no ceil layer"),
]
ACCEPTED = {
    "float pool": lambda g: counting(g, F32, size=2, padding=2),
    "NCHW pool": lambda g: counting(g, layout="NCHW"),
    "unpadded pool": lambda g: counting(g, padding=0),
    "padding left out": lambda g: counting(g, exclude_padding=True),
    "max pool": lambda g: counting(g, kind="max"),
    "strided 1x1": lambda g: g.conv(g.image(), (1, 1), padding=1, stride=2),
    "depthwise": lambda g: g.conv(g.image(), (1, 1), padding=1, depthwise=True),
    "per channel": lambda g: with_weights(g, U8, I8, acl.Quantization([1, 2], axis=3)),
    "logistic": lambda g: g.activation(g.image(), "logistic", out_quant=acl.Quantization(1 / 256, -128)),
    "tanh": lambda g: g.activation(g.image(U8), "tanh", out_quant=acl.Quantization(1 / 128, 128)),
    "softmax": lambda g: g.softmax(g.image()),
}


@pytest.mark.parametrize(("draw", "reason"), REFUSED, ids=[reason for _, reason in REFUSED])
def test_refuses_with_a_reason(draw, reason):
    graph = sketched(draw)
    with pytest.raises(acl.UnsupportedError, match=reason):
        acl.Model(graph, backends=["neon"])
    model = acl.Model(graph, backends=["neon", "reference"])
    assert [node.backend for node in model.graph.nodes] == ["reference"]
    assert [refusal.backend for refusal in record(model).refusals] == ["neon"]


@pytest.mark.parametrize("case", ACCEPTED)
def test_accepts(case):
    assert [node.backend for node in acl.Model(sketched(ACCEPTED[case]), backends=["neon"]).graph.nodes] == ["neon"]


def test_an_activation_is_fused_into_a_batch_norm_as_the_formula_says():
    statistics = mean, variance, gamma, beta = np.array([[1, 2, -1], [4, 9, 1], [2, -3, 1], [0, 1, 2]], F32)
    graph = sketched(lambda g: g.activation(g.batch_norm(g.image(F32), *statistics, epsilon=0.5), "relu"))
    model = acl.Model(graph, backends=["neon"])
    (x,) = random_inputs(model)
    assert kinds(model) == ["batch_norm"]
    expected = np.maximum((x - mean) / np.sqrt(variance + 0.5) * gamma + beta, 0)
    np.testing.assert_allclose(model(x), expected, atol=2e-6)  # A few roundings of values below 8.
