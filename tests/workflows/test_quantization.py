import weakref

import jax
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


def quantized_and_checked(float_model, real, path, *, tolerance, **options):
    """Check that LiteRT gives our bits, and that they are within `tolerance` of each float output's range."""
    model = acl.quantize_model(float_model, [tuple(real)], **options)
    inputs = [info.quantize(x) if info.quant else x for info, x in zip(model.inputs, real, strict=True)]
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


def lopsided(activation="relu"):
    """A residual block whose channels differ a hundredfold in size, as they do after batch norms are folded."""
    g, rng = acl.GraphBuilder(), np.random.default_rng(0)
    sizes = np.logspace(-1, 1, 8, dtype=np.float32)

    def conv(x, name, before, after, **options):
        w = rng.standard_normal((3, 3, x.info.shape[-1], 8), np.float32) / 6 / np.reshape(before, (-1, 1)) * after
        return g.conv2d(
            x, w.astype(np.float32), np.float32(0.1 * after * np.ones(8)), padding="SAME", name=name, **options
        )

    x = conv(g.input(acl.TensorInfo((1, 8, 8, 3), np.float32)), "stem", 1, sizes, activation="relu")
    y = g.activation(conv(x, "inner", sizes, sizes[::-1] if activation == "relu" else 1), activation)
    y = conv(y, "outer", sizes[::-1] if activation == "relu" else 1, sizes)
    y = g.mean(conv(g.add(x, y, activation="relu"), "last", sizes, 1), (1, 2))
    return acl.Model(g.build(g.fully_connected(y, rng.standard_normal((8, 5), np.float32), name="logits")))


def images(count, seed):
    return np.random.default_rng(seed).standard_normal((count, 8, 8, 3), np.float32)


def snr(float_model, model, x):
    exact, (info,) = np.asarray(float_model(x)), model.outputs
    y = np.asarray(model(model.inputs[0].quantize(x) if model.inputs[0].quant else x))
    return 10 * np.log10((exact**2).sum() / (((info.dequantize(y) if info.quant else y) - exact) ** 2).sum())


@pytest.mark.parametrize("activation", ["relu", "hard_swish"])
def test_each_refinement_leaves_less_noise_on_other_samples(activation):
    float_model, samples, others = lopsided(activation), [images(48, 0)], images(32, 1)
    plain, default, wide = (
        snr(float_model, acl.quantize_model(float_model, samples, **options), others)
        for options in ({"calibration": "minmax"}, {}, {"activations": "int16"})
    )
    assert plain + 6 < default < wide - 3


def test_four_bit_weights_gain_most_from_fitting():
    float_model, samples, others = lopsided(), [images(48, 0)], images(32, 1)
    fitted = acl.quantize_model(float_model, samples, weights="int4")
    with pytest.warns(UserWarning, match="ruins"):
        plain = acl.quantize_model(float_model, samples, weights="int4", calibration="minmax")
    assert snr(float_model, fitted, others) > snr(float_model, plain, others) + 10
    assert all(
        np.abs(layer.weights + 0.5).max() <= 7.5 for layer in fitted.layers(np.int8(others)) if layer.bias is not None
    )


@pytest.mark.parametrize(
    ("options", "ends", "tolerance"),
    [
        ({"activations": "int16"}, ("int16", "int16"), 0.02),
        ({"weights": "int4"}, ("int8", "int8"), 0.2),
        ({"weights": "int4", "activations": np.int16}, ("int16", "int16"), 0.2),
        ({"input_type": "uint8", "output_type": "uint8", "calibration": "percentile"}, ("uint8", "uint8"), 0.05),
        ({"input_type": np.float32, "output_type": "float32"}, ("float32", "float32"), 0.05),
        ({"activations": "int16", "input_type": "int8", "output_type": "int8"}, ("int8", "int8"), 0.05),
        ({"keep_float": [1, "softmax"]}, ("int8", "float32"), 0.05),
    ],
    ids=str,
)
def test_every_option_gives_a_file_that_litert_runs_with_our_bits(options, ends, tolerance, tmp_path):
    g = acl.GraphBuilder()
    y = g.call(lopsided(), g.input(acl.TensorInfo((1, 8, 8, 3), np.float32)))
    float_model = acl.Model(g.build(y, g.softmax(y)))
    model = quantized_and_checked(float_model, [images(32, 0)], tmp_path / "m.tflite", tolerance=tolerance, **options)
    assert (model.inputs[0].dtype, model.outputs[1].dtype) == ends
    assert bool(acl.load(tmp_path / "m.tflite").compiled.source.four_bit) == ("weights" in options)


@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_a_prelu_gets_the_int8_slope_that_litert_needs(activations, tmp_path):
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo((1, 8, 8, 3), np.float32))
    float_model = acl.Model(g.build(*(g.prelu(x, np.float32(slope)) for slope in ([0.25, -0.1, 0.6], 0.2))))
    options = {"activations": activations, "tolerance": 0.02}  # The input, the slope and the output each round.
    model = quantized_and_checked(float_model, [images(32, 0)], tmp_path / "m.tflite", **options)
    assert kinds(model) == ["prelu", "prelu"]


def test_kept_layers_take_their_activation_with_them():
    model = acl.quantize_model(lopsided(), [images(8, 0)], keep_float="inner")
    types = {node.name: model.graph.tensors[node.outputs[0]].dtype for node in model.graph.nodes if node.op.weighted}
    assert [name for name, dtype in types.items() if dtype == np.float32] == ["fused-activation_2-into-inner"]
    assert "activation" not in kinds(model)


