"""Operations that pick parts of a tensor."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.errors import Bounds, ValidationError, axis_index, flag, is_integer, is_sequence, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import INDEX_TYPES, distinct_axes, integers, require_type
from acl_jax.graph.opdef import Computation, Context, Scales, op
from acl_jax.ops.layer import EIGHT_BIT_TYPES


@op(scales=Scales.KEPT)
def slice_(
    context: Context,
    x: TensorInfo,
    start: Bounds,
    stop: Bounds,
    step: Bounds | None = None,
    *,
    shape: Sequence[int] | None = None,
) -> Computation:
    """`x[start:stop:step]` along each axis, as in Python. `shape` may then drop or add axes of length 1."""
    step = [1] * x.ndim if step is None else step
    for name, bounds in {"start": start, "stop": stop, "step": step}.items():
        if not is_sequence(bounds, x.ndim) or not all(bound is None or is_integer(bound) for bound in bounds):
            raise ValidationError(f"{name} must be an integer or None for each axis of {x.summary()}, got {bounds!r}")
    require(0 not in step, f"step must not hold 0, got {step!r}")
    picked = [range(size)[slice(*bounds)] for size, *bounds in zip(x.shape, start, stop, step, strict=True)]
    sizes = tuple(map(len, picked))
    new_shape = sizes if shape is None else integers("shape", shape, minimum=0)
    require(math.prod(new_shape) == math.prod(sizes), f"shape {new_shape} does not hold a slice of shape {sizes}")
    output = context.output(x, new_shape)

    def run(array: jax.Array) -> jax.Array:
        if not output.size:
            return jnp.zeros(new_shape, array.dtype)
        forwards = [indices if indices.step > 0 else indices[::-1] for indices in picked]
        firsts, limits = [indices[0] for indices in forwards], [indices[-1] + 1 for indices in forwards]
        part = lax.slice(array, firsts, limits, [indices.step if len(indices) > 1 else 1 for indices in forwards])
        return lax.rev(part, [axis for axis, indices in enumerate(picked) if indices.step < 0]).reshape(new_shape)

    return Computation((output,), run)


@op(several_outputs=True, scales=Scales.KEPT)
def split(context: Context, x: TensorInfo, sizes: Sequence[int], axis: int = 0) -> Computation:
    """Parts of these sizes along an axis. One size may be -1."""
    along, given = axis_index("axis", axis, x.ndim), integers("sizes", sizes, minimum=-1)
    rest = x.shape[along] - sum(given) - 1
    resolved = [rest if size == -1 and given.count(-1) == 1 else size for size in given]
    require(
        resolved and min(resolved) >= 0 and sum(resolved) == x.shape[along],
        f"sizes must add up to {x.shape[along]}, the length of axis {along}; got {given}",
    )
    outputs = tuple(context.output(x, (*x.shape[:along], size, *x.shape[along + 1 :])) for size in resolved)
    return Computation(outputs, lambda array: tuple(lax.split(array, resolved, along)), batched=along != 0)


@op(several_outputs=True, scales=Scales.KEPT)
def unstack(context: Context, x: TensorInfo, axis: int = 0) -> Computation:
    """One output for each index along an axis."""
    along = axis_index("axis", axis, x.ndim)
    require(x.shape[along], f"axis {along} of {x.summary()} must not be empty")
    output = context.output(x, (*x.shape[:along], *x.shape[along + 1 :]))
    return Computation(
        (output,) * x.shape[along], lambda array: tuple(jnp.unstack(array, axis=along)), batched=along != 0
    )


@op(scales=Scales.KEPT)
def flip(context: Context, x: TensorInfo, axes: int | Sequence[int]) -> Computation:
    """Reverse the order along `axes`."""
    reversed_axes = distinct_axes(axes, x)
    return Computation(
        (context.output(x),), lambda array: lax.rev(array, reversed_axes), batched=0 not in reversed_axes
    )


@op(takes_indices=True, scales=Scales.KEPT)
def gather(context: Context, x: TensorInfo, indices: TensorInfo, axis: int = 0, *, batch_dims: int = 0) -> Computation:
    """NumPy's `take`, apart for each index along the first `batch_dims` axes. Indices out of range are clamped."""
    require_type("indices", indices, INDEX_TYPES)
    along = axis_index("axis", axis, x.ndim)
    shared = int(batch_dims) + (indices.ndim if batch_dims < 0 else 0) if is_integer(batch_dims) else -1
    require(
        0 <= shared <= min(along, indices.ndim) and x.shape[:shared] == indices.shape[:shared],
        f"batch_dims must count axes before axis {along} that {x.summary()} and {indices.summary()} share, "
        f"got {batch_dims!r}",
    )
    require(x.shape[along], f"axis {along} of {x.summary()} must not be empty")

    def take(array: jax.Array, positions: jax.Array) -> jax.Array:
        return jnp.take(array, positions, along - shared, mode="clip")

    for _ in range(shared):
        take = jax.vmap(take)
    return Computation((context.output(x, (*x.shape[:along], *indices.shape[shared:], *x.shape[along + 1 :])),), take)


@op(takes_indices=True, scales=Scales.KEPT)
def gather_nd(context: Context, x: TensorInfo, indices: TensorInfo) -> Computation:
    """The last axis of `indices` holds positions along the first axes of x. Indices out of range are clamped."""
    require_type("indices", indices, INDEX_TYPES)
    require(
        indices.ndim and 0 < indices.shape[-1] <= x.ndim and x.size,
        f"the last axis of indices must hold a position in {x.summary()}, got {indices.summary()}",
    )

    def run(array: jax.Array, positions: jax.Array) -> jax.Array:
        return array.at[tuple(jnp.unstack(positions, axis=-1))].get(mode="clip", wrap_negative_indices=False)

    return Computation((context.output(x, (*indices.shape[:-1], *x.shape[indices.shape[-1] :])),), run)


