"""Operators that move values, or pick some, without changing them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from acl_jax.core.errors import Bounds, Widths, int_pair, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import distinct_axes
from acl_jax.tflite.export.activations import look_up, table_of
from acl_jax.tflite.export.draft import Draft, Stored
from acl_jax.tflite.export.site import Site
from acl_jax.tflite.schema import enum_numbers


def reshape(site: Site, **_: object) -> Stored:
    return site.draft.relabel(site.flat_operand(), site.output)


def transpose(site: Site, *, axes: Sequence[int]) -> Stored:
    """The result is its operand, stored in another order. Elements move only if a later operator needs them to."""
    order, positive = site.stored_order(), [axis % len(axes) for axis in axes]
    x = site.operand(0, order)
    site.order = tuple(map(positive.index, order))
    return x if x.info.quant == site.output.quant else site.draft.relabel(x, site.output)


def pad(site: Site, *, widths: Sequence[Sequence[int]], value: float | None = None, mode: str = "constant") -> Stored:
    (x,) = site.follow()
    pairs = site.arranged([int_pair("widths", pair, minimum=0) for pair in widths])
    if mode == "constant":
        return padded(site.draft, x, pairs, site.output, value)
    return site.emit("MIRROR_PAD", x, site.draft.integers(pairs), mode=enum_numbers("MirrorPadMode")[mode.upper()])


def padded(draft: Draft, x: Stored, widths: Sequence[Sequence[int]], output: TensorInfo, value: float | None) -> Stored:
    """`value` is a stored value, or None for real zero."""
    inputs = [x, draft.integers(np.reshape(widths, (-1, 2)))]
    if value is None or value == output.zero_point:
        return draft.emit("PAD", inputs, output)
    return draft.emit("PADV2", [*inputs, draft.constant(np.array(value, output.dtype), output.quant)], output)


def concatenate(site: Site, *, axis: int, **_: object) -> Stored:
    parts = [_like_output(site, part) for part in site.follow()]
    return site.emit("CONCATENATION", *parts, axis=site.axis(axis))


def _like_output(site: Site, part: Stored) -> Stored:
    """LiteRT rescales the parts of a uint8 concatenation, but not of an int8 one."""
    quant = site.output.quant
    if part.info.dtype != np.int8 or part.info.quant == quant:
        return part
    table = table_of("concatenate", part.info, site.output, axis=0)
    return look_up(site.draft, part, table, replace(part.info, quant=quant))


def stack(site: Site, *, axis: int = 0) -> Stored:
    parts = [site.operand(position) for position in range(len(site.node.inputs))]
    return site.emit("PACK", *parts, values_count=len(parts), axis=axis % site.output.ndim)


def tile(site: Site, *, reps: Sequence[int]) -> Stored:
    return site.emit("TILE", *site.follow(), site.draft.integers(site.arranged(reps)))


def broadcast_to(site: Site, **_: object) -> Stored:
    return site.emit("BROADCAST_TO", *site.follow(), site.draft.integers(site.output.shape))


def shape(site: Site, **_: object) -> Stored:
    """A constant, since a saved model has fixed shapes."""
    return site.draft.constant(np.array(site.info().shape, site.output.dtype))


def blocks_and_batch(
    site: Site, *, block: Sequence[int], padding: Widths | None = None, crops: Widths | None = None
) -> Stored:
    widths = [int_pair("widths", pair, minimum=0) for pair in padding or crops or [(0, 0)] * len(block)]
    return site.emit(site.code, site.operand(), site.draft.integers(block), site.draft.integers(widths))


def slice_(
    site: Site, *, start: Bounds, stop: Bounds, step: Bounds | None = None, shape: Sequence[int] | None = None
) -> Stored:
    draft, sizes = site.draft, site.info().shape
    x = site.follow()[0] if shape is None else site.operand()
    steps = [1] * len(sizes) if step is None else step
    picked = site.arranged(
        [range(size)[slice(*bounds)] for size, *bounds in zip(sizes, start, stop, steps, strict=True)]
    )
    require(site.output.size, "a file cannot have an empty slice")
    picked = [indices if len(indices) > 1 else range(indices[0], indices[0] + 1) for indices in picked]
    output = replace(site.output, shape=tuple(map(len, picked)))
    starts = draft.integers([indices.start for indices in picked])
    if all(indices.step == 1 for indices in picked):
        part = draft.emit("SLICE", [x, starts, draft.integers(output.shape)], output)
    else:
        # A stop of -1 would count from the end, so going back to the first element is said with a mask.
        to_the_front = sum(1 << axis for axis, indices in enumerate(picked) if indices.stop < 0)
        stops, strides = zip(*((indices.stop, indices.step) for indices in picked), strict=True)
        inputs = [x, starts, draft.integers(stops), draft.integers(strides)]
        part = draft.emit("STRIDED_SLICE", inputs, output, end_mask=to_the_front)
    return part if output == site.output else draft.relabel(part, site.output)


def split(site: Site, *, axis: int = 0, **_: object) -> list[Stored]:
    (x,), draft = site.follow(), site.draft
    along, outputs = site.axis(axis), site.outputs
    sizes = draft.integers([output.shape[along] for output in outputs])
    return draft.emit_many("SPLIT_V", [x, sizes, draft.integers(along)], outputs, num_splits=len(outputs))


def unstack(site: Site, *, axis: int = 0) -> list[Stored]:
    outputs = site.outputs
    return site.draft.emit_many("UNPACK", [site.operand()], outputs, num=len(outputs), axis=site.axis(axis))


def flip(site: Site, *, axes: int | Sequence[int]) -> Stored:
    """LiteRT reverses several axes at once only if they are neighbours."""
    (x,) = site.follow()
    for axis in distinct_axes(axes, site.info()):
        x = site.emit("REVERSE_V2", x, site.draft.integers([site.axis(axis)]))
    return x


def gather(site: Site, *, axis: int = 0, batch_dims: int = 0) -> Stored:
    indices = _clamped_indices(site, site.info().shape[axis] - 1)
    return site.emit("GATHER", site.operand(), indices, axis=site.axis(axis), batch_dims=batch_dims)


def gather_nd(site: Site) -> Stored:
    indexed = site.info().shape[: site.info(1).shape[-1]]
    return site.emit("GATHER_ND", site.operand(), _clamped_indices(site, np.subtract(indexed, 1)))


def _clamped_indices(site: Site, last: int | np.ndarray) -> Stored:
    """We clamp an index that is out of range, where LiteRT would stop with an error."""
    draft, dtype = site.draft, site.info(1).dtype
    if (value := site.value(1)) is not None:
        return draft.constant(np.clip(value, 0, last).astype(dtype))
    indices = site.operand(1)
    for code, bound in (("MAXIMUM", 0), ("MINIMUM", last)):
        indices = draft.emit(code, [indices, draft.constant(np.asarray(bound, dtype))], indices.info)
    return indices
