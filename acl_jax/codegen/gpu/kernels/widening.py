"""Convolutions of images with 1, 2 or 3 channels, whose pixels are not aligned for any wide load.

A row of such an image is read as a row of aligned words instead. A few adjacent outputs together then move along it by
whole words, so they are computed as one pixel with more channels, each with its own shifted copy of the weights.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from acl_jax.codegen.gpu.kernels.layer import Array, Layer, array_module, ceil_div, dilate


@dataclass(frozen=True, eq=False)
class Widening:
    narrow: Layer
    pixels: int  # Outputs that become one.

    @classmethod
    def of(cls, layer: Layer) -> Self | None:
        """None if the layer needs no widening, or its width allows none."""
        columns = layer.geometry.spans[1]
        if layer.is_depthwise or layer.inputs >= 4 or columns.size * layer.inputs % 4:
            return None
        pixels = 4 // math.gcd(4, columns.stride * layer.inputs)
        return None if columns.output % pixels else cls(layer, pixels)

    @cached_property
    def layer(self) -> Layer:
        narrow, (rows, columns) = self.narrow, self.narrow.geometry.spans
        stride = self.pixels * columns.stride * narrow.inputs
        unit = math.gcd(16, columns.size * narrow.inputs, stride)
        size, before = columns.size * narrow.inputs // unit, ceil_div(columns.before * narrow.inputs, unit)
        reach = (self.pixels - 1) * columns.stride + columns.reach - columns.before
        kernel = before + ceil_div(reach * narrow.inputs, unit)
        after = max(0, (columns.output // self.pixels - 1) * stride // unit + kernel - before - size)
        geometry = replace(
            narrow.geometry,
            size=(rows.size, size),
            kernel=(rows.kernel, kernel),
            stride=(rows.stride, stride // unit),
            dilation=(rows.dilation, 1),
            padding=((rows.before, rows.after), (before, after)),
        )
        stage = narrow.stage
        if stage and stage.ratio.size > 1:
            stage = replace(stage, ratio=np.tile(stage.ratio.reshape(-1), self.pixels))
        return replace(narrow, geometry=geometry, inputs=unit, outputs=self.pixels * narrow.outputs, stage=stage)

    def parameters(self, w: Array, bias: Array | None) -> tuple[Array, Array | None]:
        """The HWIO weights and the bias of the wide layer."""
        xp, inputs = array_module(w), self.narrow.inputs
        narrow, wide = self.narrow.geometry.spans[1], self.layer.geometry.spans[1]
        rows = dilate(w.transpose(0, 2, 3, 1), narrow.dilation).transpose(0, 3, 1, 2).reshape(len(w), -1, w.shape[3])
        spare = wide.kernel * self.layer.inputs - rows.shape[1]
        first = wide.before * self.layer.inputs - narrow.before * inputs
        starts = [first + pixel * narrow.stride * inputs for pixel in range(self.pixels)]
        copies = xp.concatenate([xp.pad(rows, ((0, 0), (start, spare - start), (0, 0))) for start in starts], axis=2)
        weights = copies.reshape(len(w), wide.kernel, self.layer.inputs, self.layer.outputs)
        return weights, None if bias is None else array_module(bias).tile(bias, self.pixels)
