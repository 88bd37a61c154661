"""Operations that give or take booleans."""

import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from acl_jax.core.arguments import flag
from acl_jax.core.errors import require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.kernel import Context, Kernel, broadcast_shape, require_type, single_quant
from acl_jax.graph.kinds.arithmetic import broadcast_output
from acl_jax.kernels import rescale
from acl_jax.quant.fixed_point import scale_by


def equal(context: Context, a: TensorInfo, b: TensorInfo) -> Kernel:
    return _comparison(operator.eq, context, a, b)


def not_equal(context: Context, a: TensorInfo, b: TensorInfo) -> Kernel:
    return _comparison(operator.ne, context, a, b)


def greater(context: Context, a: TensorInfo, b: TensorInfo) -> Kernel:
    return _comparison(operator.gt, context, a, b)


def greater_equal(context: Context, a: TensorInfo, b: TensorInfo) -> Kernel:
    return _comparison(operator.ge, context, a, b)


def less(context: Context, a: TensorInfo, b: TensorInfo) -> Kernel:
    return _comparison(operator.lt, context, a, b)


def less_equal(context: Context, a: TensorInfo, b: TensorInfo) -> Kernel:
    return _comparison(operator.le, context, a, b)


def _comparison(compare: Callable[[Any, Any], Any], context: Context, a: TensorInfo, b: TensorInfo) -> Kernel:
    """As in LiteRT, quantized values are compared as real numbers rounded to 256ths."""
    output = broadcast_output(context, a, b, np.bool_)
    if a.quant is None and b.quant is None:
        return Kernel((output,), compare, batched=a.shape == b.shape)
    quants = single_quant("a", a), single_quant("b", b)

    def run(*operands: Any) -> Any:
        x, y = (
            scale_by(rescale.centred(codes, quant) << 8, quant.scale, twice=context.rounding.twice)
            for codes, quant in zip(operands, quants, strict=True)
        )
        return compare(x, y)

    return Kernel((output,), run, batched=a.shape == b.shape)


def logical_not(context: Context, x: TensorInfo) -> Kernel:
    require_type("x", x, (np.bool_,))
    return Kernel((context.output(x),), jnp.logical_not, batched=True)


def where(context: Context, condition: TensorInfo, a: TensorInfo, b: TensorInfo, *, by_row: bool = False) -> Kernel:
    """The stored values of a where the condition holds, else of b. With `by_row`, a 1-D condition runs along axis 0."""
    require_type("condition", condition, (np.bool_,))
    values, shape = broadcast_output(context, a, b), condition.shape
    if flag("by_row", by_row):
        require(shape == values.shape[:1], f"by_row needs one condition for each row of {values.shape}, got {shape}")
        shape = (*shape, *[1] * (values.ndim - 1))
    output = context.output(values, broadcast_shape("the condition and the values", shape, values.shape))
    return Kernel((output,), lambda chosen, x, y: jnp.where(chosen.reshape(shape), x, y))
