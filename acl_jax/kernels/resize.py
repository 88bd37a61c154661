"""Resizing, bit for bit as LiteRT does it. Coordinates and weights are worked out on the host."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.errors import Pair
from acl_jax.core.primitives import wide
from acl_jax.core.quantization import round_half_away
from acl_jax.kernels.rescale import separately_rounded
from acl_jax.quant.fixed_point import rounding_shift

_FIXED_POINT_BITS = 10
_XNNPACK_BITS = 11

_Neighbours = list[tuple[np.ndarray, np.ndarray]]  # (indices, weights) of the pixel before and the pixel after.


class Sampling(NamedTuple):
    """Where the output's pixels fall on the input."""

    align_corners: bool
    half_pixel_centers: bool

    def ratio(self, size: int, new_size: int) -> tuple[int, int]:
        """Input pixels to an output pixel, as a fraction."""
        return (size - 1, new_size - 1) if self.align_corners and new_size > 1 else (size, new_size)

    def step(self, size: int, new_size: int) -> np.float32:
        inputs, outputs = self.ratio(size, new_size)
        return np.float32(inputs) / np.float32(outputs)


def resize_nearest(x: jax.Array, size: Pair, sampling: Sampling, layout: str) -> jax.Array:
    for letter, new_size in zip("HW", size, strict=True):
        axis = layouts.axis(layout, letter)
        x = _take(x, nearest_indices(x.shape[axis], new_size, sampling), axis)
    return x


def nearest_indices(size: int, new_size: int, sampling: Sampling) -> np.ndarray:
    centres = np.arange(new_size, dtype=np.float32) + np.float32(0.5 * sampling.half_pixel_centers)
    positions = centres * sampling.step(size, new_size)
    return round_half_away(positions) if sampling.align_corners else np.floor(positions)


def bilinear_neighbours(dtype: np.dtype) -> Callable[[int, int, Sampling], _Neighbours]:
    return _fixed_point_neighbours if dtype.kind == "i" else _float_neighbours


def resize_bilinear(x: jax.Array, size: Pair, sampling: Sampling, layout: str) -> jax.Array:
    """int8 and int16 interpolate in fixed point; uint8 and floats in float32."""
    if x.dtype == np.int16:

        def neighbours(*sizes: Any) -> _Neighbours:
            return [(indices, weights.astype(np.int64)) for indices, weights in _fixed_point_neighbours(*sizes)]

        def blend(image: jax.Array) -> jax.Array:
            total = _blend(image, size, sampling, layout, neighbours)
            return rounding_shift(total, 2 * _FIXED_POINT_BITS).astype(np.int16)

        return wide(blend)(jnp.asarray(x))
    in_fixed_point = x.dtype == np.int8
    total = _blend(x, size, sampling, layout, bilinear_neighbours(x.dtype))
    if in_fixed_point:
        return jnp.asarray(rounding_shift(total, 2 * _FIXED_POINT_BITS), x.dtype)
    return (total + 0.5 if x.dtype == np.uint8 else total).astype(x.dtype)


def resize_bilinear_as_xnnpack(x: jax.Array, size: Pair, sampling: Sampling, layout: str) -> jax.Array:
    """For both 8-bit types. Ties go up."""
    total, bits = _blend(x, size, sampling, layout, _xnnpack_neighbours), 2 * _XNNPACK_BITS
    return ((total + (1 << (bits - 1))) >> bits).astype(x.dtype)


def _blend(
    x: jax.Array, size: Pair, sampling: Sampling, layout: str, neighbours: Callable[[int, int, Sampling], _Neighbours]
) -> jax.Array:
    """The weighted sum of the four pixels around each place, in the weights' type."""
    row_axis, col_axis = layouts.axis(layout, "H"), layouts.axis(layout, "W")
    rows, cols = neighbours(x.shape[row_axis], size[0], sampling), neighbours(x.shape[col_axis], size[1], sampling)

    total: jax.Array | np.ndarray | int = 0
    for col, col_weight in cols:
        for row, row_weight in rows:
            corner = _take(_take(x, col, col_axis), row, row_axis).astype(row_weight.dtype)
            weighted = separately_rounded(corner * row_weight.reshape(layouts.arrange(layout, 1, H=-1)))
            total += separately_rounded(weighted * col_weight.reshape(layouts.arrange(layout, 1, W=-1)))
    return jnp.asarray(total)


def _float_neighbours(size: int, new_size: int, sampling: Sampling) -> _Neighbours:
    half = np.float32(0.5 * sampling.half_pixel_centers)
    positions = (np.arange(new_size, dtype=np.float32) + half) * sampling.step(size, new_size) - half
    before = np.maximum(np.floor(positions), 0)
    return [(before, 1 - (positions - before)), (np.ceil(positions), positions - before)]


def _fixed_point_neighbours(size: int, new_size: int, sampling: Sampling) -> _Neighbours:
    one = 1 << _FIXED_POINT_BITS
    inputs, outputs = sampling.ratio(size, new_size)
    step = (one * inputs + outputs // 2) // outputs
    positions = np.arange(new_size, dtype=np.int32) * step + (
        step // 2 - one // 2 if sampling.half_pixel_centers else 0
    )
    before = np.maximum(positions // one, 0)
    return [(before, one - (positions - before * one)), (-(-positions // one), positions - before * one)]


def _xnnpack_neighbours(size: int, new_size: int, sampling: Sampling) -> _Neighbours:
    step = sampling.step(size, new_size)
    positions = np.arange(new_size, dtype=np.float32) * step
    if sampling.half_pixel_centers:
        positions = (positions + (step / 2 - 0.5)).clip(0, size - 1)
    before = np.floor(positions)
    weights = np.rint((positions - before) * 2**_XNNPACK_BITS).astype(np.int32)
    return [(before, 2**_XNNPACK_BITS - weights), (before + 1, weights)]


def _take(x: jax.Array, indices: np.ndarray, axis: int) -> jax.Array:
    return jnp.take(x, indices.astype(np.int32), axis, mode="clip")
