"""Operations that scale values by statistics."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.activation import ActivationLike, as_activation
from acl_jax.core.errors import integer, require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import finite, require_rows, require_type, single_quant
from acl_jax.graph.kinds.activations import output_at
from acl_jax.graph.opdef import Computation, Context, Scales, op
from acl_jax.kernels import rescale
from acl_jax.ops.layer import EIGHT_BIT_TYPES, FLOAT_TYPES
from acl_jax.quant.rounding import clamp_range

LEAST_LENGTH = 1e-6


@op(absorbs_activation=True, internal_options=("activation",))
def batch_norm(
    context: Context,
    x: TensorInfo,
    mean: TensorInfo,
    variance: TensorInfo,
    gamma: TensorInfo,
    beta: TensorInfo,
    *,
    epsilon: float = 1e-3,
    activation: ActivationLike = None,
) -> Computation:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, along the channels: the last axis, or the layout's C."""
    require_type("x", x, FLOAT_TYPES)
    require_rows(x)
    epsilon = finite("epsilon", epsilon)
    require(epsilon >= 0, f"epsilon must be at least 0, got {epsilon}")
    layout = x.layout if x.layout in layouts.ACTIVATION_LAYOUTS else layouts.NHWC
    channels = x.shape[layouts.axis(layout, "C") - len(layout)]
    for name, info in {"mean": mean, "variance": variance, "gamma": gamma, "beta": beta}.items():
        require(
            (info.shape, info.dtype) == ((channels,), x.dtype),
            f"{name} must be {x.dtype}[{channels}], one for each channel of x; got {info.summary()}",
        )

    function = as_activation(activation)

    def run(values: jax.Array, *statistics: jax.Array) -> jax.Array:
        working = jnp.promote_types(values.dtype, np.float32)
        mean, variance, gamma, beta = (layouts.per_channel(part.astype(working), layout) for part in statistics)
        return function((values - mean) * (gamma * lax.rsqrt(variance + epsilon)) + beta).astype(values.dtype)

    return Computation((context.output(x),), run)


@op(scales=Scales.OWN, int8_output=Quantization(1 / 128))
def l2_normalize(context: Context, x: TensorInfo) -> Computation:
    """Scale the last axis to length 1. An 8-bit result counts 128ths from the middle of the type's range."""
    require_rows(x)
    if x.dtype not in EIGHT_BIT_TYPES:
        return Computation((context.output(x),), _unit_length, batched=x.ndim > 1)
    before, after = single_quant("x", x), Quantization(1 / 128, np.iinfo(x.dtype).min + 128)

    def run(codes: jax.Array) -> rescale.Integers:
        steps = rescale.centred(codes, before)
        steps = rescale.unit_length_steps(steps, shift_first=x.dtype == np.uint8, twice=context.rounding.twice)
        return rescale.stored(steps, after, clamp_range(None, after, x.dtype), x.dtype)

    return Computation((output_at(after, context, x),), run, batched=x.ndim > 1)


def _unit_length(values: jax.Array) -> jax.Array:
    return values / jnp.sqrt(jnp.maximum((values * values).sum(-1, keepdims=True), LEAST_LENGTH**2))


@op()
def local_response_norm(
    context: Context, x: TensorInfo, radius: int, *, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Computation:
    """x / (bias + alpha * sum(x**2)) ** beta, summing over `radius` neighbours to each side along the last axis.

    LiteRT's reference kernel leaves out the last neighbour, so the roundings that follow it do too.
    """
    require_type("x", x, FLOAT_TYPES)
    require_rows(x)
    reach = min(integer("radius", radius, minimum=0), x.shape[-1])
    bias, alpha, beta = finite("bias", bias), finite("alpha", alpha), finite("beta", beta)
    others, ends_early = x.ndim - 1, context.rounding.name.startswith("tflite")

    def run(values: jax.Array) -> jax.Array:
        width = 2 * reach + 1 - ends_early
        window, padding = (*[1] * others, width), (*[(0, 0)] * others, (reach, reach - ends_early))
        energy = lax.reduce_window(values * values, 0.0, lax.add, window, (1,) * x.ndim, padding) if width else 0
        return values * (bias + alpha * energy) ** -beta

    return Computation((context.output(x),), run, batched=x.ndim > 1)
