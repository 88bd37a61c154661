"""Small networks that between them use every microkernel, against LiteRT: guarded, and as AArch64 code under qemu."""

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax import codegen
from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.schedule import Planner
from acl_jax.core.target import Target
from acl_jax.model.program import Program
from acl_jax.quant.rounding import ROUNDINGS
from tests.support import oracles
from tests.support.generated import run_emulated, run_guarded, target_for
from tests.support.litert import LiteRT, assert_matches
from tests.support.oracles import random_array


class Network:
    def __init__(self, dtype, shape):
        self.g, self.dtype, self.rng = acl.GraphBuilder(), np.dtype(dtype), np.random.default_rng(0)
        self.x = self.g.input(acl.TensorInfo((1, *shape), dtype, quant=self.ending().get("out_quant")))

    def ending(self, scale=0.03):
        if self.dtype.kind == "f":
            return {}
        zero_point = np.iinfo(self.dtype).min + int(self.rng.integers(100, 150))
        return {"out_quant": acl.Quantization(scale * self.rng.uniform(0.8, 1.2), zero_point)}

    def gate(self):
        return {} if self.dtype.kind == "f" else {"out_quant": acl.Quantization(1 / 256, np.iinfo(self.dtype).min)}

    def weights(self, *shape):
        spread = np.prod(shape[:-1]) ** -0.5
        if self.dtype.kind == "f":
            return (random_array(self.rng, shape, self.dtype) * spread).astype(self.dtype)
        quant = acl.Quantization(spread / 80, 0 if self.dtype == np.int8 else 120)
        return acl.Tensor(random_array(self.rng, shape, self.dtype), quant=quant)

    def conv(self, x, size, channels, **options):
        w = self.weights(size, size, x.info.shape[-1], channels)
        return self.g.conv2d(x, w, padding="SAME", **options, **self.ending())

    def depthwise(self, x, **options):
        w = self.weights(3, 3, 1, x.info.shape[-1])
        return self.g.depthwise_conv2d(x, w, padding="SAME", activation="relu6", **options, **self.ending())


def blocks(dtype):
    """Tall enough for several bands, which hand rows on to each other."""
    net = Network(dtype, (45, 37, 3))
    x = net.conv(net.depthwise(net.conv(net.x, 3, 64, activation="relu")), 1, 16)
    y = net.conv(net.depthwise(net.conv(x, 1, 96, activation="relu6"), dilation=3), 1, 16)
    x = net.conv(net.depthwise(net.conv(net.g.add(x, y, **net.ending(0.05)), 1, 80), stride=2), 1, 16)
    return net.g.build(x)


def others(dtype, channels=21):
    net = Network(dtype, (6, 5, channels))
    g, x = net.g, net.x
    mean = g.mean(x, (1, 2), keepdims=True, **net.ending(0.01))
    return g.build(
        g.mul(x, mean, **net.ending()),
        g.sub(mean, x, activation="relu", **net.ending()),
        g.mul(g.activation(x, "logistic", **net.gate()), x, **net.ending()),
        g.activation(x, "hard_swish", **net.ending()),
        g.pool2d(x, "max", 3, stride=2, padding="SAME"),
        g.pool2d(x, "avg", (2, 3), stride=1, padding="SAME"),
        g.concatenate([g.pad(x, [(0, 0), (0, 0), (0, 0), (2, 1)]), x], axis=3),
        g.transpose(x, (0, 3, 1, 2)),
        g.resize_bilinear(x, (9, 11), half_pixel_centers=True),
        g.resize_nearest(x, (4, 12)),
        g.softmax(g.reshape(x, (30, channels))),
        *(
            [g.activation(x, "logistic"), g.quantize(x, out_quant=acl.Quantization(0.02, 3))]
            if dtype == np.float32
            else [g.argmax(x, axis=3), g.dequantize(x)]
        ),
    )


