"""Activation functions as nodes of their own."""

from functools import partial

import jax
import numpy as np

from acl_jax.core.activation import Activation, ActivationLike, as_activation
from acl_jax.core.errors import require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import finite, require_real, require_rows, single_quant
from acl_jax.graph.kinds.unary import Formula, elementwise
from acl_jax.graph.opdef import Computation, Context, Scales, op
from acl_jax.kernels import rescale, unary, xnnpack
from acl_jax.kernels.rescale import Integers
from acl_jax.kernels.softmax import quantized_log_softmax, quantized_softmax
from acl_jax.ops.layer import EIGHT_BIT_TYPES
from acl_jax.quant.fixed_point import scale_by
from acl_jax.quant.rounding import Rounding, clamp_range


@op(elementwise=True, scales=Scales.OWN, takes_out_quant=True)
def activation(context: Context, x: TensorInfo, function: ActivationLike) -> Computation:
    """Apply an `acl.Activation`, or the one with this name."""
    require_real("x", x)
    output, apply = context.output(x), as_activation(function)
    if x.dtype not in EIGHT_BIT_TYPES or not apply.bounds:
        return elementwise(context, x, apply, partial(_tabulate, apply, context.rounding, output.zero_point))
    before, after = single_quant("x", x), single_quant("the output", output)
    if context.rounding.name == "tflite_micro" and apply.name == "relu6":
        after = before  # TFLite Micro clamps the stored values and does not rescale them.

    def relu(codes: Integers) -> Integers:
        ratio = context.rounding.quotient([before.scale], [after.scale])
        steps = scale_by(rescale.centred(codes, before), ratio, twice=context.rounding.twice)
        return rescale.stored(steps, after, clamp_range(apply.bounds, after, x.dtype), x.dtype)

    return Computation((output,), relu, batched=True)


def _tabulate(
    function: Activation, rounding: Rounding, zero_point: int, steps: unary.Steps, in_scale: float, out_scale: float
) -> Integers:
    formula: Formula
    is_micro, is_xnnpack = rounding.name == "tflite_micro", rounding.name == "xnnpack"
    match function:
        case Activation("elu" | "logistic" | "tanh" as name, None | 1, None | 1) if is_xnnpack:
            return xnnpack.through_reals(unary.REAL_FUNCTIONS[name], steps, in_scale, out_scale, zero_point)
        case Activation("leaky_relu", float(slope)) if is_xnnpack and (
            (delegated := xnnpack.rescaled_steps(steps, in_scale, out_scale, slope)) is not None
        ):
            return delegated
        case Activation("logistic") if is_micro and out_scale == 1 / 256:
            return unary.logistic_as_micro(steps, in_scale)
        case Activation("tanh", 1, 1) if is_micro and out_scale == 1 / 128:
            return unary.tanh_as_micro(steps, in_scale)
        case Activation("hard_swish"):
            formula = unary.hard_swish
        case Activation("leaky_relu") | Activation("abs"):
            formula = partial(unary.leaky_relu, slope=-1 if function.a is None else function.a, rounding=rounding)
        case Activation(name, None | 1, None | 1) if name in unary.REAL_FUNCTIONS:
            formula = partial(unary.through_reals, unary.REAL_FUNCTIONS[name])
        case _:
            formula = partial(unary.through_reals, function)
    return formula(steps, in_scale, out_scale)


@op(scales=Scales.OWN, int8_output=Quantization(1 / 256, -128), takes_out_quant=True)
def softmax(context: Context, x: TensorInfo, *, beta: float = 1.0) -> Computation:
    """softmax(beta * x) along the last axis. An 8-bit result counts 256ths above the type's minimum."""
    require_rows(x)
    beta = finite("beta", beta)
    if x.dtype not in EIGHT_BIT_TYPES:
        return Computation((context.output(x),), partial(_float_softmax, beta=beta), batched=x.ndim > 1)
    require(beta > 0, f"beta must be positive for a quantized x, got {beta}")
    step = float(np.float32(beta)) * single_quant("x", x).scale
    output = output_at(Quantization(1 / 256, np.iinfo(x.dtype).min), context, x)
    return Computation((output,), lambda logits: quantized_softmax(logits, step), batched=x.ndim > 1)


def _float_softmax(logits: jax.Array, beta: float) -> jax.Array:
    if beta != 1:  # Scaling first would overflow for masked logits, which are the least finite float.
        logits = (logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True))) * beta
    return jax.nn.softmax(logits)


@op(scales=Scales.OWN, int8_output=Quantization(1 / 16, 127))
def log_softmax(context: Context, x: TensorInfo) -> Computation:
    """log(softmax(x)) along the last axis. An 8-bit result counts 16ths below the type's maximum."""
    require_rows(x)
    if x.dtype not in EIGHT_BIT_TYPES:
        return Computation((context.output(x),), jax.nn.log_softmax, batched=x.ndim > 1)
    step = single_quant("x", x).scale
    output = output_at(Quantization(1 / 16, np.iinfo(x.dtype).max), context, x)
    return Computation((output,), lambda logits: quantized_log_softmax(logits, step), batched=x.ndim > 1)


def output_at(quant: Quantization, context: Context, x: TensorInfo) -> TensorInfo:
    """The output of a kernel that always writes at `quant`. As in LiteRT, another label changes no stored value."""
    return TensorInfo(x.shape, x.dtype, x.layout, context.out_quant or quant)
