"""What LiteRT's reference kernels make of infinities and NaN, where that is not what JAX does."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.graph.families import ARITHMETIC, WEIGHTED
from acl_jax.graph.kernel import Kernel
from acl_jax.quant.rounding import Rounding

_WITH_AN_ACTIVATION = (*ARITHMETIC, *WEIGHTED, "conv3d", "pool2d")


def saturated(kind: str, kernel: Kernel, rounding: Rounding) -> Kernel:
    """LiteRT clamps the floats of an operator that can have a fused activation, so they are never infinite.

    Networks rely on it: a row that a mask has made all -inf still has a softmax.
    """
    dtype = kernel.outputs[0].dtype
    if not saturates(kind, dtype, rounding):
        return kernel
    limits, is_maximum = np.finfo(dtype), getattr(kernel.layer, "kind", None) == "max"

    def run(x: jax.Array, *others: object) -> jax.Array:
        return jnp.clip(kernel.run(without_nan(x, -np.inf) if is_maximum else x, *others), limits.min, limits.max)

    return replace(kernel, run=run)


def saturates(kind: str, dtype: np.dtype, rounding: Rounding) -> bool:
    return kind in _WITH_AN_ACTIVATION and dtype in (np.float32, np.float16) and rounding.name not in ("acl", "xnnpack")


def without_nan(x: jax.Array, loser: float) -> jax.Array:
    """`x` for a search by comparisons, which NaN never wins."""
    return jnp.where(jnp.isnan(x), loser, x) if jnp.issubdtype(x.dtype, jnp.floating) else x
