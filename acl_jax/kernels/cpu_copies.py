"""Padding and im2col for 8-bit NHWC images, in the forms that XLA compiles to the fastest loops on a CPU.

They move the same bytes as `pad_image` and `im2col`, which every other platform uses.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry
from acl_jax.core.layout import NHWC
from acl_jax.kernels.unfused import unfused

# An innermost loop over fewer 8-bit values than this is not vectorised, unless it is free of branches.
VECTOR_BYTES = 16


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
    return lax.dynamic_update_slice(border, x, layouts.arrange(NHWC, 0, H=rows.before, W=cols.before))[:, :height]


def im2col_in_one_loop(padded: Any, geometry: Geometry) -> Any:
    """[N, OH*OW, K] for an undilated kernel, each of whose rows is one run of bytes in the image."""
    rows, cols = geometry.spans
    batch, _, _, channels = padded.shape
    pixels, run = rows.output * cols.output, cols.kernel * channels

    def copy(padded: Any) -> Any:
        runs = _windows(lax.collapse(padded, 2), 2, cols.output, run, cols.stride * channels)
        patches = _windows(runs, 1, rows.output, rows.kernel, rows.stride)
        # With the pixels merged, XLA cannot put off the transposition. With the runs apart, it copies whole vectors.
        return layouts.convert(patches, "NHYWX", "NHWYX").reshape(batch, pixels, rows.kernel, run)

    return unfused(copy, padded).reshape(batch, pixels, rows.kernel * run)


def _windows(x: Any, axis: int, count: int, size: int, step: int) -> Any:
    """Replace an axis by [count, size] windows that start `step` apart, with nothing but changes of index.

    Repeat the axis, and cut the result into lines that are `step` longer: each line then starts `step` further on.
    The repeats never exist in memory.
    """
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    repeats = -(-count * (length + step) // length)
    repeated = jnp.broadcast_to(jnp.expand_dims(x, axis), (*before, repeats, length, *after))
    lines = lax.slice_in_dim(lax.collapse(repeated, axis, axis + 2), 0, count * (length + step), axis=axis)
    return lax.slice_in_dim(lines.reshape(*before, count, length + step, *after), 0, size, axis=axis + 1)
