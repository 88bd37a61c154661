"""Exact 3x3 convolution of 8-bit images by Winograd's F(2x2, 3x3): 16 multiplications for 4 outputs, not 36.

The transformed operands need more than 8 bits, so they are multiplied in float32. Its sums of whole numbers are exact,
in any order, while they stay within 2**24. The weights are cut into runs of channels for which they must.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry
from acl_jax.core.layout import NHWC
from acl_jax.kernels.phases import interleave
from acl_jax.kernels.taps import pad_image, taps
from acl_jax.kernels.tiles import tiling

_BLOCK = (2, 2)
_LARGEST_INPUT = 4 * 128  # A transformed input is four int8 values, added or subtracted.
_MOST_WEIGHT = 2**24 // _LARGEST_INPUT  # In the magnitudes that one float32 sum may hold.

Grid = Sequence[Sequence[Any]]


def count_blocks(geometry: Geometry) -> int:
    return math.prod(tiling(geometry, _BLOCK).output)


def transform_weights(weights: NDArray[np.int32]) -> Grid:
    """For each place in a 4x4 tile, matrices [run, O] that together cover the channels of `weights` [3, 3, C, O]."""
    return [[_exact_runs(matrix) for matrix in row] for row in _on_both_axes(_weights_transform, list(weights))]


def convolve(x: Any, transformed: Grid, geometry: Geometry, fill: Any) -> Any:
    """The int32 accumulators [N, OH, OW, O] of an int8 image [N, H, W, C], padded with `fill`."""
    path = tiling(geometry, _BLOCK)
    padded, (rows, cols) = pad_image(x, path, NHWC, fill), path.spans
    lines = taps(padded, rows, layouts.axis(NHWC, "H"))
    tiles = [[pixels.astype(np.int32) for pixels in taps(line, cols, layouts.axis(NHWC, "W"))] for line in lines]
    # Sixteen products of their own are faster than one batched product, whose operand would be copied together.
    products = [
        list(map(_product, inputs, weights))
        for inputs, weights in zip(_on_both_axes(_input_transform, tiles), transformed, strict=True)
    ]
    outputs = [pixels for row in _on_both_axes(_output_transform, products) for pixels in row]
    return interleave(lax.optimization_barrier(outputs), _BLOCK, geometry.output, NHWC)


def _weights_transform(g: Sequence[Any]) -> list[Any]:
    """The middle two are doubled, to stay whole. `_output_transform` halves them again."""
    return [g[0], g[0] + g[1] + g[2], g[0] - g[1] + g[2], g[2]]


def _input_transform(d: Sequence[Any]) -> list[Any]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]


def _output_transform(m: Sequence[Any]) -> list[Any]:
    return [m[0] + ((m[1] + m[2]) >> 1), ((m[1] - m[2]) >> 1) - m[3]]


def _on_both_axes(transform: Callable[[Sequence[Any]], list[Any]], grid: Grid) -> Grid:
    for _ in range(2):
        grid = list(zip(*map(transform, grid), strict=True))
    return grid


def _exact_runs(matrix: NDArray[np.int32]) -> list[NDArray[np.float32]]:
    if np.abs(matrix).sum(axis=0).max() <= _MOST_WEIGHT:
        return [matrix.astype(np.float32)]
    return [run for half in np.array_split(matrix, 2) for run in _exact_runs(half)]


def _product(image: Any, runs: Sequence[Any]) -> Any:
    parts = jnp.split(image.astype(np.float32), np.cumsum([len(run) for run in runs[:-1]], dtype=int), axis=-1)
    sums = (
        jnp.matmul(lax.collapse(part, 0, -1), run, precision="highest") for part, run in zip(parts, runs, strict=True)
    )
    return reduce(add, (total.astype(np.int32) for total in sums)).reshape(*image.shape[:-1], runs[0].shape[1])
