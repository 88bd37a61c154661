"""int8 ResNets with seeded weights, scaled so that every layer's activations use the range of int8."""

from typing import Any

import numpy as np

import acl_jax as acl

_BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}
_AFTER_RELU = acl.Quantization(0.02, -128)
_SIGNED = acl.Quantization(0.04, 3)


class _ResNet:
    def __init__(self, seed: int) -> None:
        self.builder, self._rng = acl.GraphBuilder(), np.random.default_rng(seed)

    def parameters(self, x: Any, *shape: int, gain: float = 1.0) -> tuple[acl.Tensor, np.ndarray]:
        """Per-channel weights that keep the spread of `x` times `gain`, and a bias."""
        stored = self._rng.normal(0, 40, shape).clip(-127, 127).round().astype(np.int8)
        scales = gain * self._rng.uniform(0.7, 1.3, shape[-1]) / 40 / np.sqrt(np.prod(shape[:-1]))
        bias = self._rng.normal(0, 0.1, shape[-1]) / (scales * x.info.quant.scale)
        return acl.Tensor(stored, quant=acl.Quantization(scales, axis=-1)), bias.astype(np.int32)

    def conv(self, x: Any, size: int, channels: int, stride: int = 1, *, relu: bool = True) -> Any:
        parameters = self.parameters(x, size, size, x.info.shape[-1], channels, gain=1.4 if relu else 0.6)
        ending = {"activation": "relu", "out_quant": _AFTER_RELU} if relu else {"out_quant": _SIGNED}
        return self.builder.conv2d(x, *parameters, stride=stride, padding="SAME", **ending)

    def block(self, x: Any, width: int, stride: int, *, bottleneck: bool) -> Any:
        if bottleneck:
            y = self.conv(self.conv(self.conv(x, 1, width), 3, width, stride), 1, 4 * width, relu=False)
        else:
            y = self.conv(self.conv(x, 3, width, stride), 3, width, relu=False)
        shortcut = x if x.info.shape == y.info.shape else self.conv(x, 1, y.info.shape[-1], stride, relu=False)
        return self.builder.add(y, shortcut, activation="relu", out_quant=_AFTER_RELU)


def resnet(depth: int, seed: int = 0) -> Any:
    """The graph of ResNet-18 or ResNet-50, from int8[1, 224, 224, 3] to 1,000 logits."""
    net = _ResNet(seed)
    g = net.builder
    x = g.input(acl.TensorInfo((1, 224, 224, 3), np.int8, "NHWC", acl.Quantization(1 / 64)))
    x = g.pool2d(net.conv(x, 7, 64, 2), "max", 3, stride=2, padding="SAME")
    for stage, blocks in enumerate(_BLOCKS[depth]):
        for index in range(blocks):
            x = net.block(x, 64 << stage, 2 if stage and not index else 1, bottleneck=depth == 50)
    x = g.mean(x, (1, 2), out_quant=_AFTER_RELU)
    return g.build(g.fully_connected(x, *net.parameters(x, x.info.shape[-1], 1000), out_quant=_SIGNED))
