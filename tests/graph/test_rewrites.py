"""For each rule: graphs on which it fires without changing the results, and near misses that it leaves alone."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.backends import BACKENDS
from acl_jax.graph.kinds import OPS
from acl_jax.graph.rewrites import FIRST_RULES, GENERIC_RULES
from tests.support.graphs import AROUND, TO_NCHW, TO_NHWC, assert_all_agree, fired, kinds, sketched

F32, I8, U8 = np.float32, np.int8, np.uint8
SQUARE = (1, 4, 4, 4)  # A wrong layout or permutation gives the right shape here, so only values can tell.
AROUND_NCHW = ((0, 0), (0, 0), (1, 2), (2, 1))
OTHER = acl.Quantization(0.25, 3)
CLAMP = acl.Activation("lu_bounded_relu", a=3, b=-1)


def padded(g, dtype=I8, widths=AROUND, **options):
    return g.pad(g.image(dtype), widths, **options)


def both(value, read):
    """Keeps a value as an output too."""
    return value, read(value)


def beside(g, value, read):
    """Gives a value a second reader."""
    return g.flip(value, 1), read(value)


def there_and_back(g, dtype, between, shape=SQUARE):
    return g.transpose(between(g.transpose(g.image(dtype, shape), TO_NCHW)), TO_NHWC)


def twice(x, first, second=None):
    return first(x), (second or first)(x)


def channels_to_space(g, shape=(1, 3, 2, 4), axes=(3, 1, 2, 0), block=(2, 2), crops=None):
    return g.batch_to_space(g.transpose(g.image(I8, shape), axes), block, crops)


def constant_chain(g):
    half = g.dequantize(g.values((3, 6), np.float16))
    return g.add(g.image(F32), g.tile(g.transpose(g.mul(g.exp(half), 2), (1, 0)), (1, 1)))


def constant_layer(g):
    x = g.image()
    return g.add(x, g.conv(g.constant(g.values(x.info.shape, I8)), outputs=3, padding="SAME"))


def shared_weights(g):
    x, w = g.image(F32), g.constant(g.values((3, 3, 3, 4), F32))
    return g.normalized(g.conv2d(x, w)), g.conv2d(x, w)


def read_as_nchw(g):
    """The reshape only forgets that x is NHWC."""
    return g.pool2d(g.reshape(g.image(I8, SQUARE, "NHWC"), SQUARE), "max", (2, 1), layout="NCHW")


def wrapped(g, kind):
    """A file's operator that only stands for another graph, or for its operand."""
    x = g.image()
    body = {"body": sketched(lambda inner: inner.flip(inner.image(), 1))} if kind == "composite" else {}
    return g._add(OPS[kind], [x], name=None, **body)[0]


