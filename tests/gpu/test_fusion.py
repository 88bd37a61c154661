"""The "gpu" backend's rewrite and its way of calling a model, on graphs that stand alone."""

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.codegen.gpu.kernels import tiles
from acl_jax.model import gpu
from tests.support import oracles


class Network:
    def __init__(self, shape, dtype=np.int8):
        self.builder, self.rng, self.dtype = acl.GraphBuilder(), np.random.default_rng(0), dtype
        self.x = self.builder.input(acl.TensorInfo(shape, dtype, "NHWC", self.quant(0.05)))

    def quant(self, scale):
        return acl.Quantization(scale, int(self.rng.integers(100, 156)) + np.iinfo(self.dtype).min)

    def layer(self, x, outputs, kernel=1, **options):
        """Depthwise unless the kernel is 1x1."""
        shape = (kernel, kernel, 1 if kernel > 1 else x.info.shape[-1], outputs)
        w = acl.Tensor(
            oracles.random_array(self.rng, shape, self.dtype), quant=self.quant(0.008 / np.prod(shape[:3]) ** 0.5)
        )
        bias = self.rng.integers(-2000, 2000, outputs, dtype=np.int32)
        function = self.builder.depthwise_conv2d if kernel > 1 else self.builder.conv2d
        return function(x, w, bias, padding="SAME", out_quant=self.quant(0.031), **options)

    def block(self, x, hidden, kernel=3):
        expanded = self.layer(x, hidden, activation="relu6")
        return expanded, self.layer(self.layer(expanded, hidden, kernel), x.info.shape[-1])

    def add(self, a, b, **options):
        return self.builder.add(a, b, out_quant=self.quant(0.061), **options)

    def check(self, *outputs, batch=3):
        """Compare with the reference backend, and give the number of layers in each node, and whether it adds."""
        graph = self.builder.build(*outputs)
        model = self.model = acl.Model(graph, backends=["gpu"])
        [info] = model.inputs
        x = oracles.random_array(self.rng, (batch, *info.shape[1:]), info.dtype)
        expected = acl.Model(graph, backends=["reference"], optimize=False)(x)
        for ours, theirs in zip(*map(jax.tree.leaves, (model(x), expected)), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
            assert len(np.unique(theirs)) > 50
        fusions = [node.options.get("fusion") for node in model.graph.nodes]
        return [fusion and (len(fusion.layers), bool(fusion.residual)) for fusion in fusions]


@pytest.mark.parametrize(
    ("shape", "hidden", "kernel", "dtype", "multiprocessors"),
    [((1, 15, 9, 24), 144, 3, np.int8, 1), ((1, 5, 8, 17), 47, 5, np.uint8, 132), ((1, 7, 7, 48), 65, 3, np.uint8, 1)],
)
def test_an_inverted_residual_block_is_one_node(device, monkeypatch, shape, hidden, kernel, dtype, multiprocessors):
    monkeypatch.setattr(tiles, "count_multiprocessors", lambda: multiprocessors)
    net = Network(shape, dtype)
    _, projected = net.block(net.x, hidden, kernel)
    assert net.check(net.add(net.x, projected)) == [(3, True)]


def test_a_tensor_that_is_needed_elsewhere_is_not_fused_away(device):
    net = Network((1, 6, 6, 8))
    expanded, projected = net.block(net.x, 16)
    assert net.check(net.add(projected, net.x), expanded, projected) == [None, (2, False), None]


def test_depthwise_and_dense_layers_take_in_their_adds(device):
    net = Network((1, 6, 6, 10))
    first = net.add(net.layer(net.x, 10, 3), net.x, activation="relu")
    assert net.check(net.add(first, net.layer(first, 10))) == [(1, True), (1, True)]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_layers_and_pools_in_a_row_are_one_schedule(device, dtype):
    net = Network((1, 9, 10, 12), dtype)
    first = net.builder.pool2d(net.layer(net.x, 64), "max", 3, stride=2, padding="SAME")
    second = net.add(net.layer(net.layer(first, 80), 64), first, activation="relu")
    third = net.builder.pool2d(net.layer(second, 12), "max", (1, 2), stride=1)
    assert net.check(second, third) == [None, None, None, (1, True), None, None]
    assert [len(segment.positions) for segment in net.model.compiled.program.gpu_segments] == [6]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_means_and_global_averages_have_a_kernel(device, dtype):
    net = Network((1, 2, 3, 132), dtype)
    mean, average = (
        net.builder.mean(net.x, (1, 2), out_quant=net.quant(0.021)),
        net.builder.pool2d(net.x, "avg", (2, 3)),
    )
    net.check(mean, average, net.builder.mean(net.x, 2))
    assert net.model.compiled.program.methods == ["native"] * 3


@pytest.mark.parametrize(("dtype", "activation"), [(np.int8, None), (np.uint8, "relu6")])
def test_a_fused_add_is_right_for_every_pair_of_values(device, dtype, activation):
    g, before = acl.GraphBuilder(), acl.Quantization(0.05, np.iinfo(dtype).min + 90)
    x, other = (g.input(acl.TensorInfo((1, 32, 32, 64), dtype, "NHWC", q)) for q in (before, acl.Quantization(0.08, 7)))
    identity = acl.Tensor(np.eye(64, dtype=dtype)[None, None], quant=acl.Quantization(1.0))
    copied = g.conv2d(x, identity, out_quant=before)
    graph = g.build(g.add(copied, other, activation=activation, out_quant=acl.Quantization(0.061, 20)))
    pairs = np.indices((256, 256)).astype(dtype).reshape(2, 1, 32, 32, 64)
    model = acl.Model(graph, backends=["gpu"])
    assert [node.kind for node in model.graph.nodes] == ["fused_layers"]
    expected = acl.Model(graph, backends=["reference"], optimize=False)(*pairs)
    np.testing.assert_array_equal(model(*pairs), expected, strict=True)


@pytest.mark.parametrize(("offset", "nodes"), [(128, [(2, False)]), (127, [None, (2, False)])])
def test_only_a_conversion_that_changes_no_value_is_dropped(device, offset, nodes):
    net = Network((1, 6, 6, 8), np.uint8)
    net.dtype, quant = np.int8, acl.Quantization(0.05, net.x.info.zero_point - offset)
    converted = net.builder.quantize(net.x, out_quant=quant, dtype=np.int8)
    assert net.check(net.layer(net.layer(converted, 16), 16, 3, stride=2)) == nodes


@pytest.mark.parametrize("place", [np.asarray, jax.device_put], ids=["host", "device"])
def test_a_batch_that_is_too_large_runs_in_parts(monkeypatch, place):
    net = Network((1, 4, 4, 4))
    model = acl.Model(net.builder.build(net.layer(net.x, 4)))
    x = oracles.random_array(net.rng, (43, 4, 4, 4), np.int8)
    monkeypatch.setattr(gpu, "memory_bytes", lambda: 20_000)
    program = model.compiled.program
    sizes, outputs = [], program.outputs
    monkeypatch.setattr(program, "outputs", lambda weights, x: sizes.append(len(x)) or outputs(weights, x))
    [result] = gpu.GpuRunner(program)([place(x)])
    assert sizes == [4]
    np.testing.assert_array_equal(result, model(x), strict=True)
