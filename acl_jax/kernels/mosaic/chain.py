"""The kernels as functions of arrays, with any number of channels and any batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from acl_jax.kernels.mosaic import launch, tiles
from acl_jax.kernels.mosaic.block import Block, projection_slab
from acl_jax.kernels.mosaic.convolution import packed_slab
from acl_jax.kernels.mosaic.layer import Layer, pack_columns, pack_depthwise, pack_rows, pad_to, round_up
from acl_jax.kernels.mosaic.residual import ResidualForm, residual_terms
from acl_jax.kernels.mosaic.widening import Widening
from acl_jax.quant.plane import Plane

MOST_BYTES = 2**30  # In a tensor of one launch, whose offsets are 32-bit.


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
        first, last = self._aligned[0], self._aligned[-1]
        output = math.prod(last.geometry.output) * last.outputs * last.output_dtype.itemsize
        return max(math.prod(first.geometry.size) * first.inputs, output)

    def fits(self) -> bool:
        """Whether any tile fits in a multiprocessor."""
        return self._middle is None or self._block(1) is not None

    def pack(self, parameters: Sequence[tuple[Any, Any]]) -> list:
        """An array for each layer, from its weights and bias as `layer.py` describes them."""
        if self._middle is None:
            [layer], [(w, bias)] = self._aligned, parameters
            w, bias = self._widening.parameters(w, bias) if self._widening else (w, bias)
            return [pack_columns(layer, w, bias, packed_slab(layer))]
        packed = []
        for index, (layer, (w, bias)) in enumerate(zip(self._aligned, parameters, strict=True)):
            if index > self._middle:
                packed.append(pack_columns(layer, w, bias, projection_slab(layer)))
            else:
                packed.append((pack_depthwise if layer.is_depthwise else pack_rows)(layer, w, bias))
        return packed

    def __call__(self, x: Any, packed: Sequence, other: Any = None) -> Any:
        """The last layer's output [N, OH, OW, O] for x [N, H, W, C]."""
        run = custom_vmap(lambda images, packed: self._run(packed, *images))

        @run.def_vmap
        def mapped(size: int, is_mapped: Any, *operands: Any) -> tuple[Any, bool]:
            def stacked(flag: bool, array: Any) -> Any:
                return array if flag else jnp.broadcast_to(array, (size, *array.shape))

            images, each_packed = jax.tree.map(stacked, tuple(is_mapped), operands)
            if any(is_mapped[1]):
                return lax.map(lambda each: run(*each), (images, each_packed)), True
            joined = run([lax.collapse(image, 0, 2) for image in images], operands[1])  # One larger batch.
            return joined.reshape(*images[0].shape[:2], *joined.shape[1:]), True

        return run([x, other] if self.residual else [x], list(packed))

    def _run(self, packed: Sequence, x: Any, other: Any = None) -> Any:
        first, last = self.layers[0], self.layers[-1]
        shape = (len(x), *last.geometry.output, last.outputs)
        if not len(x):
            return jnp.zeros(shape, last.output_dtype)
        if first.is_depthwise and first.outputs > first.inputs:
            x = jnp.repeat(x, first.outputs // first.inputs, axis=3)
        step = MOST_BYTES // self.sample_bytes
        shares = [slice(start, start + step) for start in range(0, len(x), step)]
        parts = [self._launch(x[share], packed, other[share] if self.residual else None) for share in shares]
        return jnp.concatenate(parts).reshape(shape)

    def _launch(self, x: Any, packed: Sequence, other: Any) -> Any:
        batch, first, last = len(x), self._aligned[0], self._aligned[-1]
        plan = tiles.plan_convolution(first, batch, self._form) if self._middle is None else self._block(batch)
        assert plan is not None
        x = _with_channels(x, first.geometry.size, first.inputs)
        addend = []
        if self.residual:
            addend = [_with_channels(other, last.geometry.output, last.outputs), residual_terms(self.residual)]
        outputs = (self._widening.layer if self._widening else self.layers[-1]).outputs
        return launch.launch(plan.kernel(), x, *packed, *addend)[..., :outputs]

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


def _with_channels(image: Any, size: tuple[int, int], channels: int) -> Any:
    return pad_to(image.reshape(len(image), *size, -1), len(image), *size, channels)
