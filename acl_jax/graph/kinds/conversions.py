"""Changes of type and quantization."""

from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.kernel import Context, Kernel, require_real, require_type, single_quant
from acl_jax.kernels import rescale
from acl_jax.ops.layer import INTEGER_TYPES
from acl_jax.quant.fixed_point import scale_by
from acl_jax.quant.output_stage import clamp_range


def quantize(context: Context, x: TensorInfo, *, dtype: DTypeLike = np.int8) -> Kernel:
    """Floats can get a scale for each channel."""
    require_real("x", x)
    output = context.output(x, dtype=dtype)
    require_type("dtype", output, INTEGER_TYPES)
    if x.dtype not in INTEGER_TYPES and output.quant:
        return Kernel((output,), output.quantize, batched=output.quant.axis is None)
    after, before = single_quant("the output", output), single_quant("x", x)

    def requantize(codes: Any) -> Any:
        steps = rescale.centred(codes, before)
        if before.scale != after.scale:
            steps = scale_by(steps, before.scale / after.scale, twice=context.rounding.twice)
        return rescale.stored(steps, after, clamp_range(None, after, output.dtype), output.dtype)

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
