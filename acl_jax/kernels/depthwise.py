"""Float depthwise convolution and the gradient of its weights, arranged for XLA's CPU compiler.

The sums of taps are kept unfused. Fused into a reduction, such as a loss, one gets a copy of the image for each tap
and runs 25 times slower; fused into a transposition it is not vectorised.
"""

from functools import partial
from typing import Any

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry
from acl_jax.core.layout import NHWC
from acl_jax.kernels.shifted import spread_image, sum_taps
from acl_jax.kernels.unfused import unfused

_MOST_UNROLLED_PIXELS = 49


def depthwise(x: Any, weights: Any, geometry: Geometry, layout: str) -> Any:
    """`depthwise_shifted`, with at most the padding left to fuse with whatever computes x."""
    padded = spread_image(x, geometry, layout, weights.shape[-1])
    return unfused(partial(sum_taps, geometry=geometry, layout=layout), padded, weights)


def depthwise_weights_gradient(x: Any, cotangent: Any, geometry: Geometry) -> Any:
    """[KH, KW, C*M] from x [N, H, W, C] and the cotangent [N, OH, OW, C*M] of their convolution.

    It is the convolution of each sample with its own cotangent, summed over the batch. So `geometry` has the
    cotangent's size as its kernel, and the layer's stride and dilation exchanged. The sums take only [N, KH, KW, C*M].
    """
    padded = spread_image(x, geometry, NHWC, cotangent.shape[layouts.axis(NHWC, "C")])
    correlate = partial(sum_taps, geometry=geometry, layout=NHWC, unrolled=_MOST_UNROLLED_PIXELS)
    return unfused(correlate, padded, cotangent).sum(layouts.axis(NHWC, "N"))
