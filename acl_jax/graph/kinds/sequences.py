"""Operations along an axis: counting, running sums, the largest few, reversal, and tests of all."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from acl_jax.core.errors import Axes, axis_index, flag, integer, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import INDEX_TYPES, distinct_axes, require_type
from acl_jax.graph.opdef import Computation, Context, Scales, op
from acl_jax.ops.layer import FLOAT_TYPES


@op()
def arange(context: Context, start: TensorInfo, step: TensorInfo, count: int) -> Computation:
    """`count` numbers from `start`, each `step` more than the last. As in LiteRT, floats are rounded at each step."""
    require_type("start", start, FLOAT_TYPES + INDEX_TYPES)
    is_pair = start.size == step.size == 1 and start.dtype == step.dtype
    require(is_pair, f"start and step must be two numbers of one type, got {start.summary()} and {step.summary()}")
    output = context.output(start, (integer("count", count, minimum=0),))

    def run(*numbers: jax.Array) -> jax.Array:
        first, increase = (jnp.reshape(number, ()) for number in numbers)
        if start.dtype in INDEX_TYPES:
            return first + increase * lax.iota(first.dtype, output.size)
        return lax.scan(lambda value, _: (value + increase, value), first, length=output.size)[1]

    return Computation((output,), run)


@op()
def cumsum(
    context: Context, x: TensorInfo, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Computation:
    """The sum so far along `axis`: without the value itself if `exclusive`, and from the end if `reverse`."""
    require_type("x", x, FLOAT_TYPES + INDEX_TYPES)
    along, lags, backwards = axis_index("axis", axis, x.ndim), flag("exclusive", exclusive), flag("reverse", reverse)
    shift = (-1, 1, 0) if backwards else (1, -1, 0)

    def run(array: jax.Array) -> jax.Array:
        if lags:
            array = lax.pad(
                array, np.zeros((), array.dtype), [shift if i == along else (0, 0, 0) for i in range(x.ndim)]
            )
        return lax.cumsum(array, along, backwards)

    return Computation((context.output(x),), run, batched=along != 0)


@op(several_outputs=True)
def top_k(context: Context, x: TensorInfo, k: int, *, dtype: DTypeLike = np.int32) -> Computation:
    """The `k` largest values along the last axis, largest first, and their indices. Ties go to the lower index."""
    require(x.ndim and x.dtype.kind not in "bc", f"x must be real numbers along an axis, got {x.summary()}")
    count = integer("k", k, minimum=0)
    require(count <= x.shape[-1], f"k must be at most {x.shape[-1]}, the length of the last axis; got {k}")
    values = context.output(x, (*x.shape[:-1], count))
    indices = TensorInfo(values.shape, dtype)
    require_type("dtype", indices, (np.int16, *INDEX_TYPES))
    require(x.shape[-1] - 1 <= np.iinfo(indices.dtype).max, f"{indices.dtype} cannot index {x.summary()}")

    def run(array: jax.Array) -> tuple[jax.Array, jax.Array]:
        keys = jnp.where(array == 0, 0, array) if x.dtype in FLOAT_TYPES else array  # XLA puts -0 below 0.
        largest, positions = lax.top_k(keys, count)
        return largest, positions.astype(jax.dtypes.canonicalize_dtype(indices.dtype))

    return Computation((values, indices), run, batched=x.ndim > 1)


@op(takes_indices=True, scales=Scales.KEPT)
def reverse_sequence(
    context: Context, x: TensorInfo, lengths: TensorInfo, *, axis: int = 1, batch_axis: int = 0
) -> Computation:
    """For each index i along `batch_axis`, reverse the first `lengths[i]` values along `axis`."""
    require_type("lengths", lengths, INDEX_TYPES)
    along, across = axis_index("axis", axis, x.ndim), axis_index("batch_axis", batch_axis, x.ndim)
    require(along != across, f"axis and batch_axis must differ, got {axis} and {batch_axis}")
    require(lengths.shape == (x.shape[across],), f"lengths must have shape ({x.shape[across]},), got {lengths.shape}")

    def run(array: jax.Array, counts: jax.Array) -> jax.Array:
        steps = lax.broadcasted_iota(counts.dtype, [size if i == along else 1 for i, size in enumerate(x.shape)], along)
        ends = jnp.expand_dims(jnp.minimum(counts, x.shape[along]), [i for i in range(x.ndim) if i != across])
        return jnp.take_along_axis(array, jnp.where(steps < ends, ends - 1 - steps, steps), along, mode="clip")

    return Computation((context.output(x),), run)


@op()
def any_(context: Context, x: TensorInfo, axes: Axes, *, keepdims: bool = False) -> Computation:
    """Whether any boolean along `axes` holds."""
    return _of_booleans(jnp.any, context, x, axes, keepdims)


@op()
def all_(context: Context, x: TensorInfo, axes: Axes, *, keepdims: bool = False) -> Computation:
    """Whether every boolean along `axes` holds."""
    return _of_booleans(jnp.all, context, x, axes, keepdims)


def _of_booleans(
    function: Callable[..., jax.Array], context: Context, x: TensorInfo, axes: Axes, keepdims: bool
) -> Computation:
    require_type("x", x, (np.bool_,))
    reduced, keeps = distinct_axes(axes, x), flag("keepdims", keepdims)
    shape = [1 if axis in reduced else size for axis, size in enumerate(x.shape) if keeps or axis not in reduced]
    run = partial(function, axis=reduced, keepdims=keeps)
    return Computation((context.output(x, shape),), run, batched=x.ndim > 0 and 0 not in reduced)
