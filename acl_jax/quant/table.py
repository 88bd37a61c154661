"""Any function of one 8-bit or 16-bit value is a table, built on the host where rounding is predictable."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray


def tabulate(function: Callable[[np.ndarray], Any], dtype: np.dtype) -> np.ndarray:
    """A function of one stored value at each of them, from the least."""
    limits = np.iinfo(dtype)
    with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
        return np.asarray(function(np.arange(limits.min, limits.max + 1).astype(dtype)))


def apply_table(function: Callable[[NDArray[Any]], Any], x: Any) -> Any:
    """`function(x)` for an `x` of 8 or 16 bits, where `function` takes and returns NumPy arrays."""
    return look_up(tabulate(function, x.dtype), x.astype(np.int32) - np.iinfo(x.dtype).min)


def look_up(table: Any, index: Any) -> Any:
    """`table[index]` for indices within a 1-D table, sharded as `index` is."""
    if isinstance(index, np.ndarray):
        return np.asarray(table)[index]
    sharding = jax.typeof(index).sharding
    out_sharding = sharding if any(sharding.spec) else None
    return (
        jnp.asarray(table)
        .at[index]
        .get(mode="promise_in_bounds", wrap_negative_indices=False, out_sharding=out_sharding)
    )
