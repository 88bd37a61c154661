"""Operations on images that are not layers."""

from collections.abc import Callable

import jax

from acl_jax.core import layout as layouts
from acl_jax.core.arguments import PairLike, flag, int_pair
from acl_jax.core.errors import require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import require_type
from acl_jax.graph.opdef import Computation, Context, Scales, op
from acl_jax.kernels import resize
from acl_jax.ops.layer import EIGHT_BIT_TYPES, FLOAT_TYPES


def image_layout(x: TensorInfo) -> str:
    """The layout of a batch of images of any type: its own, or NHWC."""
    layout = x.layout if x.layout in layouts.ACTIVATION_LAYOUTS else layouts.NHWC
    require(x.ndim == 4 and x.size, f"x must have the 4 axes {layout}, and not be empty; got shape {x.shape}")
    return layout


@op(scales=Scales.KEPT)
def resize_bilinear(
    context: Context, x: TensorInfo, size: PairLike, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Computation:
    """Interpolate x [N, H, W, C] to [N, *size, C]."""
    require(not (align_corners and half_pixel_centers), "align_corners and half_pixel_centers exclude each other")
    require_type("x", x, FLOAT_TYPES + EIGHT_BIT_TYPES)
    as_xnnpack = context.rounding.name == "xnnpack" and x.dtype in EIGHT_BIT_TYPES
    function = resize.resize_bilinear_as_xnnpack if as_xnnpack else resize.resize_bilinear
    return _resize(function, context, x, size, align_corners, half_pixel_centers)


@op(scales=Scales.KEPT)
def resize_nearest(
    context: Context, x: TensorInfo, size: PairLike, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Computation:
    """Take the nearest pixels of x [N, H, W, C], giving [N, *size, C]."""
    return _resize(resize.resize_nearest, context, x, size, align_corners, half_pixel_centers)


def _resize(
    function: Callable[..., jax.Array], context: Context, x: TensorInfo, size: PairLike, corners: bool, centres: bool
) -> Computation:
    layout = image_layout(x)
    new_size = int_pair("size", size)
    sampling = resize.Sampling(flag("align_corners", corners), flag("half_pixel_centers", centres))
    batch, _, _, channels = layouts.convert_shape(x.shape, layout, "NHWC")
    output = context.output(x, layouts.convert_shape((batch, *new_size, channels), "NHWC", layout))
    return Computation((output,), lambda image: function(image, new_size, sampling, layout), batched=True)
