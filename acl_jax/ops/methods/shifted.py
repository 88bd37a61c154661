"""The method "shifted": depthwise convolution as a sum of shifted slices."""

from typing import Any

from acl_jax.core.target import Target
from acl_jax.kernels.shifted import depthwise_shifted, sum_channels
from acl_jax.kernels.unfused import written_out
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Method, Packed, Recipe, Run, Step


def _why_not(layer: Convolution, target: Target) -> str | None:
    if layer.is_depthwise or layer.groups == layer.output_channels > 1:  # The second is the adjoint of the first.
        return None
    return f"it needs groups={layer.input_channels}, one a channel, got {layer.groups}"


def _recipe(layer: Convolution, target: Target) -> Recipe:
    zero_point = layer.x.zero_point

    def pack(w: Any, bias: Any) -> Packed:
        taps = layer.centred(w, "HWOI").reshape(*layer.geometry.kernel, -1)
        return layer.packed(taps, w, bias, zero_point)

    def shifted(run: Run) -> Any:
        # Fused into the next such layer, this one would be computed for each of its taps, and so on down a network.
        x = written_out(run.x.array) if layer.is_integer else layer.widen(run.x.array)
        total = depthwise_shifted(x, run.packed.weights, layer.geometry, layer.layout, zero_point)
        return layer.finish(sum_channels(total, layer.output_channels, layer.layout), run.packed, layer.layout)

    return Recipe((Step("shifted", shifted),), pack)


SHIFTED = Method(_recipe, _why_not)
