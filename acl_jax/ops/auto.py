"""What `method="auto"` means: the fastest method on each platform. `bench/layers.py` is where the rules come from."""

from acl_jax.core.layout import NHWC
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Layer
from acl_jax.ops.methods import METHODS
from acl_jax.ops.transposed import TransposedConvolution


def choose_method(layer: Layer, platform: str) -> str:
    """A method that can run `layer` on `platform`, and needs no memory padding."""
    if isinstance(layer, TransposedConvolution):
        return _transposed(layer, platform)
    if platform == "gpu":
        return _on_gpu(layer)
    if platform == "cpu" and isinstance(layer, Convolution):
        return _on_cpu(layer)
    return portable_method(layer)


def portable_method(layer: Layer) -> str:
    """The plainest method, which runs anywhere."""
    if isinstance(layer, TransposedConvolution):
        return portable_method(layer.upsampled)
    if isinstance(layer, Convolution) and layer.is_depthwise and layer.groups > 1:
        return "shifted"
    return next(iter(METHODS[layer.name]))


def _transposed(layer: TransposedConvolution, platform: str) -> str:
    has_no_zeros_to_skip = layer.upsampling == (1, 1) and layer.groups == 1
    return "xla" if not layer.is_integer and (platform != "cpu" or has_no_zeros_to_skip) else portable_method(layer)


def _on_cpu(layer: Convolution) -> str:
    if layer.is_integer or layer.groups > 1 or layer.name == "depthwise_conv2d":
        return portable_method(layer)
    return "gemm" if layer.layout == NHWC and (layer.is_pointwise or layer.input_channels <= 4) else "xla"


def _on_gpu(layer: Layer) -> str:
    if isinstance(layer, Convolution) and not layer.is_integer:
        return "xla"
    return portable_method(layer)
