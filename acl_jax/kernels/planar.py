"""1x1 convolution of channels-first images as one matrix product for each sample, so that nothing is transposed."""

from typing import Any

import jax.numpy as jnp
from jax import lax

_LEAST_PIXELS = 256


def is_worthwhile(pixels: int, inputs: int, outputs: int) -> bool:
    """Each sample has its own matrix of weights, which must be no larger than its image."""
    return pixels >= max(_LEAST_PIXELS, min(inputs, outputs))


def pointwise(x: Any, w: Any, precision: Any) -> Any:
    """[N, O, pixels] from x [N, C, ...] and w [O, C, ...]."""
    # Without the barrier XLA may undo the broadcast, and transpose the images after all.
    weights = lax.optimization_barrier(jnp.broadcast_to(lax.collapse(w, 1), (x.shape[0], *w.shape[:2])))
    return jnp.einsum("noc,ncp->nop", weights, lax.collapse(x, 2), precision=precision)


def pointwise_weights_gradient(x: Any, cotangent: Any, precision: Any) -> Any:
    """[C, O] from x [N, C, ...] and the cotangent [N, O, ...]."""
    return jnp.einsum("ncp,nop->nco", lax.collapse(x, 2), lax.collapse(cotangent, 2), precision=precision).sum(0)
