"""Padding and im2col for 8-bit NHWC images, in the forms that XLA compiles to the fastest loops on a CPU.

They move the same bytes as `pad_image` and `im2col`, which every other platform uses.
"""

import math
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry
from acl_jax.core.host import has_only_avx2
from acl_jax.core.layout import NHWC
from acl_jax.kernels.unfused import unfused, written_out

# An innermost loop over fewer 8-bit values than this is not vectorised, unless it is free of branches.
VECTOR_BYTES = 16
_LONGEST_UNROLLED_RUN = 48


def pad_into_buffer(x: Any, geometry: Geometry, fill: Any) -> Any:
    """The padded image, as a buffer that XLA has to write out.

    XLA would fuse a `pad`, and whatever made x, into each tap that reads it. An update in place ends the fusion, and
    its loop has no branch for the border.
    """
    rows, cols = geometry.spans
    batch, _, _, channels = x.shape
    height, width = (span.before + span.size + max(0, span.overhang) for span in (rows, cols))
    # The barrier and the spare row keep the simplifier from turning the update into a `pad`, or into nothing.
    shape = (batch, max(height, rows.size + 1), width, channels)
    pixel = jnp.full_like(x[:, :1, :1], np.asarray(fill, x.dtype))  # It has the sharding of x's batch.
    border = lax.optimization_barrier(jnp.broadcast_to(pixel, shape))
    x += jnp.zeros_like(pixel)  # Under an Explicit mesh, an x from outside it joins the border's.
    return lax.dynamic_update_slice(border, x, layouts.arrange(NHWC, 0, H=rows.before, W=cols.before))[:, :height]


def im2col_by_windows(padded: Any, geometry: Geometry) -> Any:
    """[N, OH*OW, K] for an undilated kernel, each of whose rows is one run of bytes in the image."""
    batch, _, _, channels = padded.shape
    run = geometry.kernel[1] * channels
    shape = (batch, math.prod(geometry.output), geometry.kernel[0] * run)
    if run <= _LONGEST_UNROLLED_RUN and has_only_avx2():
        # As one loop over whole rows of the matrix, this unrolls to a few moves. With AVX-512 it gathers single bytes.
        return _windows(written_out(padded), geometry, by_pixel=False).reshape(shape)
    by_pixel = run % (2 * VECTOR_BYTES) != 0 and channels % 8 == 0  # Or each run would end in a loop over bytes.
    return unfused(partial(_windows, geometry=geometry, by_pixel=by_pixel), padded).reshape(shape)


def _windows(padded: Any, geometry: Geometry, *, by_pixel: bool) -> Any:
    """[N, OH*OW, KH, KW*C], or with `by_pixel` [N, OH*OW, KH, KW, C]."""
    rows, cols = geometry.spans
    image, width = (padded, 1) if by_pixel else (lax.collapse(padded, 2), padded.shape[-1])
    tops, lefts = (jnp.arange(span.output, dtype=np.int32) * span.stride for span in (rows, cols))
    corners = jnp.stack(jnp.broadcast_arrays(tops[:, None], lefts * width), axis=-1).reshape(-1, 2)
    corners += jnp.zeros_like(padded[:, :1, :1, 0], np.int32)  # For each sample, with the sharding of the batch.
    window = (int(image.shape[0] != 0), rows.kernel, cols.kernel * width, *image.shape[3:])
    axes = lax.GatherDimensionNumbers(
        offset_dims=tuple(range(2, image.ndim + 1)),
        collapsed_slice_dims=(),
        start_index_map=(1, 2),
        operand_batching_dims=(0,),
        start_indices_batching_dims=(0,),
    )
    return lax.gather(image, corners, axes, window, mode="promise_in_bounds")
