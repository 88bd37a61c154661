"""The method "optimized3x3": ACL's tiled depthwise route for the commonest NHWC layers."""

from typing import Any

from acl_jax.core.layout import NHWC
from acl_jax.core.target import Target
from acl_jax.core.tensor_info import PaddingSize
from acl_jax.kernels.optimized3x3 import depthwise_optimized3x3, work_blocks
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Method, Recipe, Run, Step
from acl_jax.ops.methods.steps import centred_weights, output_stage, why_not_3x3


def _why_not(layer: Convolution, target: Target) -> str | None:
    geometry = layer.geometry
    if reason := why_not_3x3(layer, NHWC):
        return reason
    if geometry.stride not in ((1, 1), (2, 2)):
        return f"it needs stride=1 or stride=2, got {geometry.stride}"
    if geometry.is_padded and geometry.padding != tuple(span.same_padding() for span in geometry.spans):
        return f"it needs padding 'SAME' or 'VALID', got {geometry.padding}"
    if layer.output_channels != layer.input_channels:
        return f"it needs a depth multiplier of 1, got {layer.output_channels // layer.input_channels}"
    return None


def _recipe(layer: Convolution, target: Target) -> Recipe:
    channels = layer.input_channels
    window = work_blocks(channels)

    def convolve(run: Run) -> Any:
        return depthwise_optimized3x3(layer.centred_input(run.x.array), run.packed.weights, layer.geometry, window)

    padding = {}
    if channels >= 128 and channels % 16 == 0:
        channels_last = ("x", "w", "out") if layer.weights_layout.endswith("O") else ("x", "out")
        padding = dict.fromkeys(channels_last, PaddingSize(right=4))
    return Recipe((Step("optimized3x3", convolve), *output_stage(layer)), centred_weights(layer), padding, window)


OPTIMIZED_3X3 = Method(_recipe, _why_not)
