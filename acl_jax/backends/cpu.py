"""Which nodes have generated kernels on a CPU.

A node's *form* adds its phases to a schedule. Each function here gives the form of one kind of node, or None for a case
that is left to JAX. A function of 8-bit values is tabulated from the node's own definition, whatever the rounding.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from acl_jax.codegen.kernels import moves, resize, rows
from acl_jax.codegen.kernels.elementwise import PRODUCT, Operand, elementwise, tabulated
from acl_jax.codegen.kernels.layer import Layer
from acl_jax.codegen.kernels.moves import Axis, strides
from acl_jax.codegen.kernels.pool import Pooled, pool
from acl_jax.codegen.kernels.stage import Stage
from acl_jax.codegen.schedule import Planner
from acl_jax.core.activation import Activation, as_activation
from acl_jax.core.geometry import Geometry
from acl_jax.core.layout import NCHW
from acl_jax.core.tensor import stored_value
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import distinct_axes
from acl_jax.graph.ir import Graph, Node, computation_of
from acl_jax.graph.opdef import Computation
from acl_jax.kernels import rescale, softmax
from acl_jax.kernels import resize as resizing
from acl_jax.ops.layer import EIGHT_BIT_TYPES
from acl_jax.ops.methods.native import UNBOUNDED, NativeLayer
from acl_jax.ops.pooling import Pooling
from acl_jax.quant.fixed_point import split_multiplier
from acl_jax.quant.plane import Plane
from acl_jax.quant.rounding import Rounding, clamp_range

_TYPES = (*EIGHT_BIT_TYPES, np.dtype(np.float32))
_FINITE = (float(np.finfo(np.float32).min), float(np.finfo(np.float32).max))

# Takes the node's inputs, which for a layer are x and then its packed weights, and its output.
Describe = Callable[[Planner, Sequence[Operand], Operand], None]


@dataclass(frozen=True)
class Form:
    describe: Describe | None  # None if the output is the input's own bytes.
    layer: Layer | None = None  # Of a node that is no more than this, and so can be joined with its neighbours.
    gated: Describe | None = None  # Of a node of x and of a function of x, just before it: both nodes, from x alone.


@dataclass(frozen=True)
class _Site:
    node: Node
    graph: Graph
    computation: Computation
    rounding: Rounding

    @property
    def x(self) -> TensorInfo:
        return self.inputs[0]

    @property
    def inputs(self) -> list[TensorInfo]:
        return [info for info in self.graph.input_infos(self.node) if info]

    @property
    def output(self) -> TensorInfo:
        return self.graph.tensors[self.node.outputs[0]]

    @property
    def limits(self) -> tuple[float, float]:
        return _FINITE if self.node.op.saturates(self.output.dtype, self.rounding) else UNBOUNDED

    def option(self, name: str, default: Any = None) -> Any:
        return self.node.options.get(name, default)

    def bounds(self) -> tuple[float, float]:
        """The stored values that the node's fused activation, if it is a clamp, lets through."""
        bounds, output = as_activation(self.option("activation")).bounds or UNBOUNDED, self.output
        if output.dtype.kind == "f":
            low, high = np.clip(bounds, *self.limits)
            return low, high
        limits = np.iinfo(output.dtype)
        return clamp_range(bounds, output.quant, output.dtype) if output.quant else (limits.min, limits.max)

    def define(self, *codes: np.ndarray) -> np.ndarray:
        """The node's results for these values, on the host."""
        with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
            return np.asarray(computation_of(self.node, self.graph, self.rounding).run(*codes))


def form_of(node: Node, graph: Graph, computation: Computation, rounding: Rounding, before: Node | None) -> Form | None:
    """`before` is the node that runs just before this one."""
    site = _Site(node, graph, computation, rounding)
    if site.x.dtype not in _TYPES or not all(info.size for info in (*site.inputs, site.output)):
        return None
    if node.op.weighted:
        return _layer(site)
    if node.op.elementwise and site.output.dtype in _TYPES:
        form = _unary(site) if len(node.inputs) == 1 else _binary(site)
        return replace(form, gated=_gated(site, before)) if form and before else form
    return _FORMS[node.kind](site) if node.kind in _FORMS else None


