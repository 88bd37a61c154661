"""The forms of elementwise nodes. A function of 8-bit values is tabulated from the node's own definition."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import numpy as np

from acl_jax.backends.cpu.form import TYPES, Describe, Form, Site, stage_of
from acl_jax.backends.cpu.int16 import int16_form
from acl_jax.codegen.kernels.elementwise import Operand, elementwise, tabulated
from acl_jax.codegen.kernels.floats import FUNCTIONS
from acl_jax.codegen.kernels.views import temporary
from acl_jax.codegen.schedule import Planner
from acl_jax.core.activation import IDENTITY, Activation, as_activation
from acl_jax.graph.ir import Node
from acl_jax.ops.layer import EIGHT_BIT_TYPES
from acl_jax.ops.methods.native import UNBOUNDED
from acl_jax.quant.fixed_point import split_multiplier
from acl_jax.quant.plane import Plane

_WHOLE = (*EIGHT_BIT_TYPES, np.int16, np.int32)


def elementwise_form(site: Site, before: Node | None) -> Form | None:
    if site.node.kind == "cast" and site.x.dtype in _WHOLE and site.output.dtype in (*_WHOLE, np.float32):
        return Form(formula("cast", []))
    if site.x.dtype == np.int16 or (site.node.kind, site.x.dtype) == ("quantize", np.int32):
        return int16_form(site)
    if site.x.dtype not in TYPES or site.output.dtype not in TYPES or len(site.inputs) > 2:
        return None
    form = _unary(site) if len(site.inputs) == 1 else _binary(site)
    return replace(form, gated=_gated(site, before)) if form and before else form


def activation_of(function: Activation, dtype: np.dtype, define: Callable[[np.ndarray], Any]) -> Describe | None:
    if dtype in EIGHT_BIT_TYPES:
        return table_of(define, dtype, 1)
    if dtype != np.float32:
        return None
    if function.bounds:
        return formula("clamp", function.bounds)
    if function.name == "swish":
        return formula("swish", [function.a or 0, *UNBOUNDED])
    if function.name in FUNCTIONS:
        return formula(function.name, [value for value in (function.a, function.b) if value is not None])
    return None


def formula(name: str, constants: Sequence[float], dtype: type = np.float32) -> Describe:
    return lambda plan, operands, out: elementwise(plan, name, operands, np.array(constants, dtype), out)


def table_of(define: Callable[..., Any], dtype: np.dtype, operands: int) -> Describe:
    @cache
    def table() -> np.ndarray:
        with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
            return np.asarray(define(*np.ix_(*[np.arange(256, dtype=np.uint8).view(dtype)] * operands)))

    return lambda plan, operands, out: tabulated(plan, table(), operands, out)


def _unary(site: Site) -> Form | None:
    if site.x.dtype in EIGHT_BIT_TYPES:
        has_one_scale = all(info.quant is None or info.quant.axis is None for info in (site.x, site.output))
        return Form(table_of(site.define, site.x.dtype, 1)) if has_one_scale else None
    quant = site.output.quant
    rounding = site.rounding if site.output.dtype in EIGHT_BIT_TYPES else site.rounding.for_int16
    if site.node.kind == "quantize" and quant and quant.axis is None and rounding.name != "xnnpack":
        name = "quantize_to_even" if rounding.name == "onnx" else "quantize"
        return Form(formula(name, [quant.scale, quant.zero_point, *site.bounds()]))
    if site.node.kind == "activation":
        describe = activation_of(as_activation(site.option("function")), site.x.dtype, site.define)
        return Form(describe) if describe else None
    return Form(formula(site.node.kind, [])) if site.node.kind in FUNCTIONS else None


def _of_two_floats(site: Site) -> Form | None:
    kind, function = site.node.kind, as_activation(site.option("activation"))
    if kind not in ("add", "sub", "mul", "div"):
        return Form(formula(kind, [])) if kind in ("maximum", "minimum", "prelu", "squared_difference") else None
    if function.bounds:
        return Form(formula(kind, site.bounds()))
    if not (activate := activation_of(function, site.x.dtype, function)):
        return None

    def describe(plan: Planner, operands: Sequence[Operand], out: Operand) -> None:
        linear = temporary(plan, out.shape[1:], out.dtype)
        formula(kind, site.limits)(plan, operands, linear)
        activate(plan, [linear], out)

    return Form(describe)


def _binary(site: Site) -> Form | None:
    (a, b), kind, output = site.inputs, site.node.kind, site.output
    if a.dtype not in EIGHT_BIT_TYPES:
        return _of_two_floats(site)

    @cache
    def describe() -> Describe:
        if kind in ("add", "sub") and a.quant and b.quant and output.quant:
            slopes = a.quant.scale / output.quant.scale, b.quant.scale / output.quant.scale * (-1) ** (kind == "sub")
            if plane := Plane.fit(site.define, slopes, a.dtype):
                return formula("plane", [plane.a, plane.b, plane.c, plane.bits, *plane.clamp], np.int32)
        if kind in ("add", "sub", "mul") and site.rounding.name == "onnx":
            parameters = [(info.quant.scale, info.zero_point) for info in (a, b, output) if info.quant]
            return formula(f"{kind}_in_floats", [*np.ravel(parameters), *site.bounds()])
        if kind == "mul" and a.quant and b.quant and output.quant and site.rounding.name != "xnnpack":
            ratio = site.rounding.quotient([a.quant.scale, b.quant.scale], [output.quant.scale])
            stage, zero_points = (
                stage_of(site, *split_multiplier(ratio)),
                np.array([a.zero_point, b.zero_point], np.int32),
            )
            return lambda plan, operands, out: elementwise(plan, "product", operands, zero_points, out, stage)
        return table_of(site.define, a.dtype, 2)

    return Form(lambda *arguments: describe()(*arguments))


def _gated(site: Site, gate: Node) -> Describe | None:
    """A swish, for one, is stored as a LOGISTIC and a MUL."""
    operands = site.node.inputs
    if not (gate.op.elementwise and len(gate.inputs) == 1 and {*operands} == {*gate.inputs, *gate.outputs}):
        return None
    if site.x.dtype == np.float32:
        is_plain = as_activation(site.option("activation")) == IDENTITY
        is_swish = site.node.kind == "mul" and is_plain and gate.kind == "activation"
        is_swish = is_swish and as_activation(gate.options["function"]) == Activation("logistic")
        return formula("swish", [1, *site.limits]) if is_swish else None

    def both(codes: np.ndarray) -> np.ndarray:
        gates = replace(site, node=gate).define(codes)
        return site.define(*(codes if tensor in gate.inputs else gates for tensor in operands))

    return table_of(both, site.x.dtype, 1)