# rule: {case: (how to draw it, the kinds that are left)}
FIRES = {
    "inline_composite": {"a flip": (lambda g: wrapped(g, "composite"), ["flip"])},
    "identity_as_reshape": {"before a flip": (lambda g: g.flip(wrapped(g, "identity"), 1), ["flip"])},
    "drop_empty_parts": {
        "first": (lambda g: g.concatenate([np.zeros((1, 0, 6, 3), F32), g.image(F32)], 1), ["concatenate"])
    },
    "fold_pad_into_convolution": {
        "int8": (lambda g: g.conv(padded(g), stride=2), ["conv2d"]),
        "uint8 depthwise": (lambda g: g.conv(padded(g, U8), depthwise=True, dilation=2), ["depthwise_conv2d"]),
        "added to SAME": (lambda g: g.conv(padded(g, F32), stride=2, padding="SAME"), ["conv2d"]),
        "1x1": (lambda g: g.conv(padded(g, value=-7), (1, 1)), ["conv2d"]),
        "two pads": (lambda g: g.conv(g.pad(padded(g), AROUND)), ["conv2d"]),
        "NCHW": (lambda g: g.conv(g.pad(g.image(I8, layout="NCHW"), AROUND_NCHW)), ["conv2d"]),
    },
    "fold_pad_into_pool": {
        "float average": (lambda g: g.pool2d(padded(g, F32), "avg", 4, stride=2, ceil_mode=True), ["pool2d"]),
        "counted padding": (lambda g: g.pool2d(padded(g, F32), "l2", 4, padding=1, exclude_padding=False), ["pool2d"]),
        "float max": (lambda g: g.pool2d(padded(g, F32, value=-np.inf), "max", 3, stride=1), ["pool2d"]),
        "int8 max": (lambda g: g.pool2d(padded(g, value=-128), "max", 4, stride=1, padding=1), ["pool2d"]),
        "NCHW average": (lambda g: g.pool2d(padded(g, U8, AROUND_NCHW), "avg", 3, layout="NCHW"), ["pool2d"]),
    },
    "fold_pad_into_quantized_average": {
        "requantized": (lambda g: g.pool2d(padded(g), "avg", 3, stride=1, out_quant=OTHER), ["pool2d"]),
    },
    "fuse_batch_norm": {
        "conv2d": (lambda g: g.normalized(g.conv(g.image(F32))), ["conv2d"]),
        "no bias": (lambda g: g.normalized(g.conv(g.image(F32), depthwise=True, bias=False)), ["depthwise_conv2d"]),
        "NCHW": (lambda g: g.normalized(g.conv(g.image(F32, SQUARE, "NCHW"), (1, 1), outputs=4)), ["conv2d"]),
        "float16": (lambda g: g.normalized(g.conv(g.image(np.float16))), ["conv2d"]),
        "then relu": (lambda g: g.activation(g.normalized(g.normalized(g.conv(g.image(F32)))), "relu"), ["conv2d"]),
        "shared weights": (shared_weights, ["conv2d", "conv2d"]),
    },
    "fuse_activation": {
        "conv2d": (lambda g: g.activation(g.conv(g.image()), "relu6"), ["conv2d"]),
        "depthwise": (lambda g: g.activation(g.conv(g.image(U8), depthwise=True), CLAMP), ["depthwise_conv2d"]),
        "float": (lambda g: g.activation(g.dense(g.image(F32)), "hard_swish"), ["fully_connected"]),
        "add": (lambda g: g.activation(g.add(g.image(), g.image(), out_quant=OTHER), "relu"), ["add"]),
        "sub": (lambda g: g.activation(g.sub(g.image(U8), g.image(U8)), CLAMP), ["sub"]),
        "mul": (lambda g: g.activation(g.mul(g.image(), g.image(), out_quant=OTHER), "relu6"), ["mul"]),
        "div": (lambda g: g.activation(g.div(g.image(), g.image()), CLAMP), ["div"]),
        "batch norm": (lambda g: g.activation(g.normalized(g.image(F32)), "relu6"), ["batch_norm"]),
    },
    "squash_equal_siblings": {
        "transposes": (lambda g: twice(g.image(), lambda x: g.transpose(x, TO_NCHW)), ["transpose"]),
        "reshapes": (
            lambda g: twice(g.image(), lambda x: g.reshape(x, (1, -1)), lambda x: g.reshape(x, (1, 126))),
            ["reshape"],
        ),
    },
    "bypass_inverse_transposes": {
        "alone": (lambda g: there_and_back(g, I8, lambda x: x), []),
        "first is shared": (
            lambda g: both(g.transpose(g.image(), TO_NCHW), lambda x: g.conv(g.transpose(x, (0, -2, -1, 1)))),
            ["transpose", "conv2d"],
        ),
    },
    "merge_transposes": {
        "unequal": (lambda g: g.transpose(g.transpose(g.image(I8, SQUARE), TO_NCHW), (0, 1, 3, 2)), ["transpose"]),
    },
    "move_transpose_up": {
        "activation": (lambda g: there_and_back(g, I8, lambda x: g.activation(x, "hard_swish")), ["activation"]),
        "broadcast": (
            lambda g: there_and_back(g, F32, lambda x: g.abs(g.sub(g.values((4, 1, 1), F32), x))),
            ["sub", "abs"],
        ),
        "both operands": (
            lambda g: there_and_back(g, U8, lambda x: g.mul(x, g.transpose(g.image(U8, SQUARE), TO_NCHW))),
            ["mul"],
        ),
    },
    "transpose_as_reshape": {"1x1 image": (lambda g: g.transpose(g.image(I8, (1, 1, 1, 5)), TO_NCHW), ["reshape"])},
    "merge_reshapes": {
        "two": (lambda g: g.reshape(g.reshape(g.image(), (21, 6)), (1, -1)), ["reshape"]),
        "back again": (lambda g: g.reshape(g.reshape(g.image(), (21, 6)), (1, 7, 6, 3)), []),
    },
    "drop_identity_reshape": {
        "before a layer": (lambda g: g.conv(g.reshape(g.image(layout="NHWC"), (1, 7, 6, 3))), ["conv2d"]),
    },
    "transpose_and_batch_to_space": {"square block": (channels_to_space, ["depth_to_space"])},
    "add_broadcast_reshape": {
        "input": (lambda g: g.sub(g.image(I8, (1, 3)), g.image()), ["reshape", "sub"]),
        "constant": (lambda g: g.prelu(g.image(), g.values(3, I8)), ["prelu"]),
    },
    "fold_constants": {"chain": (constant_chain, ["add"]), "layer": (constant_layer, ["add"])},
    "fold_shape": {"of a dead layer": (lambda g: g.neg(g.shape(g.conv(g.image()))), [])},
    "remove_dead_node": {"chain": (lambda g: twice(g.image(), lambda x: g.abs(g.conv(x)), g.neg)[1], ["neg"])},
    "split_reduction": {
        "max": (lambda g: g.max(g.image(), (1, -1)), ["max", "max"]),
        "float sum": (lambda g: g.sum(g.image(F32), (2, 1), keepdims=True), ["sum", "sum"]),
    },
    "delete_reshapes": {"flattening": (lambda g: g.dense(g.reshape(g.image(), (1, -1))), ["fully_connected"])},
}

