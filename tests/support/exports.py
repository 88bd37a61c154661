"""Small built networks that between them use every node kind and every way of saving one. They also seed the fuzzer."""

import numpy as np

import acl_jax as acl
from acl_jax.graph.ir import Module
from acl_jax.tflite.exporter import to_record
from acl_jax.tflite.writer import write


class Maker(acl.GraphBuilder):
    """A builder that makes up inputs, weights and quantizations of one type."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.rng, self.values = np.dtype(dtype), np.random.default_rng(0), []
        self.is_float = self.dtype.kind == "f"

    def q(self, scale=0.07, zero_point=-5, dtype=None):
        """`zero_point` is int8's."""
        return None if self.is_float else acl.Quantization(scale, zero_point + 128 * ((dtype or self.dtype) == "uint8"))

    def random(self, shape, low=-100, dtype=None):
        steps = self.rng.integers(low, 100, shape)
        dtype = np.dtype(dtype or self.dtype)
        return np.asarray(steps / 32 if self.is_float else steps + 128 * (dtype == np.uint8)).astype(dtype)

    def given(self, value, layout=None, quant=None):
        self.values.append(value)
        return self.input(acl.TensorInfo(value.shape, value.dtype, layout, quant))

    def x(self, *shape, layout=None, scale=0.03, low=-100):
        return self.given(self.random(shape, low), layout, self.q(scale, 3))

    def nhwc(self, **options):
        return self.x(1, 6, 7, 4, **options)

    def nchw(self, **options):
        return self.x(1, 4, 6, 7, layout="NCHW", **options)

    def stored_nhwc(self):
        """An NCHW value that the file holds as NHWC."""
        return self.pool2d(self.nchw(), "max", 1)

    def w(self, *shape, axis=None, zero_point=0, dtype=None):
        """int8 weights have a scale for each index along `axis`."""
        dtype = dtype or self.dtype.name
        quant = self.q(0.004, zero_point, dtype)
        if dtype == "int8" and axis is not None and not self.is_float:
            quant = acl.Quantization(self.rng.uniform(0.002, 0.006, shape[axis]), zero_point, axis)
        return acl.Tensor(self.random(shape, dtype=self.dtype if self.is_float else dtype), quant=quant)

    def b(self, size):
        return self.random(size) if self.is_float else self.rng.integers(-3000, 3000, size, np.int32)

    def conv(self, x=None, **options):
        return self.conv2d(x or self.nhwc(), self.w(3, 3, 4, 2, axis=3), self.b(2), out_quant=self.q(), **options)

    def up(self, w_shape=(3, 3, 2, 4), **options):
        channels = w_shape[2] * options.get("groups", 1)
        return self.conv2d_transpose(
            self.nhwc(), self.w(*w_shape, axis=2), self.b(channels), out_quant=self.q(), **options
        )


ACTIVATIONS = [
    *map(acl.Activation, ["identity", "relu", "relu6", "soft_relu", "elu", "gelu", "swish", "hard_swish"]),
    *map(acl.Activation, ["gelu_tanh", "logistic", "tanh", "abs", "square"]),
    acl.Activation("bounded_relu", 2),
    acl.Activation("lu_bounded_relu", 1, -1),
    acl.Activation("lu_bounded_relu", 1.5, -0.5),
    acl.Activation("leaky_relu", 0.1),
    acl.Activation("elu", 0.5),
    acl.Activation("swish", 2),
    acl.Activation("tanh", 2, 0.5),
    acl.Activation("linear", 2, 1),
]


def _each_activation(m):
    x = m.x(1, 64)
    results = [m.activation(x, function, out_quant=m.q(0.02)) for function in ACTIVATIONS]
    fixed = {"logistic": m.q(1 / 256, -128), "tanh": m.q(1 / 128, 0), acl.Activation("bounded_relu", 2): None}
    results.append(m.activation(m.x(1, 9, low=10), "sqrt"))
    return results + [m.activation(x, function, out_quant=quant) for function, quant in fixed.items()]


def _binary(kind, low=-100):
    return lambda m: getattr(m, kind)(m.stored_nhwc(), m.x(6, 1, scale=0.02, low=low), out_quant=m.q())


def _compared(kind):
    return lambda m: getattr(m, kind)(m.x(1, 9), m.x(2, 1, scale=0.02))


