import jax
import numpy as np

import acl_jax as acl
from tests.support import oracles
from tests.support.dumps import small_input, small_model
from tests.support.graphs import Sketch, random_inputs


def test_there_is_a_record_for_each_operator():
    model, x = small_model(), small_input()
    layers, activations = model.layers(x), list(model.activations(x).values())
    assert [layer.index for layer in layers] == list(range(7))
    assert [layer.index for layer in layers if layer.accumulator is not None] == [0, 1, 5]
    for layer, expected in zip(layers, activations[1:], strict=True):
        np.testing.assert_array_equal(layer.output, expected, strict=True)
    np.testing.assert_array_equal(layers[2].inputs, activations[1:3])
    assert (layers[1].clamp, layers[5].bias, layers[2].weights, layers[2].clamp) == ((-90, 127), None, None, None)
    assert layers[5].multiplier.shape == layers[5].shift.shape == (4,)


def test_uint8_nchw_accumulators_under_jit():
    g = Sketch()
    model = acl.Model(g.build(g.conv(g.image(np.uint8, (1, 3, 6, 5), "NCHW"), activation="relu6")))
    (x,) = random_inputs(model)
    (layer,) = jax.jit(model.layers)(x)
    centred = x.transpose(0, 2, 3, 1).astype(int) - 121, np.asarray(layer.weights, int) - 128
    expected = oracles.conv2d(*centred) + np.asarray(layer.bias)
    np.testing.assert_array_equal(layer.accumulator, expected.transpose(0, 3, 1, 2).astype(np.int32), strict=True)


def test_a_float_layer_has_weights_but_no_output_stage():
    g = Sketch()
    model = acl.Model(g.build(*g.split(g.conv(g.image(np.float32)), (2, 4), axis=3)))
    conv, split = model.layers(*random_inputs(model))
    assert (conv.weights.shape, conv.accumulator, conv.multiplier) == ((3, 2, 3, 6), None, None)
    assert [output.shape[-1] for output in split.outputs] == [2, 4]