NEAR_MISSES = {
    "inline_composite": {"an identity": lambda g: wrapped(g, "identity")},
    "identity_as_reshape": {"a composite": lambda g: wrapped(g, "composite")},
    "drop_empty_parts": {"all empty": lambda g: g.concatenate([g.image(F32, (1, 0))] * 2, 1)},
    "fold_pad_into_convolution": {
        "stored zero": lambda g: g.conv(padded(g, value=0)),
        "float one": lambda g: g.conv(padded(g, F32, value=1)),
        "reflect": lambda g: g.conv(padded(g, F32, value=0, mode="reflect")),
        "symmetric": lambda g: g.conv(padded(g, mode="symmetric")),
        "channels": lambda g: g.conv(padded(g, widths=AROUND_NCHW)),
        "channels in NCHW": lambda g: g.conv(padded(g), layout="NCHW"),
        "batch": lambda g: g.conv(padded(g, widths=((1, 0), (1, 1), (1, 1), (0, 0)))),
        "other quantization": lambda g: g.conv(padded(g, out_quant=OTHER)),
        "an output": lambda g: both(padded(g), g.conv),
        "second reader": lambda g: beside(g, padded(g), g.conv),
        "of the weights": lambda g: g.conv2d(
            g.image(F32), g.pad(g.image(F32, (1, 1, 1, 2)), ((0, 0), (0, 0), (1, 1), (0, 0)))
        ),
        "not for the method": lambda g: g.conv(
            padded(g, F32), (3, 3), depthwise=True, outputs=3, method="optimized3x3"
        ),
    },
    "fold_pad_into_pool": {
        "max of zeros": lambda g: g.pool2d(padded(g), "max", 3),
        "lowest finite": lambda g: g.pool2d(padded(g, F32, value=np.finfo(F32).min), "max", 3),
        "max misses the input": lambda g: g.pool2d(padded(g, value=-128), "max", 2, stride=1),
        "ceil mode misses the input": lambda g: g.pool2d(padded(g, F32), "avg", 3, stride=4, ceil_mode=True),
        "own padding left out": lambda g: g.pool2d(padded(g, F32), "avg", 3, padding=1),
        "quantized NHWC average": lambda g: g.pool2d(padded(g), "avg", 3),
    },
    "fold_pad_into_quantized_average": {
        "stored zero": lambda g: g.pool2d(padded(g, value=0), "avg", 3),
        "own padding left out": lambda g: g.pool2d(padded(g), "avg", 3, stride=1, padding="SAME"),
    },
    "fuse_batch_norm": {
        "after an activation": lambda g: g.normalized(g.conv(g.image(F32), activation="relu")),
        "second reader": lambda g: beside(g, g.conv(g.image(F32)), g.normalized),
        "weights vary": lambda g: g.normalized(g.conv2d(g.image(F32), g.image(F32, (1, 1, 3, 2)))),
        "statistics vary": lambda g: g.normalized(g.conv(g.image(F32)), mean=g.image(F32, (6,))),
        "overflow": lambda g: g.normalized(g.conv(g.image(np.float16)), gamma=np.full(6, 65000, np.float16)),
        "quantized later": lambda g: g.quantize(g.neg(g.normalized(g.conv(g.image(F32)))), out_quant=OTHER),
    },
    "fuse_activation": {
        "rescales": lambda g: g.activation(g.conv(g.image()), "relu", out_quant=OTHER),
        "quantized, not a clamp": lambda g: g.activation(g.conv(g.image()), "hard_swish"),
        "quantized later": lambda g: g.quantize(g.activation(g.conv(g.image(F32)), "tanh"), out_quant=OTHER),
        "has one": lambda g: g.activation(g.conv(g.image(F32), activation="tanh"), "relu"),
        "an output": lambda g: both(g.conv(g.image()), lambda x: g.activation(x, "relu")),
        "batch norm, not a clamp": lambda g: g.activation(g.normalized(g.image(F32)), "tanh"),
    },
    "squash_equal_siblings": {
        "same shape": lambda g: twice(
            g.image(I8, SQUARE), lambda x: g.transpose(x, TO_NCHW), lambda x: g.transpose(x, TO_NHWC)
        ),
    },
    "bypass_inverse_transposes": {
        "same shape": lambda g: g.transpose(g.transpose(g.image(I8, SQUARE), TO_NCHW), TO_NCHW),
    },
    "merge_transposes": {
        "an output": lambda g: both(g.transpose(g.image(), TO_NCHW), lambda x: g.transpose(x, TO_NCHW))
    },
    "move_transpose_up": {
        "nothing to gain": lambda g: g.transpose(g.add(g.image(), g.image()), TO_NCHW),
        "would part a fusion": lambda g: g.transpose(g.activation(g.conv(g.image()), "relu"), TO_NCHW),
        "not elementwise": lambda g: there_and_back(g, F32, g.softmax),
        "an output": lambda g: both(g.abs(g.transpose(g.image(), TO_NCHW)), lambda x: g.transpose(x, TO_NHWC)),
    },
    "transpose_as_reshape": {"moves data": lambda g: g.transpose(g.image(I8, (1, 1, 2, 5)), TO_NCHW)},
    "merge_reshapes": {
        "second reader": lambda g: beside(g, g.reshape(g.image(), (21, 6)), lambda x: g.reshape(x, (-1,)))
    },
    "drop_identity_reshape": {"read as NCHW": read_as_nchw},
    "transpose_and_batch_to_space": {
        "oblong block": lambda g: channels_to_space(g, block=(1, 4)),
        "crops": lambda g: channels_to_space(g, crops=((0, 1), (0, 0))),
        "two samples": lambda g: channels_to_space(g, shape=(1, 3, 2, 8)),
        "other axes": lambda g: channels_to_space(g, axes=(3, 2, 1, 0)),
    },
    "add_broadcast_reshape": {"equal ranks": lambda g: g.add(g.image(), g.image(I8, (1, 1, 1, 3)))},
    "fold_constants": {
        "an input": lambda g: g.dequantize(g.image()),
        "expands": lambda g: g.add(g.image(F32, (1, 1)), g.broadcast_to(np.ones(1, F32), (9999, 9999))),
    },
    "fold_shape": {"another index": lambda g: g.argmax(g.image(), 3)},
    "remove_dead_node": {"one part is read": lambda g: g.split(g.image(), (1, 2), 3)[1]},
    "split_reduction": {
        "one axis": lambda g: g.max(g.image(), (1, -3)),
        "quantized sum": lambda g: g.sum(g.image(), (1, 2)),
    },
    "delete_reshapes": {
        "an output": lambda g: both(g.reshape(g.image(), (1, -1)), g.dense),
        "gives the shape": lambda g: g.dense(g.reshape(g.image(), (1, 42, 3)), keepdims=True),
    },
}


