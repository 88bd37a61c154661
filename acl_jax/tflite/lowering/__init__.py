"""Which operators each node kind is written as.

A lowering is a function, `lowering(site, **options)`, that adds operators to the file and returns the tensors that hold
the node's results. It raises `ValidationError` if LiteRT has no way to give the node's bits.
"""

from collections.abc import Callable, Sequence
from functools import partial

from acl_jax.tflite.lowering import activations, arithmetic, images, shapes, weighted
from acl_jax.tflite.lowering.draft import Stored

LOWERINGS: dict[str, Callable[..., Stored | Sequence[Stored]]] = {
    "activation": activations.activation,
    "add": partial(arithmetic.activated, "ADD"),
    "argmax": partial(arithmetic.index_of_extreme, "ARG_MAX"),
    "concatenate": shapes.concatenate,
    "conv2d": weighted.conv2d,
    "depthwise_conv2d": weighted.conv2d,
    "dequantize": partial(arithmetic.elementwise, "DEQUANTIZE"),
    "fully_connected": weighted.fully_connected,
    "mean": partial(arithmetic.reduction, "MEAN"),
    "pad": shapes.pad,
    "pool2d": images.pool2d,
    "quantize": partial(arithmetic.elementwise, "QUANTIZE"),
    "reshape": shapes.reshape,
    "resize_bilinear": images.resize_bilinear,
    "resize_nearest": images.resize_nearest,
    "softmax": activations.softmax,
    "transpose": shapes.transpose,
}
