"""The gradient of a dense or grouped convolution's weights, as one matrix product for each tap."""

import math
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry
from acl_jax.core.layout import NHWC
from acl_jax.kernels.taps import pad_image, tap


def dense_weights_gradient(x: Any, cotangent: Any, geometry: Geometry, groups: int, precision: Any) -> Any:
    """[KH, KW, C/groups, O] from x [N, H, W, C] and the cotangent [N, OH, OW, O]. `geometry` is the layer's own."""
    padded, (rows, cols) = pad_image(x, geometry, NHWC), geometry.spans
    row_axis, col_axis = (layouts.axis(NHWC, letter) for letter in "HW")
    multiply = partial(jnp.einsum, "pi,po->io" if groups == 1 else "pgi,pgo->igo", precision=precision)

    def by_pixel(image: Any) -> Any:
        channels = image.shape[layouts.axis(NHWC, "C")]
        return image.reshape(-1, channels) if groups == 1 else image.reshape(-1, groups, channels // groups)

    def product(index: Any) -> Any:
        row, col = divmod(index, cols.kernel)
        pixels = tap(tap(padded, rows, row, row_axis), cols, col, col_axis)
        return multiply(by_pixel(pixels), by_pixel(cotangent))

    taps = math.prod(geometry.kernel)
    # A loop holds one tap's copy of the image at a time.
    products = product(0) if taps == 1 else lax.map(product, jnp.arange(taps))
    return products.reshape(*geometry.kernel, -1, cotangent.shape[layouts.axis(NHWC, "C")])


def upsampled_weights_gradient(x: Any, cotangent: Any, geometry: Geometry, groups: int, precision: Any) -> Any:
    """The same for a layer of stride 1 whose x has zeros inserted. `geometry` is its adjoint's, over the cotangent."""
    adjoint = dense_weights_gradient(cotangent, x, geometry, groups, precision)[::-1, ::-1]
    by_group = layouts.convert(adjoint.reshape(*adjoint.shape[:3], groups, -1), "HWOGI", "HWIGO")
    return by_group.reshape(*by_group.shape[:3], -1)
