"""The kernels as functions of arrays, with any number of channels and any batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import jax.numpy as jnp

from acl_jax.codegen.gpu.function import Function, Step
from acl_jax.codegen.gpu.kernels import tiles, wgmma
from acl_jax.codegen.gpu.kernels.block import Block, projection_slab
from acl_jax.codegen.gpu.kernels.convolution import packed_slab
from acl_jax.codegen.gpu.kernels.layer import (
    Array,
    Layer,
    pack_columns,
    pack_depthwise,
    pack_matrices,
    pack_rows,
    round_up,
)
from acl_jax.codegen.gpu.kernels.plan import Plan
from acl_jax.codegen.gpu.kernels.residual import ResidualForm, residual_terms
from acl_jax.codegen.gpu.kernels.widening import Widening
from acl_jax.codegen.gpu.ptx import Kernel
from acl_jax.quant.plane import Plane


@dataclass(frozen=True, eq=False)
class Chain:
    """Layers that run as one kernel: a dense layer, or a depthwise layer with a pointwise one on either side or none.

    With a `residual`, the last layer's output is combined with another tensor of the same shape.
    """

    layers: tuple[Layer, ...]
    residual: Plane | None = None

    @cached_property
    def sample_bytes(self) -> int:
        """The most that one sample takes in the input or the output."""
        return max(self._aligned[0].input_bytes, self._aligned[-1].output_bytes)

    @property
    def padded_bytes(self) -> int:
        """Of one sample's input with its padding, which bounds how far outside the image an offset can point."""
        first = self._aligned[0]
        return math.prod(span.padded for span in first.geometry.spans) * first.inputs

    @property
    def is_aligned(self) -> bool:
        """Whether the kernel reads and writes the tensors as they are, with no channels added."""
        first, last = self.layers[0], self.layers[-1]
        return (self._aligned[0].input_bytes, self._aligned[-1].output_bytes) == (first.input_bytes, last.output_bytes)

    def fits(self) -> bool:
        """Whether any tile fits in a multiprocessor."""
        return self._middle is None or self._block(1) is not None

    def pack(self, parameters: Sequence[tuple[Array, Array | None]]) -> list[Array]:
        """The kernel's weights, from each layer's as `layer.py` describes them."""
        parameters = [self._widening.parameters(*parameters[0])] if self._widening else parameters
        packed = [self._pack(index, w, bias) for index, (w, bias) in enumerate(parameters)]
        return [*packed, residual_terms(self.residual)] if self.residual else packed

    def kernel(self, batch: int) -> Kernel:
        plan: Plan | None
        if self._middle is not None:
            plan = self._block(batch)
        else:
            [layer] = self._aligned
            plan = (tiles.plan_wgmma if wgmma.suits(layer) else tiles.plan_convolution)(layer, batch, self._form)
        assert plan is not None
        return plan.kernel()

    def __call__(self, images: Sequence[jax.Array], packed: Sequence[Array]) -> jax.Array:
        """The last layer's output [N, OH, OW, O], for x [N, H, W, C] and, with a residual, the other tensor."""
        (x, *others), first, last = images, self.layers[0], self.layers[-1]
        if first.is_depthwise and first.outputs > first.inputs:
            x = jnp.repeat(x, first.outputs // first.inputs, axis=3)
        if not self._widening:
            x = _with_channels(x, self._aligned[0].inputs)
        wide = self._widening.layer if self._widening else last
        shape = (len(x), *wide.geometry.output, wide.outputs)
        others = [_with_channels(other.reshape(shape), self._aligned[-1].outputs) for other in others]
        count = len(images) + len(packed)
        function = Function([Step(self.kernel, tuple(range(count)))], [count], self.sample_bytes)
        [result] = function([x, *others], [jnp.asarray(array) for array in packed])
        result = result.reshape(*shape[:-1], self._aligned[-1].outputs)
        return result[..., : wide.outputs].reshape(len(x), *last.geometry.output, last.outputs)

    def _pack(self, index: int, w: Array, bias: Array | None) -> Array:
        layer = self._aligned[index]
        if self._middle is None:
            return (
                pack_matrices(layer, w, bias)
                if wgmma.suits(layer)
                else pack_columns(layer, w, bias, packed_slab(layer))
            )
        if index > self._middle:
            return pack_columns(layer, w, bias, projection_slab(layer))
        return (pack_depthwise if layer.is_depthwise else pack_rows)(layer, w, bias)

    def _block(self, batch: int) -> Block | None:
        assert self._middle is not None
        expand, depthwise, project = (None, *self._aligned, None)[self._middle : self._middle + 3]
        assert depthwise is not None
        return tiles.plan_block(expand, depthwise, project, batch, self._form)

    @property
    def _form(self) -> ResidualForm | None:
        return ResidualForm(self.residual.clamp, self.residual.dtype) if self.residual else None

    @cached_property
    def _middle(self) -> int | None:
        """Which layer is the depthwise one."""
        return next((index for index, layer in enumerate(self.layers) if layer.is_depthwise), None)

    @cached_property
    def _widening(self) -> Widening | None:
        return Widening.of(self.layers[0]) if self._middle is None else None

    @cached_property
    def _aligned(self) -> list[Layer]:
        """The layers with their channels rounded up to what a thread loads and stores."""
        aligned = []
        for index, layer in enumerate([self._widening.layer] if self._widening else self.layers):
            is_product = self._middle is None or index > self._middle
            outputs = round_up(layer.outputs, 8 if is_product and layer.outputs > 16 else 4)
            inputs = outputs if layer.is_depthwise else round_up(layer.inputs, 4)
            aligned.append(replace(layer, inputs=inputs, outputs=outputs))
        return aligned


def _with_channels(image: jax.Array, channels: int) -> jax.Array:
    return jnp.pad(image, [(0, 0)] * 3 + [(0, channels - image.shape[3])])
