"""Operators on each element, conversions and reductions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from acl_jax.core.activation import ActivationLike
from acl_jax.graph.kinds import OPS
from acl_jax.graph.opdef import Context
from acl_jax.quant.table import tabulate
from acl_jax.tflite.export.activations import emit_activated, look_up
from acl_jax.tflite.export.draft import Stored, type_name
from acl_jax.tflite.export.site import Order, Site
from acl_jax.tflite.schema import enum_numbers


def elementwise(code: str, site: Site, **_: object) -> Stored:
    """An operator whose tensors say everything about it."""
    return site.emit(code, *site.follow())


def activated(code: str, site: Site, *, activation: ActivationLike = None) -> Stored:
    return emit_activated(site, code, *site.follow(), activation=activation)


def reduction(code: str, site: Site, *, axes: int | Sequence[int], keepdims: bool = False) -> Stored:
    x, stored_axes = _reduced_operand(site, axes, keepdims)
    return site.emit(code, x, site.draft.integers(stored_axes), keep_dims=keepdims)


def index_of_extreme(code: str, site: Site, *, axis: int, **_: object) -> Stored:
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


def unary(code: str, site: Site) -> Stored:
    """8-bit types get a table: LiteRT has few such kernels, and those stop at a value outside their domain."""
    (x,) = site.follow()
    if not x.info.quant:
        return site.emit(code, x)
    every_code = replace(site.info(), shape=(256,), layout=None)
    kernel = OPS[site.node.kind](Context(site.output.quant), every_code)
    return look_up(site.draft, x, tabulate(kernel.run, x.info.dtype), site.output)


def where(site: Site, *, by_row: bool = False) -> Stored:
    if not by_row:
        return site.emit("SELECT_V2", *site.follow())
    condition = site.draft.reshape(site.operand(), (site.info().size, *(1,) * (site.output.ndim - 1)))
    return site.emit("SELECT_V2", condition, site.operand(1), site.operand(2))


def matmul(site: Site, *, transpose_a: bool = False, transpose_b: bool = False, **_: object) -> Stored:
    return site.emit("BATCH_MATMUL", site.operand(0), site.operand(1), adj_x=transpose_a, adj_y=transpose_b)
