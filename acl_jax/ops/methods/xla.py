"""The method "xla": `lax`'s own convolution, which is cuDNN on a GPU."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import NO_PADDING
from acl_jax.core.primitives import rerouted
from acl_jax.core.target import Target
from acl_jax.kernels.gemm import to_signed
from acl_jax.kernels.taps import pad_image
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.lax_call import LaxCall
from acl_jax.ops.layer import Method, Packed, Recipe, Run, Step
from acl_jax.ops.transposed import TransposedConvolution


@dataclass(frozen=True)
class OnLax:
    """Lowers convolutions to `lax`'s. Operands that were widened from the type `half` are narrowed again on a GPU.

    cuDNN sums half floats in float32 itself, at twice the speed, but it gives only half floats back.
    """

    half: np.dtype | None = None

    @classmethod
    def for_layer(cls, layer: Convolution | TransposedConvolution) -> "OnLax":
        is_half = not layer.is_integer and layer.x.dtype.itemsize == 2
        wants_float32 = lax.Precision.HIGHEST in jax.tree.leaves(layer.precision)
        return cls(layer.x.dtype if is_half and not wants_float32 else None)

    def wants(self, lhs: Any, rhs: Any, out: Any, params: dict[str, Any]) -> bool:
        return self.half is not None or LaxCall.of(lhs, rhs, out, params).may_crop

    def lower(self, platform: str, out: Any, lhs: Any, rhs: Any, **params: Any) -> Any:
        if _trips_xla(call := LaxCall.of(lhs, rhs, out, params), platform):
            lhs, call = call.padded(lhs)
            lhs = lax.optimization_barrier(lhs)  # Or XLA would fold the padding back in.
            params |= {"padding": call.padding, "lhs_dilation": call.lhs_dilation}
        if platform == "gpu" and self.half is not None:
            lhs, rhs, params = lhs.astype(self.half), rhs.astype(self.half), params | {"preferred_element_type": None}
        return lax.conv_general_dilated_p.bind(lhs, rhs, **params).astype(out.dtype)


def _trips_xla(call: LaxCall, platform: str) -> bool:
    """cuDNN refuses what XLA makes of the first kind. Before JAX 0.12, the second can read outside the image."""
    if call.is_upsampled:
        return platform == "gpu" and call.batch_group_count > 1
    return platform in ("cpu", "one_cpu") and call.crops


def accumulate(
    layer: Convolution | TransposedConvolution, x: Any, w: Any, lowering: OnLax, *, is_padded: bool = False
) -> Any:
    """The layer's accumulators, as a call of `lax`'s convolution. A transposed layer takes its kernel as w."""
    is_transposed = isinstance(layer, TransposedConvolution)
    weights_layout = "HWIO" if is_transposed else layer.weights_layout

    def convolve(x: Any, w: Any) -> Any:
        return lax.conv_general_dilated(
            x,
            w,
            layer.geometry.stride,
            NO_PADDING if is_padded else layer.geometry.padding,
            layer.upsampling if isinstance(layer, TransposedConvolution) else None,
            layer.geometry.dilation,
            layouts.dimension_numbers(layer.layout, weights_layout),
            layer.groups,
            precision=layer.precision,
            preferred_element_type=layer.accumulator_type,
            out_sharding=_sharded_like(x, w, layer.layout, weights_layout),
        )

    return rerouted(convolve, lowering)(jnp.asarray(x), jnp.asarray(w))


def _sharded_like(x: Any, w: Any, layout: str, weights_layout: str) -> Any:
    """On an explicit mesh, `lax` must be told the result's sharding if the weights or the channels are split."""
    images, weights = (jax.typeof(array).sharding for array in (x, w))
    batch, channels = (images.spec[layouts.axis(layout, letter)] for letter in "NC")
    if channels is None and not any(weights.spec):
        return None
    outputs = weights.spec[layouts.axis(weights_layout, "O")]
    is_free = set(jax.tree.leaves(batch)).isdisjoint(jax.tree.leaves(outputs))
    spec = jax.P(*layouts.arrange(layout, N=batch, C=outputs if is_free else None))
    return jax.NamedSharding(weights.mesh if images.mesh.empty else images.mesh, spec)


def _why_not(layer: Convolution, target: Target) -> str | None:
    if layer.is_integer and target.platform == "gpu":
        return f"XLA cannot compile {layer.x.dtype} convolutions with int32 results for a GPU"
    return None


def _recipe(layer: Convolution, target: Target) -> Recipe:
    x_zero_point, w_zero_point = layer.signed_zero_points

    def pack(w: Any, bias: Any) -> Packed:
        # Weights less their zero point no longer fit in 8 bits.
        weights = layer.centred(w, layer.weights_layout) if np.any(w_zero_point) else to_signed(layer.widen(w))
        return layer.packed(weights, w, bias, x_zero_point)

    def convolve(run: Run) -> Any:
        x, weights = to_signed(layer.widen(run.x.array)), run.packed.weights
        if x_zero_point:  # `lax` can only pad with 0.
            x = pad_image(x, layer.geometry, layer.layout, x_zero_point)
        lowering = OnLax.for_layer(layer)
        total = accumulate(layer, x.astype(weights.dtype), weights, lowering, is_padded=bool(x_zero_point))
        return layer.finish(total, run.packed, layer.layout)

    return Recipe((Step("xla", convolve),), pack)


def _transposed_recipe(layer: TransposedConvolution, target: Target) -> Recipe:
    whole = layer.upsampled

    def pack(w: Any, bias: Any) -> Packed:
        kernel = layer.as_kernel(w)
        return whole.packed(whole.centred(kernel, "HWIO"), kernel, bias)

    def convolve(run: Run) -> Any:
        total = accumulate(layer, layer.centred_input(run.x.array), run.packed.weights, OnLax.for_layer(layer))
        return whole.finish(total, run.packed, layer.layout)

    return Recipe((Step("xla", convolve),), pack)


XLA = Method(_recipe, _why_not)
TRANSPOSED_XLA = Method(_transposed_recipe, _why_not)
