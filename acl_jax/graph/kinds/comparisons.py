"""Operations that give or take booleans."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.core.arguments import flag
from acl_jax.core.errors import require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import broadcast_shape, require_type, single_quant
from acl_jax.graph.kinds.arithmetic import broadcast_output
from acl_jax.graph.opdef import Computation, Context, Scales, op
from acl_jax.kernels import rescale
from acl_jax.quant.fixed_point import scale_by


def _define_comparison(name: str, symbol: str) -> None:
    def define(context: Context, a: TensorInfo, b: TensorInfo) -> Computation:
        return _comparison(getattr(jnp, name), context, a, b)

    define.__name__, define.__doc__ = name, f"a {symbol} b, as booleans."
    op(elementwise=True)(define)


_define_comparison("equal", "==")
_define_comparison("not_equal", "!=")
_define_comparison("greater", ">")
_define_comparison("greater_equal", ">=")
_define_comparison("less", "<")
_define_comparison("less_equal", "<=")


def _comparison(
    compare: Callable[[jax.Array, jax.Array], jax.Array], context: Context, a: TensorInfo, b: TensorInfo
) -> Computation:
    """As in LiteRT, quantized values are compared as real numbers rounded to 256ths."""
    output = broadcast_output(context, a, b, np.bool_)
    if a.quant is None and b.quant is None:
        return Computation((output,), compare, batched=a.shape == b.shape)
    quants = single_quant("a", a), single_quant("b", b)

    def run(*operands: jax.Array) -> jax.Array:
        x, y = (
            scale_by(rescale.centred(codes, quant) << 8, quant.scale, twice=context.rounding.twice)
            for codes, quant in zip(operands, quants, strict=True)
        )
        return compare(x, y)

    return Computation((output,), run, batched=a.shape == b.shape)


@op(elementwise=True)
def logical_not(context: Context, x: TensorInfo) -> Computation:
    """The opposite of each boolean."""
    require_type("x", x, (np.bool_,))
    return Computation((context.output(x),), jnp.logical_not, batched=True)


@op(scales=Scales.JOINED)
def where(
    context: Context, condition: TensorInfo, a: TensorInfo, b: TensorInfo, *, by_row: bool = False
) -> Computation:
    """The stored values of a where the condition holds, else of b. With `by_row`, a 1-D condition runs along axis 0."""
    require_type("condition", condition, (np.bool_,))
    values, shape = broadcast_output(context, a, b), condition.shape
    if flag("by_row", by_row):
        require(shape == values.shape[:1], f"by_row needs one condition for each row of {values.shape}, got {shape}")
        shape = (*shape, *[1] * (values.ndim - 1))
    output = context.output(values, broadcast_shape("the condition and the values", shape, values.shape))
    return Computation((output,), lambda chosen, x, y: jnp.where(chosen.reshape(shape), x, y))
