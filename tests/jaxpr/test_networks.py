"""Flax and Equinox networks, from their source to a quantized file that LiteRT and TFLite Micro run."""

from functools import partial

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.tflite.reader import read
from tests.operators.test_roundings import run_micro
from tests.support.litert import LiteRT, assert_matches

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # It reads JAX's private names, so it trails its releases.


def filled(shapes):
    """Random weights in place of their shapes, which spares compiling the initialisers. Vectors are positive."""
    rng = np.random.default_rng(0)

    def fill(leaf):
        if not isinstance(leaf, jax.ShapeDtypeStruct):
            return leaf
        is_vector = np.count_nonzero(np.greater(leaf.shape, 1)) <= 1
        return np.asarray(rng.uniform(0.2, 1, leaf.shape) if is_vector else rng.normal(0, 0.2, leaf.shape), leaf.dtype)

    return jax.tree.map(fill, shapes)


def linen(module, shape):
    variables = filled(jax.eval_shape(module.init, jax.random.key(0), jax.ShapeDtypeStruct(shape, np.float32)))
    return partial(module.apply, variables), shape


class ResNet(nn.Module):
    @nn.compact
    def __call__(self, x):
        def layer(x, channels, size=3, stride=1):
            return nn.BatchNorm(True)(nn.Conv(channels, (size, size), stride, use_bias=False)(x))

        x = nn.max_pool(nn.relu(layer(x, 8, 5, 2)), (3, 3), (2, 2), "SAME")
        x = nn.relu(x + layer(nn.relu(layer(x, 8)), 8))
        x = nn.relu(layer(x, 12, 1, 2) + layer(nn.leaky_relu(layer(x, 12, 3, 2)), 12))
        return nn.softmax(nn.Dense(5)(nn.Dropout(0.5, deterministic=True)(x.mean((1, 2)))) / 8)


class UNet(nn.Module):
    @nn.compact
    def __call__(self, x):
        top = nn.elu(nn.Conv(4, (3, 3))(x))
        middle = nn.gelu(nn.Conv(8, (3, 3))(nn.avg_pool(top, (2, 2), (2, 2))))
        bottom = nn.tanh(nn.Conv(8, (3, 3), 2)(middle))
        x = jnp.concatenate([middle, nn.relu(nn.BatchNorm(True)(nn.ConvTranspose(8, (2, 2), (2, 2))(bottom)))], -1)
        x = jnp.concatenate([top, jax.image.resize(x, (*top.shape[:3], 16), "bilinear")], -1)
        return nn.sigmoid(nn.Conv(2, (1, 1))(x))


class MobileNet(nnx.Module):
    def __init__(self):
        conv, rngs = partial(nnx.Conv, rngs=nnx.Rngs(0)), nnx.Rngs(0)
        self.stem, self.depthwise = conv(3, 8, (3, 3), 2), conv(8, 8, (3, 3), feature_group_count=8)
        self.norm = nnx.BatchNorm(8, use_running_average=True, rngs=rngs)
        self.squeeze, self.excite, self.head = (nnx.Linear(*sizes, rngs=rngs) for sizes in ((8, 4), (4, 8), (128, 5)))

    def __call__(self, x):
        x = nnx.silu(self.norm(self.depthwise(nnx.hard_swish(self.stem(x)))))
        x *= nnx.hard_sigmoid(self.excite(nnx.relu6(self.squeeze(x.mean((1, 2))))))[:, None, None]
        return self.head(nnx.avg_pool(x, (2, 2), (2, 2)).reshape(len(x), -1))


def mobile_net():
    structure, state = nnx.split(nnx.eval_shape(MobileNet))
    return nnx.merge(structure, filled(state)), (1, 16, 16, 3)


def plain_equinox():
    def make(key):
        layers = [eqx.nn.Conv2d(3, 6, 3, padding=1, key=key), eqx.nn.MaxPool2d(2, 2), eqx.nn.Lambda(jax.nn.relu)]
        layers += [eqx.nn.Conv2d(6, 8, 3, key=key), eqx.nn.Lambda(jax.nn.relu), eqx.nn.AvgPool2d(2, 2)]
        return eqx.nn.Sequential([*layers, eqx.nn.Lambda(jnp.ravel), eqx.nn.Linear(72, 5, key=key)])

    return filled(eqx.filter_eval_shape(make, jax.random.key(0)))


class Residual(eqx.Module):
    convolutions: list
    norm: eqx.nn.BatchNorm
    head: eqx.nn.Linear

    def __init__(self, key):
        self.convolutions = [eqx.nn.Conv2d(inputs, 6, 3, padding=1, key=key) for inputs in (3, 6)]
        self.norm, self.head = eqx.nn.BatchNorm(6, "batch", mode="ema"), eqx.nn.Linear(12, 5, key=key)

    def __call__(self, x, state):
        x = jax.nn.relu(self.norm(self.convolutions[0](x), state)[0])
        x = jnp.concatenate([x, jax.nn.relu(x + self.convolutions[1](x))])
        return self.head(eqx.nn.AdaptiveAvgPool2d(1)(x).ravel())


