"""The method "native" on a GPU, also named "mosaic": 8-bit layers as generated kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import jax
import numpy as np

from acl_jax.codegen.gpu import hardware
from acl_jax.codegen.gpu.function import MOST_BYTES
from acl_jax.codegen.gpu.hardware import Architecture
from acl_jax.codegen.gpu.kernels.chain import Chain
from acl_jax.codegen.gpu.kernels.epilogue import LARGEST_RATIO
from acl_jax.codegen.gpu.kernels.layer import Array
from acl_jax.codegen.gpu.kernels.layer import Layer as KernelLayer
from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry
from acl_jax.core.layout import NHWC
from acl_jax.core.primitives import by_platform
from acl_jax.core.target import Target
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.dense import FullyConnected
from acl_jax.ops.layer import EIGHT_BIT_TYPES, Method, Packed, Recipe, Step, WeightedLayer
from acl_jax.ops.methods.plain import plain_method
from acl_jax.quant.plane import Plane


class FusionWeights(NamedTuple):
    for_kernel: list[Array]
    plain: list[Packed]


@dataclass(frozen=True)
class Fusion:
    """Layers that run as one kernel, as `Chain` allows them. Only the last may have an activation that is no clamp.

    A kernel cannot be exported, divided among devices by the compiler, or run on a CPU. A program that is compiled in
    such a way gets the layers' plain forms instead, which give the same bits, so the weights are packed for both.
    """

    target: Target
    layers: tuple[WeightedLayer, ...]
    residual: Plane | None = None

    @cached_property
    def chain(self) -> Chain:
        architecture = hardware.ARCHITECTURES[self.target.isa] if self.target.isa else hardware.architecture()
        return Chain(tuple(_kernel_layer(layer, architecture) for layer in self.layers), self.residual)

    def pack(self, *parameters: Array | None) -> FusionWeights:
        """From w and bias of each layer in turn."""
        layers = list(zip(self.layers, parameters[::2], parameters[1::2], strict=True))
        centred = [(_centred(layer, w), layer.folded_bias(w, bias, layer.x.zero_point)) for layer, w, bias in layers]
        return FusionWeights(
            self.chain.pack(centred), [_plain_recipe(layer).pack(w, bias) for layer, w, bias in layers]
        )

    def __call__(self, activations: Sequence[jax.Array], weights: FusionWeights) -> jax.Array:
        """`activations` is x and, with a residual, the other tensor."""
        leaves, structure = jax.tree.flatten((activations, weights))

        def flat(form: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
            return lambda *leaves: form(*jax.tree.unflatten(structure, leaves))

        return by_platform({"one_gpu": flat(self._with_kernel), "default": flat(self._plainly)}, *leaves)

    def _with_kernel(self, activations: Sequence[jax.Array], weights: FusionWeights) -> jax.Array:
        first, last = self.layers[0], self.layers[-1]
        if isinstance(first, FullyConnected):
            rows = self.chain([activations[0].reshape(-1, 1, 1, first.depth), *activations[1:]], weights.for_kernel)
            return last.activate(rows.reshape(-1, last.output_channels))
        assert isinstance(first, Convolution)
        images = [layouts.convert(image, first.layout, NHWC) for image in activations]
        return last.activate(layouts.convert(self.chain(images, weights.for_kernel), NHWC, first.layout))

    def _plainly(self, activations: Sequence[jax.Array], weights: FusionWeights) -> jax.Array:
        x, *others = activations
        for layer, packed in zip(self.layers, weights.plain, strict=True):
            resized = layer.applied_to(x)
            x = _plain_recipe(resized).on_array(x, packed, resized.output)
        return self.residual(x, *others) if self.residual else x


def _plain_recipe(layer: WeightedLayer) -> Recipe:
    return plain_method(layer).recipe(layer, Target("gpu"))


def _centred(layer: WeightedLayer, w: Array | None) -> Array:
    return layer.centred(w, "IO")[None, None] if isinstance(layer, FullyConnected) else layer.centred(w, "HWIO")


def _kernel_layer(layer: WeightedLayer, architecture: Architecture) -> KernelLayer:
    if isinstance(layer, Convolution):
        geometry, inputs, is_depthwise = layer.geometry, layer.input_channels, layer.groups > 1
    else:
        assert isinstance(layer, FullyConnected)
        geometry, inputs, is_depthwise = Geometry((1, 1), (1, 1)), layer.depth, False
    limits, zero_points = np.iinfo(layer.w.dtype), layer.w.zero_point
    return KernelLayer(
        architecture=architecture,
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
    if target.platform != "gpu":
        return f"it needs platform 'gpu', got {target.platform!r}"
    if not isinstance(layer, Convolution | FullyConnected):
        return "it has no transposed layers on a GPU"
    if layer.x.dtype not in EIGHT_BIT_TYPES:
        return f"it needs int8 or uint8, got {layer.x.dtype}"
    if isinstance(layer, Convolution) and layer.groups > 1 and not layer.is_depthwise:
        return f"it needs groups=1 or groups={layer.input_channels}, got {layer.groups}"
    chain = Fusion(target, (layer,)).chain
    if (stage := chain.layers[0].stage) and stage.ratio.max() >= LARGEST_RATIO:
        return f"it needs x's scale times w's to be under 2**30 times the output's, got {stage.ratio.max():g} times"
    if max(chain.sample_bytes, chain.padded_bytes, 3 * layer.w.size) > MOST_BYTES:
        return "it needs each sample, with its padding, to be under 1 GiB, and the weights under a third of that"
    if not chain.fits():
        return f"a kernel of {chain.layers[0].geometry.kernel} with this dilation does not fit in a thread's registers"
    return hardware.why_not_here()


def _recipe(name: str, layer: WeightedLayer, target: Target) -> Recipe:
    fusion = Fusion(target, (layer,))
    return Recipe((Step(name, lambda run: fusion([run.x.array], run.packed)),), fusion.pack)


NATIVE_GPU = Method(partial(_recipe, "native"), _why_not)
MOSAIC = Method(partial(_recipe, "mosaic"), _why_not)