def check(graph, target, run, folder):
    model = acl.Model(graph, backends=["cpu"])
    program = Program(model.graph, ROUNDINGS["tflite"], target)
    assert program.is_one_segment
    (segment,), (info,) = program.segments, model.inputs
    x = random_array(np.random.default_rng(1), (2, *info.shape[1:]), info.dtype)
    weights = segment.weights(program.weights["constants"], program.weights["packed"])
    results = dict(zip(segment.outputs, run(segment.function, [x, *weights], len(x)), strict=True))
    acl.save(model, folder / "model.tflite")
    for tensor, expected in zip(model.graph.outputs, LiteRT(folder / "model.tflite").each_sample(x), strict=True):
        assert_matches(results[tensor].reshape(expected.shape).astype(expected.dtype), expected, f"tensor {tensor}")
    return segment.function


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float32])
@pytest.mark.parametrize("isa", list(ISAS))
def test_blocks_that_run_in_bands(isa, dtype, monkeypatch, tmp_path):
    function = check(blocks(dtype), target_for(isa, monkeypatch), run_guarded, tmp_path)
    function.plan(plan := Planner(function.isa, 1, 1))
    assert len(plan.phases) == 4  # Three blocks and the ADD.


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float32])
@pytest.mark.parametrize(
    ("isa", "channels"), [("portable", 3), ("avx2", 1), ("avx2", 31), ("avx2", 32), ("avx2", 33), ("avx512", 65)]
)
def test_the_other_operators(isa, channels, dtype, monkeypatch, tmp_path):
    function = check(others(dtype, channels), target_for(isa, monkeypatch), run_guarded, tmp_path)
    function.plan(plan := Planner(function.isa, 1, 1))
    formulas = [getattr(phase.tasks[0][0].kernel, "formula", None) for phase in plan.phases]
    assert formulas.count("mul" if dtype == np.float32 else "product") == 1  # The other joins its LOGISTIC.


@pytest.mark.parametrize(
    ("isa", "network", "dtype"),
    [("neon", blocks, np.uint8), ("neondot", blocks, np.int8), ("neon", blocks, np.float32), ("neon", others, np.int8)],
)
def test_aarch64_code_under_qemu(isa, network, dtype, tmp_path):
    check(network(dtype), Target("cpu", isa), lambda *arguments: run_emulated(*arguments, tmp_path), tmp_path)


def test_outputs_that_are_an_input_or_each_other():
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo((1, 6), np.float32))
    doubled = g.add(x, x)
    model = acl.Model(g.build(g.reshape(x, (2, 3)), doubled, g.reshape(doubled, (3, 2)), doubled), optimize=False)
    batch = np.arange(18, dtype=np.float32).reshape(3, 6)
    expected = [batch.reshape(6, 3), 2 * batch, 2 * batch.reshape(9, 2), 2 * batch]
    for results in (model(batch), jax.jit(model)(batch)):
        assert [y.tolist() for y in results] == [y.tolist() for y in expected]


def random_chain(rng):
    """Layers with any windows, and the NumPy oracle's function for them."""
    net = Network(np.int8, (*rng.integers(6, 20, size=2).tolist(), int(rng.choice([3, 16, 21]))))
    x, steps = net.x, []
    for is_depthwise in rng.random(4) < 0.5:
        kernel = (1, 1) if not is_depthwise and rng.random() < 0.6 else rng.integers(1, 4, size=2).tolist()
        stride, dilation = (tuple(rng.choice([1, 1, 1, 2, 3], size=2).tolist()) for _ in range(2))
        padding = tuple(tuple(pair) for pair in rng.integers(0, 4, size=(2, 2)).tolist())
        if not is_depthwise and kernel == (1, 1) and rng.random() < 0.7:
            stride, padding = (1, 1), ((0, 0), (0, 0))
        channels = x.info.shape[-1]
        w = net.weights(*kernel, *((1, channels) if is_depthwise else (channels, int(rng.choice([16, 21])))))
        window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": channels if is_depthwise else 1}
        if acl.validate(acl.conv2d, x.info, w, **window):
            before, x = x.info.quant, net.g.conv2d(x, w, **window, **net.ending())
            steps.append((before, w, window, x.info.quant))

    def oracle(image):
        for before, w, window, after in steps:
            total = oracles.conv2d(image.astype(int) - before.zero_point, np.asarray(w), **window)
            image = oracles.requantize(total, before.scale * w.quant.scale / after.scale, after.zero_point, -128, 127)
        return image

    return net.g.build(x), oracle


@pytest.mark.parametrize("seed", range(8))
def test_bands_of_any_height_hand_on_the_right_rows(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    for module in (codegen.kernels.blocks, codegen.kernels.dense):
        monkeypatch.setattr(module, "BAND_BYTES", int(rng.choice([1, 2000, 9000])))
        monkeypatch.setattr(module, "_LEAST_PIXELS", 1)
    graph, oracle = random_chain(rng)
    program = Program(acl.Model(graph, backends=["cpu"]).graph, ROUNDINGS["tflite"])
    (segment,), samples = program.segments, int(rng.integers(1, 4))
    x = random_array(rng, (samples, *graph.tensors[graph.inputs[0]].shape[1:]), np.int8)
    weights = segment.weights({}, program.weights["packed"])
    (result,) = run_guarded(segment.function, [x, *weights], samples, threads=int(rng.integers(1, 5)))
    np.testing.assert_array_equal(result[:, 0], oracle(x))
