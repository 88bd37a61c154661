"""Small networks that between them use every microkernel, between guard pages, against LiteRT."""

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax import codegen
from acl_jax.codegen.host import host_target
from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.schedule import Planner
from acl_jax.model.program import Program
from acl_jax.quant.rounding import ROUNDINGS
from tests.support.generated import run_guarded, target_for
from tests.support.kernel_networks import Network, blocks, others, random_chain
from tests.support.litert import LiteRT, assert_matches
from tests.support.oracles import random_array


def check(graph, target, folder):
    model = acl.Model(graph, backends=["cpu"])
    program = Program(model.graph, ROUNDINGS["tflite"], target)
    assert program.is_one_segment
    (segment,), (info,) = program.segments, model.inputs
    x = random_array(np.random.default_rng(1), (2, *info.shape[1:]), info.dtype)
    weights = segment.weights(program.weights["constants"], program.weights["packed"])
    results = dict(zip(segment.outputs, run_guarded(segment.function, [x, *weights], len(x)), strict=True))
    acl.save(model, folder / "model.tflite")
    for tensor, expected in zip(model.graph.outputs, LiteRT(folder / "model.tflite").each_sample(x), strict=True):
        assert_matches(results[tensor].reshape(expected.shape).astype(expected.dtype), expected, f"tensor {tensor}")
    return segment.function


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float32])
@pytest.mark.parametrize("isa", list(ISAS))
def test_blocks_that_run_in_bands(isa, dtype, monkeypatch, tmp_path):
    function = check(blocks(dtype), target_for(isa, monkeypatch), tmp_path)
    function.plan(plan := Planner(function.isa, 1, 1))
    assert len(plan.phases) == 4  # Three blocks and the ADD.


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float32])
@pytest.mark.parametrize(
    ("isa", "channels"),
    [
        ("portable", 3),
        ("avx2", 1),
        ("avx2", 31),
        ("avx2", 32),
        ("avx2", 33),
        ("avx512", 65),
        ("dsp", 7),
        ("helium", 19),
    ],
)
def test_the_other_operators(isa, channels, dtype, monkeypatch, tmp_path):
    function = check(others(dtype, channels), target_for(isa, monkeypatch), tmp_path)
    function.plan(plan := Planner(function.isa, 1, 1))
    formulas = [getattr(phase.tasks[0][0].kernel, "formula", None) for phase in plan.phases]
    assert formulas.count("mul" if dtype == np.float32 else "product") == 1  # The other joins its LOGISTIC.


def test_outputs_that_are_an_input_or_each_other():
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo((1, 6), np.float32))
    doubled = g.add(x, x)
    model = acl.Model(g.build(g.reshape(x, (2, 3)), doubled, g.reshape(doubled, (3, 2)), doubled), optimize=False)
    batch = np.arange(18, dtype=np.float32).reshape(3, 6)
    expected = [batch.reshape(6, 3), 2 * batch, 2 * batch.reshape(9, 2), 2 * batch]
    for results in (model(batch), jax.jit(model)(batch)):
        assert [y.tolist() for y in results] == [y.tolist() for y in expected]


@pytest.mark.parametrize("seed", range(8))
def test_bands_of_any_height_hand_on_the_right_rows(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    for module in (codegen.kernels.blocks, codegen.kernels.dense):
        monkeypatch.setattr(module, "BAND_BYTES", int(rng.choice([1, 2000, 9000])))
        monkeypatch.setattr(module, "least_pixels", lambda isa: 1)
    monkeypatch.setattr(codegen.kernels.dense, "_LEAST_PIXELS", 1)
    graph, oracle = random_chain(rng)
    program = Program(acl.Model(graph, backends=["cpu"]).graph, ROUNDINGS["tflite"])
    (segment,), samples = program.segments, int(rng.integers(1, 4))
    x = random_array(rng, (samples, *graph.tensors[graph.inputs[0]].shape[1:]), np.int8)
    weights = segment.weights({}, program.weights["packed"])
    (result,) = run_guarded(segment.function, [x, *weights], samples, threads=int(rng.integers(1, 5)))
    np.testing.assert_array_equal(result[:, 0], oracle(x))


@pytest.mark.parametrize("depth", [8, 40, 240])
def test_a_layer_that_flattens_an_image_is_not_run_in_its_bands(depth, monkeypatch, tmp_path):
    net = Network(np.int8, (6, 5, 8))
    image = net.depthwise(net.conv(net.x, 1, 8))
    graph = net.g.build(net.g.fully_connected(image, net.weights(depth, 4), **net.ending()))
    check(graph, target_for("portable", monkeypatch), tmp_path)


@pytest.mark.parametrize("after", [None, "relu", "relu6", "tanh", "hard_swish", acl.Activation("leaky_relu", 0.2)])
def test_a_float_swish_keeps_the_activation_after_it(after, tmp_path):
    net = Network(np.float32, (3, 5, 7))
    x = net.conv(net.x, 1, 9)
    y = net.g.mul(x, net.g.activation(x, "logistic"))
    check(net.g.build(net.g.activation(y, after) if after else y), host_target(), tmp_path)
