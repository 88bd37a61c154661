"""Operators on each element, conversions and reductions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from acl_jax.core.activation import ActivationLike
from acl_jax.tflite.lowering.activations import emit_activated
from acl_jax.tflite.lowering.draft import Stored, type_name
from acl_jax.tflite.lowering.site import Order, Site
from acl_jax.tflite.schema import enum_numbers


def elementwise(code: str, site: Site, **_: Any) -> Stored:
    """An operator whose tensors say everything about it."""
    return site.emit(code, *site.follow())


def activated(code: str, site: Site, *, activation: ActivationLike = None) -> Stored:
    return emit_activated(site, code, *site.follow(), activation=activation)


def reduction(code: str, site: Site, *, axes: int | Sequence[int], keepdims: bool = False) -> Stored:
    x, stored_axes = _reduced_operand(site, axes, keepdims)
    return site.emit(code, x, site.draft.integers(stored_axes), keep_dims=keepdims)


def index_of_extreme(code: str, site: Site, *, axis: int, **_: Any) -> Stored:
    x, stored_axes = _reduced_operand(site, axis, keepdims=False)
    output_type = enum_numbers("TensorType")[type_name(site.output.dtype)]
    return site.emit(code, x, site.draft.integers(stored_axes), output_type=output_type)


def _reduced_operand(site: Site, axes: int | Sequence[int], keepdims: bool) -> tuple[Stored, Order]:
    """(the operand in the order that it has, where the axes are in that). The axes that remain keep their order."""
    order = site.stored_order()
    reduced = {axis % len(order) for axis in np.ravel(axes).astype(int).tolist()}
    x = site.operand(0, order)
    kept = [axis for axis in order if keepdims or axis not in reduced]
    site.order = tuple(map(sorted(kept).index, kept))
    return x, tuple(sorted(map(order.index, reduced)))
