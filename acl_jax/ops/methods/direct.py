"""The method "direct": NHWC clips the kernel at the edges, and NCHW fills a border and reads it."""

from typing import Any

from acl_jax.core.layout import NHWC
from acl_jax.core.tensor_info import PaddingSize
from acl_jax.kernels.direct import direct_bordered, direct_flat_row, direct_per_pixel
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Method, Recipe, Run, Step
from acl_jax.ops.methods.steps import centred_weights, fill_border, output_stage


def _clipping(layer: Convolution) -> Recipe:
    channel_gaps = any(info.memory_padding.left or info.memory_padding.right for info in (layer.x, layer.w))
    is_flat = not channel_gaps and layer.geometry.dilation[1] == 1
    name, kernel = ("direct_flat_row", direct_flat_row) if is_flat else ("direct_per_pixel", direct_per_pixel)

    def convolve(run: Run) -> Any:
        return kernel(layer.centred_input(run.x.array), run.packed.weights, layer.geometry, layer.precision)

    return Recipe((Step(name, convolve), *output_stage(layer)), centred_weights(layer))


def _bordered(layer: Convolution) -> Recipe:
    (top, bottom), (left, right) = layer.geometry.padding
    border = PaddingSize(top=top, right=right, bottom=bottom, left=left)

    def convolve(run: Run) -> Any:
        x = run.last if border else run.x
        return direct_bordered(
            layer.centred_input(x.bordered(border)), run.packed.weights, layer.geometry, layer.precision
        )

    steps = (*([fill_border(layer, border)] if border else []), Step("direct", convolve), *output_stage(layer))
    return Recipe(steps, centred_weights(layer), {"x": border})


DIRECT = Method(lambda layer, target: _clipping(layer) if layer.layout == NHWC else _bordered(layer))
