"""Operators that move values without changing them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from acl_jax.core.arguments import Widths, int_pair
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.kinds import OPS
from acl_jax.graph.opdef import Context
from acl_jax.quant.table import tabulate
from acl_jax.tflite.export.activations import look_up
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
    rescale = OPS["concatenate"](Context(quant), replace(part.info, shape=(256,)), axis=0).run
    return look_up(site.draft, part, tabulate(rescale, part.info.dtype), replace(part.info, quant=quant))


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
