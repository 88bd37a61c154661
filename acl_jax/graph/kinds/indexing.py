"""Operations that pick parts of a tensor."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from acl_jax.core.errors import Bounds, ValidationError, axis_index, is_integer, is_sequence, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import INDEX_TYPES, distinct_axes, integers, require_type
from acl_jax.graph.opdef import Computation, Context, Scales, op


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
