"""The method "clamped": depthwise taps gathered from a flat buffer, at offsets that cannot leave it."""

from typing import Any

from acl_jax.core.layout import NHWC
from acl_jax.core.target import Target
from acl_jax.core.tensor_info import PaddingSize
from acl_jax.kernels.clamped import clamped_offsets, depthwise_clamped
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Method, Packed, Recipe, Run, Step
from acl_jax.ops.methods.steps import fill_border


def _why_not(layer: Convolution, target: Target) -> str | None:
    return None if layer.layout == NHWC else f"it needs layout 'NHWC', got {layer.layout!r}"


def _recipe(layer: Convolution, target: Target) -> Recipe:
    reads_outside = any(span.before or span.overhang > 0 for span in layer.geometry.spans)
    needed = PaddingSize(bottom=int(reads_outside))

    def pack(w: Any, bias: Any) -> Packed:
        taps = layer.centred(w, "HWIO").reshape(*layer.geometry.kernel, layer.output_channels)
        # This counts the zero point once for every tap, so a border of 0 would be wrong.
        return layer.packed(taps, w, bias, layer.x.zero_point)

    def convolve(run: Run) -> Any:
        total = depthwise_clamped(run.results["fill_border"], run.results["offsets"], run.packed.weights)
        return layer.finish(total, run.packed)

    steps = (
        # The border is all of the memory padding: the convolution's padding does not say where taps land.
        fill_border(layer, layer.x.memory_padding | needed),
        Step("offsets", lambda run: clamped_offsets(run.x.info, layer.geometry)),
        Step("clamped", convolve),
    )
    return Recipe(steps, pack, {"x": needed})


CLAMPED = Method(_recipe, _why_not)
