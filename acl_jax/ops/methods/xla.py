"""The method "xla": `lax`'s own convolution, which is cuDNN on a GPU."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import NO_PADDING
from acl_jax.kernels.gemm import to_signed
from acl_jax.kernels.taps import pad_image
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.recipe import Method, Recipe, Run, Step
from acl_jax.ops.transposed import TransposedConvolution
from acl_jax.ops.weighted import Packed


def _why_not(layer: Convolution, platform: str) -> str | None:
    if layer.is_integer and platform == "gpu":
        return f"XLA cannot compile {layer.x.dtype} convolutions with int32 results for a GPU"
    return None


def _recipe(layer: Convolution) -> Recipe:
    x_zero_point, w_zero_point = layer.signed_zero_points

    def pack(w: Any, bias: Any) -> Packed:
        # Weights less their zero point no longer fit in 8 bits.
        weights = layer.centred(w, layer.weights_layout) if np.any(w_zero_point) else to_signed(layer.widen(w))
        return Packed(weights, layer.folded_bias(w, bias, x_zero_point))

    def convolve(run: Run) -> Any:
        x, padding = to_signed(layer.widen(run.x.array)), layer.geometry.padding
        if x_zero_point:  # `lax` can only pad with 0.
            x, padding = pad_image(x, layer.geometry, layer.layout, x_zero_point), NO_PADDING
        total = lax.conv_general_dilated(
            x.astype(run.packed.weights.dtype),
            jnp.asarray(run.packed.weights),
            layer.geometry.stride,
            padding,
            rhs_dilation=layer.geometry.dilation,
            dimension_numbers=layouts.dimension_numbers(layer.layout, layer.weights_layout),
            feature_group_count=layer.groups,
            precision=layer.precision,
            preferred_element_type=layer.accumulator_type,
        )
        return layer.finish(total, run.packed.bias, layer.layout)

    return Recipe((Step("xla", convolve),), pack)


def _transposed_recipe(layer: TransposedConvolution) -> Recipe:
    whole = layer.upsampled

    def pack(w: Any, bias: Any) -> Packed:
        kernel = layer.as_kernel(w)
        return Packed(whole.centred(kernel, "HWIO"), whole.folded_bias(kernel, bias, 0))

    def convolve(run: Run) -> Any:
        x = run.x.array.astype(layer.accumulator_type) - layer.x.zero_point
        total = lax.conv_general_dilated(
            x,
            jnp.asarray(run.packed.weights),
            layer.geometry.stride,
            layer.geometry.padding,
            layer.upsampling,
            layer.geometry.dilation,
            layouts.dimension_numbers(layer.layout, "HWIO"),
            layer.groups,
            precision=layer.precision,
        )
        return whole.finish(total, run.packed.bias, layer.layout)

    return Recipe((Step("xla", convolve),), pack)


XLA = Method(_recipe, _why_not)
TRANSPOSED_XLA = Method(_transposed_recipe, _why_not)
