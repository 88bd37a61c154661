"""The method "mosaic": 8-bit layers as Pallas Mosaic GPU kernels, for Hopper."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry
from acl_jax.core.host import Target
from acl_jax.core.layout import NHWC
from acl_jax.core.primitives import by_platform
from acl_jax.kernels.mosaic import hardware
from acl_jax.kernels.mosaic.chain import MOST_BYTES, Chain
from acl_jax.kernels.mosaic.epilogue import LARGEST_RATIO
from acl_jax.kernels.mosaic.layer import Layer as KernelLayer
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.dense import FullyConnected
from acl_jax.ops.methods.plain import plain_method
from acl_jax.ops.recipe import Method, Recipe, Step
from acl_jax.ops.weighted import WeightedLayer
from acl_jax.quant.plane import Plane

_GPU = Target("gpu")


@dataclass(frozen=True)
class Fusion:
    """Layers that run as one kernel, as `Chain` allows them. Only the last may have an activation that is no clamp.

    A kernel cannot be exported, divided among devices by the compiler, or run on a CPU. A program that is compiled in
    such a way gets the layers' plain forms instead, which give the same bits, so the weights are packed for both.
    """

    layers: tuple[WeightedLayer, ...]
    residual: Plane | None = None

    @cached_property
    def chain(self) -> Chain:
        return Chain(tuple(map(_kernel_layer, self.layers)), self.residual)

    def pack(self, *parameters: Any) -> tuple[list, list]:
        """From w and bias of each layer in turn."""
        layers = list(zip(self.layers, parameters[::2], parameters[1::2], strict=True))
        centred = [(_centred(layer, w), layer.folded_bias(w, bias, layer.x.zero_point)) for layer, w, bias in layers]
        return self.chain.pack(centred), [_plain_recipe(layer).pack(w, bias) for layer, w, bias in layers]

    def __call__(self, activations: Sequence[Any], packed: tuple[list, list]) -> Any:
        """`activations` is x and, with a residual, the other tensor."""
        leaves, structure = jax.tree.flatten((activations, packed))

        def with_kernel(*leaves: Any) -> Any:
            activations, (packed, _) = jax.tree.unflatten(structure, leaves)
            return self._with_kernel(packed, *activations)

        def plainly(*leaves: Any) -> Any:
            activations, (_, packed) = jax.tree.unflatten(structure, leaves)
            return self._plainly(packed, *activations)

        return by_platform({"one_gpu": with_kernel, "default": plainly}, *leaves)

    def _with_kernel(self, packed: list, x: Any, other: Any = None) -> Any:
        first, last = self.layers[0], self.layers[-1]
        if isinstance(first, FullyConnected):
            other = None if other is None else other.reshape(-1, 1, 1, last.output_channels)
            rows = self.chain(x.reshape(-1, 1, 1, first.depth), packed, other)
            return last.activate(rows.reshape(-1, last.output_channels))
        assert isinstance(first, Convolution)
        x, other = (None if image is None else layouts.convert(image, first.layout, NHWC) for image in (x, other))
        return last.activate(layouts.convert(self.chain(x, packed, other), NHWC, first.layout))

    def _plainly(self, packed: list, x: Any, other: Any = None) -> Any:
        for layer, weights in zip(self.layers, packed, strict=True):
            resized = layer.applied_to(x)
            x = _plain_recipe(resized).on_array(x, weights, resized.output)
        return self.residual(x, other) if self.residual else x


def _plain_recipe(layer: WeightedLayer) -> Recipe:
    return plain_method(layer).recipe(layer, _GPU)


def _centred(layer: WeightedLayer, w: Any) -> Any:
    return layer.centred(w, "IO")[None, None] if isinstance(layer, FullyConnected) else layer.centred(w, "HWIO")


def _kernel_layer(layer: WeightedLayer) -> KernelLayer:
    if isinstance(layer, Convolution):
        geometry, inputs, is_depthwise = layer.geometry, layer.input_channels, layer.groups > 1
    else:
        assert isinstance(layer, FullyConnected)
        geometry, inputs, is_depthwise = Geometry((1, 1), (1, 1)), layer.depth, False
    limits, zero_points = np.iinfo(layer.w.dtype), layer.w.zero_point
    return KernelLayer(
        geometry=geometry,
        inputs=inputs,
        outputs=layer.output_channels,
        dtype=layer.x.dtype,
        zero_point=int(layer.x.zero_point),
        weight_range=(limits.min - int(np.max(zero_points)), limits.max - int(np.min(zero_points))),
        stage=layer.output_stage(),
        is_depthwise=is_depthwise,
    )


def _why_not(layer: WeightedLayer, target: Target) -> str | None:
    if target != _GPU:
        return f"it needs platform 'gpu', got {target.platform!r}"
    if not layer.is_integer:
        return f"it needs int8 or uint8, got {layer.x.dtype}"
    if isinstance(layer, Convolution) and layer.groups > 1 and not layer.is_depthwise:
        return f"it needs groups=1 or groups={layer.input_channels}, got {layer.groups}"
    chain = Fusion((layer,)).chain
    if (stage := chain.layers[0].stage) and stage.ratio.max() >= LARGEST_RATIO:
        return f"it needs x's scale times w's to be under 2**30 times the output's, got {stage.ratio.max():g} times"
    if max(chain.sample_bytes, 3 * layer.w.size) > MOST_BYTES:
        return "it needs each sample to be under 1 GiB, and the weights under a third of that"
    if not chain.fits():
        return f"a kernel of {chain.layers[0].geometry.kernel} with this dilation does not fit in a thread's registers"
    return hardware.why_not_here()


def is_fastest(layer: Any) -> bool:
    """Whether `auto` should choose this method on a GPU. `bench/gpu_kernels.py` compares it with the plain forms."""
    return isinstance(layer, Convolution | FullyConnected) and hardware.is_proven() and not _why_not(layer, _GPU)


def _recipe(layer: WeightedLayer, target: Target) -> Recipe:
    fusion = Fusion((layer,))
    return Recipe((Step("mosaic", lambda run: fusion([run.x.array], run.packed)),), fusion.pack)


MOSAIC = Method(_recipe, _why_not)