def _unary(kind, low=-100):
    """Few of these take uint8."""

    def case(m):
        x = m.x(1, 32, low=low)
        signed = m.quantize(x, np.int8, out_quant=m.q(0.03, 3, "int8")) if m.dtype == np.uint8 else x
        return getattr(m, kind)(signed, out_quant=m.q(dtype="int8"))

    return case


def _detection(m):
    anchors = m.given(m.random((12, 4), low=10), quant=m.q(0.01, 0))
    scores = m.given(m.rng.permutation(36).reshape(1, 12, 3).astype(m.dtype), quant=m.q(0.02, -128))
    limits = {"num_classes": 2, "max_detections": 3, "score_threshold": 0.0, "iou_threshold": 0.6}
    return m.detection_postprocess(m.x(1, 12, 4), scores, anchors, **limits)


LAYERS = {
    "conv same": lambda m: m.conv(stride=2, padding="SAME", activation="relu6"),
    "conv lopsided": lambda m: m.conv(stride=(2, 1), dilation=(1, 2), padding=((2, 0), (1, 3))),
    "conv nchw": lambda m: m.conv2d(m.nchw(), m.w(2, 4, 1, 3, axis=0), padding=1, out_quant=m.q()),
    "conv grouped": lambda m: m.conv2d(m.nhwc(), m.w(6, 2, 1, 2), groups=2, weights_layout="OIHW", out_quant=m.q()),
    "conv with a group a channel": lambda m: m.conv2d(m.nhwc(), m.w(2, 2, 1, 8, axis=3), groups=4, out_quant=m.q()),
    "conv then relu": lambda m: m.activation(m.conv(), "relu"),
    "conv hard_swish": lambda m: m.conv(activation="hard_swish"),
    "conv clamp": lambda m: m.conv(activation=acl.Activation("lu_bounded_relu", 2, -0.5)),
    "conv asymmetric weights": lambda m: m.conv2d(m.nhwc(), m.w(1, 1, 4, 2, zero_point=9), out_quant=m.q()),
    "conv int8 weights": lambda m: m.conv2d(m.nhwc(), m.w(1, 1, 4, 2, axis=3, dtype="int8"), out_quant=m.q()),
    "conv given weights": lambda m: m.conv2d(
        m.nhwc(), m.given(m.random((1, 2, 4, 3)), quant=m.q(0.004, 0)), m.given(m.b(3)), out_quant=m.q()
    ),
    "depthwise": lambda m: m.depthwise_conv2d(m.nchw(), m.w(8, 1, 3, 2, axis=0), m.b(8), padding=1, out_quant=m.q()),
    "up same": lambda m: m.up(stride=2, padding="SAME", activation="relu"),
    "up cropped": lambda m: m.up(stride=(2, 3), padding=((1, 0), (0, 0)), output_size=(13, 23)),
    "up grouped and dilated": lambda m: m.up((2, 2, 3, 4), groups=2, dilation=(2, 1)),
    "dense": lambda m: m.fully_connected(m.stored_nhwc(), m.w(168, 3, axis=1), m.b(3), out_quant=m.q(0.2)),
    "dense keepdims": lambda m: m.fully_connected(m.x(1, 3, 5), m.w(5, 2), keepdims=True, out_quant=m.q()),
    "matmul": lambda m: m.matmul(m.x(2, 3, 4), m.x(5, 4), transpose_b=True, out_quant=m.q(0.3)),
    "max pool": lambda m: m.pool2d(m.nchw(), "max", 3, stride=2, padding=1, ceil_mode=True, activation="relu"),
    "max pool requantized": lambda m: m.pool2d(m.nhwc(), "max", 2, out_quant=m.q()),
    "average same": lambda m: m.pool2d(m.nhwc(), "avg", 3, stride=2, padding="SAME", activation="relu6"),
    "average without its padding": lambda m: m.pool2d(m.nchw(), "avg", 3, stride=2, padding=1),
    "average with its padding": lambda m: m.pool2d(m.nhwc(), "avg", 3, stride=1, padding=1, exclude_padding=False),
    "average ceil": lambda m: m.pool2d(m.nhwc(), "avg", 3, stride=2, padding=((0, 0), (1, 1)), ceil_mode=True),
}

