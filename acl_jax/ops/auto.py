"""What `method="auto"` means: the fastest method on each platform. `bench/layers.py` is where the rules come from."""

from acl_jax.core.layout import NHWC
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Layer
from acl_jax.ops.methods import METHODS, mosaic
from acl_jax.ops.transposed import TransposedConvolution


def choose_method(layer: Layer, platform: str) -> str:
    """A method that can run `layer` on `platform`, and needs no memory padding."""
    if isinstance(layer, Convolution | TransposedConvolution) and not layer.is_integer:
        return _float_on_cpu(layer) if platform == "cpu" else "xla"
    if isinstance(layer, TransposedConvolution):
        return portable_method(layer)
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


def _float_on_cpu(layer: Convolution | TransposedConvolution) -> str:
    """A call sees these layers again as calls of `lax`, so the rule must not depend on a layer's name."""
    if isinstance(layer, TransposedConvolution):
        method = _float_on_cpu(layer.upsampled)
        return "gemm" if method == "xla" and layer.upsampling != (1, 1) else method
    if layer.groups > 1:
        return "shifted" if layer.is_depthwise or layer.groups == layer.output_channels else "gemm"
    if layer.input_channels == 1:
        return "shifted" if layer.output_channels == 1 else "xla"
    return "gemm" if layer.layout == NHWC and (layer.is_pointwise or layer.input_channels <= 4) else "xla"


def _on_cpu(layer: Convolution) -> str:
    return portable_method(layer)


def _on_gpu(layer: Layer) -> str:
    return "mosaic" if mosaic.is_fastest(layer) else portable_method(layer)
