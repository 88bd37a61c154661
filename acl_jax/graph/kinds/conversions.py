"""Changes of type and quantization."""

import jax
import numpy as np
from jax.typing import DTypeLike

from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.kernel import Context, Kernel, require_real, require_type, single_quant
from acl_jax.kernels import rescale, xnnpack
from acl_jax.kernels.rescale import Integers
from acl_jax.ops.layer import INTEGER_TYPES
from acl_jax.quant.fixed_point import scale_by
from acl_jax.quant.output_stage import clamp_range


def quantize(context: Context, x: TensorInfo, *, dtype: DTypeLike = np.int8) -> Kernel:
    """Floats can get a scale for each channel."""
    require_real("x", x)
    output = context.output(x, dtype=dtype)
    require_type("dtype", output, INTEGER_TYPES)
    if x.dtype not in INTEGER_TYPES and output.quant and output.quant.axis is not None:
        return Kernel((output,), output.quantize)
    after = single_quant("the output", output)
    as_xnnpack = context.rounding.name == "xnnpack" and x.dtype in (np.float32, np.float16, output.dtype)

    def stored(steps: Integers) -> Integers:
        return rescale.stored(steps, after, clamp_range(None, after, output.dtype), output.dtype)

    if x.dtype not in INTEGER_TYPES and as_xnnpack:
        return Kernel((output,), lambda real: stored(xnnpack.quantized_steps(real, after, output.dtype)), batched=True)
    if x.dtype not in INTEGER_TYPES:
        return Kernel((output,), output.quantize, batched=True)
    before = single_quant("x", x)

    def requantize(codes: Integers) -> Integers:
        steps = rescale.centred(codes, before)
        if before.scale == after.scale:
            return stored(steps)
        if as_xnnpack and (delegated := xnnpack.rescaled_steps(steps, before.scale, after.scale)) is not None:
            return stored(delegated)
        return stored(scale_by(steps, before.scale / after.scale, twice=context.rounding.twice))

    return Kernel((output,), requantize, batched=True)


def dequantize(context: Context, x: TensorInfo) -> Kernel:
    require_type("x", x, (*INTEGER_TYPES, np.float16))
    output = context.output(x, dtype=np.float32)
    if x.dtype == np.float16:
        return Kernel((output,), lambda half: half.astype(np.float32), batched=True)
    if x.quant is None:
        single_quant("x", x)
    return Kernel((output,), x.dequantize)


def cast(context: Context, x: TensorInfo, *, dtype: DTypeLike) -> Kernel:
    """Stored values in another type, whatever their quantization. Floats round towards zero."""
    output = context.output(x, dtype=TensorInfo((), dtype).dtype)
    return Kernel((output,), lambda array: array.astype(jax.dtypes.canonicalize_dtype(output.dtype)), batched=True)