ARITHMETIC = {
    "activations": _each_activation,
    "add constant": lambda m: m.add(m.stored_nhwc(), m.w(4, 1, 1), activation="relu", out_quant=m.q()),
    "add two orders": lambda m: m.add(m.nchw(), m.stored_nhwc(), out_quant=m.q()),
    **{kind: _binary(kind) for kind in ("sub", "mul", "prelu", "squared_difference")},
    "div": _binary("div", low=30),
    **{kind: _compared(kind) for kind in ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")},
    **{kind: _unary(kind) for kind in ("abs", "neg", "ceil", "exp", "sin", "square")},
    **{kind: _unary(kind, low=10) for kind in ("log", "sqrt", "rsqrt")},
    "maximum": lambda m: m.maximum(m.x(1, 5), m.x(2, 1)),
    "minimum": lambda m: m.minimum(m.x(1, 5), m.x(2, 1)),
    "where": lambda m: m.where(m.logical_not(m.less(m.x(1, 5), m.x(1, 5))), m.x(2, 5), m.x(1)),
    "where by row": lambda m: m.where(m.given(np.array([True, False])), m.x(2, 2), m.x(2, 2), by_row=True),
    "quantize": lambda m: m.quantize(m.stored_nhwc(), np.uint8, out_quant=acl.Quantization(0.0513, 99)),
    "dequantize": lambda m: m.dequantize(m.given(np.arange(9, dtype=np.int8), quant=acl.Quantization(0.3, 2))),
    "cast": lambda m: m.cast(m.x(1, 9), np.int32),
    "softmax": lambda m: m.softmax(m.stored_nhwc(), beta=0.5),
    "log_softmax": lambda m: m.log_softmax(m.x(2, 9)),
    "l2_normalize": lambda m: m.l2_normalize(m.x(2, 9)),
    "mean": lambda m: m.mean(m.stored_nhwc(), (2, -1), out_quant=m.q(0.01)),
    "sum": lambda m: m.sum(m.stored_nhwc(), 2, out_quant=m.q()),
    "prod": lambda m: m.prod(m.x(4, 2), 1, out_quant=m.q()),
    "max": lambda m: m.max(m.stored_nhwc(), 1, keepdims=True),
    "min": lambda m: m.min(m.x(2, 3), (0, 1)),
    "argmax": lambda m: m.argmax(m.stored_nhwc(), 3),
    "argmin": lambda m: m.argmin(m.x(2, 5), -1, dtype=np.int64),
    "detection": _detection,
}

MOVEMENT = {
    "reshape": lambda m: m.reshape(m.stored_nhwc(), (4, -1)),
    "transpose": lambda m: m.transpose(m.stored_nhwc(), (2, 0, -1, 1)),
    "pad": lambda m: m.pad(m.stored_nhwc(), ((0, 0), (1, 0), (0, 2), (3, 0))),
    "pad value": lambda m: m.pad(m.x(2, 3), ((1, 0), (0, 2)), 7),
    "pad reflect": lambda m: m.pad(m.x(2, 3), ((1, 0), (0, 2)), mode="reflect"),
    "concatenate": lambda m: m.concatenate([m.stored_nhwc(), m.nchw(scale=0.05)], 1, out_quant=m.q()),
    "stack": lambda m: m.stack([m.x(2, 3), m.x(2, 3)], -2),
    "unstack": lambda m: m.unstack(m.x(2, 3), 1),
    "split": lambda m: m.split(m.stored_nhwc(), (1, -1), 1),
    "slice": lambda m: m.slice(m.stored_nhwc(), (0, 1, 2, 3), (None, 3, -1, 9)),
    "slice backwards": lambda m: m.slice(m.x(2, 5, 6), (1, None, 4), (2, None, 0), (1, -2, -3), shape=(3, 2)),
    "flip": lambda m: m.flip(m.stored_nhwc(), (1, 2)),
    "tile": lambda m: m.tile(m.stored_nhwc(), (1, 2, 1, 3)),
    "broadcast_to": lambda m: m.broadcast_to(m.x(3, 1), (2, 3, 4)),
    "shape": lambda m: m.shape(m.stored_nhwc()),
    "gather": lambda m: m.gather(m.x(2, 5), m.given(np.array([4, 0, 9], np.int32)), axis=1),
    "gather_nd": lambda m: m.gather_nd(m.x(2, 5, 2), np.array([[1, 4], [7, 2]], np.int32)),
    "resize_bilinear": lambda m: m.resize_bilinear(m.nchw(), (9, 4), half_pixel_centers=True),
    "resize_nearest": lambda m: m.resize_nearest(m.nhwc(), (3, 11), align_corners=True),
    "space_to_depth": lambda m: m.space_to_depth(m.x(1, 3, 4, 6, layout="NCHW"), 2),
    "depth_to_space": lambda m: m.depth_to_space(m.nhwc(), 2),
    "space_to_batch": lambda m: m.space_to_batch(m.nhwc(), (2, 4), ((0, 0), (1, 0))),
    "batch_to_space": lambda m: m.batch_to_space(m.x(4, 2, 3, 2), (2, 2), ((0, 1), (1, 0))),
    "input and constant as outputs": lambda m: [m.x(1, 3), *[m.constant(m.w(2))] * 2],
}

ONLY_FLOAT = {
    "batch_norm": lambda m: m.activation(m.batch_norm(m.stored_nhwc(), m.b(4), m.random(4, 9), m.b(4), m.b(4)), "relu"),
    "batch_norm after conv": lambda m: m.activation(
        m.batch_norm(m.conv(), m.b(2), m.random(2, 9), m.b(2), m.b(2)), "relu6"
    ),
    "batch_norm given": lambda m: m.batch_norm(m.nchw(), m.x(4), m.x(4, low=9), m.b(4), m.b(4)),
    "l2 pool": lambda m: m.pool2d(m.nhwc(), "l2", 3, stride=2, padding=1),
    "conv3d": lambda m: m.conv3d(m.x(1, 3, 4, 4, 2), m.w(2, 2, 3, 2, 2), m.b(2), stride=(1, 2, 1), padding="same"),
    "local_response_norm": lambda m: m.local_response_norm(m.x(2, 9), 2, alpha=0.5),
    "power": lambda m: m.power(m.x(1, 5, low=9), 1.5),
    "floor_div": lambda m: m.floor_div(m.x(1, 5), 0.3),
    "half weights": lambda m: m.add(m.x(1, 4), m.dequantize(m.random(4).astype(np.float16))),
}


def _indices(m, *values):
    return m.given(np.array(values, np.int32))


def _truths(m):
    return m.given(m.rng.random((2, 3, 4)) < 0.5)


def _suppressed(m, *sigma):
    boxes, scores = m.x(12, 4), m.given(np.float32(m.rng.permutation(12)) / 12)
    return m.non_max_suppression(boxes, scores, 0.4, 0.1, *sigma, max_size=7)


def _spectrum(m):
    spectrum = m.rfft2d(m.x(2, 3, 10), (2, 16))
    return m.complex_abs(spectrum), m.real(spectrum), m.imag(spectrum)


SCATTERING = {
    "top_k": lambda m: m.top_k(m.x(2, 9), 3),
    "top_k int64": lambda m: m.top_k(m.stored_nhwc(), 2, dtype=np.int64),
    "one_hot": lambda m: m.one_hot(_indices(m, [2, 0], [7, -1]), m.x(), m.x(), 3, axis=-2),
    "scatter_nd": lambda m: m.scatter_nd(m.x(3, 2), _indices(m, [1], [3], [0]), (4, 2)),
    "scatter_nd of one": lambda m: m.scatter_nd(m.x(2), _indices(m, 1, 0), (2, 2, 2)),
    "sparse_to_dense": lambda m: m.sparse_to_dense(m.x(3), _indices(m, [1, 0], [0, 2], [1, 0]), m.x(), (2, 3)),
    "matrix_diag": lambda m: m.matrix_diag(m.x(2, 3)),
    "matrix_set_diag": lambda m: m.matrix_set_diag(m.x(2, 3, 4), m.x(2, 3)),
    "dilate": lambda m: m.dilate(m.x(2, 3), m.x(), (3, 2)),
    "reverse_sequence": lambda m: m.reverse_sequence(m.x(4, 3), _indices(m, 2, 9, 0), axis=0, batch_axis=-1),
    "dynamic_slice": lambda m: m.dynamic_slice(m.x(3, 5, 4), _indices(m, -1, 4, 1), (2, 3, 1), shape=(2, 3)),
    "dynamic_slice entries": lambda m: m.dynamic_slice(
        m.x(3, 5, 4), _indices(m, 1, -3), (2, 2, 1), entries=(None, 1, 0), wraps=True
    ),
    "dynamic_update_slice": lambda m: m.dynamic_update_slice(m.x(3, 5), m.x(2, 2), _indices(m, 2, 1)),
    "hashtable_lookup": lambda m: m.hashtable_lookup(m.x(3, 2), [1, 4, 6], _indices(m, 6, 2, 1, 9)),
}

RARE = {
    **{
        kind: lambda m, kind=kind: getattr(m, kind)(m.stored_nhwc())
        for kind in ("cos", "erf", "floor", "round", "sign")
    },
    **{
        kind: lambda m, kind=kind: getattr(m, kind)(m.stored_nhwc(), m.x(6, 1, low=9))
        for kind in ("atan2", "floor_mod")
    },
    **{
        kind: lambda m, kind=kind: getattr(m, kind)(_indices(m, [-7], [900]), _indices(m, 0, 3, 5))
        for kind in ("bitwise_and", "bitwise_xor", "left_shift", "right_shift")
    },
    **{kind: lambda m, kind=kind: getattr(m, kind)(_truths(m), _truths(m)) for kind in ("logical_and", "logical_or")},
    **{
        kind: lambda m, kind=kind: getattr(m, kind)(m.x(4, 2), _indices(m, 2, 0, -1, 2), 3)
        for kind in ("segment_max", "segment_min", "segment_prod", "segment_sum")
    },
    "any": lambda m: m.any(_truths(m), -1),
    "all": lambda m: m.all(_truths(m), (0, 1), keepdims=True),
    "add_n": lambda m: m.add_n([m.x(2, 3), m.x(2, 3), m.x(2, 3)]),
    "arange": lambda m: m.arange(m.x(), 0.3, 5),
    "bitcast": lambda m: m.bitcast(m.x(1, 3), np.uint8),
    "bucketize": lambda m: m.bucketize(m.stored_nhwc(), (-1, 0.5, 2)),
    "cumsum": lambda m: m.cumsum(m.stored_nhwc(), 1, exclusive=True, reverse=True),
    "fake_quant": lambda m: m.fake_quant(m.x(1, 20), -1.1, 2.3, 4),
    "embedding_lookup": lambda m: m.embedding_lookup(
        acl.Tensor(np.int8([[1, -2], [3, 4], [-5, 6]]), quant=acl.Quantization([0.1, 0.2, 0.3], axis=0)),
        _indices(m, [2, 0], [1, 5]),
    ),
    "spectrum": _spectrum,
    "suppression": _suppressed,
    "soft suppression": lambda m: _suppressed(m, 0.5),
    "conv3d_transpose": lambda m: m.conv3d_transpose(
        m.x(1, 2, 3, 3, 2), m.w(2, 2, 3, 3, 2), m.b(3), output_size=(2, 5, 3), stride=(1, 2, 1), padding="same"
    ),
}

# LiteRT cannot run these files, so they are in no family.
MEDIAPIPE = {
    "unpooling": lambda m: m.max_unpool(*m.max_pool_with_argmax(m.nhwc(), (2, 3), padding="SAME"), (2, 3)),
    "pool with places": lambda m: m.max_pool_with_argmax(m.nhwc(), 3, stride=(1, 2), activation="tanh"),
}

_OF_EVERY_TYPE = {"layers": LAYERS, "arithmetic": ARITHMETIC, "movement": MOVEMENT, "scattering": SCATTERING}
FAMILIES = _OF_EVERY_TYPE | {"only float": ONLY_FLOAT, "rare": RARE}
TYPED_FAMILIES = [(family, "float32") for family in FAMILIES] + [
    (family, dtype) for family in _OF_EVERY_TYPE for dtype in ("int8", "uint8")
]


def build(cases, dtype):
    """(one graph of all the cases, its inputs' values, the case that each output belongs to)."""
    maker, outputs = Maker(dtype), []
    for name, case in cases.items():
        results = case(maker)
        outputs += [(name, result) for result in (results if isinstance(results, list | tuple) else [results])]
    return maker.build(*(result for _, result in outputs)), maker.values, [name for name, _ in outputs]


def saved(case, dtype="float32"):
    """The file of one case."""
    return write(to_record(Module(build({"": case}, dtype)[0])))


def small_files():
    """{name: file} for every case and type."""
    return {
        f"{name} {dtype}": saved(case, dtype)
        for family, dtype in TYPED_FAMILIES
        for name, case in FAMILIES[family].items()
    }
