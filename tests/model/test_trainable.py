from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

import acl_jax as acl
from tests.support import data
from tests.support.dumps import small_input, small_model
from tests.support.graphs import Sketch, random_inputs
from tests.support.litert import LiteRT


def constants(model):
    return {tensor: (x.dtype, x.tobytes()) for tensor, x in model.compiled.source.constants.items()}


def shaken(params, size):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: np.asarray(x) + rng.normal(0, size, x.shape).astype(np.float32), params)


@pytest.mark.parametrize("name", ["mlperf_vww_int8", "blazeface_short_fp16"])
def test_untrained_a_real_model_freezes_to_the_same_bits(name):
    model = acl.load(data.path(f"models/{name}.tflite"))
    params = model.trainable()
    assert len(params.weights) == len(params.biases) >= 28
    assert constants(params.freeze()) == constants(model)


def test_values_that_float32_cannot_hold_survive_and_nothing_wraps_around():
    g, quant = acl.GraphBuilder(), acl.Quantization(0.37)
    w, bias = acl.Tensor(np.int8([[-128, 127, 0]]), quant=quant), np.int32([2**31 - 1, -(2**31), 2**24 + 1])
    x = g.input(acl.TensorInfo((1, 1), np.int8, quant=quant))
    model = acl.Model(g.build(g.fully_connected(x, w, bias, out_quant=quant)))
    params = model.trainable()
    assert constants(params.freeze()) == constants(model)
    for change, expected in ((1e30, [127, 127, 127, 2**31 - 1, -1, 2**30]), (-1e30, [-128, -127, -127])):
        frozen = jax.tree.map(lambda x, change=change: x + change, params).freeze()
        stored = np.concatenate([x.ravel() for x in frozen.compiled.source.constants.values()])
        assert stored.tolist()[: len(expected)] == expected


def test_the_forward_pass_is_exactly_that_of_the_frozen_model_even_with_x64():
    with jax.enable_x64(True):
        x, params = small_input(), shaken(small_model().trainable(logits=True), 0.02)
        frozen = params.freeze()
        logits = frozen.graph.nodes[-1].inputs[0]
        expected = frozen.graph.tensors[logits].dequantize(np.asarray(frozen.activations(x)[logits]))
        value, _ = jax.jit(lambda params: jax.jvp(lambda params: params(x), (params,), (params,)))(params)
    np.testing.assert_array_equal(value, expected, strict=True)
    assert constants(frozen) != constants(small_model())


def test_without_logits_the_outputs_are_the_models():
    model, x = small_model(), small_input()
    np.testing.assert_array_equal(model.trainable()(x), model.outputs[0].dequantize(np.asarray(model(x))), strict=True)
    assert jax.tree.structure(model.trainable()) == jax.tree.structure(model.trainable())


def test_gradients_are_the_float_networks_through_many_kinds():
    g = Sketch()
    x = g.image(np.float32, (1, 6, 6, 3))
    y = g.pad(g.activation(g.conv(x, outputs=4, padding="SAME"), "hard_swish"), [(0, 0), (1, 1), (1, 1), (0, 0)], 1.5)
    a, b = g.split(g.resize_bilinear(g.pool2d(y, "avg", 2), 6), (2, 2), axis=3)
    y = g.concatenate([g.mul(a, b), g.conv(b, depthwise=True, padding="SAME", activation="relu"), g.sin(a)], axis=3)
    y = g.conv2d_transpose(y, g.values((2, 2, 3, 8), np.float32), np.ones(3, np.float32), stride=2)
    float_model = acl.Model(g.build(g.dense(g.mean(g.transpose(y, (0, 2, 1, 3)), (1, 2)))))
    real = g.rng.uniform(-0.5, 0.5, (8, 6, 6, 3)).astype(np.float32)
    int8_model = acl.quantize_model(float_model, [real * 1.1])  # With headroom, so that nothing saturates.

    def gradients(model, x):
        return jax.tree.leaves(jax.jit(jax.grad(lambda params: params(x)[:, 0].sum()))(model.trainable()))

    expected, ours = gradients(float_model, real), gradients(int8_model, int8_model.inputs[0].quantize(real))
    assert len(ours) == 7
    for mine, theirs in zip(ours, expected, strict=True):
        # Each activation is off by about 1/255 of its range, which also flips a few ReLUs.
        assert np.linalg.norm(mine - theirs) < 0.1 * np.linalg.norm(theirs)


@pytest.mark.parametrize("is_last", [False, True])
def test_a_layers_gradient_is_its_real_input_unless_it_saturates_inside_the_model(is_last):
    g, quant = acl.GraphBuilder(), acl.Quantization(0.5, 100)
    x = g.input(acl.TensorInfo((1, 2), np.uint8, quant=quant))
    w = acl.Tensor(np.uint8([[101, 255, 0], [101, 255, 0]]), quant=quant)
    y = g.fully_connected(x, w, np.int32([0, 0, 0]), activation="relu", out_quant=quant)
    params = acl.Model(g.build(g.argmax(y if is_last else g.flip(y, 1), 1))).trainable(logits=True)
    gradient = jax.grad(lambda params: params(np.uint8([[110, 104]])).sum())(params)
    passes = [1, is_last, 0]  # The outputs are in range, above it, and cut off by the ReLU.
    np.testing.assert_array_equal(gradient.biases[0], passes)
    np.testing.assert_array_equal(gradient.weights[0], np.outer([5, 2], passes))


