"""Operations that put values in places of a larger tensor. A value whose index is out of range is left out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from acl_jax.core.errors import axis_index, integer, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import INDEX_TYPES, integers, require_type
from acl_jax.graph.opdef import Computation, Context, op
from acl_jax.ops.layer import FLOAT_TYPES


@op(takes_indices=True)
def one_hot(
    context: Context, indices: TensorInfo, on: TensorInfo, off: TensorInfo, depth: int, axis: int = -1
) -> Computation:
    """Along a new `axis` of length `depth`, the value `on` at each index and `off` elsewhere."""
    require_type("indices", indices, INDEX_TYPES)
    _require_one_value("on", on, on)
    _require_one_value("off", off, on)
    along = axis_index("axis", axis, indices.ndim + 1)
    output = _output(context, on, (*indices.shape[:along], integer("depth", depth, minimum=0), *indices.shape[along:]))

    def run(positions: jax.Array, yes: jax.Array, no: jax.Array) -> jax.Array:
        is_hot = lax.broadcasted_iota(positions.dtype, output.shape, along) == jnp.expand_dims(positions, along)
        return jnp.where(is_hot, yes.reshape(()), no.reshape(()))

    return Computation((output,), run)


@op(takes_indices=True)
def scatter_nd(context: Context, updates: TensorInfo, indices: TensorInfo, shape: Sequence[int]) -> Computation:
    """Stored zeros of `shape`, with the updates added where `gather_nd` would take them from."""
    require_type("indices", indices, INDEX_TYPES)
    output = _output(context, updates, integers("shape", shape, minimum=0))
    require(
        indices.ndim and 0 < indices.shape[-1] <= output.ndim,
        f"the last axis of indices must hold a position in shape {output.shape}, got {indices.summary()}",
    )
    expected = (*indices.shape[:-1], *output.shape[indices.shape[-1] :])
    require(updates.shape == expected, f"updates must have shape {expected}, got {updates.shape}")

    def run(values: jax.Array, positions: jax.Array) -> jax.Array:
        places = jnp.zeros(output.shape, values.dtype).at[tuple(jnp.unstack(positions, axis=-1))]
        return (places.max if values.dtype == np.bool_ else places.add)(
            values, mode="drop", wrap_negative_indices=False
        )

    return Computation((output,), run)


@op(takes_indices=True)
def sparse_to_dense(
    context: Context, values: TensorInfo, indices: TensorInfo, default: TensorInfo, shape: Sequence[int]
) -> Computation:
    """A tensor of `shape` with `values[i]` at `indices[i]`, and `default` elsewhere. One value may serve them all.

    Where an index is repeated, the last wins.
    """
    require_type("indices", indices, INDEX_TYPES)
    _require_one_value("default", default, values)
    output, count = _output(context, values, integers("shape", shape, minimum=0)), math.prod(indices.shape[:1])
    require(
        indices.ndim <= 2 and 0 < output.ndim == math.prod(indices.shape[1:]),
        f"indices must have a row for each position in shape {output.shape}, got {indices.summary()}",
    )
    require(values.shape in ((), (count,)), f"values must have shape () or ({count},), got {values.shape}")

    def run(given: jax.Array, positions: jax.Array, other: jax.Array) -> jax.Array:
        places = jnp.zeros(output.shape, np.int32).at[tuple(positions.reshape(count, output.ndim).T)]
        latest = places.max(jnp.arange(1, count + 1, dtype=np.int32), mode="drop", wrap_negative_indices=False)
        return jnp.concatenate([other.reshape(1), jnp.broadcast_to(given, count)])[latest]

    return Computation((output,), run)


def _define_segment_reduction(name: str, method: str, start: Callable[[np.dtype], ArrayLike], description: str) -> None:
    def define(context: Context, x: TensorInfo, ids: TensorInfo, count: int) -> Computation:
        require_type("x", x, FLOAT_TYPES + INDEX_TYPES)
        require_type("ids", ids, INDEX_TYPES)
        require(x.shape[: ids.ndim] == ids.shape, f"ids must have the first axes of {x.summary()}, got {ids.shape}")
        output = _output(context, x, (integer("count", count, minimum=0), *x.shape[ids.ndim :]))

        def run(values: jax.Array, segments: jax.Array) -> jax.Array:
            places = jnp.full(output.shape, start(values.dtype), values.dtype).at[segments]
            return getattr(places, method)(values, mode="drop", wrap_negative_indices=False)

        return Computation((output,), run)

    define.__name__ = name
    define.__doc__ = f"For each of `count` segments, the {description} of the parts of x that have its id."
    op(takes_indices=True)(define)


def _limits(dtype: np.dtype) -> jnp.iinfo | jnp.finfo:
    return jnp.iinfo(dtype) if dtype.kind == "i" else jnp.finfo(dtype)


_define_segment_reduction("segment_sum", "add", lambda _: 0, "sum")
_define_segment_reduction("segment_prod", "multiply", lambda _: 1, "product")
_define_segment_reduction("segment_max", "max", lambda dtype: _limits(dtype).min, "largest")
_define_segment_reduction("segment_min", "min", lambda dtype: _limits(dtype).max, "smallest")


@op()
def matrix_diag(context: Context, diagonal: TensorInfo) -> Computation:
    """From diagonals [..., N] to matrices [..., N, N], with stored zeros elsewhere."""
    require(diagonal.ndim, "diagonal must have an axis, got a scalar")
    output = _output(context, diagonal, (*diagonal.shape, diagonal.shape[-1]))
    return Computation((output,), lambda values: _with_diagonal(jnp.zeros(output.shape, values.dtype), values))


@op()
def matrix_set_diag(context: Context, x: TensorInfo, diagonal: TensorInfo) -> Computation:
    """Matrices [..., M, N] with their diagonals replaced."""
    require(x.ndim >= 2, f"x must have at least 2 axes, got shape {x.shape}")
    expected = TensorInfo((*x.shape[:-2], min(x.shape[-2:])), x.dtype).summary()
    require(diagonal.summary() == expected, f"diagonal must be {expected}, got {diagonal.summary()}")
    return Computation((context.output(x),), _with_diagonal)


def _with_diagonal(matrices: jax.Array, diagonal: jax.Array) -> jax.Array:
    steps = jnp.arange(diagonal.shape[-1])
    return jnp.asarray(matrices).at[..., steps, steps].set(diagonal, unique_indices=True)


@op()
def dilate(context: Context, x: TensorInfo, value: TensorInfo, dilations: Sequence[int]) -> Computation:
    """Spread the elements `dilations[i]` apart along axis i, with `value` between them."""
    _require_one_value("value", value, x)
    steps = integers("dilations", dilations, minimum=1, length=x.ndim)
    output = context.output(x, [max((size - 1) * step + 1, 0) for size, step in zip(x.shape, steps, strict=True)])
    gaps = [(0, 0, step - 1 if size > 1 else 0) for size, step in zip(x.shape, steps, strict=True)]
    return Computation((output,), lambda array, fill: lax.pad(array, fill.reshape(()), gaps))


def _output(context: Context, like: TensorInfo, shape: Sequence[int]) -> TensorInfo:
    return context.output(replace(like, layout=None), shape)


def _require_one_value(name: str, info: TensorInfo, like: TensorInfo) -> None:
    require(info.size == 1 and info.dtype == like.dtype, f"{name} must be one {like.dtype}, got {info.summary()}")
