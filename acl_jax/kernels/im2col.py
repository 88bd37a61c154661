"""Images to matrices and back, so that a convolution becomes one matrix product."""

from functools import partial
from typing import Any

import jax.numpy as jnp

from acl_jax.core import layout as layouts
from acl_jax.core.arguments import Pair
from acl_jax.core.geometry import Geometry
from acl_jax.core.layout import NHWC
from acl_jax.core.primitives import by_platform
from acl_jax.kernels.cpu_copies import VECTOR_BYTES, im2col_in_one_loop
from acl_jax.kernels.taps import pad_image, taps


def column_order(layout: str) -> str:
    """The axes of the weights along a row of the matrix: the image's own order, as in ACL."""
    return layout.replace("N", "").replace("C", "I")


def im2col(x: Any, geometry: Geometry, layout: str, fill: Any = 0) -> Any:
    """[N, OH*OW, K]: a row for each output pixel, holding what its kernel covers. Outside taps hold `fill`."""
    from_slices = partial(_from_slices, geometry=geometry, layout=layout, fill=fill)
    has_runs = layout == NHWC and geometry.dilation == (1, 1) and geometry.kernel[1] * x.shape[-1] >= VECTOR_BYTES
    if x.dtype.itemsize == 1 and has_runs:
        forms = {"cpu": lambda x: im2col_in_one_loop(pad_image(x, geometry, NHWC, fill), geometry)}
        return by_platform(forms | {"default": from_slices}, x)
    return from_slices(x)


def _from_slices(x: Any, geometry: Geometry, layout: str, fill: Any) -> Any:
    rows, cols = geometry.spans
    patches = pad_image(layouts.convert(x, layout, NHWC), geometry, NHWC, fill)
    # Columns first and then rows takes KH + KW slices, not KH * KW, and the later ones copy longer runs.
    patches = jnp.concatenate(taps(patches, cols, layouts.axis(NHWC, "W")), axis=-1)
    patches = jnp.concatenate(taps(patches, rows, layouts.axis(NHWC, "H")), axis=-1)
    matrix_shape = (x.shape[0], rows.output * cols.output, patches.shape[-1])
    matrix = patches.reshape(matrix_shape)  # A sharded array cannot merge and split axes in one reshape.
    by_tap = matrix.reshape(*matrix_shape[:2], *geometry.kernel, x.shape[layouts.axis(layout, "C")])
    return layouts.convert(by_tap, "NPHWI", "NP" + column_order(layout)).reshape(matrix_shape)


def col2im(columns: Any, size: Pair, layout: str) -> Any:
    """An image of this (height, width) from [N, OH*OW, O]."""
    batch, _, channels = columns.shape
    return layouts.convert(columns.reshape(batch, *size, channels), NHWC, layout)
