"""Elementwise functions that have no quantized form: of floats, of whole numbers, of bits and of booleans."""

from collections.abc import Callable, Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from acl_jax.core.errors import integer, is_sequence, require
from acl_jax.core.quantization import round_half_away
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import INDEX_TYPES, finite, require_type
from acl_jax.graph.kinds.arithmetic import broadcast_output
from acl_jax.graph.opdef import OPS, Computation, Context, op
from acl_jax.kernels.rescale import separately_rounded
from acl_jax.ops.layer import FLOAT_TYPES

_SIGNED = tuple(map(np.dtype, ("int8", "int16", "int32", "int64")))
_INTEGERS = (*_SIGNED, *map(np.dtype, ("uint8", "uint16", "uint32")))
_BOOLEAN = (np.dtype(np.bool_),)


def _define_unary(
    name: str, function: Callable[[jax.Array], jax.Array], dtypes: Sequence[np.dtype], description: str
) -> None:
    def define(context: Context, x: TensorInfo) -> Computation:
        require_type("x", x, dtypes)
        return Computation((context.output(x),), function, batched=True)

    define.__name__, define.__doc__ = name, description
    op(elementwise=True)(define)


def _define_binary(
    name: str, function: Callable[[jax.Array, jax.Array], jax.Array], dtypes: Sequence[np.dtype], description: str
) -> None:
    def define(context: Context, a: TensorInfo, b: TensorInfo) -> Computation:
        require_type("a", a, dtypes)
        return Computation((broadcast_output(context, a, b),), function, batched=a.shape == b.shape)

    define.__name__, define.__doc__ = name, description
    op(elementwise=True)(define)


def _sign(x: jax.Array) -> jax.Array:
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _right_shift(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.right_shift(a, jnp.clip(b, 0, 8 * a.dtype.itemsize - 1))


_define_unary("cos", jnp.cos, FLOAT_TYPES, "The cosine, of radians.")
_define_unary("erf", lax.erf, FLOAT_TYPES, "The error function.")
_define_unary("floor", jnp.floor, FLOAT_TYPES, "Round down to a whole number.")
_define_unary("round", jnp.round, FLOAT_TYPES, "The nearest whole number; of two, the even one.")
_define_unary("sign", _sign, FLOAT_TYPES + INDEX_TYPES, "-1, 0 or 1. As in LiteRT, NaN gives 0.")

_define_binary("atan2", jnp.arctan2, FLOAT_TYPES, "The angle of the point (x, y) = (b, a), in radians.")
_define_binary("floor_mod", jnp.remainder, FLOAT_TYPES + _SIGNED, "a % b, of stored values, with the sign of b.")
_define_binary("logical_and", jnp.logical_and, _BOOLEAN, "Whether both hold.")
_define_binary("logical_or", jnp.logical_or, _BOOLEAN, "Whether either holds.")
_define_binary("bitwise_and", jnp.bitwise_and, _INTEGERS + _BOOLEAN, "a & b, of stored values.")
_define_binary("bitwise_xor", jnp.bitwise_xor, _INTEGERS, "a ^ b, of stored values.")
_define_binary("left_shift", jnp.left_shift, _SIGNED, "a << b, of stored values.")
_define_binary("right_shift", _right_shift, _INTEGERS, "a >> b, of stored values, with b clamped to the bits of a.")


@op()
def add_n(context: Context, *parts: TensorInfo) -> Computation:
    """The sum of two or more tensors of one shape."""
    require(len(parts) > 1, f"there must be at least two tensors to add, got {len(parts)}")
    first = parts[0]
    require_type("each tensor", first, FLOAT_TYPES + INDEX_TYPES)
    for part in parts:
        require(
            part.summary() == first.summary(), f"the tensors must agree, got {first.summary()} and {part.summary()}"
        )
    pair = OPS["add"](context, first, first)  # As in LiteRT, each partial sum is kept finite.
    return Computation(pair.outputs, lambda *arrays: reduce(pair.run, arrays), batched=True)


@op(elementwise=True)
def fake_quant(context: Context, x: TensorInfo, low: float, high: float, bits: int = 8) -> Computation:
    """Floats rounded to the nearest of `2**bits` levels from `low` to `high`, which are moved to put one at zero."""
    require_type("x", x, (np.float32,))
    require(integer("bits", bits, minimum=1) <= 30, f"bits must be at most 30, got {bits}")
    least, most, steps = np.float32(finite("low", low)), np.float32(finite("high", high)), np.float32(2**bits - 1)
    with np.errstate(over="ignore"):
        scale = (most - least) / steps
    require(np.finfo(np.float32).tiny <= scale < np.inf, f"low must be below high, got {low} and {high}")
    zero_point = np.float32(round_half_away(np.clip(-least / scale, 0, steps)))
    first, last = -zero_point * scale, (steps - zero_point) * scale

    def run(array: jax.Array) -> jax.Array:
        inside = jnp.minimum(jnp.fmax(array, first), last)  # As in LiteRT, NaN gives the lowest level.
        return separately_rounded(round_half_away((inside - first) * (1 / scale)) * scale) + first

    return Computation((context.output(x),), run, batched=True)


@op(elementwise=True)
def bucketize(context: Context, x: TensorInfo, boundaries: Sequence[float]) -> Computation:
    """For each value, how many of the rising `boundaries` it has reached, as int32."""
    require_type("x", x, FLOAT_TYPES + INDEX_TYPES)
    require(is_sequence(boundaries), f"boundaries must be a sequence of numbers, got {boundaries!r}")
    edges = np.array([edge if edge in (-np.inf, np.inf) else finite("boundaries", edge) for edge in boundaries], "f4")
    require((edges[1:] >= edges[:-1]).all(), "boundaries must be in rising order")

    def run(array: jax.Array) -> jax.Array:
        real = array.astype(jnp.promote_types(array.dtype, np.float32))
        return jnp.searchsorted(edges.astype(real.dtype), real, side="right").astype(np.int32)

    return Computation((context.output(x, dtype=np.int32),), run, batched=True)


@op(takes_out_quant=True)
def bitcast(context: Context, x: TensorInfo, dtype: DTypeLike) -> Computation:
    """The same bytes as another type. A narrower type adds a last axis, and a wider one takes it away."""
    after = TensorInfo((), dtype).dtype
    for name, info in {"x": x, "dtype": TensorInfo((), after)}.items():  # Without x64, JAX holds no wider ones whole.
        require_type(name, info, [each for each in FLOAT_TYPES + _INTEGERS if each.itemsize <= 4])
    joined, parts = after.itemsize // x.dtype.itemsize, x.dtype.itemsize // after.itemsize
    require(joined <= 1 or x.shape[-1:] == (joined,), f"for {after}, {x.summary()} needs a last axis of {joined}")
    shape = x.shape[:-1] if joined > 1 else (*x.shape, parts) if parts > 1 else x.shape
    return Computation((context.output(x, shape, after),), lambda array: lax.bitcast_convert_type(array, after))
