"""Operations that move values without changing them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from acl_jax.core import layout as layouts
from acl_jax.core.errors import axis_index, int_pair, is_integer, is_sequence, one_of, require
from acl_jax.core.tensor import stored_value
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import INDEX_TYPES, broadcast_shape, integers, require_addressable, require_type, single_quant
from acl_jax.graph.opdef import Computation, Context, Scales, op
from acl_jax.kernels.rescale import rescale_in_float32
from acl_jax.ops.layer import EIGHT_BIT_TYPES


@op(runs_in_numpy=True, scales=Scales.KEPT)
def reshape(context: Context, x: TensorInfo, shape: Sequence[int]) -> Computation:
    """The same elements in another shape, of which one size may be -1."""
    is_shape = is_sequence(shape) and all(is_integer(size) and size >= -1 for size in shape)
    require(is_shape and list(shape).count(-1) <= 1, f"shape must be sizes, of which one may be -1; got {shape!r}")
    known = math.prod(int(size) for size in shape if size != -1)
    resolved = tuple(x.size // max(known, 1) if size == -1 else int(size) for size in shape)
    require(math.prod(resolved) == x.size, f"shape {tuple(shape)} does not hold the {x.size} elements of {x.summary()}")
    output = context.output(replace(x, layout=None), resolved)
    return Computation((output,), lambda array: array.reshape(resolved))


@op(runs_in_numpy=True, scales=Scales.KEPT)
def transpose(context: Context, x: TensorInfo, axes: Sequence[int]) -> Computation:
    """As in NumPy: axis i of the result is axis `axes[i]` of x."""
    require(is_sequence(axes), f"axes must be a sequence of axes, got {axes!r}")
    order = tuple(axis_index("axes", axis, x.ndim) for axis in axes)
    require(sorted(order) == list(range(x.ndim)), f"axes must name each axis of {x.summary()} once, got {tuple(axes)}")
    layout = "".join(x.layout[axis] for axis in order) if x.layout and len(x.layout) == x.ndim else None
    like = replace(x, layout=layout if layout in layouts.ACTIVATION_LAYOUTS else None)
    output = context.output(like, [x.shape[axis] for axis in order])
    return Computation((output,), lambda array: array.transpose(order), batched=order[:1] == (0,))


@op(scales=Scales.JOINED, takes_out_quant=True)
def pad(
    context: Context, x: TensorInfo, widths: Sequence[Sequence[int]], value: float | None = None, mode: str = "constant"
) -> Computation:
    """Add (before, after) elements along each axis, in the mode "constant", "reflect" or "symmetric".

    `value` is a stored value, by default the one that means real zero. Stored values are copied as they are, even with
    an `out_quant`.
    """
    require(
        is_sequence(widths, x.ndim), f"widths must be (before, after) for each axis of {x.summary()}, got {widths!r}"
    )
    pairs = [int_pair("widths", pair, minimum=0) for pair in widths]
    output = context.output(x, [size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True)])
    batched = pairs[:1] == [(0, 0)]
    if one_of("mode", mode, ("constant", "reflect", "symmetric")) == "constant":
        require(value is not None or np.ndim(output.zero_point) == 0, "x has several zero points, so give a value")
        fill = stored_value("value", output.zero_point if value is None else value, x.dtype)
        config = [(*pair, 0) for pair in pairs]
        return Computation((output,), lambda array: lax.pad(array, fill.astype(array.dtype), config), batched=batched)
    fits = all(max(pair) <= max(0, size - (mode == "reflect")) for size, pair in zip(x.shape, pairs, strict=True))
    require(fits, f"widths {pairs} are more than mode {mode!r} can mirror from {x.summary()}")
    return Computation((output,), lambda array: jnp.pad(array, pairs or 0, mode), batched=batched)


@op(scales=Scales.JOINED, takes_out_quant=True)
def concatenate(context: Context, *parts: TensorInfo, axis: int) -> Computation:
    """Join tensors along an axis that they have. Quantized ones are brought to the result's quantization."""
    require(parts, "there must be at least one tensor to concatenate")
    first, along = parts[0], axis_index("axis", axis, parts[0].ndim)
    for part in parts:
        others_match = part.ndim == first.ndim and all(
            part.shape[i] == first.shape[i] for i in range(first.ndim) if i != along
        )
        require(
            others_match and part.dtype == first.dtype,
            f"the tensors must agree except along axis {along}, got {first.summary()} and {part.summary()}",
        )
    output = context.output(
        first, (*first.shape[:along], sum(part.shape[along] for part in parts), *first.shape[along + 1 :])
    )
    rescalings = [
        (single_quant("each tensor", part), single_quant("the output", output))
        if part.dtype in EIGHT_BIT_TYPES and part.quant != output.quant
        else None
        for part in parts
    ]

    def run(*arrays: jax.Array) -> jax.Array:
        alike = [
            rescale_in_float32(array, *change) if change else array
            for array, change in zip(arrays, rescalings, strict=True)
        ]
        return jnp.concatenate(alike, along)

    return Computation((output,), run, batched=along != 0)


@op(scales=Scales.JOINED)
def stack(context: Context, *parts: TensorInfo, axis: int = 0) -> Computation:
    """Join tensors of one shape, type and quantization along a new axis."""
    require(parts, "there must be at least one tensor to stack")
    first, along = parts[0], axis_index("axis", axis, parts[0].ndim + 1)
    for part in parts:
        require(
            (part.shape, part.dtype, part.quant) == (first.shape, first.dtype, first.quant),
            f"the tensors must agree in shape, type and quantization, got {first!r} and {part!r}",
        )
    output = context.output(first, (*first.shape[:along], len(parts), *first.shape[along:]))
    return Computation((output,), lambda *arrays: jnp.stack(arrays, along), batched=along != 0)


@op(scales=Scales.KEPT)
def tile(context: Context, x: TensorInfo, reps: Sequence[int]) -> Computation:
    """Repeat x whole, `reps[i]` times along axis i."""
    counts = integers("reps", reps, minimum=0, length=x.ndim)
    require_addressable(counts)
    output = context.output(x, [size * count for size, count in zip(x.shape, counts, strict=True)])
    return Computation((output,), lambda array: jnp.tile(array, counts), batched=counts[:1] == (1,))


@op(scales=Scales.KEPT)
def broadcast_to(context: Context, x: TensorInfo, shape: Sequence[int]) -> Computation:
    """Repeat x along its axes of length 1, and along new ones in front, as in NumPy."""
    output = context.output(x, integers("shape", shape, minimum=0))
    fits = broadcast_shape("x and shape", x.shape, output.shape) == output.shape
    require(fits, f"{x.summary()} cannot be broadcast to shape {output.shape}")
    return Computation((output,), lambda array: jnp.broadcast_to(array, output.shape))


@op()
def shape(context: Context, x: TensorInfo, *, dtype: DTypeLike = np.int32) -> Computation:
    """The sizes of x as the graph declares them, whatever batch the model is given."""
    output = TensorInfo((x.ndim,), dtype)
    require_type("dtype", output, INDEX_TYPES)
    return Computation((output,), lambda _: jnp.asarray(np.array(x.shape, jax.dtypes.canonicalize_dtype(dtype))))
