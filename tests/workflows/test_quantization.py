import numpy as np
import pytest

import acl_jax as acl
from tests.support import data
from tests.support.dumps import small_model
from tests.support.graphs import Sketch, kinds, random_inputs
from tests.support.litert import LiteRT


def dense(weights, bias=None):
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo((1, len(weights)), np.float32))
    return acl.Model(g.build(g.fully_connected(x, np.float32(weights), bias)))


def quantized_and_checked(float_model, real, path, *, tolerance):
    """Check that LiteRT gives our bits, and that they are within `tolerance` of each float output's range."""
    model = acl.quantize_model(float_model, [tuple(real)])
    inputs = [info.quantize(x) for info, x in zip(model.inputs, real, strict=True)]
    acl.save(model, path)
    outputs = zip(model.outputs, model(*inputs), LiteRT(path).each_sample(*inputs), float_model(*real), strict=True)
    for info, ours, theirs, expected in outputs:
        np.testing.assert_allclose(ours, theirs, rtol=0 if info.quant else 1e-5, err_msg=info.name)
        error = np.abs((info.dequantize(theirs) if info.quant else theirs) - expected)
        assert error.max() <= tolerance * np.ptp(expected), info.name
    return model


def test_the_conventions_are_tflites():
    model = acl.quantize_model(dense([[1, -0.25], [-0.4, 0.1]], np.float32([0.5, 0])), [np.float32([[-1, 3], [0, 0]])])
    (layer,) = model.layers(np.int8([[0, 0]]))
    x, w, _ = model.graph.input_infos(model.graph.nodes[0])
    assert (x.dtype, x.quant) == (np.int8, acl.Quantization(4 / 255, -64))
    assert w.quant == acl.Quantization([1 / 127, 0.25 / 127], axis=1)
    assert (layer.weights.tolist(), layer.bias.tolist()) == ([[127, -127], [-51, 51]], [4048, 0])
    assert model.outputs[0].quant.scale == pytest.approx((0.55 + 1.7) / 255)


def test_dead_channels_keep_their_bias():
    x = np.float32([[0], [1]])
    model = acl.quantize_model(dense([[1e-12, 0, 0, 1]], np.float32([2, -1, 0, 0])), x)
    y = model.outputs[0].dequantize(model(model.inputs[0].quantize(x)))
    np.testing.assert_allclose(y, [[2, -1, 0, 0], [2, -1, 0, 1]], atol=3 / 255)


def test_every_batch_counts_whatever_its_size():
    batches = [np.zeros((size, 1), np.float32) for size in (9, 0, 3)]
    batches[0][8], batches[2][1] = -1, 1.55
    assert acl.quantize_model(dense([[1]]), iter(batches)).inputs[0].quant.scale == pytest.approx(0.01)


def test_a_network_of_many_kinds_runs_in_litert_with_our_bits(tmp_path):
    g = Sketch()
    x, other = g.image(np.float32, (1, 3, 6, 6), "NCHW"), g.image(np.float32, (1, 6, 1, 1), "NCHW")
    y = g.activation(g.normalized(g.conv(x, padding=1, kernel=(3, 3), method="winograd")), "relu")
    gate = g.activation(other, "logistic")
    y = g.conv(g.mul(y, gate), depthwise=True, outputs=6, padding="SAME", activation="hard_swish")
    y = g.pool2d(g.pad(y, [(0, 0), (0, 0), (1, 1), (1, 1)], -np.inf), "max", 2)
    joined = g.concatenate([g.reshape(g.mean(y, (2, 3), keepdims=True), (1, 6)), g.reshape(gate, (1, 6))], axis=1)
    scaled = g.mul(g.add(joined, np.float32(-2)), np.full(12, 0.05, np.float32))
    outputs = joined, g.softmax(g.dense(scaled)), g.sin(g.neg(scaled)), g.add(g.sin(scaled), scaled)
    float_model = acl.Model(g.build(*outputs))
    # Half a dozen roundings of 1/255 each, some enlarged by the layers after them.
    model = quantized_and_checked(float_model, random_inputs(float_model, 8), tmp_path / "m.tflite", tolerance=0.05)
    assert "batch_norm" not in kinds(model)
    assert [info.dtype for info in model.outputs] == [np.int8, np.int8, np.float32, np.int8]
    assert model.outputs[1].quant == acl.Quantization(1 / 256, -128)
    assert kinds(model).count("dequantize") == 1


def test_a_float_file_keeps_its_answer(tmp_path):
    float_model = acl.load(data.path("models/mlperf_resnet8_float.tflite"))
    cat = acl.read_image(data.path("models/photos/chelsea.png"), float_model.inputs[0], mean=0, std=1)
    model = acl.quantize_model(float_model, [cat])
    assert kinds(model) == kinds(acl.load(data.path("models/mlperf_resnet8_int8.tflite")))
    acl.save(model, tmp_path / "int8.tflite")
    (scores,) = LiteRT(tmp_path / "int8.tflite")(model.inputs[0].quantize(cat))
    assert scores.argmax() == 3


def test_half_precision_weights_are_quantized_too():
    g = acl.GraphBuilder()
    y = g.fully_connected(g.input(acl.TensorInfo((1, 2), np.float32)), g.dequantize(np.float16([[1], [-2]])))
    assert kinds(acl.quantize_model(acl.Model(g.build(y)), [np.eye(2, dtype=np.float32)])) == ["fully_connected"]


@pytest.mark.parametrize(
    ("model", "samples", "message"),
    [
        (small_model, [], "quantized already"),
        (lambda: "model.tflite", [], "must be an acl.Model"),
        (lambda: dense([[1]]), [], "at least one"),
        (lambda: dense([[1]]), None, "must yield input batches"),
        (lambda: dense([[1]]), [np.zeros((1, 2), np.float32)], "batch 0 of samples: input 0 must have shape"),
        (lambda: dense([[1]]), [np.float32([[np.inf]])], "must be finite"),
        (lambda: dense([[np.nan]]), [np.float32([[1]])], "is NaN"),
    ],
)
def test_bad_arguments_are_errors(model, samples, message):
    with pytest.raises(acl.ValidationError, match=message):
        acl.quantize_model(model(), samples)