def _layer(site: _Site) -> Form | None:
    plan = site.computation.plan
    if not plan or plan.method != "native":
        return None
    layer = site.computation.layer
    native, is_clamp = NativeLayer(layer, plan.target, site.limits), bool(layer.activation.bounds)
    activate = None if is_clamp else _activation(layer.activation, layer.output.dtype, layer.activate)
    if not (is_clamp or activate):
        return None

    def describe(plan: Planner, operands: Sequence[Operand], out: Operand) -> None:
        x, *packed = (operand.address for operand in operands)
        linear = out._replace(address=plan.tensor(site.output.size * out.dtype.itemsize)) if activate else out
        with plan.each(layer.output.shape[0]):
            native.describe(plan, x, linear.address, packed)
        if activate:
            activate(plan, [linear], out)

    return Form(describe, native.sole_part if is_clamp and layer.output.shape[0] == 1 else None)


def _activation(function: Activation, dtype: np.dtype, define: Callable[[np.ndarray], Any]) -> Describe | None:
    if dtype in EIGHT_BIT_TYPES:
        return _table(define, dtype, 1)
    if function.bounds:
        return _formula("clamp", function.bounds)
    if function.name == "swish":
        return _formula("swish", [function.a or 0, *UNBOUNDED])
    if function.name in ("hard_swish", "logistic", "leaky_relu"):
        return _formula(function.name, [] if function.a is None else [function.a])
    return None


def _formula(name: str, constants: Sequence[float], dtype: type = np.float32) -> Describe:
    return lambda plan, operands, out: elementwise(plan, name, operands, np.array(constants, dtype), out)


def _table(define: Callable[..., Any], dtype: np.dtype, operands: int) -> Describe:
    @cache
    def table() -> np.ndarray:
        with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
            return np.asarray(define(*np.ix_(*[np.arange(256, dtype=np.uint8).view(dtype)] * operands)))

    return lambda plan, operands, out: tabulated(plan, table(), operands, out)


def _unary(site: _Site) -> Form | None:
    if site.x.dtype in EIGHT_BIT_TYPES:
        has_one_scale = all(info.quant is None or info.quant.axis is None for info in (site.x, site.output))
        return Form(_table(site.define, site.x.dtype, 1)) if has_one_scale else None
    quant = site.output.quant
    if site.node.kind == "quantize" and quant and quant.axis is None and site.rounding.name != "xnnpack":
        return Form(_formula("quantize", [quant.scale, quant.zero_point, *site.bounds()]))
    if site.node.kind == "activation":
        describe = _activation(as_activation(site.option("function")), site.x.dtype, site.define)
        return Form(describe) if describe else None
    return None


def _binary(site: _Site) -> Form | None:
    (a, b), kind, output = site.inputs, site.node.kind, site.output
    if a.dtype not in EIGHT_BIT_TYPES:
        if kind in ("add", "sub", "mul", "div") and as_activation(site.option("activation")).bounds:
            return Form(_formula(kind, site.bounds()))
        return Form(_formula(kind, [])) if kind == "prelu" else None

    @cache
    def describe() -> Describe:
        if kind in ("add", "sub") and a.quant and b.quant and output.quant:
            slopes = a.quant.scale / output.quant.scale, b.quant.scale / output.quant.scale * (-1) ** (kind == "sub")
            if plane := Plane.fit(site.define, slopes, a.dtype):
                return _formula("plane", [plane.a, plane.b, plane.c, plane.bits, *plane.clamp], np.int32)
        if kind == "mul" and a.quant and b.quant and output.quant and site.rounding.name != "xnnpack":
            ratio = site.rounding.quotient([a.quant.scale, b.quant.scale], [output.quant.scale])
            stage, zero_points = (
                _stage(site, *split_multiplier(ratio)),
                np.array([a.zero_point, b.zero_point], np.int32),
            )
            return lambda plan, operands, out: elementwise(plan, PRODUCT, operands, zero_points, out, stage)
        return _table(site.define, a.dtype, 2)

    return Form(lambda *arguments: describe()(*arguments))


