"""How a call of `lax`'s convolution runs on each platform, once it has been rerouted to us.

Derivatives and `vmap` turn convolutions into other convolutions, so the same routes serve those.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.codegen.host import host_target
from acl_jax.core import layout as layouts
from acl_jax.core.layout import NCHW
from acl_jax.core.target import Target
from acl_jax.core.tensor import elements
from acl_jax.kernels import planar
from acl_jax.kernels.depthwise import depthwise
from acl_jax.kernels.general import convolve_by_taps
from acl_jax.kernels.shifted import sum_channels
from acl_jax.kernels.unfused import unfused
from acl_jax.ops import gradients
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.lax_call import LaxCall
from acl_jax.ops.layer import EIGHT_BIT_TYPES, FLOAT_TYPES
from acl_jax.ops.methods.xla import OnLax
from acl_jax.ops.plan import Plan, select

_LAX_IS_FASTEST = "lax is the fastest for this shape"
_LEAST_LAX_CHANNELS = 64
_LEAST_GRADIENT_CHANNELS = 4  # With fewer, a product does not repay the transposing of its operands.
_MOST_IM2COL_TAPS = 49  # The matrix is this many times as large as the image.


class Route(NamedTuple):
    """A method and the function of (lhs, rhs) that runs it; or "xla", with the reason."""

    method: str
    run: Callable[[Any, Any], Any] | None = None
    reason: str | None = None


@dataclass(frozen=True)
class OnFastest(OnLax):
    """Lowers each convolution by its route."""

    def wants(self, lhs: Any, rhs: Any, out: Any, params: dict[str, Any]) -> bool:
        call = LaxCall.of(lhs, rhs, out, params)
        is_pointwise = all(taps == 1 for taps in call.shapes[1][2:])
        has_faster_gradient = is_pointwise or call.is_upsampled or call.feature_group_count > 1
        is_faster = any(choose_route(call, host_target(platform)).run for platform in ("cpu", "gpu"))
        return is_faster or has_faster_gradient or super().wants(lhs, rhs, out, params)

    def lower(self, platform: str, out: Any, lhs: Any, rhs: Any, **params: Any) -> Any:
        target = host_target() if platform == "one_cpu" else Target(platform)
        run = choose_route(LaxCall.of(lhs, rhs, out, params), target).run
        if run is None:
            return super().lower(platform, out, lhs, rhs, **params)
        if explicit := out.sharding.mesh.explicit_axes:  # The result's type is settled; XLA can place the steps.
            run = jax.sharding.auto_axes(run, axes=explicit, out_sharding=out.sharding)
        return run(lhs, rhs).astype(out.dtype)


def choose_route(call: LaxCall, target: Target) -> Route:
    """On a platform other than "cpu" and "gpu", everything stays on `lax`."""
    platform = target.platform
    if reason := _why_never(call, platform):
        return Route("xla", reason=reason)
    if call.lhs.dtype in FLOAT_TYPES:
        return _float_route(call, target)
    if target == Target("cpu") and call.feature_group_count == 1 and not call.is_upsampled and _suits_lax(call):
        return Route("xla", reason=_LAX_IS_FASTEST)
    is_layer = call.rank in (1, 2) and call.batch_group_count == 1
    if is_layer and call.lhs.dtype in EIGHT_BIT_TYPES and call.out.dtype.itemsize <= 4:
        return _layer_route(call, call.lhs.dtype, target)  # Narrower sums are the low bits of int32 ones.
    if platform == "gpu":
        return Route("taps", partial(_by_taps, call))
    return Route("xla", reason="on a CPU, only 1-D and 2-D layers of 8-bit integers have kernels of ours")


def _why_never(call: LaxCall, platform: str) -> str | None:
    types = {call.lhs.dtype, call.rhs.dtype, call.out.dtype}
    lengths = [*call.shapes[0][2:], *call.shapes[1][2:], *call.shapes[2][2:], call.shapes[1][0]]
    steps = [*call.window_strides, *call.lhs_dilation, *call.rhs_dilation]
    if platform not in ("cpu", "gpu"):
        return "our kernels are for CPUs and NVIDIA GPUs"
    if not (types <= set(FLOAT_TYPES) or all(dtype.kind in "iu" for dtype in types)):
        return f"we have no kernel from {call.lhs.dtype} to {call.out.dtype}"
    if any(map(jax.export.is_symbolic_dim, lengths)):
        return "only the batch may have a symbolic size"
    if 0 in (*call.lhs.shape, *call.rhs.shape, *call.out.shape):
        return "it is empty"
    if len(steps) != 3 * call.rank or len(call.padding) != call.rank or min(steps, default=1) < 1:
        return "its window is malformed"
    if call.precision is not None and not isinstance(call.precision, tuple):
        return "it names a dot algorithm"
    return None


def _suits_lax(call: LaxCall) -> bool:
    """Of dense integer calls on a CPU. XLA's kernel is fast only for wide int8 layers in Flax's layout."""
    _, inputs, *kernel = call.shapes[1]
    if jax.export.is_symbolic_dim(inputs) or math.prod(kernel) > _MOST_IM2COL_TAPS:
        return True
    is_native = call.dimension_numbers == layouts.dimension_numbers() and call.lhs.dtype == np.int8
    return is_native and call.out.dtype == np.int32 and inputs >= _LEAST_LAX_CHANNELS


def _float_route(call: LaxCall, target: Target) -> Route:
    dtype = jnp.promote_types(jnp.promote_types(call.lhs.dtype, call.out.dtype), np.float32)
    if target.platform == "gpu":
        return Route("xla", reason="cuDNN is the fastest for floats")
    if call.rank not in (1, 2):
        return Route("xla", reason=f"our float kernels are 1-D and 2-D, not {call.rank}-D")
    if call.is_depthwise_gradient:
        return Route("shifted_gradient", partial(gradients.depthwise_gradient, call, dtype))
    if call.is_weights_gradient:
        if call.is_upsampled and call.geometry.dilation == (1, 1):
            return Route("gemm_gradient", partial(gradients.upsampled_gradient, call, dtype))
        if gradients.is_planar_gradient(call):
            return Route("gemm_gradient", partial(gradients.planar_gradient, call, dtype))
        is_pointwise = call.geometry.output == (1, 1)
        if is_pointwise and call.shapes[0][0] < _LEAST_GRADIENT_CHANNELS:
            return Route("xla", reason=_LAX_IS_FASTEST)
        if is_pointwise or call.batch_group_count > 1:
            return Route("gemm_gradient", partial(gradients.dense_gradient, call, dtype))
        if not target.isa:
            return Route("xla", reason=_LAX_IS_FASTEST)
    if call.batch_group_count > 1 or any(map(jax.export.is_symbolic_dim, call.shapes[1])):
        return Route("xla", reason="its groups or features run along the batch")
    if call.feature_group_count == 1 and call.own_layout is None and not target.isa:
        return Route("xla", reason="it is dense, and neither channels-first nor channels-last")
    return _layer_route(call, dtype, target)


def _layer_route(call: LaxCall, dtype: Any, target: Target) -> Route:
    layer = call.as_layer(np.dtype(dtype))
    method = select(layer, target)
    if method == "xla" and not layer.is_integer:
        return Route("xla", reason=_LAX_IS_FASTEST)
    if method == "native" and target.platform == "gpu":  # It would have to pack these weights on every call.
        method = select(layer, None)
    return Route(method, partial(_as_layer, call, np.dtype(dtype), method, target))


def _as_layer(call: LaxCall, dtype: np.dtype, method: str, target: Target, lhs: Any, rhs: Any) -> Any:
    if not call.is_upsampled and any(side < 0 for sides in call.padding for side in sides):
        lhs, call = call.padded(lhs)
    layer = call.as_layer(dtype)
    is_product = isinstance(layer, Convolution) and layer.is_pointwise and layer.groups == 1
    if method == "gemm" and is_product and layer.layout == NCHW and not layer.is_integer:
        x, w = call.images(lhs.astype(dtype), rhs.astype(dtype), NCHW, "OIHW")
        return call.result(planar.pointwise(x, w, call.precision))
    plan = Plan(layer, method, target)
    x, w = call.images(lhs.astype(dtype), rhs.astype(dtype), layer.layout, layer.weights_layout)

    def run(x: Any, packed: Any) -> Any:
        return elements(plan.run_steps(x, packed).last)

    if method != "shifted" or layer.is_integer:
        image = run(x, plan.pack(w))
    elif isinstance(layer, Convolution):
        total = depthwise(x, plan.pack(w).weights, layer.geometry, layer.layout)
        image = sum_channels(total, layer.output_channels, layer.layout)
    else:
        image = unfused(run, x, plan.pack(w))
    return call.result(layouts.convert(image, layer.layout, NCHW))


def _by_taps(call: LaxCall, lhs: Any, rhs: Any) -> Any:
    dtype = call.out.dtype if call.out.dtype.itemsize >= 4 else np.int32
    lhs, call = call.padded(lhs.astype(dtype))
    (batch, features, *size), (outputs, *kernel), _ = call.shapes
    lhs_spec, rhs_spec, _ = call.dimension_numbers
    groups = call.feature_group_count * call.batch_group_count
    x = lax.transpose(lhs, lhs_spec)
    if call.batch_group_count > 1:
        x = x.reshape(groups, batch // groups, features, *size).swapaxes(0, 1)
    else:
        x = x.reshape(batch, groups, features // groups, *size)
    w = lax.transpose(rhs.astype(dtype), rhs_spec).reshape(groups, outputs // groups, *kernel)
    return call.result(convolve_by_taps(x, w, call.spans))
