"""What `method="auto"` means: the fastest method on each platform. `bench/layers.py` is where the rules come from."""

import math

from acl_jax.core.layout import NHWC
from acl_jax.kernels import planar
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Layer
from acl_jax.ops.methods import METHODS, mosaic
from acl_jax.ops.transposed import TransposedConvolution

_MOST_SHIFTED_MULTIPLIER = 64


def choose_method(layer: Layer, platform: str) -> str:
    """A method that can run `layer` on `platform`, and needs no memory padding."""
    if isinstance(layer, Convolution | TransposedConvolution) and not layer.is_integer:
        return _float_on_cpu(layer) if platform == "cpu" else "xla"
    if platform == "gpu" and not isinstance(layer, TransposedConvolution) and mosaic.is_fastest(layer):
        return "mosaic"
    # XLA's integer convolution is at best as fast as these on a CPU, and on 16 channels can be 20 times slower.
    return portable_method(layer)


def portable_method(layer: Layer) -> str:
    """The plainest method, which runs anywhere."""
    if isinstance(layer, TransposedConvolution):
        return portable_method(layer.upsampled)
    if isinstance(layer, Convolution) and layer.is_depthwise and layer.groups > 1:
        return "shifted"
    return next(iter(METHODS[layer.name]))


def _float_on_cpu(layer: Convolution | TransposedConvolution) -> str:
    """A call sees these layers again as calls of `lax`, so the rule must not depend on a layer's name."""
    plain = layer.upsampled if isinstance(layer, TransposedConvolution) else layer
    fewer, more = sorted((plain.input_channels, plain.output_channels))
    most_multiplier = _MOST_SHIFTED_MULTIPLIER if plain.groups > 1 else 1
    if plain.groups == fewer and more <= most_multiplier * fewer:
        return "shifted"
    # XLA's own dense kernels need no im2col matrix, and skip a transposed layer's zeros.
    if plain is not layer or not plain.is_pointwise or plain.groups > 1 or fewer == 1:
        return "xla"
    is_quick = plain.layout == NHWC or planar.is_worthwhile(math.prod(plain.geometry.size), fewer, more)
    return "gemm" if is_quick else "xla"
