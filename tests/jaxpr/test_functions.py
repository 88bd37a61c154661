"""`from_jax` on plain JAX functions, against JAX itself."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

import acl_jax as acl
from tests.support.litert import LiteRT, assert_matches

NHWC = ("NHWC", "HWIO", "NHWC")


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


IMAGE = random(1, 6, 8, 4)


def kinds(function, *examples):
    """Of the nodes as they were imported, with an activation by its function."""
    nodes = acl.from_jax(function, *(examples or [IMAGE])).compiled.module.main.nodes
    return " ".join(node.options["function"].name if node.kind == "activation" else node.kind for node in nodes)


def conv(x, w_shape=(3, 3, 4, 2), stride=(1, 1), padding="SAME", **options):
    return lax.conv_general_dilated(x, random(*w_shape), stride, padding, dimension_numbers=NHWC, **options)


def window(x, kind=lax.add, size=(1, 3, 3, 1), stride=(1, 2, 2, 1), padding="SAME"):
    return lax.reduce_window(x, 0.0 if kind is lax.add else -np.inf, kind, size, stride, padding)


def in_nchw(function):
    return lambda x: function(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)


def recurrent(x):
    def step(h, row):
        h = jnp.tanh(h @ random(4, 4) + row)
        return h, 2 * h

    return lax.scan(step, jnp.zeros((8, 4)), x[0, :3], reverse=True)


RECOGNISED = [
    ("relu", nn.relu),
    ("relu", lambda x: jnp.where(x > 0, x, 0)),
    ("relu6", nn.relu6),
    ("relu6", lambda x: jnp.clip(3 * x / 3, 0, 6)),
    ("lu_bounded_relu", nn.hard_tanh),
    ("lu_bounded_relu", lambda x: lax.clamp(-0.5, x, 0.25)),
    ("leaky_relu", partial(nn.leaky_relu, negative_slope=0.2)),
    ("leaky_relu", lambda x: jnp.where(x < 0, x * 0.1, x)),
    ("prelu", lambda x: jnp.where(x >= 0, x, random(4) * x)),
    ("elu", nn.elu),
    ("elu", partial(nn.elu, alpha=0.3)),
    ("gelu", partial(nn.gelu, approximate=False)),
    ("gelu_tanh", nn.gelu),
    ("hard_swish", nn.hard_swish),
    ("add relu6 mul", nn.hard_sigmoid),
    ("logistic", nn.sigmoid),
    ("logistic mul", nn.silu),
    ("tanh", jnp.tanh),
    ("soft_relu", nn.softplus),
    ("softmax", nn.softmax),
    ("softmax", in_nchw(partial(nn.softmax, axis=1))),
    ("softmax", lambda x: (e := jnp.exp(x)) / e.sum(-1, keepdims=True)),
    ("log_softmax", nn.log_softmax),
    ("mean", lambda x: x.mean((1, 2), keepdims=True)),
    ("mean", in_nchw(lambda x: x.mean(3).mean(2)[..., None, None])),
    ("pool2d", partial(window, kind=lax.max)),
    ("pool2d", lambda x: window(x) / 9),
    ("pool2d", lambda x: window(x) / window(jnp.ones_like(x))),
    ("pool2d", in_nchw(lambda x: window(x, size=(1, 1, 2, 3), stride=(1, 1, 2, 1)) * (1 / 6))),
    ("resize_nearest", lambda x: jax.image.resize(x, (1, 9, 16, 4), "nearest")),
    ("resize_nearest", lambda x: x.repeat(2, 1).repeat(3, 2)),
    ("resize_nearest", lambda x: jnp.broadcast_to(x[:, :, None, :, None], (1, 6, 2, 8, 2, 4)).reshape(1, 12, 16, 4)),
    ("resize_bilinear", lambda x: jax.image.resize(x, (1, 15, 16, 4), "bilinear")),
    ("resize_bilinear", lambda x: jax.image.resize(x, (1, 4, 5, 4), "bilinear", antialias=False)),
    ("resize_bilinear", in_nchw(lambda x: jax.image.resize(x, (1, 4, 12, 16), "bilinear"))),
    ("mul add", lambda x: (x - random(4)) / (2 + random(1, 4) ** 2) * random(1, 1, 4) + 1),
    ("conv2d relu", lambda x: nn.relu((conv(x) + random(2) - random(1, 2)) * random(1, 1, 2) + 1)),
    ("depthwise_conv2d", partial(conv, w_shape=(3, 2, 1, 8), feature_group_count=4, rhs_dilation=(1, 2))),
    ("conv2d_transpose", lambda x: lax.conv_transpose(x, random(3, 3, 4, 2), (2, 2), "SAME") * random(2) + 1),
    ("conv2d_transpose", lambda x: lax.conv_transpose(x, random(2, 1, 4, 2), (3, 2), "VALID")),
    (
        "conv2d_transpose",
        lambda x: conv(x, (3, 3, 2, 6), padding=[(1, 2)] * 2, lhs_dilation=(2, 2), feature_group_count=2),
    ),
    ("fully_connected", lambda x: x @ random(4, 3) + random(3)),
    ("reshape fully_connected", lambda x: jax.vmap(lambda y: random(3, 192) @ y.transpose(2, 0, 1).ravel())(x)),
    ("conv2d", acl.accelerate(conv)),
]

# Each is like something that is recognised, but is not it.
NEAR_MISSES = [
    lambda x: jnp.where(x > 0.5, x, 0),
    lambda x: jnp.where(x > 1, 1, 2 * x),
    lambda x: jnp.where(x >= 0, x, 0.1 * jnp.sin(x)),
    lambda x: jnp.where(x > 0, x, jnp.expm1(jnp.maximum(x, -1))),
    lambda x: jnp.minimum(jnp.maximum(x, 1), 0),
    lambda x: jnp.where(x > 1, 1, jnp.maximum(x, 2)),
    lambda x: x.sum((1, 2)) / 47,
    lambda x: window(x) / 8,
    lambda x: window(x) / random(3, 4, 1),
    lambda x: (e := jnp.exp(x[0, :4, :4, 0])) / e.sum(1),
    lambda x: (e := jnp.exp(x - x[..., ::-1])) / e.sum(-1, keepdims=True),
    lambda x: nn.softmax(x, axis=(1, 2)),
    lambda x: jax.image.resize(x, (1, 3, 4, 4), "bilinear"),
    lambda x: jax.image.resize(x, (1, 9, 9, 4), "cubic"),
    lambda x: jnp.broadcast_to(x[:, None], (1, 2, 6, 8, 4)).reshape(1, 12, 8, 4),
    lambda x: x[:, np.array([0, 0, 1, 3, 3, 5, 5])],
    lambda x: (y := x + 1) * 2 + y,
    lambda x: x.mean(1, keepdims=True).mean(1),
]

OTHERS = [
    lambda x: conv(x, padding=[(-1, 2), (0, -2)], stride=(2, 1)),
    lambda x: conv(x, padding=[(4, 0), (0, 5)], lhs_dilation=(2, 3), stride=(1, 2)),
    lambda x: lax.conv_general_dilated(x[0], random(6, 4, 3), (2,), "SAME", feature_group_count=2),
    lambda x: lax.conv_transpose(x[0], random(3, 4, 2), (2,), "SAME"),
    lambda x: lax.conv_general_dilated(x[None], random(2, 1, 2, 3, 2), (1, 2, 1), [(1, 0), (2, 2), (0, 0)]),
    lambda x: lax.conv_transpose(x, x.reshape(2, 2, 4, 12), (2, 2), "VALID"),
    lambda x: window(x[0], lax.max, (1, 3, 1), (1, 2, 1)),
    lambda x: window(x, size=(1, 1, 2, 1), stride=(1, 1, 2, 1)),
    lambda x: window(x[0, :, :, 0], lax.max, (2, 2), (1, 2), "VALID"),
    lambda x: jnp.einsum("nhwc,wkc->knh", x, random(8, 3, 4)),
    lambda x: jnp.einsum("hk,nhwc->kwnc", random(6, 2), x),
    lambda x: jnp.einsum("nhwc,nvwc->whv", x, x),
    lambda x: nn.dot_product_attention(x, x, x, is_causal=True),
    lambda x: nn.softmax(x, axis=1),
    lambda x: nn.standardize(x, (1, 2)),
    lambda x: (nn.mish(x), nn.selu(x), nn.celu(x), nn.glu(x), nn.soft_sign(x), nn.log_sigmoid(x)),
    lambda x: (
        1 - x,
        1 / (x**4 + 1),
        (x**2 + 1) ** -3,
        (jnp.abs(x) + 1) ** 0.3,
        jnp.exp2(x),
        jnp.fmod(x, 0.7),
        x % -0.7,
    ),
    lambda x: (jnp.round(x), jnp.floor(x), jnp.sign(x), jnp.arctan2(x, 2.0), jax.scipy.special.erf(x), jnp.cos(x)),
    lambda x: (x.max(1), x.min(), x.prod(-1), x.argmax(2), ((x > 0) & ~(x > 1) | (x < -1)).any(-1), x.cumsum(2)),
    lambda x: (x[:, ::-2, 1:7:3], jnp.roll(x, 2, 1), jnp.tile(x, (2, 1)), jnp.stack([x, -x], 2), *jnp.split(x, 2, -1)),
    lambda x: (jnp.pad(x, 1, constant_values=2), jnp.pad(x[0], 2, "reflect"), lax.pad(x[0, 0], 1.0, [(-1, 2, 1)] * 2)),
    lambda x: (x[0, np.array([1, -1]), :, np.array([[0], [3]])], x.at[:, 1:3, 0].set(x[:, 2:4, 5]), jnp.diag(x[0, 0])),
    lambda x: (jnp.take(random(8, 3), x.argmax(2), 0), jnp.take_along_axis(x, x.argmin(1, keepdims=True), 1)),
    lambda x: (x[0, x[0, :, 0, 0].argmax()], lax.dynamic_update_slice_in_dim(x, x[:, :2], x[0, 0, 0].argmax(), 1)),
    lambda x: (*lax.top_k(x, 2), nn.one_hot(x.argmax(-1), 4), jnp.abs(jnp.fft.rfft(x[0, :, :, 0]))),
    lambda x: lax.switch(x[0, 0, 0, :3].argmax(), [jnp.sin, jnp.cos, jnp.negative], x),
    lambda x: jax.checkpoint(jax.jit(lambda y: lax.cond(True, jnp.sin, jnp.cos, y)))(x),
    lambda x: (x, x, jnp.ones(3), jnp.broadcast_to(x[:, :1], x.shape) + 1),
    recurrent,
]


@pytest.mark.parametrize(("expected", "function"), RECOGNISED)
def test_what_jax_spells_out_is_one_node(expected, function):
    assert kinds(function) == expected


@pytest.mark.parametrize(
    "functions", [[f for _, f in RECOGNISED], NEAR_MISSES, OTHERS], ids=["known", "near", "others"]
)
def test_results_are_jaxs_here_and_once_saved(functions, tmp_path):
    def every(x):
        return [function(x) for function in functions]

    model = acl.from_jax(every, IMAGE)
    acl.save(model, tmp_path / "traced.tflite")
    x = 2 * IMAGE[:, ::-1]
    expected = jax.tree.leaves(jax.jit(every)(x))
    for info, ours, saved, theirs in zip(
        model.outputs, model(x), LiteRT(tmp_path / "traced.tflite")(x), expected, strict=True
    ):
        assert_matches(ours, np.asarray(theirs), info.name)
        assert_matches(saved, np.asarray(theirs), info.name)


def test_our_own_layers_are_traced():
    def layers(x):
        y = acl.conv2d(x, random(3, 3, 4, 8), random(8), padding="SAME", activation="relu")
        return acl.fully_connected(acl.pool2d(acl.depthwise_conv2d(y, random(3, 3, 1, 8)), "avg", 2), random(48, 3))

    assert_matches(acl.from_jax(layers, IMAGE)(IMAGE), np.asarray(layers(IMAGE)))


def test_trees_of_inputs_and_outputs_are_flattened_and_named():
    examples = {"pixels": np.zeros((1, 3), np.uint8), "gain": jax.ShapeDtypeStruct((1, 1), jnp.bfloat16)}
    model = acl.from_jax(lambda x: {"scaled": x["pixels"] * x["gain"], "best": x["pixels"].argmax(1)}, examples)
    assert [(info.name, info.dtype) for info in model.inputs] == [("gain", np.float32), ("pixels", np.uint8)]
    assert [(info.name, info.dtype) for info in model.outputs] == [("best", np.int32), ("scaled", np.float32)]
    best, scaled = model(np.float32([[0.5], [2]]), np.uint8([[1, 9, 3], [7, 0, 0]]))
    assert (best.tolist(), scaled.tolist()) == ([1, 0], [[0.5, 4.5, 1.5], [14, 0, 0]])


def test_x64_changes_nothing():
    def function(x):
        return nn.gelu(x @ np.float64(random(4, 3)) + 0.1).mean(1).argmax(-1)

    with jax.enable_x64(True):
        wide = acl.from_jax(function, np.float64(IMAGE))
        assert kinds(function) == "fully_connected gelu_tanh mean reshape argmax"
    narrow = acl.from_jax(function, IMAGE)
    assert (wide.inputs, wide.outputs) == (narrow.inputs, narrow.outputs)
    np.testing.assert_array_equal(wide(IMAGE), narrow(IMAGE), strict=True)


def test_the_weights_are_copied():
    w = random(4, 2)
    model, expected = acl.from_jax(lambda x: x @ w, IMAGE), IMAGE @ w
    w[:] = 0
    assert_matches(model(IMAGE), expected)


def test_every_unknown_primitive_is_named_with_its_line():
    def function(x):
        unused = lax.lgamma(x)  # noqa: F841
        y = jnp.sort(x)
        y = lax.reduce_window(y, -np.inf, lax.max, (1, 2, 2, 2), (1, 1, 1, 1), "VALID")
        return jax.jit(lambda z: lax.digamma(z))(y)

    jnp.sort(IMAGE)  # JAX remembers this trace, and must not blame this line.
    with pytest.raises(acl.UnsupportedError) as refusal:
        acl.from_jax(function, IMAGE)
    first = function.__code__.co_firstlineno
    assert str(refusal.value) == (
        f"unsupported primitive sort at {__file__}:{first + 2}; primitive reduce_window_max at {__file__}:{first + 3}: "
        f"its window must lie along at most 2 axes, got (1, 2, 2, 2); primitive digamma at {__file__}:{first + 4}"
    )


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("fn must be a function, got dict", lambda: acl.from_jax({}, IMAGE)),
        ("at least one input", lambda: acl.from_jax(lambda: 1.0)),
        ("got a bool. Pass anything else", lambda: acl.from_jax(lambda x, train: x, IMAGE, False)),
        ("returns no array", lambda: acl.from_jax(lambda x: None, IMAGE)),
        ("outside jit", lambda: jax.jit(lambda w: acl.from_jax(lambda x: x * w, IMAGE))(IMAGE)),
    ],
)
def test_mistakes_are_explained(message, call):
    with pytest.raises(acl.ValidationError, match=re.escape(message)):
        call()
