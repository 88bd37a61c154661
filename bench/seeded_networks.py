"""Networks with seeded weights, in int8 or float32, scaled so that every layer's activations use the range of int8."""

from typing import Any

import numpy as np

import acl_jax as acl

_RESNET_BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}
# (expansion, outputs, kernel, first stride, blocks)
_EFFICIENTNET_LITE_0 = [
    (1, 16, 3, 1, 1), (6, 24, 3, 2, 2), (6, 40, 5, 2, 2), (6, 80, 3, 2, 3), (6, 112, 5, 1, 3), (6, 192, 5, 2, 4),
    (6, 320, 3, 1, 1),
]  # fmt: skip
_ODD = [(1, 11, 3, 1, 1), (3, 19, 3, 2, 2), (5, 27, 5, 2, 2), (5, 45, 3, 2, 3), (3, 77, 3, 2, 2)]
_AFTER_RELU = acl.Quantization(0.02, -128)
_SIGNED = acl.Quantization(0.04, 3)


class Network:
    """A `GraphBuilder` that makes up its layers' weights."""

    def __init__(self, size: int, channels: int = 3, dtype: type = np.int8, seed: int = 0) -> None:
        self.builder, self._rng, self._is_float = acl.GraphBuilder(), np.random.default_rng(seed), dtype == np.float32
        quant = None if self._is_float else acl.Quantization(1 / 64)
        self.x = self.builder.input(acl.TensorInfo((1, size, size, channels), dtype, "NHWC", quant))

    def parameters(self, x: Any, *shape: int, gain: float = 1.0) -> tuple[Any, np.ndarray]:
        """Per-channel weights that keep the spread of `x` times `gain`, and a bias."""
        stored = self._rng.normal(0, 40, shape).clip(-127, 127).round().astype(np.int8)
        scales = gain * self._rng.uniform(0.7, 1.3, shape[-1]) / 40 / np.sqrt(np.prod(shape[:-1]))
        bias = self._rng.normal(0, 0.1, shape[-1])
        if self._is_float:
            return (stored * scales).astype(np.float32), bias.astype(np.float32)
        whole_bias = (bias / (scales * x.info.quant.scale)).astype(np.int32)
        return acl.Tensor(stored, quant=acl.Quantization(scales, axis=-1)), whole_bias

    def ending(self, *, relu: bool) -> dict[str, Any]:
        quant = {} if self._is_float else {"out_quant": _AFTER_RELU if relu else _SIGNED}
        return quant | ({"activation": "relu"} if relu else {})

    def conv(self, x: Any, size: int, channels: int, stride: int = 1, *, relu: bool = True) -> Any:
        parameters = self.parameters(x, size, size, x.info.shape[-1], channels, gain=1.4 if relu else 0.6)
        return self.builder.conv2d(x, *parameters, stride=stride, padding="SAME", **self.ending(relu=relu))

    def depthwise(self, x: Any, size: int, stride: int = 1) -> Any:
        parameters = self.parameters(x, size, size, 1, x.info.shape[-1], gain=1.4)
        return self.builder.depthwise_conv2d(x, *parameters, stride=stride, padding="SAME", **self.ending(relu=True))

    def gated(self, x: Any, gate: Any) -> Any:
        quant = {} if self._is_float else {"out_quant": acl.Quantization(1 / 256, -128)}
        return self.builder.mul(x, self.builder.activation(gate, "logistic", **quant), **self.ending(relu=False))

    def swish(self, x: Any) -> Any:
        return self.gated(x, x)

    def residual_block(self, x: Any, width: int, stride: int, *, bottleneck: bool) -> Any:
        if bottleneck:
            y = self.conv(self.conv(self.conv(x, 1, width), 3, width, stride), 1, 4 * width, relu=False)
        else:
            y = self.conv(self.conv(x, 3, width, stride), 3, width, relu=False)
        shortcut = x if x.info.shape == y.info.shape else self.conv(x, 1, y.info.shape[-1], stride, relu=False)
        return self.builder.add(y, shortcut, **self.ending(relu=True))

    def inverted_residuals(self, x: Any, stages: list[tuple[int, int, int, int, int]]) -> Any:
        for expansion, outputs, size, first_stride, blocks in stages:
            for stride in (first_stride, *[1] * (blocks - 1)):
                y = self.conv(x, 1, expansion * x.info.shape[-1]) if expansion > 1 else x
                y = self.conv(self.depthwise(y, size, stride), 1, outputs, relu=False)
                x = self.builder.add(y, x, **self.ending(relu=False)) if x.info.shape == y.info.shape else y
        return x

    def classifier(self, x: Any, classes: int) -> Any:
        """The graph that ends in logits of the mean of `x`."""
        g = self.builder
        x = g.mean(x, (1, 2), **({} if self._is_float else {"out_quant": _AFTER_RELU}))
        return g.build(g.fully_connected(x, *self.parameters(x, x.info.shape[-1], classes), **self.ending(relu=False)))


def resnet(depth: int, seed: int = 0, dtype: type = np.int8) -> Any:
    """The graph of ResNet-18 or ResNet-50, from a 224x224 image to 1,000 logits."""
    net = Network(224, dtype=dtype, seed=seed)
    x = net.builder.pool2d(net.conv(net.x, 7, 64, 2), "max", 3, stride=2, padding="SAME")
    for stage, blocks in enumerate(_RESNET_BLOCKS[depth]):
        for index in range(blocks):
            x = net.residual_block(x, 64 << stage, 2 if stage and not index else 1, bottleneck=depth == 50)
    return net.classifier(x, 1000)


def efficientnet_lite(dtype: type = np.int8) -> Any:
    net = Network(224, dtype=dtype)
    x = net.inverted_residuals(net.conv(net.x, 3, 32, 2), _EFFICIENTNET_LITE_0)
    return net.classifier(net.conv(x, 1, 1280), 1000)


def efficientnet(dtype: type = np.int8) -> Any:
    """B0, with swish and squeeze-and-excitation as the converter writes them: LOGISTIC, MUL and MEAN."""
    net = Network(224, dtype=dtype)
    x = net.swish(net.conv(net.x, 3, 32, 2, relu=False))
    for expansion, outputs, size, first_stride, blocks in _EFFICIENTNET_LITE_0:
        for stride in (first_stride, *[1] * (blocks - 1)):
            inputs = x.info.shape[-1]
            y = net.swish(net.conv(x, 1, expansion * inputs, relu=False)) if expansion > 1 else x
            y = net.swish(net.depthwise(y, size, stride))
            squeezed = net.conv(net.builder.mean(y, (1, 2), keepdims=True, **net.ending(relu=False)), 1, inputs // 4)
            y = net.conv(net.gated(y, net.conv(squeezed, 1, expansion * inputs, relu=False)), 1, outputs, relu=False)
            x = net.builder.add(y, x, **net.ending(relu=False)) if x.info.shape == y.info.shape else y
    return net.classifier(net.swish(net.conv(x, 1, 1280, relu=False)), 1000)


def odd_channels(dtype: type = np.int8) -> Any:
    """No size in it is a multiple of a vector or of a tile."""
    net = Network(157, dtype=dtype)
    x = net.inverted_residuals(net.conv(net.x, 3, 13, 2), _ODD)
    return net.classifier(net.conv(net.conv(x, 3, 101), 1, 333), 37)
