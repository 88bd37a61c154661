"""The steps, packing and conditions that several of ACL's methods share."""

from collections.abc import Callable
from typing import Any

from acl_jax.core.activation import IDENTITY
from acl_jax.core.tensor_info import PaddingSize
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Packed, Step


def centred_weights(layer: Convolution) -> Callable[[Any, Any], Packed]:
    """Packing for a kernel that removes the input's zero point itself: HWIO, or [KH, KW, O] if depthwise."""

    def pack(w: Any, bias: Any) -> Packed:
        weights = layer.centred(w, "HWIO")
        if layer.name == "depthwise_conv2d":
            weights = weights.reshape(*layer.geometry.kernel, layer.output_channels)
        return layer.packed(weights, w, bias)

    return pack


def fill_border(layer: Convolution, border: PaddingSize) -> Step:
    """Write real zeros around x. It is done on every run, as another reader of x may have left other values there."""
    return Step("fill_border", lambda run: run.x.fill_border(border, "constant", layer.x.zero_point))


def output_stage(layer: Convolution) -> tuple[Step, ...]:
    """The step from accumulators to the output; none if they already are the output."""
    if layer.bias is None and layer.activation == IDENTITY and layer.output.dtype == layer.accumulator_type:
        return ()
    return (Step("output_stage", lambda run: layer.finish(run.last, run.packed, layer.layout)),)


def why_not_3x3(layer: Convolution, layout: str) -> str | None:
    """The conditions that ACL's two 3x3 depthwise routes have in common."""
    height, width = layer.geometry.kernel
    if (height, width) != (3, 3):
        return f"it needs a 3x3 kernel, got {height}x{width}"
    if layer.layout != layout:
        return f"it needs layout {layout!r}, got {layer.layout!r}"
    return None if layer.geometry.dilation == (1, 1) else f"it needs dilation=1, got {layer.geometry.dilation}"