def cases(table):
    return [pytest.param(rule, case, id=f"{rule}-{name}") for rule in table for name, case in table[rule].items()]


def optimised(rule, graph):
    on_neon = rule in ("split_reduction", "delete_reshapes")
    return acl.Model(graph, backends=["neon" if on_neon else "cpu"], rounding="tflite")


def test_every_rule_has_its_cases():
    own = {rule.__name__ for backend in BACKENDS.values() for rule in backend.rules}
    rules = {rule.__name__ for rule in (*FIRST_RULES, *GENERIC_RULES)} | own | {"fold_constants"}
    assert FIRES.keys() == NEAR_MISSES.keys() == rules


@pytest.mark.parametrize(("rule", "case"), cases(FIRES))
def test_fires_and_keeps_the_results(rule, case):
    draw, left = case
    graph = sketched(draw)
    model = optimised(rule, graph)
    assert rule in fired(model)
    assert kinds(model) == left
    assert_all_agree(acl.Model(graph, backends=["reference"], optimize=False), model)


@pytest.mark.parametrize(("rule", "draw"), cases(NEAR_MISSES))
def test_leaves_a_near_miss(rule, draw):
    assert rule not in fired(optimised(rule, sketched(draw)))


def test_a_reshape_that_relabels_its_quantization_stays():
    graph = sketched(lambda g: g.dequantize(g.reshape(g.image(), (1, 7, 6, 3))))
    relabelled = {**graph.tensors, 1: replace(graph.tensors[1], quant=OTHER)}
    assert kinds(acl.Model(replace(graph, tensors=relabelled))) == ["reshape", "dequantize"]


