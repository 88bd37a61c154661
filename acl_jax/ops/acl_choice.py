"""The method that ACL 24.11 would choose on an AArch64 CPU, with fast math off as it is by default."""

import numpy as np

from acl_jax.core.layout import NHWC
from acl_jax.core.target import Target
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Layer
from acl_jax.ops.methods.winograd import WINOGRAD

# Layers of AlexNet, VGG and MobileNet that ACL knows by heart: size, kernel, inputs, outputs, stride, padding.
_ALWAYS_GEMM = {
    ((27, 27), (5, 5), 48, 128, (1, 1), ((2, 2), (2, 2))),
    ((224, 224), (3, 3), 3, 64, (1, 1), ((1, 1), (1, 1))),
    ((224, 224), (3, 3), 3, 32, (2, 2), ((0, 1), (0, 1))),
    ((160, 160), (3, 3), 3, 24, (2, 2), ((0, 1), (0, 1))),
}
_LARGE_INPUT_BYTES = 10**7


def acl_method(layer: Layer) -> str | None:
    """ACL's name for its choice; None where it has no choice to make, or cannot run the layer."""
    if not isinstance(layer, Convolution) or layer.x.dtype in (np.float64, np.int16):
        return None
    if layer.name == "depthwise_conv2d":
        return _depthwise(layer)
    return _dense(layer) if layer.name == "conv2d" and layer.groups == 1 else None


def _depthwise(layer: Convolution) -> str | None:
    if layer.x.dtype.name == "bfloat16":
        return None
    padding_fits = all(max(span.before, span.after) < span.reach for span in layer.geometry.spans)
    return "OPTIMIZED" if layer.layout == NHWC and padding_fits else "GENERIC"


def _dense(layer: Convolution) -> str:
    geometry, inputs = layer.geometry, layer.input_channels
    known = (geometry.size, geometry.kernel, inputs, layer.output_channels, geometry.stride, geometry.padding)
    if known in _ALWAYS_GEMM or geometry.dilation != (1, 1):
        return "GEMM"
    has_indirect = layer.layout == NHWC
    height, width = geometry.kernel
    if layer.x.total_size > _LARGE_INPUT_BYTES and height > 7:
        if has_indirect:
            return "GEMM_CONV2D"
        if height == width and layer.x.dtype in (np.float32, np.float16):
            return "DIRECT"
    if inputs < 16 or geometry.kernel == (1, 1):
        return "GEMM"
    if layer.x.dtype == np.float32 and WINOGRAD.why_not(layer, Target("cpu")) is None:
        return "WINOGRAD"
    return "GEMM_CONV2D" if has_indirect else "GEMM"