def _gated(site: _Site, gate: Node) -> Describe | None:
    """A swish, for one, is stored as a LOGISTIC and a MUL."""
    operands = site.node.inputs
    if not (gate.op.elementwise and len(gate.inputs) == 1 and {*operands} == {*gate.inputs, *gate.outputs}):
        return None
    if site.x.dtype == np.float32:
        is_swish = site.node.kind == "mul" and gate.kind == "activation" and site.bounds() == site.limits
        is_swish = is_swish and as_activation(gate.options["function"]) == Activation("logistic")
        return _formula("swish", [1, *site.limits]) if is_swish else None

    def both(codes: np.ndarray) -> np.ndarray:
        gates = replace(site, node=gate).define(codes)
        return site.define(*(codes if tensor in gate.inputs else gates for tensor in operands))

    return _table(both, site.x.dtype, 1)


def _pool(site: _Site) -> Form | None:
    layer: Pooling = site.computation.layer
    is_float, is_maximum = not layer.is_integer, layer.kind == "max"
    if layer.layout == NCHW or layer.kind == "l2" or layer.requantizes:
        return None
    if layer.rounds_as_acl and not (is_float or is_maximum):
        return None
    maximum = Pooled.MAXIMUM_OR_NAN if is_float and site.limits == UNBOUNDED else Pooled.MAXIMUM
    return _pooled(
        layer.x.shape[0], kind=maximum if is_maximum else Pooled.AVERAGE, geometry=layer.geometry,
        channels=layer.x.shape[-1], dtype=layer.x.dtype, zero_point=int(layer.x.zero_point),
        counts_padding=not layer.exclude_padding, ending=site.bounds(),
    )  # fmt: skip


def _mean(site: _Site) -> Form | None:
    x, output, axes = site.x, site.output, distinct_axes(site.option("axes"), site.x)
    if not axes or len(axes) != axes[-1] + 1 - axes[0] or (x.quant and site.rounding.name == "xnnpack"):
        return None
    images, count, channels = (math.prod(part) for part in np.split(np.array(x.shape), [axes[0], axes[-1] + 1]))
    window = {"geometry": Geometry((1, int(count)), (1, int(count))), "channels": int(channels), "dtype": x.dtype}
    if not (x.quant and output.quant):
        return _pooled(int(images), kind=Pooled.AVERAGE, ending=UNBOUNDED, **window)
    stage = _stage(site, *rescale.mean_multiplier(int(count), x.quant.scale / output.quant.scale))
    return _pooled(int(images), kind=Pooled.SUM, zero_point=x.zero_point, ending=stage, **window)


def _stage(site: _Site, multiplier: ArrayLike, shift: ArrayLike) -> Stage:
    output, (low, high) = site.output, map(int, site.bounds())
    return Stage.fixed(
        multiplier,
        shift,
        twice=site.rounding.twice,
        dtype=output.dtype,
        clamp=(low, high),
        zero_point=output.zero_point,
    )


def _pooled(images: int, **options: Any) -> Form:
    return _for_each(images, lambda plan, x, out: pool(plan, x, out, **options))


def _for_each(parts: int, describe: Callable[..., None]) -> Form:
    """For a function of the addresses of x and the output, that takes each of a sample's `parts` as a sample."""

    def in_parts(plan: Planner, operands: Sequence[Operand], out: Operand) -> None:
        with plan.each(parts):
            describe(plan, operands[0].address, out.address)

    return Form(in_parts)


def _by_rows(
    site: _Site, kind: type[rows.RowKernel], constants: Callable[[], np.ndarray] = lambda: np.zeros(1)
) -> Form:
    options: dict[str, Any] = {"dtype": site.x.dtype, "length": site.x.shape[-1]}
    return _for_each(
        math.prod(site.x.shape[:-1]),
        lambda plan, source, out: rows.by_rows(plan, kind, source, out, constants=constants(), **options),
    )


def _softmax(site: _Site) -> Form | None:
    beta, quant = site.option("beta", 1.0), site.x.quant
    if quant:
        return _by_rows(site, rows.FixedPointSoftmax, lambda: softmax.tables(float(np.float32(beta)) * quant.scale)[1])
    return _by_rows(site, rows.FloatSoftmax) if beta == 1 else None