def test_bad_parameters_and_inputs_are_errors():
    params = small_model().trainable()
    with pytest.raises(acl.ValidationError, match=r"weights\[0\] must be finite"):
        jax.tree.map(lambda x: np.asarray(x) * np.nan, params).freeze()
    with pytest.raises(acl.ValidationError, match=r"biases\[1\] must have shape \(8,\)"):
        replace(params, biases=params.biases | {1: np.zeros(1)}).freeze()
    with pytest.raises(acl.ValidationError, match="quantize"):
        params(random_inputs(small_model())[0].astype(np.float32))
    g = Sketch()
    with pytest.raises(acl.ValidationError, match="no convolution"):
        acl.Model(g.build(g.softmax(g.image()))).trainable()


def stripes(rng, count):
    """Noisy coloured gratings: class 0 is near vertical, and class 1 near horizontal."""
    labels = np.arange(count) % 2

    def each(low, high, channels=1):
        return rng.uniform(low, high, (count, 1, 1, channels))

    angle = labels.reshape(-1, 1, 1, 1) * np.pi / 2 + each(-0.4, 0.4)
    rows, cols = np.mgrid[:96, :96][..., None]
    waves = np.sin((cols * np.cos(angle) + rows * np.sin(angle)) * each(0.2, 0.6) + each(0, 2 * np.pi))
    return (waves * each(30, 90, 3) + rng.normal(0, 10, (count, 96, 96, 3))).clip(-128, 127).astype(np.int8), labels


def test_a_real_model_learns_a_new_task_that_litert_then_solves(tmp_path):
    path, rng = data.path("models/mlperf_vww_int8.tflite"), np.random.default_rng(0)
    params, steps = acl.load(path).trainable(logits=True), 50
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-3, steps))

    @jax.jit
    def step(params, state, x, labels):
        def loss(params):
            return optax.softmax_cross_entropy_with_integer_labels(params(x), labels).mean()

        updates, state = optimizer.update(jax.grad(loss)(params), state)
        return optax.apply_updates(params, updates), state

    state = jax.jit(optimizer.init)(params)
    for _ in range(steps):
        params, state = step(params, state, *stripes(rng, 8))
    acl.save(params.freeze(), tmp_path / "tuned.tflite")

    unseen, labels = stripes(rng, 100)
    before, after = (LiteRT(file).each_sample(unseen)[0].argmax(-1) for file in (path, tmp_path / "tuned.tflite"))
    assert (before == labels).mean() < 0.7
    assert (after == labels).mean() >= 0.9


def test_frozen_layers_are_no_leaves_and_cost_no_gradient():
    model, images, _ = acl.load_demo(2)
    whole = model.trainable(logits=True)
    last = max(whole.weights)
    head = model.trainable(logits=True, layers=[last])

    def gradient(params):
        return jax.grad(lambda params: (params(images) ** 2).sum())(params)

    assert [*head.weights, *head.biases] == [last, last]
    np.testing.assert_allclose(gradient(head).weights[last], gradient(whole).weights[last], rtol=1e-6)
    forward, backward = (jax.jit(f).lower(head).compile().as_text() for f in (lambda p: p(images), gradient))
    for work in ("custom-call(", "convolution("):
        assert backward.count(work) <= forward.count(work)
    with pytest.raises(acl.ValidationError, match="layers names no convolution"):
        model.trainable(layers="softmax")


@pytest.mark.filterwarnings("error:Explicitly requested dtype")
@pytest.mark.parametrize(
    ("options", "offset", "trained_biases"),
    [({"activations": "int16"}, 9, 1), ({"activations": "int16"}, 9999, 0), ({"weights": "int4"}, 99, 1)],
    ids=["int16", "a bias beyond int32", "int4"],
)
def test_other_widths_train_and_save(options, offset, trained_biases, tmp_path):
    g, rng = acl.GraphBuilder(), np.random.default_rng(0)
    w, bias, x = (rng.standard_normal(shape, np.float32) for shape in ((6, 3), 3, (8, 6)))
    float_model = acl.Model(g.build(g.fully_connected(g.input(acl.TensorInfo((1, 6), np.float32)), w, offset * bias)))
    model = acl.quantize_model(float_model, x, **options)
    x, params = model.inputs[0].quantize(x), model.trainable()
    assert len(params.biases) == trained_biases
    np.testing.assert_array_equal(params.freeze()(x), model(x))
    params = jax.tree.map(lambda p, slope: p - 0.1 * slope, params, jax.grad(lambda p: p(x).sum())(params))
    assert params(x).sum() < model.outputs[0].dequantize(model(x)).sum()
    acl.save(params.freeze(), tmp_path / "m.tflite")
    np.testing.assert_array_equal(model.outputs[0].dequantize(*LiteRT(tmp_path / "m.tflite").each_sample(x)), params(x))
