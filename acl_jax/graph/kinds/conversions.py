"""Changes of type and quantization."""

import jax
import numpy as np
from jax.typing import DTypeLike

from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import require_real, require_type, single_quant
from acl_jax.graph.opdef import Computation, Context, op
from acl_jax.kernels import rescale, xnnpack
from acl_jax.kernels.rescale import Integers
from acl_jax.ops.layer import EIGHT_BIT_TYPES, FLOAT_TYPES
from acl_jax.quant.fixed_point import scale_by
from acl_jax.quant.rounding import clamp_range

_WIDER = (np.dtype(np.int16), np.dtype(np.int32))


@op(elementwise=True, converts=True, takes_out_quant=True)
def quantize(context: Context, x: TensorInfo, dtype: DTypeLike = np.int8) -> Computation:
    """Floats, or integers with another quantization, as int8, uint8, int16 or int32.

    Floats can get a scale for each channel.
    """
    require_real("x", x, or_else=_WIDER)
    output = context.output(x, dtype=dtype)
    require_type("dtype", output, (*EIGHT_BIT_TYPES, *_WIDER))
    if x.dtype in FLOAT_TYPES and output.quant and output.quant.axis is not None:
        return Computation((output,), output.quantize)
    after = single_quant("the output", output)
    as_xnnpack = context.rounding.name == "xnnpack" and x.dtype in (np.float32, np.float16, output.dtype)
    as_xnnpack &= output.dtype in EIGHT_BIT_TYPES

    def stored(steps: Integers) -> Integers:
        return rescale.stored(steps, after, clamp_range(None, after, output.dtype), output.dtype)

    if x.dtype in FLOAT_TYPES and as_xnnpack:
        return Computation(
            (output,), lambda real: stored(xnnpack.quantized_steps(real, after, output.dtype)), batched=True
        )
    if x.dtype in FLOAT_TYPES:
        return Computation((output,), output.quantize, batched=True)
    before = single_quant("x", x)

    def requantize(codes: Integers) -> Integers:
        steps = rescale.centred(codes, before)
        if before.scale == after.scale:
            return stored(steps)
        if as_xnnpack and (delegated := xnnpack.rescaled_steps(steps, before.scale, after.scale)) is not None:
            return stored(delegated)
        return stored(scale_by(steps, before.scale / after.scale, twice=context.rounding.twice))

    return Computation((output,), requantize, batched=True)


@op(elementwise=True, converts=True, runs_in_numpy=True)
def dequantize(context: Context, x: TensorInfo) -> Computation:
    """Quantized integers, or float16, as float32."""
    require_type("x", x, (*EIGHT_BIT_TYPES, *_WIDER, np.float16))
    output = context.output(x, dtype=np.float32)
    if x.dtype == np.float16:
        return Computation((output,), lambda half: half.astype(np.float32), batched=True)
    if x.quant is None:
        single_quant("x", x)
    return Computation((output,), x.dequantize)


@op(elementwise=True, converts=True, takes_out_quant=True)
def cast(context: Context, x: TensorInfo, dtype: DTypeLike) -> Computation:
    """Stored values in another type, whatever their quantization. Floats round towards zero."""
    output = context.output(x, dtype=TensorInfo((), dtype).dtype)
    return Computation((output,), lambda array: array.astype(jax.dtypes.canonicalize_dtype(output.dtype)), batched=True)
