"""Small networks that between them use the microkernels at the edges of their tiles."""

import numpy as np

import acl_jax as acl
from tests.support import oracles
from tests.support.oracles import random_array


class Network:
    def __init__(self, dtype, shape):
        self.g, self.dtype, self.rng = acl.GraphBuilder(), np.dtype(dtype), np.random.default_rng(0)
        self.x = self.g.input(acl.TensorInfo((1, *shape), dtype, quant=self.ending().get("out_quant")))

    def ending(self, scale=0.03):
        if self.dtype.kind == "f":
            return {}
        zero_point = np.iinfo(self.dtype).min + int(self.rng.integers(100, 150))
        return {"out_quant": acl.Quantization(scale * self.rng.uniform(0.8, 1.2), zero_point)}

    def gate(self):
        return {} if self.dtype.kind == "f" else {"out_quant": acl.Quantization(1 / 256, np.iinfo(self.dtype).min)}

    def weights(self, *shape):
        spread = np.prod(shape[:-1]) ** -0.5
        if self.dtype.kind == "f":
            return (random_array(self.rng, shape, self.dtype) * spread).astype(self.dtype)
        quant = acl.Quantization(spread / 80, 0 if self.dtype == np.int8 else 120)
        return acl.Tensor(random_array(self.rng, shape, self.dtype), quant=quant)

    def conv(self, x, size, channels, **options):
        w = self.weights(size, size, x.info.shape[-1], channels)
        return self.g.conv2d(x, w, padding="SAME", **options, **self.ending())

    def depthwise(self, x, **options):
        w = self.weights(3, 3, 1, x.info.shape[-1])
        return self.g.depthwise_conv2d(x, w, padding="SAME", activation="relu6", **options, **self.ending())


def blocks(dtype):
    """Tall enough for several bands, which hand rows on to each other."""
    net = Network(dtype, (45, 37, 3))
    x = net.conv(net.depthwise(net.conv(net.x, 3, 64, activation="relu")), 1, 16)
    y = net.conv(net.depthwise(net.conv(x, 1, 96, activation="relu6"), dilation=3), 1, 16)
    x = net.conv(net.depthwise(net.conv(net.g.add(x, y, **net.ending(0.05)), 1, 80), stride=2), 1, 16)
    return net.g.build(x)


def others(dtype, channels=21):
    net = Network(dtype, (6, 5, channels))
    g, x = net.g, net.x
    mean = g.mean(x, (1, 2), keepdims=True, **net.ending(0.01))
    return g.build(
        g.mul(x, mean, **net.ending()),
        g.sub(mean, x, activation="relu", **net.ending()),
        g.mul(g.activation(x, "logistic", **net.gate()), x, **net.ending()),
        g.activation(x, "hard_swish", **net.ending()),
        g.pool2d(x, "max", 3, stride=2, padding="SAME"),
        g.pool2d(x, "avg", (2, 3), stride=1, padding="SAME"),
        g.concatenate([g.pad(x, [(0, 0), (0, 0), (0, 0), (2, 1)]), x], axis=3),
        g.transpose(x, (0, 3, 1, 2)),
        g.resize_bilinear(x, (9, 11), half_pixel_centers=True),
        g.resize_nearest(x, (4, 12)),
        g.softmax(g.reshape(x, (30, channels))),
        *(
            [g.activation(x, "logistic"), g.quantize(x, out_quant=acl.Quantization(0.02, 3))]
            if dtype == np.float32
            else [g.argmax(x, axis=3), g.dequantize(x)]
        ),
    )


def random_chain(rng):
    """Layers with any windows, and the NumPy oracle's function for them."""
    net = Network(np.int8, (*rng.integers(6, 20, size=2).tolist(), int(rng.choice([3, 16, 21]))))
    x, steps = net.x, []
    for is_depthwise in rng.random(4) < 0.5:
        kernel = (1, 1) if not is_depthwise and rng.random() < 0.6 else rng.integers(1, 4, size=2).tolist()
        stride, dilation = (tuple(rng.choice([1, 1, 1, 2, 3], size=2).tolist()) for _ in range(2))
        padding = tuple(tuple(pair) for pair in rng.integers(0, 4, size=(2, 2)).tolist())
        if not is_depthwise and kernel == (1, 1) and rng.random() < 0.7:
            stride, padding = (1, 1), ((0, 0), (0, 0))
        channels = x.info.shape[-1]
        w = net.weights(*kernel, *((1, channels) if is_depthwise else (channels, int(rng.choice([16, 21])))))
        window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": channels if is_depthwise else 1}
        if acl.validate(acl.conv2d, x.info, w, **window):
            before, x = x.info.quant, net.g.conv2d(x, w, **window, **net.ending())
            steps.append((before, w, window, x.info.quant))

    def oracle(image):
        for before, w, window, after in steps:
            total = oracles.conv2d(image.astype(int) - before.zero_point, np.asarray(w), **window)
            image = oracles.requantize(total, before.scale * w.quant.scale / after.scale, after.zero_point, -128, 127)
        return image

    return net.g.build(x), oracle
