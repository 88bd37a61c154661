"""Operators that correspond to nodes one to one, reductions, and `where`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from acl_jax.tflite.export.activations import emit_activated, look_up, table_of
from acl_jax.tflite.export.draft import Stored, type_name
from acl_jax.tflite.export.site import Order, Site
from acl_jax.tflite.operators import OPERATORS
from acl_jax.tflite.schema import enum_numbers


def one_to_one(site: Site, **options: Any) -> Stored:
    """The operator of the format's table, with the node's options where the table says that they go."""
    op, entry = site.node.op, OPERATORS[site.code]
    operands = site.follow() if op.elementwise else list(map(site.operand, range(len(site.node.inputs))))
    x = operands[0].info
    is_built_in = x.dtype == np.int16 and op.name in ("abs", "exp", "log", "neg")
    if op.elementwise and not op.converts and len(operands) == 1 and x.quant and not is_built_in:
        # LiteRT has few 8-bit kernels for such functions, and those stop at a value outside their domain.
        return look_up(site.draft, operands[0], table_of(op.name, site.info(), site.output, **options), site.output)
    options = {name: option.default for name, option in op.options.items()} | options
    inputs = [*operands, *(site.draft.integers(options[name]) for name in entry.inputs)]
    fields = {stored_as: options[name] for name, stored_as in entry.fields.items()}
    if site.code in ("ADD", "SUB") and x.dtype == np.int16:
        fields["pot_scale_int16"] = options.get("by_shifts", False)
    if options.get("asymmetric"):
        fields["asymmetric_quantize_inputs"] = True
    if "activation" in options:
        return emit_activated(site, site.code, *inputs, activation=options["activation"], **fields)
    return site.emit(site.code, *inputs, **fields)


def reduction(site: Site, *, axes: int | Sequence[int], keepdims: bool = False) -> Stored:
    x, stored_axes = _reduced_operand(site, axes, keepdims)
    return site.emit(site.code, x, site.draft.integers(stored_axes), keep_dims=keepdims)


def index_of_extreme(site: Site, *, axis: int, **_: object) -> Stored:
    x, stored_axes = _reduced_operand(site, axis, keepdims=False)
    output_type = enum_numbers("TensorType")[type_name(site.output.dtype)]
    return site.emit(site.code, x, site.draft.integers(stored_axes), output_type=output_type)


def _reduced_operand(site: Site, axes: int | Sequence[int], keepdims: bool) -> tuple[Stored, Order]:
    """(the operand in the order that it has, where the axes are in that). The axes that remain keep their order."""
    order = site.stored_order()
    reduced = {axis % len(order) for axis in np.ravel(axes).astype(int).tolist()}
    x = site.operand(0, order)
    kept = [axis for axis in order if keepdims or axis not in reduced]
    site.order = tuple(map(sorted(kept).index, kept))
    return x, tuple(sorted(map(order.index, reduced)))


def where(site: Site, *, by_row: bool = False) -> Stored:
    if not by_row:
        return site.emit("SELECT_V2", *site.follow())
    condition = site.draft.reshape(site.operand(), (site.info().size, *(1,) * (site.output.ndim - 1)))
    return site.emit("SELECT_V2", condition, site.operand(1), site.operand(2))
