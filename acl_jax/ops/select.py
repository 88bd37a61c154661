"""What `method="auto"` means. Calls, plans, models and the drop-in all ask `select`, so what is reported is what runs.

`bench/layers.py` and `bench/methods.py` are where the rules come from.
"""

import math

from acl_jax.core.host import Target
from acl_jax.core.layout import NHWC
from acl_jax.kernels import planar
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Layer
from acl_jax.ops.methods import METHODS
from acl_jax.ops.transposed import TransposedConvolution
from acl_jax.ops.weighted import WeightedLayer

_MOST_SHIFTED_MULTIPLIER = 64
_MOST_GRAY_TAPS = 25
_MOST_UNROLLED_TAPS = 49
_FEW_OUTPUTS, _MANY_INPUTS = 4, 16
_FEW_PIXELS, _MANY_WEIGHTS = 40, 2**16


def select(layer: Layer, target: Target | None, *, in_a_model: bool = False) -> str:
    """The fastest method for `layer` on `target`; without a target, the plainest. It needs no memory padding.

    A layer `in_a_model` has its weights packed once, and shares a call with its generated neighbours.
    """
    if target is None:
        return _plainest(layer)
    native = METHODS[layer.name].get("native")
    if (
        native
        and target.isa
        and not native.why_not(layer, target)
        and (in_a_model or layer.is_integer or _is_faster_generated(layer))
    ):
        return "native"
    if isinstance(layer, Convolution | TransposedConvolution) and not layer.is_integer:
        return _float_on_cpu(layer) if target.platform == "cpu" else "xla"
    if target.platform == "cpu" and isinstance(layer, Convolution) and _is_gray(layer):
        return "shifted"
    # XLA's integer convolution is at best as fast as these on a CPU, and on 16 channels can be 20 times slower.
    return _plainest(layer)


def _plainest(layer: Layer) -> str:
    if isinstance(layer, TransposedConvolution):
        return _plainest(layer.upsampled)
    if isinstance(layer, Convolution) and layer.is_depthwise and layer.groups > 1:
        return "shifted"
    return next(iter(METHODS[layer.name]))


def _is_faster_generated(layer: Layer) -> bool:
    """Of a float layer on its own. Only XLA's dense kernels ever win."""
    plain = layer.upsampled if isinstance(layer, TransposedConvolution) else layer
    if not isinstance(plain, WeightedLayer) or (isinstance(plain, Convolution) and plain.groups > 1):
        return True
    pixels = math.prod(plain.output.shape) // plain.output_channels
    if isinstance(pixels, int) and pixels < _FEW_PIXELS and plain.w.size >= _MANY_WEIGHTS:
        return False  # Packing the weights would take longer than using them.
    if not isinstance(plain, Convolution):
        return True
    if plain.output_channels <= _FEW_OUTPUTS and plain.input_channels >= _MANY_INPUTS:
        return False  # Vectors run along the outputs, and would be mostly empty.
    # A 1x1 layer of planes is a product as it stands, with no transposing.
    return plain.layout == NHWC or not plain.is_pointwise or _float_on_cpu(plain) != "gemm"


def _is_gray(layer: Convolution) -> bool:
    """With one channel and few taps, the im2col matrix costs more than the product."""
    return layer.layout == NHWC and layer.input_channels == 1 and math.prod(layer.geometry.kernel) <= _MOST_GRAY_TAPS


def _float_on_cpu(layer: Convolution | TransposedConvolution) -> str:
    """A call sees these layers again as calls of `lax`, so the rule must not depend on a layer's name."""
    plain = layer.upsampled if isinstance(layer, TransposedConvolution) else layer
    fewer, more = sorted((plain.input_channels, plain.output_channels))
    most_multiplier = _MOST_SHIFTED_MULTIPLIER if plain.groups > 1 else 1
    # Gradients for each sample look like such a layer, with a kernel as large as its image.
    has_few_taps = math.prod(plain.geometry.kernel) <= max(math.prod(plain.geometry.output), _MOST_UNROLLED_TAPS)
    if plain.groups == fewer and more <= most_multiplier * fewer and (has_few_taps or more == fewer):
        return "shifted"
    # XLA's own dense kernels need no im2col matrix, and skip a transposed layer's zeros.
    if plain is not layer or not plain.is_pointwise or plain.groups > 1 or fewer == 1:
        return "xla"
    is_quick = plain.layout == NHWC or planar.is_worthwhile(math.prod(plain.geometry.size), fewer, more)
    return "gemm" if is_quick else "xla"
