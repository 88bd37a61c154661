"""Images to matrices and back, so that a convolution becomes one matrix product."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.errors import Pair
from acl_jax.core.geometry import Geometry
from acl_jax.core.layout import NCHW, NHWC
from acl_jax.kernels.taps import pad_image, taps


def column_order(layout: str) -> str:
    """The axes of the weights along a row of the matrix: the image's own order, as in ACL."""
    return layout.replace("N", "").replace("C", "I")


def im2col(x: Any, geometry: Geometry, layout: str, fill: Any = 0) -> Any:
    """[N, OH*OW, K]: a row for each output pixel, holding what its kernel covers. Outside taps hold `fill`."""
    return (_from_pixels if layout == NHWC else _from_planes)(x, geometry, fill)


def _from_pixels(x: Any, geometry: Geometry, fill: Any) -> Any:
    rows, cols = geometry.spans
    # Columns first and then rows takes KH + KW slices, not KH * KW, and the later ones copy longer runs.
    patches = jnp.concatenate(taps(pad_image(x, geometry, NHWC, fill), cols, layouts.axis(NHWC, "W")), axis=-1)
    patches = jnp.concatenate(taps(patches, rows, layouts.axis(NHWC, "H")), axis=-1)
    return lax.collapse(patches, 1, 3)


def _from_planes(x: Any, geometry: Geometry, fill: Any) -> Any:
    """Shifted copies of each plane are the matrix's columns, so one transposition finishes it."""
    rows, cols = geometry.spans
    planes = jnp.stack(taps(pad_image(x, geometry, NCHW, fill), cols, axis=-1), axis=-3)
    planes = jnp.stack(taps(planes, rows, axis=-2), axis=-4)
    columns = lax.collapse(lax.collapse(planes, -2), 1, -1)
    return lax.optimization_barrier(columns).swapaxes(1, 2)


def col2im(columns: Any, size: Pair, layout: str) -> Any:
    """An image of this (height, width) from [N, OH*OW, O]."""
    batch, _, channels = columns.shape
    return layouts.convert(columns.reshape(batch, *size, channels), NHWC, layout)
