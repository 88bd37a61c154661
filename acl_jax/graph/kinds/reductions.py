"""Operations that reduce axes."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from acl_jax.core.arguments import axis_index, is_sequence
from acl_jax.core.errors import require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.kernel import Context, Kernel, require_real, require_type, single_quant
from acl_jax.kernels import rescale
from acl_jax.ops.layer import INTEGER_TYPES
from acl_jax.quant.output_stage import clamp_range


def mean(context: Context, x: TensorInfo, *, axes: int | Sequence[int], keepdims: bool = False) -> Kernel:
    require_real("x", x)
    reduced, shape = _reduction(x, axes, keepdims)
    output, count = context.output(x, shape), math.prod(x.shape[axis] for axis in reduced)
    batched = x.ndim > 0 and 0 not in reduced
    if x.dtype not in INTEGER_TYPES:
        return Kernel((output,), lambda array: array.mean(reduced, keepdims=keepdims), batched=batched)
    before, after = single_quant("x", x), single_quant("the output", output)

    def run(codes: Any) -> Any:
        total = rescale.centred(codes, before).sum(reduced, dtype=np.int32, keepdims=keepdims)
        steps = rescale.mean_steps(total, count, before.scale / after.scale, twice=context.rounding.twice)
        return rescale.stored(steps, after, clamp_range(None, after, x.dtype), x.dtype)

    return Kernel((output,), run, batched=batched)


def argmax(context: Context, x: TensorInfo, *, axis: int, dtype: DTypeLike = np.int32) -> Kernel:
    """The first index of the largest value."""
    (along,), shape = _reduction(x, [axis], keepdims=False)
    output = TensorInfo(shape, dtype)
    require_type("dtype", output, (np.int32, np.int64))
    return Kernel(
        (output,), lambda array: lax.argmax(array, along, jax.dtypes.canonicalize_dtype(dtype)), batched=along != 0
    )


def _reduction(x: TensorInfo, axes: Any, keepdims: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """(the axes, each once and in order; the shape of the result)."""
    reduced = tuple(sorted({axis_index("axes", axis, x.ndim) for axis in (axes if is_sequence(axes) else [axes])}))
    require(all(x.shape[axis] for axis in reduced), f"axes {reduced} of {x.summary()} must not be empty")
    kept = [1 if axis in reduced else size for axis, size in enumerate(x.shape) if keepdims or axis not in reduced]
    return reduced, tuple(kept)
