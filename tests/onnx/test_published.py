"""Published ONNX models, and onnxruntime's own quantizations, against onnxruntime."""

import numpy as np
import pytest
from onnxruntime import quantization

import acl_jax as acl
from tests.support import data
from tests.support.onnx_files import EXPORTED, onnxruntime_outputs


def assert_close(ours, theirs):
    """Sums in another order, through many layers; and onnxruntime's sigmoid is off by up to 2e-7 however small."""
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max() + 2e-7, strict=True)


@pytest.mark.parametrize("path", data.files("models/more", "*.onnx"))
def test_a_photo(path):
    model = acl.load(path)
    x = acl.read_image(data.path("models/photos/astronaut.png"), model.inputs[0], mean=0, std=1)
    for ours, theirs in zip(model(x), onnxruntime_outputs(path, x), strict=True):
        assert_close(ours, theirs)


def test_symbolic_axes_take_any_size():
    path = data.path("models/more/yunet_n_dynamic.onnx")
    x = np.random.default_rng(0).uniform(0, 255, (2, 3, 64, 96)).astype(np.float32)
    for ours, theirs in zip(acl.load(path)(x), onnxruntime_outputs(path, x), strict=True):
        assert_close(ours, theirs)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, name, x):
        self._rows = iter({name: row[None]} for row in x)

    def get_next(self):
        return next(self._rows, None)


@pytest.mark.parametrize("name", ["resnet_traced", "efficientnet", "unet_traced"])
@pytest.mark.parametrize(
    ("form", "activations", "per_channel"),
    [("QDQ", "QInt8", True), ("QDQ", "QUInt8", False), ("QOperator", "QUInt8", True)],
)
def test_its_quantizer_s_files_run_on_the_integer_kernels(name, form, activations, per_channel, tmp_path):
    source, path = EXPORTED / f"{name}.onnx", tmp_path / "m.onnx"
    x = np.random.default_rng(0).standard_normal((4, 3, 32, 32), np.float32)
    quantization.quantize_static(
        source, path, Samples(acl.load(source).inputs[0].name, x), quantization.QuantFormat[form],
        per_channel=per_channel, activation_type=quantization.QuantType[activations],
    )  # fmt: skip
    model = acl.load(path)
    graph = model.graph
    assert all(graph.tensors[node.outputs[0]].quant for node in graph.nodes if node.kind == "conv2d")
    step = graph.input_infos(next(node for node in reversed(graph.nodes) if node.kind == "dequantize"))[0].quant.scale
    # It computes some operators in floats, in an order of its own, which can tip a rounding.
    np.testing.assert_allclose(model(x[:1]), *onnxruntime_outputs(path, x[:1]), rtol=0, atol=2.01 * step)
