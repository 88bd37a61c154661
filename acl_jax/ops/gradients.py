"""Calls of `lax`'s convolution that are the gradients of a layer's weights, run by our kernels for them."""

import math
from typing import Any

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.geometry import Geometry
from acl_jax.core.layout import NCHW
from acl_jax.kernels import planar
from acl_jax.kernels.dense_gradient import dense_weights_gradient, upsampled_weights_gradient
from acl_jax.kernels.depthwise import depthwise_weights_gradient
from acl_jax.ops.lax_call import LaxCall


def depthwise_gradient(call: LaxCall, dtype: np.dtype, lhs: Any, rhs: Any) -> Any:
    gradient = depthwise_weights_gradient(*_gradient_operands(call, dtype, lhs, rhs))
    return call.result(layouts.convert(gradient, "HWC", "CHW"))


def dense_gradient(call: LaxCall, dtype: np.dtype, lhs: Any, rhs: Any) -> Any:
    x, cotangent, given = _gradient_operands(call, dtype, lhs, rhs)
    rows, cols = ((span.before, span.overhang) for span in given.spans)
    geometry = Geometry(given.size, given.output, stride=given.dilation, dilation=given.stride, padding=(rows, cols))
    gradient = dense_weights_gradient(x, cotangent, geometry, call.batch_group_count, call.precision)
    return call.result(layouts.convert(gradient, "HWIO", "IOHW"))


def is_planar_gradient(call: LaxCall) -> bool:
    """Whether it is the weight gradient of a channels-first 1x1 layer with large images."""
    (inputs, _, *size), (outputs, _, *kernel), _ = call.shapes
    channels_first = tuple(layouts.axis(NCHW, letter) for letter in "CN")
    is_planar = all(spec[:2] == channels_first for spec in call.dimension_numbers[:2])
    is_plain = call.batch_group_count == 1 and not call.is_upsampled and not call.geometry.is_padded
    return is_planar and is_plain and size == kernel and planar.is_worthwhile(math.prod(size), inputs, outputs)


def planar_gradient(call: LaxCall, dtype: np.dtype, lhs: Any, rhs: Any) -> Any:
    x, cotangent = call.images(lhs.astype(dtype), rhs.astype(dtype), "CNHW", "IOHW")
    return call.result(planar.pointwise_weights_gradient(x, cotangent, call.precision))


def upsampled_gradient(call: LaxCall, dtype: np.dtype, lhs: Any, rhs: Any) -> Any:
    x, cotangent = call.images(lhs.astype(dtype), rhs.astype(dtype), "CHWN", "IHWO")
    given = call.geometry
    margins = [(span.output - 1) * span.stride for span in given.spans]
    rows, cols = ((m - span.before, m - span.overhang) for m, span in zip(margins, given.spans, strict=True))
    adjoint = Geometry(given.kernel, given.output, stride=call.upsampling, dilation=given.stride, padding=(rows, cols))
    gradient = upsampled_weights_gradient(x, cotangent, adjoint, call.batch_group_count, call.precision)
    return call.result(layouts.convert(gradient, "HWIO", "IOHW"))


def _gradient_operands(call: LaxCall, dtype: np.dtype, lhs: Any, rhs: Any) -> tuple[Any, Any, Geometry]:
    """(x, cotangent) in NHWC. The layer's channels are the batch of lhs and the outputs of rhs."""
    if call.is_upsampled:
        lhs, call = call.padded(lhs)
    return *call.images(lhs.astype(dtype), rhs.astype(dtype), "CHWN", "IHWO"), call.geometry
