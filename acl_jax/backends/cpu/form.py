"""A node's *form* adds its phases to a schedule. It is worked out from the node's `Site`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from acl_jax.codegen.kernels.elementwise import Operand
from acl_jax.codegen.kernels.layer import Layer
from acl_jax.codegen.kernels.stage import Stage
from acl_jax.codegen.schedule import Planner
from acl_jax.core.activation import as_activation
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Graph, Node, computation_of
from acl_jax.graph.opdef import Computation
from acl_jax.ops.layer import QUANTIZED_TYPES
from acl_jax.ops.methods.native import UNBOUNDED
from acl_jax.quant.rounding import Rounding, clamp_range

TYPES = (*QUANTIZED_TYPES, np.dtype(np.float32))  # That most kernels compute in.
_FINITE = (float(np.finfo(np.float32).min), float(np.finfo(np.float32).max))

# Takes a `Planner`, a list of the node's inputs, which for a layer are x and then its packed weights, and each output.
Describe = Callable[..., None]


@dataclass(frozen=True)
class Form:
    describe: Describe | None  # None if the output is the input's own bytes.
    layer: Layer | None = None  # Of a node that is no more than this, and so can be joined with its neighbours.
    gated: Describe | None = None  # Of a node of x and of a function of x, just before it: both nodes, from x alone.


@dataclass(frozen=True)
class Site:
    node: Node
    graph: Graph
    computation: Computation
    rounding: Rounding

    @property
    def x(self) -> TensorInfo:
        return self.inputs[0]

    @cached_property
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

    def bounds(self, option: str = "activation") -> tuple[float, float]:
        """The stored values that the activation in this option, if it is a clamp, lets through."""
        bounds, output = as_activation(self.option(option)).bounds or UNBOUNDED, self.output
        if output.dtype.kind == "f":
            low, high = np.clip(bounds, *self.limits)
            return low, high
        limits = np.iinfo(output.dtype)
        return clamp_range(bounds, output.quant, output.dtype) if output.quant else (limits.min, limits.max)

    def define(self, *codes: np.ndarray) -> np.ndarray:
        """The node's results for these values, on the host."""
        with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
            return np.asarray(computation_of(self.node, self.graph, self.rounding).run(*codes))


def stage_of(site: Site, multiplier: ArrayLike, shift: ArrayLike) -> Stage:
    output, (low, high) = site.output, map(int, site.bounds())
    return Stage.fixed(
        multiplier,
        shift,
        twice=site.rounding.twice,
        dtype=output.dtype,
        clamp=(low, high),
        zero_point=output.zero_point,
    )


def for_each(parts: int, describe: Callable[..., None]) -> Form:
    """For a function of the addresses of x and the output, that takes each of a sample's `parts` as a sample."""

    def in_parts(plan: Planner, operands: Sequence[Operand], out: Operand) -> None:
        with plan.each(parts):
            describe(plan, operands[0].address, out.address)

    return Form(in_parts)
