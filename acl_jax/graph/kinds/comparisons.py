"""Operations that give or take booleans."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.core.arguments import flag
from acl_jax.core.errors import require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.kernel import Context, Kernel, broadcast_shape, require_type, single_quant
from acl_jax.graph.kinds.arithmetic import broadcast_output
from acl_jax.kernels import rescale
from acl_jax.quant.fixed_point import scale_by


def _comparison_kind(name: str) -> Callable[[Context, TensorInfo, TensorInfo], Kernel]:
    def kind(context: Context, a: TensorInfo, b: TensorInfo) -> Kernel:
        return _comparison(getattr(jnp, name), context, a, b)

    kind.__name__ = name
    return kind


equal, not_equal = map(_comparison_kind, ("equal", "not_equal"))
greater, greater_equal = map(_comparison_kind, ("greater", "greater_equal"))
less, less_equal = map(_comparison_kind, ("less", "less_equal"))


def _comparison(
    compare: Callable[[jax.Array, jax.Array], jax.Array], context: Context, a: TensorInfo, b: TensorInfo
) -> Kernel:
    """As in LiteRT, quantized values are compared as real numbers rounded to 256ths."""
    output = broadcast_output(context, a, b, np.bool_)
    if a.quant is None and b.quant is None:
        return Kernel((output,), compare, batched=a.shape == b.shape)
    quants = single_quant("a", a), single_quant("b", b)

    def run(*operands: jax.Array) -> jax.Array:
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
