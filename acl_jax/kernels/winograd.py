"""Winograd convolution: for each tile, Y = At [(G g Gt) * (Bt d B)] A, with `*` summed over the input channels.

A block of m outputs of an r-tap kernel takes m + r - 1 multiplications an axis, not m * r.
"""

from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial.polynomial import polyfromroots, polyval
from numpy.typing import NDArray

from acl_jax.core.errors import Pair
from acl_jax.core.geometry import Geometry
from acl_jax.kernels.tiles import input_tiles, join_blocks

# For each tile size. Points near 1 lose fewer bits: on tiles of 6, these have half the error of the usual 1 and 2.
_POINTS = {1: (), 4: (0, 1, -1), 6: (0, 0.625, -0.625, 1.5, -1.5), 8: (0, 1, -1, 2, -2, 0.5, -0.5)}


class Transforms(NamedTuple):
    """The three matrices for one axis, with n = m + r - 1."""

    output: NDArray[np.float64]  # At, [m, n].
    weights: NDArray[np.float64]  # G, [n, r].
    input: NDArray[np.float64]  # Bt, [n, n].


@cache
def transforms(outputs: int, taps: int) -> Transforms:
    """Toom-Cook: evaluate at n - 1 points and at infinity, multiply, and interpolate."""
    size = outputs + taps - 1
    points = np.array(_POINTS[size], np.float64)

    def evaluation(terms: int) -> NDArray[np.float64]:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    weights, data = evaluation(taps), np.zeros((size, size))
    for index, point in enumerate(points):
        zero_at_the_others = polyfromroots(np.delete(points, index))
        weights[index] /= polyval(point, zero_at_the_others)
        data[index, :-1] = zero_at_the_others
    data[-1] = polyfromroots(points)
    return Transforms(evaluation(outputs).T, weights, data)


def transform_weights(weights: Any, block: Pair) -> Any:
    """G g Gt: [tile height, tile width, C, O] from [KH, KW, C, O]."""
    rows, cols = map(transforms, block, weights.shape[:2])
    return _transform("ah,bw,hwio->abio", rows.weights, cols.weights, weights)


def winograd(x: Any, transformed_weights: Any, geometry: Geometry, block: Pair, precision: Any = None) -> Any:
    """Convolve an NHWC image at stride 1, a `block` of outputs at a time."""
    rows, cols = map(transforms, block, geometry.kernel)
    tiles = _transform("ah,bw,nthwi->abnti", rows.input, cols.input, input_tiles(x, geometry, block))
    # The output transform magnifies rounding errors, so a GPU's shortened floats are used only on request.
    precision = lax.Precision.HIGHEST if precision is None else precision
    products = jnp.einsum("abnti,abio->abnto", tiles, transformed_weights, precision=precision)
    return join_blocks(_transform("ha,wb,abnto->nthwo", rows.output, cols.output, products), geometry)


def _transform(subscripts: str, rows: NDArray[np.float64], cols: NDArray[np.float64], values: Any) -> Any:
    matrices = rows.astype(values.dtype), cols.astype(values.dtype)
    return jnp.einsum(subscripts, *matrices, values, precision=lax.Precision.HIGHEST)