def residual_equinox():
    model, state = filled(eqx.filter_eval_shape(eqx.nn.make_with_state(Residual), jax.random.key(0)))
    return partial(eqx.nn.inference_mode(model), state=state)


# Each network with its input's shape, and the operators of its float file besides reshapes.
NETWORKS = {
    "linen resnet": (
        lambda: linen(ResNet(), (1, 16, 16, 3)),
        "CONV_2D MAX_POOL_2D CONV_2D CONV_2D ADD CONV_2D CONV_2D LEAKY_RELU CONV_2D ADD MEAN FULLY_CONNECTED SOFTMAX",
    ),
    "linen unet": (
        lambda: linen(UNet(), (1, 16, 16, 3)),
        "CONV_2D ELU AVERAGE_POOL_2D CONV_2D GELU CONV_2D TANH TRANSPOSE_CONV RELU CONCATENATION RESIZE_BILINEAR "
        "CONCATENATION CONV_2D LOGISTIC",
    ),
    "nnx mobilenet": (
        mobile_net,
        "CONV_2D HARD_SWISH DEPTHWISE_CONV_2D LOGISTIC MUL MEAN FULLY_CONNECTED FULLY_CONNECTED MUL MUL "
        "AVERAGE_POOL_2D FULLY_CONNECTED",
    ),
    "equinox": (
        lambda: (plain_equinox(), (3, 16, 16)),
        "TRANSPOSE CONV_2D MAX_POOL_2D RELU CONV_2D AVERAGE_POOL_2D FULLY_CONNECTED",
    ),
    "equinox mapped": (
        lambda: (jax.vmap(plain_equinox()), (1, 3, 16, 16)),
        "TRANSPOSE CONV_2D MAX_POOL_2D RELU CONV_2D AVERAGE_POOL_2D FULLY_CONNECTED",
    ),
    "equinox residual": (
        lambda: (residual_equinox(), (3, 8, 8)),
        "TRANSPOSE CONV_2D CONV_2D ADD CONCATENATION MEAN FULLY_CONNECTED",
    ),
    "equinox residual mapped": (
        lambda: (jax.vmap(residual_equinox(), axis_name="batch"), (1, 3, 8, 8)),
        "TRANSPOSE CONV_2D CONV_2D ADD CONCATENATION MEAN FULLY_CONNECTED",
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_reaches_the_device(name, tmp_path):
    make, operators = NETWORKS[name]
    (network, shape), path = make(), tmp_path / "network.tflite"
    samples = list(np.random.default_rng(1).normal(size=(16, *shape)).astype(np.float32))
    x = samples[0]
    model, expected = acl.from_jax(network, x), np.asarray(jax.jit(lambda x: network(x))(x))
    assert_matches(model(x), expected)
    acl.save(model, path)
    assert " ".join(each.code for each in read(path.read_bytes()).operators if each.code != "RESHAPE") == operators

    quantized = acl.quantize_model(model, samples)
    acl.save(quantized, path)
    codes = quantized.inputs[0].quantize(x)
    assert "DEQUANTIZE" not in [each.code for each in read(path.read_bytes()).operators]
    np.testing.assert_array_equal(quantized(codes), *LiteRT(path)(codes), strict=True)
    error = quantized.outputs[0].dequantize(quantized(codes)) - expected
    assert np.linalg.norm(error) < 0.1 * np.linalg.norm(expected)  # A few steps, through a dozen layers.
    if name != "linen unet":  # TFLite Micro has no GELU.
        theirs = run_micro(path.read_bytes(), [codes], 1)
        np.testing.assert_array_equal(acl.load(path, rounding="tflite_micro")(codes), *theirs, strict=True)


def test_nodes_are_named_for_their_modules_and_any_batch_runs():
    network, shape = linen(ResNet(), (1, 16, 16, 3))
    batch = np.random.default_rng(1).normal(size=(3, *shape[1:])).astype(np.float32)
    model = acl.from_jax(network, batch[:1])
    assert model.compiled.module.main.nodes[0].name.startswith("ResNet/Conv_0/conv2d")
    assert_matches(model(batch), np.asarray(jax.jit(network)(batch)))


class Reader(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Embed(9, 8)(x.argmax(-1))
        x = nn.LayerNorm()(x + nn.MultiHeadDotProductAttention(2)(x))
        return nn.RNN(nn.OptimizedLSTMCell(4))(nn.Conv(8, 3, padding="CAUSAL")(x))


def test_a_sequence_model():
    network, shape = linen(Reader(), (1, 3, 9))
    x = np.random.default_rng(1).normal(size=shape).astype(np.float32)
    assert_matches(acl.from_jax(network, x)(x), np.asarray(jax.jit(network)(x)))
