"""Activation functions as nodes of their own."""

from functools import partial

import jax
import numpy as np
from jax.typing import DTypeLike

from acl_jax.core.activation import Activation, ActivationLike, as_activation
from acl_jax.core.errors import require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import INT16, finite, require_real, require_rows, require_type, single_quant
from acl_jax.graph.kinds.unary import Formula, elementwise
from acl_jax.graph.opdef import Computation, Context, Scales, op
from acl_jax.kernels import rescale, unary, xnnpack
from acl_jax.kernels.rescale import Integers
from acl_jax.kernels.softmax import quantized_log_softmax, quantized_softmax, softmax16
from acl_jax.ops.layer import EIGHT_BIT_TYPES, QUANTIZED_TYPES
from acl_jax.quant.fixed_point import scale_by
from acl_jax.quant.interpolation import logistic16, power_of_two, sigmoid_scaling, tanh16
from acl_jax.quant.rounding import Rounding, clamp_range


@op(elementwise=True, scales=Scales.OWN, takes_out_quant=True)
def activation(context: Context, x: TensorInfo, function: ActivationLike) -> Computation:
    """Apply an `acl.Activation`, or the one with this name."""
    require_real("x", x, or_else=INT16)
    output, apply = context.output(x), as_activation(function)
    if x.dtype == np.int16 and not apply.bounds:
        sampled = unary.REAL_FUNCTIONS[apply.name] if apply.name in ("gelu", "gelu_tanh") else None
        return elementwise(context, x, apply, partial(_tabulate_int16, apply, context.rounding.for_int16), sampled)
    if x.dtype not in QUANTIZED_TYPES or not apply.bounds:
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


def _tabulate_int16(
    function: Activation, rounding: Rounding, steps: unary.Steps, in_scale: float, out_scale: float
) -> Integers:
    match function:
        case Activation("logistic") if power_of_two(out_scale) == -15:
            return logistic16(steps, *sigmoid_scaling(in_scale))
        case Activation("tanh", 1, 1) if power_of_two(out_scale) == -15:
            return tanh16(steps, *sigmoid_scaling(in_scale, exact_powers=(-12, -11)))
        case Activation("hard_swish"):  # Its 8-bit form has no room for more bits.
            return unary.through_reals(function, steps, in_scale, out_scale)
    return _tabulate(function, rounding, 0, steps, in_scale, out_scale)


@op(scales=Scales.OWN, int8_output=Quantization(1 / 256, -128), takes_out_quant=True)
def softmax(context: Context, x: TensorInfo, *, beta: float = 1.0, dtype: DTypeLike | None = None) -> Computation:
    """softmax(beta * x) along the last axis.

    An 8-bit result counts 256ths above the type's minimum, and that of an int16 x counts 32,768ths. With a `dtype` of
    int16, an 8-bit x gives 65,536ths above the minimum.
    """
    require_rows(x, or_else=INT16)
    beta, result = finite("beta", beta), TensorInfo(x.shape, x.dtype if dtype is None else dtype, x.layout)
    require_type("dtype", result, (x.dtype, *INT16) if x.dtype in EIGHT_BIT_TYPES else (x.dtype,))
    if x.dtype not in QUANTIZED_TYPES:
        return Computation((context.output(x),), partial(_float_softmax, beta=beta), batched=x.ndim > 1)
    require(beta > 0, f"beta must be positive for a quantized x, got {beta}")
    step = float(np.float32(beta)) * single_quant("x", x).scale
    if x.dtype == np.int16:
        run = partial(softmax16, step=softmax16_step(beta, x, context.rounding), rounding=context.rounding)
        return Computation((output_at(Quantization(2**-15), context, x),), run, batched=x.ndim > 1)
    limits = np.iinfo(result.dtype)
    output = output_at(Quantization(2**-limits.bits, limits.min), context, result)
    return Computation((output,), partial(quantized_softmax, step=step, dtype=result.dtype), batched=x.ndim > 1)


def softmax16_step(beta: float, x: TensorInfo, rounding: Rounding) -> float:
    """Beta times the scale of an int16 x."""
    return rounding.quotient([float(np.float32(beta)), single_quant("x", x).scale], [1])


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
