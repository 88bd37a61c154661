"""Elementwise operations on two tensors, with NumPy's broadcasting."""

from typing import Any

import numpy as np

from acl_jax.core.activation import ActivationLike, as_activation
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.kernel import Context, Kernel, require_real, single_quant
from acl_jax.kernels import rescale
from acl_jax.ops.layer import INTEGER_TYPES
from acl_jax.quant.output_stage import clamp_range


def add(context: Context, a: TensorInfo, b: TensorInfo, *, activation: ActivationLike = None) -> Kernel:
    require_real("a", a)
    output, function = _broadcast_output(context, a, b), as_activation(activation)
    if a.dtype not in INTEGER_TYPES:
        return Kernel((output,), lambda x, y: function(x + y), batched=a.shape == b.shape)

    require(function.bounds, f"a quantized activation must be a ReLU, got {function.name!r}")
    a_quant, b_quant, out_quant = single_quant("a", a), single_quant("b", b), single_quant("the output", output)

    def run(x: Any, y: Any) -> Any:
        x, y = rescale.centred(x, a_quant), rescale.centred(y, b_quant)
        steps = rescale.add_steps(x, a_quant.scale, y, b_quant.scale, out_quant.scale, twice=context.rounding.twice)
        return rescale.stored(steps, out_quant, clamp_range(function.bounds, out_quant, output.dtype), output.dtype)

    return Kernel((output,), run, batched=a.shape == b.shape)


def _broadcast_output(context: Context, a: TensorInfo, b: TensorInfo) -> TensorInfo:
    require(a.dtype == b.dtype, f"a and b must have the same type, got {a.dtype} and {b.dtype}")
    try:
        shape = np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise ValidationError(f"the shapes of a and b must broadcast, got {a.shape} and {b.shape}") from None
    return context.output(a, shape)
