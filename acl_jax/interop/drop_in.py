"""`conv_general_dilated`: `lax`'s function, on our kernels."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from acl_jax.core.primitives import rerouted
from acl_jax.ops.routes import OnFastest


def conv_general_dilated(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: str | Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> jax.Array:
    """`jax.lax.conv_general_dilated`, with the same arguments, results and errors, by the fastest method.

    By default lhs is [N, C, ...], rhs is [O, C/feature_group_count, ...] and the result is [N, O, ...]. Depthwise and
    transposed convolutions and their gradients run faster on a CPU, integers run on a GPU, and the rest goes to `lax`.

    >>> x, w = jnp.arange(8.0).reshape(1, 2, 4), jnp.ones((2, 1, 2))
    >>> conv_general_dilated(x, w, (1,), [(1, 0)], feature_group_count=2).tolist()
    [[[0.0, 1.0, 3.0, 5.0], [4.0, 9.0, 11.0, 13.0]]]
    """
    arguments = (
        window_strides, padding, lhs_dilation, rhs_dilation, dimension_numbers, feature_group_count, batch_group_count,
        precision, preferred_element_type, out_sharding,
    )  # fmt: skip
    try:
        key = _hashable(arguments)
        hash(key)
    except TypeError:
        return _convolve(lhs, rhs, arguments)
    return _convolve_jitted(lhs, rhs, key)


def _convolve(lhs: Any, rhs: Any, arguments: tuple[Any, ...]) -> jax.Array:
    return rerouted(lambda lhs, rhs: lax.conv_general_dilated(lhs, rhs, *arguments), OnFastest())(lhs, rhs)


_convolve_jitted = partial(jax.jit, static_argnums=2, inline=True)(_convolve)


def _hashable(value: Any) -> Any:
    """Lists and NumPy arrays as tuples. A float is refused, as it would share a cache entry with an integer."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, float | np.floating):
        raise TypeError(f"{value} is not an integer")
    return tuple(map(_hashable, value)) if type(value) in (tuple, list) else value
