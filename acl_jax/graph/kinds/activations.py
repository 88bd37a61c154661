"""Activation functions as nodes of their own."""

from typing import Any

import jax
import numpy as np

from acl_jax.core.activation import ActivationLike, as_activation
from acl_jax.core.errors import require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.kernel import Context, Kernel, require_real, single_quant
from acl_jax.kernels import rescale
from acl_jax.kernels.softmax import quantized_softmax
from acl_jax.ops.layer import INTEGER_TYPES
from acl_jax.quant.fixed_point import scale_by
from acl_jax.quant.output_stage import clamp_range
from acl_jax.quant.table import apply_table


def activation(context: Context, x: TensorInfo, *, function: ActivationLike) -> Kernel:
    require_real("x", x)
    output, apply = context.output(x), as_activation(function)
    if x.dtype not in INTEGER_TYPES:
        return Kernel((output,), apply, batched=True)
    before, after = single_quant("x", x), single_quant("the output", output)

    def relu(codes: Any) -> Any:
        steps = scale_by(rescale.centred(codes, before), before.scales / after.scales, twice=context.rounding.twice)
        return rescale.stored(steps, after, clamp_range(apply.bounds, after, x.dtype), x.dtype)

    def through_reals(codes: Any) -> Any:
        return apply_table(lambda every_code: output.quantize(apply(x.dequantize(every_code))), codes)

    return Kernel((output,), relu if apply.bounds else through_reals, batched=True)


def softmax(context: Context, x: TensorInfo, *, beta: float = 1.0) -> Kernel:
    require_real("x", x)
    require(x.ndim > 0 and x.shape[-1] > 0, f"x must have a last axis that is not empty, got shape {x.shape}")
    if x.dtype not in INTEGER_TYPES:
        return Kernel((context.output(x),), lambda logits: jax.nn.softmax(logits * beta), batched=x.ndim > 1)
    require(0 < beta < np.inf, f"beta must be positive and finite, got {beta}")
    quant = context.out_quant or Quantization(1 / 256, np.iinfo(x.dtype).min)
    step = float(np.float32(beta)) * single_quant("x", x).scale
    output = TensorInfo(x.shape, x.dtype, x.layout, quant)
    return Kernel((output,), lambda logits: quantized_softmax(logits, step), batched=x.ndim > 1)