def _argmax(site: _Site) -> Form | None:
    x = site.x
    is_short_row = site.option("axis") % x.ndim == x.ndim - 1 and x.shape[-1] <= rows.LONGEST_ARGMAX
    return _by_rows(site, rows.ArgMax) if is_short_row and x.dtype in EIGHT_BIT_TYPES else None


def _resize(site: _Site) -> Form | None:
    x, (images, *image), is_nearest = site.x, site.x.shape, site.node.kind == "resize_nearest"
    if x.layout == NCHW or (x.dtype in EIGHT_BIT_TYPES and site.rounding.name == "xnnpack" and not is_nearest):
        return None
    sampling = resizing.Sampling(site.option("align_corners", False), site.option("half_pixel_centers", False))
    sizes = list(zip(x.shape[1:3], site.output.shape[1:3], strict=True))
    if is_nearest:
        picks = [resizing.nearest_indices(*pair, sampling) for pair in sizes]
        return _for_each(
            images, lambda plan, source, out: resize.nearest(plan, source, out, image, x.dtype.itemsize, picks)
        )
    neighbours = [resizing.bilinear_neighbours(x.dtype)(*pair, sampling) for pair in sizes]
    return _for_each(images, lambda plan, source, out: resize.bilinear(plan, source, out, image, x.dtype, neighbours))


def _transpose(site: _Site) -> Form:
    x, order = site.x, [axis % site.x.ndim for axis in site.option("axes")]
    return _for_each(1, lambda plan, source, out: moves.transpose(plan, source, out, x.shape, order, x.dtype.itemsize))


def _paste(plan: Planner, part: Operand, out: Operand, corner: Sequence[int], shape: Sequence[int]) -> None:
    """Copy `part`, broadcast to `shape`, into `out` at `corner`. Both have the samples' axis first."""
    itemsize = out.dtype.itemsize
    source = [step * (size > 1) for step, size in zip(strides(part.shape, itemsize), part.shape, strict=True)]
    target = strides(out.shape, itemsize)
    start = sum(index * step for index, step in zip(corner, target, strict=True))
    moves.copy(plan, part.address, out.address + start, list(map(Axis, shape, source, target)), itemsize)


def _pad(site: _Site) -> Form | None:
    if site.option("mode", "constant") != "constant" or not site.x.ndim:
        return None
    value, widths = site.option("value"), np.array([(0, 0), *(np.resize(pair, 2) for pair in site.option("widths"))])
    fill = stored_value("value", site.output.zero_point if value is None else value, site.x.dtype)

    def describe(plan: Planner, operands: Sequence[Operand], out: Operand) -> None:
        row = Operand(
            plan.constant(np.full(out.shape[-1], fill, out.dtype)), (*[1] * site.x.ndim, out.shape[-1]), out.dtype
        )
        for axis, (before, after) in enumerate(widths.tolist()):
            for start, size in ((0, before), (out.shape[axis] - after, after)):
                corner = [start if index == axis else 0 for index in range(len(widths))]
                _paste(plan, row, out, corner, (*out.shape[:axis], size, *out.shape[axis + 1 :]))
        _paste(plan, operands[0], out, widths[:, 0].tolist(), operands[0].shape)

    return Form(describe)


def _concatenate(site: _Site) -> Form | None:
    if any(part.quant != site.output.quant for part in site.inputs):
        return None
    axis = site.option("axis") % site.x.ndim + 1

    def describe(plan: Planner, parts: Sequence[Operand], out: Operand) -> None:
        corner = [0] * len(out.shape)
        for part in parts:
            _paste(plan, part, out, corner, (plan.samples, *part.shape[1:]))
            corner[axis] += part.shape[axis]

    return Form(describe)


_FORMS: dict[str, Callable[[_Site], Form | None]] = {
    "argmax": _argmax,
    "concatenate": _concatenate,
    "mean": _mean,
    "pad": _pad,
    "pool2d": _pool,
    "reshape": lambda site: Form(None),
    "resize_bilinear": _resize,
    "resize_nearest": _resize,
    "softmax": _softmax,
    "transpose": _transpose,
}