def test_rare_extremes_do_not_take_the_steps():
    x = np.random.default_rng(0).standard_normal((200, 500), np.float32)
    x[3, 3] = 300
    model = dense(np.eye(500, 4))
    scales = [acl.quantize_model(model, x, calibration=how).inputs[0].quant.scale for how in ("percentile", "minmax")]
    assert scales[0] < 8 / 255 < 300 / 255 < scales[1]


def test_an_output_has_room_for_other_inputs():
    x = np.random.default_rng(0).standard_normal((32, 1), np.float32)
    (info,) = acl.quantize_model(dense([[1]]), x).outputs
    low, high = info.dequantize(np.int8([-128, 127]))
    assert 1.5 * x.min() < low < 1.1 * x.min()
    assert 1.1 * x.max() < high < 1.5 * x.max()


def padded_pool():
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo((1, 8, 8, 3), np.float32))
    padded = g.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], -3.4e38, name="padded")
    return acl.Model(g.build(g.pool2d(padded, "max", 3, stride=2, name="pooled")))


def boxes_and_scores():
    g = acl.GraphBuilder()
    y = g.activation(g.input(acl.TensorInfo((1, 8, 8, 3), np.float32)), "logistic", name="scores")
    return acl.Model(g.build(g.concatenate([g.mul(y, np.float32(640), name="boxes"), y], axis=3, name="found")))


@pytest.mark.filterwarnings("error")
def test_a_pad_that_never_wins_does_not_set_the_scale():
    assert snr(padded_pool(), acl.quantize_model(padded_pool(), [images(8, 0)]), images(8, 0)) > 35


def test_an_output_of_boxes_and_scores_stays_in_floats():
    with pytest.warns(UserWarning, match="'scores' would be ruined.*'found'.*stays float32"):
        model = acl.quantize_model(boxes_and_scores(), [images(8, 0)])
    scores = model(model.inputs[0].quantize(images(8, 0)))[..., 3:]
    np.testing.assert_allclose(scores, boxes_and_scores()(images(8, 0))[..., 3:], atol=0.03)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (
            padded_pool,
            {"calibration": "minmax"},
            "ruins .* tensor 'pooled' .layer 1, pool2d.* scale of tensor 'padded'",
        ),
        (boxes_and_scores, {"calibration": "minmax"}, "ruins tensor 'scores' .* tensor 'found' .* joins it"),
        (boxes_and_scores, {"output_type": "int8"}, "ruins tensor 'scores'"),
    ],
)
def test_a_ruined_tensor_is_named(model, options, message):
    with pytest.warns(UserWarning, match=message):
        acl.quantize_model(model(), [images(8, 0)], **options)


def test_a_comparison_with_the_float_model_reports_noise_and_its_source():
    float_model, x = lopsided(), images(16, 1)
    model = acl.quantize_model(float_model, [images(16, 0)], calibration="minmax")
    report = acl.compare(float_model, x, against=model)
    (output,), worst = report.fidelity.outputs, report.fidelity.costliest[0]
    agreeing = float_model(x).argmax(1) == model(model.inputs[0].quantize(x)).argmax(1)
    assert (output.snr_db, output.top1) == pytest.approx((snr(float_model, model, x), float(agreeing.mean())), abs=1e-3)
    assert worst.name in ("inner", "outer", "last")  # Those that read a lopsided tensor.
    assert "differ" not in repr(report)
    assert "--keep-float" in repr(report)
    assert acl.compare(model, model.inputs[0].quantize(x), against=float_model).fidelity.costliest[0].name == worst.name


def test_equalised_tensors_are_not_taken_for_noise():
    report = acl.compare(lopsided(), images(16, 1), against=acl.quantize_model(lopsided(), [images(32, 0)]))
    assert min(layer.after_db for layer in report.fidelity.costliest) > 20


def test_a_stateful_model_is_calibrated_on_streams(tmp_path):
    g, rng = acl.GraphBuilder(), np.random.default_rng(0)
    x, last = g.input(acl.TensorInfo((1, 4), np.float32)), g.variable(np.zeros((1, 4), np.float32), name="last")
    g.assign(last, x)
    y = g.fully_connected(g.concatenate([last, x], axis=1), rng.standard_normal((8, 3), np.float32))
    float_model, xs = acl.Model(g.build(y)), rng.standard_normal((40, 1, 4), np.float32)
    model = acl.quantize_model(float_model, [xs])
    acl.save(model, tmp_path / "m.tflite")
    oracle = LiteRT(tmp_path / "m.tflite")
    streamed = model.outputs[0].dequantize(np.stack([oracle(model.inputs[0].quantize(x))[0] for x in xs]))
    np.testing.assert_allclose(streamed, jax.lax.scan(float_model.step, float_model.initial_state(), xs)[1], atol=0.2)
    assert acl.compare(float_model, xs, against=model).fidelity.outputs[0].snr_db > 30


def test_samples_are_not_held():
    alive = []

    def batches():
        for seed in range(100):
            alive.append(weakref.ref(x := images(2, seed)))
            assert sum(each() is not None for each in alive) < 5
            yield x

    acl.quantize_model(padded_pool(), batches())
    assert len(alive) == 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": "entropy"}, "calibration must be"),
        ({"percentile": 0.999}, "percentile must be above 50"),
        ({"activations": "uint8"}, "activations must be"),
        ({"weights": np.int16}, "weights must be"),
        ({"input_type": "int32"}, "input_type must be"),
        ({"keep_float": ["conv"]}, "keep_float: no layers are named 'conv'"),
        ({"keep_float": 7}, "keep_float: layer must be"),
    ],
)
def test_bad_options_are_errors(options, message):
    with pytest.raises(acl.ValidationError, match=message):
        acl.quantize_model(dense([[1]]), [np.float32([[1]])], **options)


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
