"""Keep XLA's CPU compiler from fusing a loop with its neighbours."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.primitives import by_platform


def unfused(function: Callable[..., Any], *arrays: Any) -> Any:
    """`function(*arrays)` as a loop of its own, over its result's own axes.

    JAX 0.10 drops an `optimization_barrier` before it fuses, but it never fuses into a branch.
    """
    traced_once = jax.jit(function, inline=True)
    always = lax.optimization_barrier(np.True_)
    return lax.cond(always, traced_once, lambda *arrays: jnp.zeros_like(traced_once(*arrays)), *arrays)


def written_out(x: Any) -> Any:
    """`x`, kept from fusing with its readers. On a CPU that costs a copy, which is far cheaper."""
    return by_platform({"cpu": partial(unfused, lambda x: x), "default": lax.optimization_barrier}, x)
