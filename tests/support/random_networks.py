"""Random float networks, each taken the whole way: quantized, saved, run by LiteRT, and compiled for a device."""

import warnings
from contextlib import suppress

import jax
import numpy as np

import acl_jax as acl
from tests.support.generated import run_compiled
from tests.support.litert import LiteRT, assert_matches

OPTIONS = (
    {},
    {},
    {"calibration": "minmax"},
    {"calibration": "percentile", "input_type": "uint8", "output_type": "float32"},
    {"activations": "int16"},
    {"weights": "int4"},
)


class _Designer(acl.GraphBuilder):
    """Each step takes an NHWC image and gives another."""

    def __init__(self, rng):
        super().__init__()
        self.rng = rng

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def weights(self, *shape):
        sizes = np.exp(self.rng.normal(0, 0.7, shape[-1]))
        return np.float32(self.rng.standard_normal(shape) * sizes / np.sqrt(np.prod(shape[:-1])))

    def ending(self, channels):
        bias = np.float32(self.rng.normal(0, 0.3, channels)) if self.pick(True, True, False) else None
        return {"bias": bias, "activation": self.pick(None, None, "relu", "relu", "relu6")}

    def window(self):
        stride, dilation = self.pick((1, 1), (1, 1), (2, 1), ((2, 1), 1), (1, 2))
        return {"stride": stride, "dilation": dilation, "padding": self.pick("SAME", "SAME", "VALID", 1)}

    def pointwise(self, x, channels=None):
        channels = channels or self.pick(1, 3, 8, 16, 20, 40)
        return self.conv2d(x, self.weights(1, 1, x.info.shape[3], channels), **self.ending(channels))

    def convolving(self, x):
        channels, groups = self.pick(2, 8, 18, 32), self.pick(1, 1, 1, 2)
        w = self.weights(*self.pick((3, 3), (1, 3), (2, 5)), max(x.info.shape[3] // groups, 1), channels)
        return self.conv2d(x, w, groups=groups, **self.window(), **self.ending(channels))

    def filtering(self, x):
        channels = x.info.shape[3] * self.pick(1, 1, 1, 2)
        w = self.weights(*self.pick((3, 3), (3, 3), (5, 5), (3, 1)), 1, channels)
        return self.depthwise_conv2d(x, w, **self.window(), **self.ending(channels))

    def enlarging(self, x):
        _, height, width, channels = x.info.shape
        return self.pick(
            lambda: self.conv2d_transpose(x, self.weights(3, 3, 5, channels), stride=2, padding="SAME"),
            lambda: self.resize_nearest(x, (height + 3, 2 * width)),
            lambda: self.resize_bilinear(x, (2 * height, width + 1), half_pixel_centers=True),
            lambda: self.pad(x, [(0, 0), (1, 2), (0, 1), (0, self.pick(0, 3))]),
        )()

    def pooling(self, x):
        return self.pool2d(x, self.pick("max", "avg"), self.pick(2, 3), stride=self.pick(1, 2), padding="SAME")

    def activating(self, x):
        y = self.pointwise(x) if self.pick(True, False) else x
        if self.pick(True, False, False):
            return self.mul(y, self.activation(y, "logistic"))
        return self.activation(y, self.pick("hard_swish", "tanh", "relu", acl.Activation("leaky_relu", 0.2)))

    def residual(self, x):
        y = self.pointwise(self.pointwise(x), x.info.shape[3])
        return self.pick(self.add, self.add, self.sub)(*self.pick((x, y), (y, x)), activation=self.pick(None, "relu"))

    def exciting(self, x):
        summary = self.pick(self.mean, self.mean, self.max)(x, (1, 2), keepdims=True)
        return self.mul(x, self.activation(self.pointwise(summary, x.info.shape[3]), "logistic"))

    def joining(self, x):
        parts = [x, self.pointwise(x)]
        y = self.concatenate(parts[:: self.pick(1, -1)], axis=3)
        return self.pick(
            lambda: y, lambda: self.split(y, (1, -1), axis=3)[1], lambda: self.transpose(y, (0, 2, 1, 3))
        )()

    def flattening(self, x):
        depth = self.pick(x.info.size, x.info.size, x.info.shape[3], x.info.shape[2] * x.info.shape[3])
        return self.reshape(self.fully_connected(x, self.weights(depth, 12), **self.ending(12)), (1, -1, 3, 4))

    def attending(self, x):
        rows = self.reshape(x, (1, -1, x.info.shape[3]))
        shares = self.softmax(self.mul(self.matmul(rows, rows, transpose_b=True), np.float32(1 / x.info.shape[3])))
        return self.reshape(self.matmul(shares, rows), x.info.shape)


def random_network(rng):
    g = _Designer(rng)
    values = [g.input(acl.TensorInfo((1, *rng.integers(3, 20, 2).tolist(), g.pick(1, 3, 8)), np.float32))]
    steps = [g.pointwise, g.convolving, g.filtering] * 3
    steps += [g.enlarging, g.pooling, g.activating, g.residual, g.residual, g.exciting, g.joining, g.flattening]
    for _ in range(rng.integers(2, 9)):
        with suppress(acl.ValidationError):  # A window may not fit.
            size, channels = values[-1].info.size, values[-1].info.shape[3]
            is_small = size < min(2000, 512 * channels)  # LiteRT aborts on a flat SOFTMAX of 512.
            values.append(g.pick(*steps, *[g.attending] * is_small)(values[-1]))
    return acl.Model(g.build(*dict.fromkeys([values[-1], g.pick(values[-1], *values[1:])])))


def check_network(seed, target, folder):
    rng = np.random.default_rng(seed)
    float_model, options = random_network(rng), OPTIONS[seed % len(OPTIONS)]
    x = rng.standard_normal((16, *float_model.inputs[0].shape[1:]), np.float32)
    with warnings.catch_warnings(action="ignore"):
        quantized = acl.quantize_model(float_model, [x], **options)
    for model, inputs in ((float_model, x[:3]), (quantized, quantized.inputs[0].quantize(x[:3]))):
        acl.save(model, folder / "model.tflite")
        expected = LiteRT(folder / "model.tflite").each_sample(inputs)
        for ours, theirs in zip(jax.tree.leaves(model(inputs)), expected, strict=True):
            assert_matches(ours, theirs, "in Python")
        for ours, theirs in zip(*run_compiled(model, target, [[inputs[:1]]], folder), expected, strict=True):
            assert_matches(ours, theirs[: len(ours)], target)
    return acl.compare(float_model, x[:4], against=quantized).fidelity
