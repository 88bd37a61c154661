"""Matrix products with float32 or int32 accumulators.

Integer operands are multiplied as stored, and their zero points are accounted for afterwards, as gemmlowp does:

    sum((x - zx) * (w - zw)) = sum(x * w) - zw * sum(x) - zx * sum(w - zw)

The last term is constant, so it joins the bias. uint8 is moved to int8 first, which is what matrix units take.
"""

from typing import Any

import numpy as np
from jax import lax


def to_signed(stored: Any) -> Any:
    """uint8 values less 128, as int8; other types as they are."""
    return (stored ^ np.uint8(0x80)).view(np.int8) if stored.dtype == np.uint8 else stored


def signed_zero_point(zero_point: Any, dtype: np.dtype) -> Any:
    """The zero point that goes with `to_signed`."""
    return np.asarray(zero_point, np.int32) - np.int32(128 if dtype == np.uint8 else 0)


def matmul(rows: Any, weights: Any, *, weights_zero_point: Any = 0, precision: Any = None) -> Any:
    """rows [M, K] times (weights [K, O] - zero point). With groups, [M, G, K] and [G, K, O] give [M, G*O]."""
    has_zero_point, grouped = np.any(weights_zero_point), weights.ndim == 3
    if has_zero_point:  # A column of ones sums each row in the same pass, several times as fast as a reduction.
        weights = lax.pad(weights, np.int8(1), [(0, 0, 0)] * (weights.ndim - 1) + [(0, 1, 0)])
    accumulator = np.int32 if rows.dtype == np.int8 else rows.dtype
    numbers = (((2,), (1,)), ((1,), (0,))) if grouped else (((1,), (0,)), ((), ()))
    product = lax.dot_general(rows, weights, numbers, precision=precision, preferred_element_type=accumulator)
    if grouped:
        product = product.swapaxes(0, 1)
    if has_zero_point:
        product, row_sums = product[..., :-1], product[..., -1:]
        product -= row_sums * np.reshape(weights_zero_point, product.shape[1:] if np.ndim(weights_zero_point) else ())
    return lax.collapse(product, 1)
