"""Any convolution as one matrix product for each tap. It is for the integer forms that XLA lacks on a GPU."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.geometry import Span
from acl_jax.kernels.taps import tap


def convolve_by_taps(padded: Any, w: Any, spans: Sequence[Span]) -> Any:
    """[N, G, O, *outputs] from padded [N, G, I, *sizes] and w [G, O, I, *kernel], in their type."""
    kernel = tuple(span.kernel for span in spans)

    def step(index: Any, total: Any) -> Any:
        position = jnp.unravel_index(index, kernel)
        shifted = padded
        for axis, (span, offset) in enumerate(zip(spans, position, strict=True), start=3):
            shifted = tap(shifted, span, offset, axis)
        return total + jnp.einsum("ngi...,goi->ngo...", shifted, w[:, :, :, *position])

    shape = (padded.shape[0], *w.shape[:2], *(span.output for span in spans))
    return lax.fori_loop(0, int(np.prod(kernel)), step, jnp.zeros_like(padded, shape=shape))
