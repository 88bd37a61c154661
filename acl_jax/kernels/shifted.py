"""Depthwise convolution as a sum of shifted, strided slices, which XLA fuses into one vectorised loop."""

import math
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import jax.numpy as jnp
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.errors import Pair
from acl_jax.core.geometry import NO_PADDING, Geometry
from acl_jax.kernels.taps import pad_image, tap

# Compile time grows with the slices in a fusion, so larger kernels loop over blocks of taps.
_MOST_UNROLLED_TAPS = 128
# XLA copies a block out before it is read only if 16 taps or more read it. Otherwise the loop is not vectorised.
_BLOCK_TAPS = range(16, 33)
# Short sums run side by side, where one long sum would wait for each of its additions.
_TAPS_IN_A_SUM = 7


def depthwise_shifted(x: Any, weights: Any, geometry: Geometry, layout: str, fill: Any = 0) -> Any:
    """Accumulators, in the type of `weights` [KH, KW, C*M]. Output channel c*M + m reads input channel c."""
    return sum_taps(spread_image(x, geometry, layout, weights.shape[-1], fill), weights, geometry, layout)


def spread_image(x: Any, geometry: Geometry, layout: str, channels: int, fill: Any = 0) -> Any:
    """The padded image, with each channel repeated until there are `channels`."""
    padded, axis = pad_image(x, geometry, layout, fill), layouts.axis(layout, "C")
    if padded.shape[axis] == channels:
        return padded
    before, after = padded.shape[: axis + 1], padded.shape[axis + 1 :]
    repeated = jnp.broadcast_to(jnp.expand_dims(padded, axis + 1), (*before, channels // padded.shape[axis], *after))
    return repeated.reshape(*before[:-1], channels, *after)


def sum_channels(total: Any, channels: int, layout: str) -> Any:
    """Add up each run of neighbouring channels, so that `channels` are left."""
    axis = layouts.axis(layout, "C")
    if total.shape[axis] == channels:
        return total
    by_group = total.reshape(*total.shape[:axis], channels, total.shape[axis] // channels, *total.shape[axis + 1 :])
    return by_group.sum(axis + 1, dtype=total.dtype)


def sum_taps(padded: Any, weights: Any, geometry: Geometry, layout: str, unrolled: int = _MOST_UNROLLED_TAPS) -> Any:
    """Each tap's slice of a spread image times its weights, summed. In NHWC, weights may be [N, KH, KW, C]."""
    if math.prod(geometry.kernel) <= unrolled:
        return _unrolled(padded, weights, geometry, layout)
    block = _block(geometry.kernel)
    for index, (taps, step) in enumerate(zip(geometry.kernel, block, strict=True)):
        if taps % step:  # The taps that fill no block are summed apart.
            parts = ((0, taps - taps % step), (taps - taps % step, taps % step))
            pieces = (_part(padded, weights, geometry, layout, index, *part) for part in parts)
            return reduce(add, (sum_taps(*piece, layout, unrolled) for piece in pieces))
    return _looped(padded, weights, geometry, layout, block)


def _unrolled(padded: Any, weights: Any, geometry: Geometry, layout: str) -> Any:
    rows, cols = geometry.spans
    row_axis, col_axis = (layouts.axis(layout, letter) for letter in "HW")

    def term(row: int, col: int) -> Any:
        shifted = tap(tap(padded, rows, row, row_axis), cols, col, col_axis).astype(weights.dtype)
        if weights.ndim == 4:
            return shifted * weights[:, row : row + 1, col : col + 1]
        return shifted * layouts.per_channel(weights[row, col], layout)

    terms = [term(row, col) for row, col in geometry.taps()]
    return reduce(add, (reduce(add, terms[i : i + _TAPS_IN_A_SUM]) for i in range(0, len(terms), _TAPS_IN_A_SUM)))


def _block(kernel: Pair) -> Pair:
    """The taps for one step of the loop: long runs of a row, that divide the kernel if they can."""

    def choose(taps: int, options: range) -> int:
        return min(taps, next((size for size in reversed(options) if taps % size == 0), options[-1]))

    width = choose(kernel[1], _BLOCK_TAPS)
    least = -(-_BLOCK_TAPS[0] // width)
    return choose(kernel[0], range(least, max(least, _BLOCK_TAPS[-1] // width) + 1)), width


def _part(
    padded: Any, weights: Any, geometry: Geometry, layout: str, index: int, first: Any, count: int
) -> tuple[Any, Any, Geometry]:
    """The convolution with only `count` rows (index 0) or columns (1) of taps. `first` may be traced."""
    span = geometry.spans[index]
    if count == span.kernel:
        return padded, weights, geometry
    length = (span.output - 1) * span.stride + (count - 1) * span.dilation + 1
    padded = lax.dynamic_slice_in_dim(padded, first * span.dilation, length, layouts.axis(layout, "HW"[index]))
    weights = lax.dynamic_slice_in_dim(weights, first, count, weights.ndim - 3 + index)
    size, kernel = [other.padded for other in geometry.spans], list(geometry.kernel)
    size[index], kernel[index] = length, count
    return (
        padded,
        weights,
        replace(geometry, size=(size[0], size[1]), kernel=(kernel[0], kernel[1]), padding=NO_PADDING),
    )


def _looped(padded: Any, weights: Any, geometry: Geometry, layout: str, block: Pair) -> Any:
    down, across = (taps // step for taps, step in zip(geometry.kernel, block, strict=True))

    def step(index: Any, total: Any) -> Any:
        row, col = divmod(index, across)
        band = _part(padded, weights, geometry, layout, 0, row * block[0], block[0])
        return total + _unrolled(*_part(*band, layout, 1, col * block[1], block[1]), layout)

    batch, _, _, channels = layouts.convert_shape(padded.shape, layout, "NHWC")
    shape = layouts.convert_shape((batch, *geometry.output, channels), "NHWC", layout)
    # Built from the operands, so that under `shard_map` it varies over the same devices as the sum does.
    origin = padded[layouts.arrange(layout, slice(1), N=slice(None), C=slice(None))]
    zeros = jnp.broadcast_to(jnp.zeros_like(origin, weights.dtype), shape) + jnp.zeros_like(weights, shape=())
    return lax.fori_loop(0, down * across, step, zeros)
