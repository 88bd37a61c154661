"""Keep XLA's CPU compiler from fusing a loop with its neighbours."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def unfused(function: Callable[..., Any], *arrays: Any) -> Any:
    """`function(*arrays)` as a loop of its own, over its result's own axes.

    JAX 0.10 drops an `optimization_barrier` before it fuses, but it never fuses into a branch.
    """
    traced_once = jax.jit(function, inline=True)
    always = lax.optimization_barrier(np.True_)
    return lax.cond(always, traced_once, lambda *arrays: jnp.zeros_like(traced_once(*arrays)), *arrays)
