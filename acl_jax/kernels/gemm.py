"""Matrix products with float32 or int32 accumulators.

Integer operands are multiplied as stored, and their zero points are accounted for afterwards, as gemmlowp does:

    sum((x - zx) * (w - zw)) = sum(x * w) - zw * sum(x) - zx * sum(w - zw)

The last term is constant, so it joins the bias. uint8 is moved to int8 first, which is what matrix units take.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.primitives import by_platform

_LARGE_MATRIX = 2**19


def to_signed(stored: Any) -> Any:
    """uint8 values less 128, as int8; other types as they are."""
    return (stored ^ np.uint8(0x80)).view(np.int8) if stored.dtype == np.uint8 else stored


def pack_matrix(weights: Any, zero_point: Any) -> Any:
    """Weights [K, O], or [G, K, O] with groups, as `matmul` takes them. NumPy arrays are packed on the host."""
    if weights.dtype != np.int8:
        return weights
    xp = weights.__array_namespace__()
    others = [(0, 0)] * (weights.ndim - 2)
    if np.any(zero_point):  # A column of ones sums each row in the same pass, several times as fast as a reduction.
        weights = xp.pad(weights, [*others, (0, 0), (0, 1)], constant_values=1)
    # Integer kernels multiply neighbouring pairs along K, so they want it even and innermost.
    packed = xp.pad(weights, [*others, (0, weights.shape[-2] % 2), (0, 0)]).swapaxes(-1, -2)
    # Flattening carries the transposition out. XLA would leave it to the product, and then widen both operands.
    flat = packed.reshape(-1)
    return (flat if xp is np else lax.optimization_barrier(flat)).reshape(packed.shape)


def matmul(rows: Any, packed: Any, *, weights_zero_point: Any = 0, precision: Any = None) -> Any:
    """rows [M, K] times the weights less their zero point, giving [M, O]. With groups, [M, G, K] gives [M, G*O]."""
    is_integer, grouped = rows.dtype == np.int8, packed.ndim == 3
    depth_axis = packed.ndim - (1 if is_integer else 2)
    if packed.shape[depth_axis] > rows.shape[-1]:
        rows = lax.pad(rows, np.int8(0), [*[(0, 0, 0)] * (rows.ndim - 1), (0, 1, 0)])
    numbers = (((rows.ndim - 1,), (depth_axis,)), ((1,), (0,)) if grouped else ((), ()))
    if is_integer:
        dot = partial(lax.dot_general, dimension_numbers=numbers, preferred_element_type=np.int32)
        product = by_platform(
            {"cuda": partial(_aligned, dot), "cpu": partial(_with_two_rows, dot), "default": dot}, rows, packed
        )
    else:
        product = lax.dot_general(rows, packed, numbers, precision=precision, preferred_element_type=rows.dtype)
    if grouped:
        product = product.swapaxes(0, 1)
    if np.any(weights_zero_point):
        product, row_sums = product[..., :-1], product[..., -1:]
        product -= row_sums * np.reshape(weights_zero_point, product.shape[1:] if np.ndim(weights_zero_point) else ())
    return lax.collapse(product, 1)


def _with_two_rows(dot: Callable[[Any, Any], Any], rows: Any, packed: Any) -> Any:
    """For a single row, XLA's CPU compiler would make an int32 copy of the weights."""
    if rows.shape[:-1] != (1,) or packed.size < _LARGE_MATRIX:
        return dot(rows, packed)
    return dot(lax.optimization_barrier(jnp.tile(rows, (2, 1))), packed)[:1]


def _aligned(dot: Callable[[Any, Any], Any], rows: Any, packed: Any) -> Any:
    """On a GPU, XLA's int8 product gives wrong sums for some depths, and aborts on some operands fused into it."""

    def padded(matrix: Any, axes: int) -> Any:
        widths = [(0, -size % 32, 0) for size in matrix.shape[-axes:]]
        return lax.pad(matrix, np.int8(0), [(0, 0, 0)] * (matrix.ndim - axes) + widths)

    return dot(*lax.optimization_barrier((padded(rows, 1), padded(packed, 2))))[..., : packed.shape[-2]]
