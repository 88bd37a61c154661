"""The method "winograd", with ACL's tile for each kernel size."""

import math
from typing import Any

from acl_jax.core import layout as layouts
from acl_jax.core.errors import Pair
from acl_jax.core.layout import NHWC
from acl_jax.core.target import Target
from acl_jax.kernels.tiles import tiling
from acl_jax.kernels.winograd import transform_weights, winograd
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Method, Packed, Recipe, Run, Step

# For each kernel, the outputs that one tile gives.
_BLOCKS = {
    (3, 3): (4, 4),
    (5, 5): (2, 2),
    (1, 3): (1, 6),
    (1, 5): (1, 4),
    (1, 7): (1, 2),
    (3, 1): (6, 1),
    (5, 1): (4, 1),
    (7, 1): (2, 1),
}


def output_block(layer: Convolution) -> Pair:
    geometry = layer.geometry
    is_half = layer.x.dtype != layer.accumulator_type
    if geometry.kernel == (3, 3) and min(geometry.size) <= 4 and not is_half:
        return 2, 2
    return _BLOCKS[geometry.kernel]


def _why_not(layer: Convolution, target: Target) -> str | None:
    geometry = layer.geometry
    if layer.is_integer:
        return f"it needs a float x, got {layer.x.dtype}"
    if geometry.kernel not in _BLOCKS:
        sizes = ", ".join(f"{height}x{width}" for height, width in _BLOCKS)
        return f"it needs a kernel that is one of {sizes}, got {geometry.kernel[0]}x{geometry.kernel[1]}"
    for name, value in (("stride", geometry.stride), ("dilation", geometry.dilation)):
        if value != (1, 1):
            return f"it needs {name}=1, got {value}"
    return None if layer.groups == 1 else f"it needs groups=1, got {layer.groups}"


def _recipe(layer: Convolution, target: Target) -> Recipe:
    block = output_block(layer)

    def pack(w: Any, bias: Any) -> Packed:
        return layer.packed(transform_weights(layer.centred(w, "HWIO"), block), w, bias)

    def convolve(run: Run) -> Any:
        x = layouts.convert(layer.widen(run.x.array), layer.layout, NHWC)
        total = winograd(x, run.packed.weights, layer.geometry, block, layer.precision)
        return layouts.convert(layer.finish(total, run.packed), NHWC, layer.layout)

    tiles = tiling(layer.geometry, block)
    points = layer.x.shape[0] * math.prod(tiles.output) * math.prod(tiles.kernel)
    transformed_bytes = points * (layer.input_channels + layer.output_channels) * layer.accumulator_type.itemsize
    return Recipe((Step("winograd", convolve),), pack, scratch_bytes=transformed_bytes)


WINOGRAD = Method(_recipe, _why_not)