def test_the_callers_graph_is_not_changed():
    graph = sketched(shared_weights)
    nodes, constants = graph.nodes, {tensor: value.copy() for tensor, value in graph.constants.items()}
    assert acl.Model(graph).graph.nodes[0].name == "fused-batch_norm_1-into-conv2d_0"
    assert graph.nodes == nodes
    assert all(node.backend is None for node in nodes)
    np.testing.assert_equal(dict(graph.constants), constants)


def test_a_batch_norm_brings_its_fused_activation_along():
    graph = sketched(lambda g: g.normalized(g.conv(g.image(F32))))
    conv, norm = graph.nodes
    model = acl.Model(replace(graph, nodes=(conv, replace(norm, options={**norm.options, "activation": "relu"}))))
    x = np.random.default_rng(0).standard_normal(model.inputs[0].shape, F32)
    assert kinds(model) == ["conv2d"]
    np.testing.assert_array_equal(model(x), np.maximum(acl.Model(graph)(x), 0))


def test_nothing_fires_without_optimize():
    model = acl.Model(sketched(lambda g: g.activation(g.conv(padded(g)), "relu")), optimize=False)
    assert kinds(model) == ["pad", "conv2d", "activation"]


def test_constants_fold_under_the_callers_jit():
    graph, x = sketched(constant_chain), np.ones((1, 7, 6, 3), F32)
    np.testing.assert_array_equal(jax.jit(lambda x: acl.Model(graph)(x))(x), acl.Model(graph)(x))


def test_a_model_with_no_node_left_gives_each_sample_its_outputs():
    def draw(g):
        x = g.image(I8, (1, 2))
        return g.reshape(x, (1, 2)), g.reshape(x, (1, 2)), g.neg(np.ones((1, 1), F32))

    model, x = acl.Model(sketched(draw)), np.arange(6, dtype=I8).reshape(3, 2)
    assert kinds(model) == []
    assert [output.tolist() for output in model(x)] == [x.tolist(), x.tolist(), [[-1.0]] * 3]
