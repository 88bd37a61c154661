"""What `method="auto"` means: the fastest method on each platform. `bench/layers.py` is where the rules come from."""

import math
from typing import Any

from acl_jax.core.host import has_slow_int8
from acl_jax.core.layout import NHWC
from acl_jax.kernels import planar
from acl_jax.kernels.integer_winograd import count_blocks
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Layer
from acl_jax.ops.methods import METHODS, mosaic
from acl_jax.ops.transposed import TransposedConvolution

_MOST_SHIFTED_MULTIPLIER = 64
_MOST_GRAY_TAPS = 25
# With fewer channels the transforms cost what they save; with more, reading weights that are 7 times as large does.
_WINOGRAD_CHANNELS = range(32, 257)
_LEAST_WINOGRAD_BLOCKS, _LEAST_WINOGRAD_PRODUCT = 32, 2**20  # Rows and multiply-adds in each of its 16 products.
_LEAST_SHARED_PRODUCT = 2**23  # For a single sample, whose products XLA shares among its threads.


def choose_method(layer: Layer, platform: str) -> str:
    """A method that can run `layer` on `platform`, and needs no memory padding."""
    if isinstance(layer, Convolution | TransposedConvolution) and not layer.is_integer:
        return _float_on_cpu(layer) if platform == "cpu" else "xla"
    if platform == "gpu" and not isinstance(layer, TransposedConvolution) and mosaic.is_fastest(layer):
        return "mosaic"
    if platform == "cpu" and isinstance(layer, Convolution) and _is_gray(layer):
        return "shifted"
    # XLA's integer convolution is at best as fast as these on a CPU, and on 16 channels can be 20 times slower.
    return portable_method(layer)


def portable_method(layer: Layer) -> str:
    """The plainest method, which runs anywhere."""
    if isinstance(layer, TransposedConvolution):
        return portable_method(layer.upsampled)
    if isinstance(layer, Convolution) and layer.is_depthwise and layer.groups > 1:
        return "shifted"
    return next(iter(METHODS[layer.name]))


def suits_integer_winograd(layer: Convolution) -> bool:
    """Whether float products can beat 8-bit ones for this layer, on this CPU. Its weights must be constants too."""
    geometry = layer.geometry
    is_plain = geometry.kernel == (3, 3) and geometry.stride == geometry.dilation == (1, 1) and layer.groups == 1
    is_wide = layer.input_channels in _WINOGRAD_CHANNELS and layer.output_channels in _WINOGRAD_CHANNELS
    fills_its_blocks = 3 * count_blocks(geometry) <= math.prod(geometry.output)  # An odd size wastes some outputs.
    return layer.is_integer and layer.layout == NHWC and is_plain and is_wide and fills_its_blocks and has_slow_int8()


def integer_winograd_pays(layer: Convolution, batch: Any) -> bool:
    """For a layer that suits it. A symbolic batch counts as one sample."""
    samples = batch if isinstance(batch, int) else 1
    blocks = samples * count_blocks(layer.geometry)
    least = _LEAST_WINOGRAD_PRODUCT if samples > 1 else _LEAST_SHARED_PRODUCT
    return blocks >= _LEAST_WINOGRAD_BLOCKS and blocks * layer.input_channels * layer.output_channels >= least


def _is_gray(layer: Convolution) -> bool:
    """With one channel and few taps, the im2col matrix costs more than the product."""
    return layer.layout == NHWC and layer.input_channels == 1 and math.prod(layer.geometry.kernel) <= _MOST_GRAY_TAPS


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
