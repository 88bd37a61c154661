"""`vmap` for generated code, which takes a batch already."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

# From inputs and weights to outputs. The first axis of the inputs and the outputs counts samples.
BatchFunction: TypeAlias = Callable[[list[jax.Array], list[jax.Array]], list[jax.Array]]


def over_samples(function: BatchFunction) -> BatchFunction:
    """Mapped inputs become one larger batch, and mapped weights a loop."""
    call = jax.custom_batching.custom_vmap(function)

    @call.def_vmap
    def mapped(size: int, batched: list, inputs: list, weights: list) -> tuple[list[jax.Array], list[bool]]:
        inputs_vary, weights_vary = batched
        inputs = [x if varies else lax.broadcast(x, [size]) for x, varies in zip(inputs, inputs_vary, strict=True)]

        def one(index: jax.Array) -> list[jax.Array]:
            own = [w[index] if varies else w for w, varies in zip(weights, weights_vary, strict=True)]
            return call([x[index] for x in inputs], own)

        if any(weights_vary):
            results = lax.map(one, jnp.arange(size))
        else:
            joined = call([lax.collapse(x, 0, 2) for x in inputs], weights)
            results = [y.reshape(*inputs[0].shape[:2], *y.shape[1:]) for y in joined]
        return results, [True] * len(results)

    return call