@op(takes_indices=True, scales=Scales.KEPT)
def dynamic_slice(
    context: Context, x: TensorInfo, start: TensorInfo, sizes: Sequence[int], *, shape: Sequence[int] | None = None,
    entries: Bounds | None = None, wraps: bool = False,
) -> Computation:  # fmt: skip
    """The part of x of these `sizes` that begins at `start`, or as near to it as fits. `shape` is as for `slice`.

    Axis i begins at `start[i]`, or with `entries` at `start[entries[i]]`, and at 0 where that entry is None. With
    `wraps`, a negative start counts from the end.
    """
    _require_start(start, x.ndim if entries is None else start.size)
    lengths = integers("sizes", sizes, minimum=0, length=x.ndim)
    require(np.less_equal(lengths, x.shape).all(), f"sizes {lengths} do not fit in {x.summary()}")
    places = range(x.ndim) if entries is None else entries
    require(
        len(places) == x.ndim and all(place is None or place in range(start.size) for place in places),
        f"entries must be None or a place in start for each axis of {x.summary()}, got {entries!r}",
    )
    output = context.output(x, lengths if shape is None else integers("shape", shape, minimum=0))
    require(output.size == math.prod(lengths), f"shape {output.shape} does not hold a slice of shape {lengths}")
    from_the_end = flag("wraps", wraps)

    def run(array: jax.Array, begin: jax.Array) -> jax.Array:
        firsts = [jnp.zeros((), begin.dtype) if place is None else begin[place] for place in places]
        return lax.dynamic_slice(array, firsts, lengths, allow_negative_indices=from_the_end).reshape(output.shape)

    return Computation((output,), run)


@op(takes_indices=True)
def dynamic_update_slice(context: Context, x: TensorInfo, update: TensorInfo, start: TensorInfo) -> Computation:
    """x with the stored values of `update` written at `start`, or as near to it as they fit."""
    _require_start(start, x.ndim)
    fits = (update.ndim, update.dtype) == (x.ndim, x.dtype) and np.less_equal(update.shape, x.shape).all()
    require(fits, f"update must fit in {x.summary()}, and have its type; got {update.summary()}")
    room = np.subtract(x.shape, update.shape)

    def run(array: jax.Array, part: jax.Array, begin: jax.Array) -> jax.Array:
        inside = jnp.clip(begin, 0, room.astype(begin.dtype))  # On a GPU, XLA can fail to do this itself.
        return lax.dynamic_update_slice(array, part, list(inside), allow_negative_indices=False)

    return Computation((context.output(x),), run)


def _require_start(start: TensorInfo, length: int) -> None:
    require_type("start", start, INDEX_TYPES)
    require(start.shape == (length,), f"start must have shape ({length},), got {start.shape}")


@op(takes_indices=True)
def embedding_lookup(context: Context, table: TensorInfo, rows: TensorInfo) -> Computation:
    """Rows of an 8-bit table, as float32. It may have a scale for each row. Indices out of range are clamped.

    As in LiteRT, the bytes are signed whatever the table's type, and the zero point is ignored.
    """
    require_type("table", table, EIGHT_BIT_TYPES)
    require_type("rows", rows, INDEX_TYPES)
    require(table.ndim >= 2 and table.size, f"table must have at least 2 axes, and not be empty; got {table.shape}")
    quant = table.quant
    if quant is None or quant.axis not in (None, 0, -table.ndim):
        raise ValidationError(f"table needs a quantization with one scale, or one for each row; got {quant}")
    scales = quant.scales.reshape(-1, *[1] * (table.ndim - 1))

    def run(array: jax.Array, positions: jax.Array) -> jax.Array:
        codes, factors = (jnp.take(each, positions, 0, mode="clip") for each in (array, scales))
        return codes.astype(np.int8).astype(np.float32) * factors

    return Computation((context.output(TensorInfo((), np.float32), (*rows.shape, *table.shape[1:])),), run)


@op(takes_indices=True, several_outputs=True)
def hashtable_lookup(context: Context, values: TensorInfo, keys: TensorInfo, wanted: TensorInfo) -> Computation:
    """For each `wanted` key, its row of `values` or else stored zeros; and as uint8, whether it is among the keys.

    The keys must be in rising order.
    """
    for name, info in {"keys": keys, "wanted": wanted}.items():
        require(info.ndim == 1 and info.dtype == np.int32, f"{name} must be a vector of int32, got {info.summary()}")
    require(keys.size and values.shape[:1] == keys.shape, f"values must have a row for each key, got {values.shape}")

    def run(rows: jax.Array, known: jax.Array, queries: jax.Array) -> tuple[jax.Array, jax.Array]:
        places = jnp.searchsorted(known, queries)
        hits, found = jnp.take(known, places, mode="clip") == queries, jnp.take(rows, places, 0, mode="clip")
        return jnp.where(hits.reshape(-1, *[1] * (values.ndim - 1)), found, jnp.zeros_like(found)), hits.astype(
            np.uint8
        )

    outputs = context.output(values, (*wanted.shape, *values.shape[1:])), TensorInfo(wanted.shape, np.uint8)
    return Computation(outputs, run)
