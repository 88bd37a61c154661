"""Other input sizes than the file's, against LiteRT's `resize_tensor_input`."""

import jax
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import acl_jax as acl
from tests.support.litert import LiteRT, assert_matches
from tests.support.programs import file_of

rng = np.random.default_rng(0)
KERNEL = rng.normal(size=(2, 3, 3, 3)).astype(np.float32)


def resized_litert(file, *inputs):
    interpreter = Interpreter(model_content=file, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(details["index"], x.shape)
    interpreter.allocate_tensors()
    for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def network(*shape):
    """A convolution that needs 3x3 pixels at least, scaled back up to a size that it reads from its input."""

    def make(g):
        x, weights, bias = g.input(shape), g.constant(KERNEL, np.float32), g.constant([0, 1], np.float32)
        y = g.op("CONV_2D", x, weights, bias, padding=1, stride_h=2, stride_w=2)
        size = g.slice(g.op("SHAPE", x, out=g.tensor((4,), "INT32"), out_type=2), g.constant([1]), g.constant([2]))
        return [g.op("RESIZE_BILINEAR", y, size)]

    return file_of(make)


def noise(*shape):
    return rng.normal(size=shape).astype(np.float32)


def test_free_axes_take_any_size_everywhere():
    file = network(-1, -1, -1, 3)
    model = acl.load(file)
    for x in (noise(1, 7, 9, 3), noise(3, 7, 9, 3), noise(1, 4, 3, 3)):
        assert_matches(model(x), resized_litert(file, x))
    for call in (jax.jit(model), model.export(x).call, lambda x: model.layers(x)[-1].output):
        assert_matches(call(x), resized_litert(file, x))
    assert acl.compare(model, x).ok
    with pytest.raises(acl.ValidationError, match=r"cannot take \(1, 2, 2, 3\): operator 0 \(CONV_2D\)"):
        model(noise(1, 2, 2, 3))
    with pytest.raises(acl.ValidationError, match="input 0 must have shape"):
        model(noise(1, 8, 8, 4))
    with pytest.raises(acl.ValidationError, match="resize or cut it beforehand"):
        jax.jit(lambda model, x: model(x))(model, x)


def test_resize_serves_fixed_axes_and_is_saved(tmp_path):
    file, x = network(1, 5, 5, 3), noise(2, 8, 6, 3)
    model = acl.load(file)
    with pytest.raises(acl.ValidationError, match=r"must have shape \(N, 5, 5, 3\).*model\.resize"):
        model(x)
    resized = model.resize(x.shape)
    assert_matches(resized(x), resized_litert(file, x))
    assert model.inputs[0].shape == (1, 5, 5, 3)
    acl.save(resized, tmp_path / "resized.tflite")
    assert_matches(resized(x), LiteRT(tmp_path / "resized.tflite")(x)[0])


@pytest.mark.parametrize(
    ("shape", "make"),
    [
        ((-1,), lambda g, x: g.op("SOFTMAX", x, beta=1.0)),
        ((-1, 3), lambda g, x: g.op("MEAN", x, g.constant([0]), keep_dims=True)),
        ((-1, 3), lambda g, x: g.op("SUB", x, g.op("MEAN", x, g.constant([0]), keep_dims=True))),
        ((-1, 3), lambda g, x: g.op("REVERSE_V2", x, g.constant([0]))),
        ((-1, 3), lambda g, x: g.op("BATCH_MATMUL", g.op("BATCH_MATMUL", x, x, adj_y=True), x)),
    ],
)
def test_a_free_first_axis_that_is_no_batch_is_not_run_as_one(shape, make):
    file, x = file_of(lambda g: [make(g, g.input(shape))]), noise(5, *shape[1:])
    assert_matches(acl.load(file)(x), resized_litert(file, x))


def test_a_file_that_pours_its_batch_into_one_sample_still_takes_batches():
    file, x = file_of(lambda g: [g.op("RESHAPE", g.input((-1, 2, 3)), g.constant([1, -1, 2]))]), noise(5, 2, 3)
    assert_matches(acl.load(file)(x), x.reshape(5, 3, 2))


def test_inputs_may_differ_along_their_free_axes():
    file = file_of(lambda g: [g.op("CONCATENATION", g.input((-1, 2)), g.input((-1, 2)), axis=0)])
    inputs = noise(2, 2), noise(3, 2)
    assert_matches(acl.load(file)(*inputs), np.concatenate(inputs))


def test_tuned_weights_survive_another_size():
    def make(g):
        weights, bias = g.constant(KERNEL, np.float32), g.constant([0, 0], np.float32)
        return [g.op("CONV_2D", g.input((1, -1, -1, 3)), weights, bias, stride_h=1, stride_w=1)]

    model, x = acl.load(file_of(make)), noise(1, 4, 5, 3)
    doubled = jax.tree.map(lambda leaf: 2 * leaf, model.trainable()).freeze()
    assert_matches(doubled(x), 2 * np.asarray(model(x)))
