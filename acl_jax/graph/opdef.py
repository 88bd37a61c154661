"""What an operator is: an `OpDef`.

Its definition is one function, `define(context, *operands, **options) -> Computation`. The operands are descriptions
of tensors, without values. The function checks them, works out the outputs' descriptions and says how to compute them,
so that the shape rule and the code cannot drift apart. It runs for every node whenever a graph is built or checked, so
anything costly belongs inside `run` or `pack`.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial
from inspect import Parameter
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from acl_jax.core.quantization import Quantization
from acl_jax.core.target import Target
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import require_addressable
from acl_jax.graph.onnx_rounding import run_as_onnx
from acl_jax.ops.plan import Plan
from acl_jax.quant.rounding import ROUNDINGS, Rounding


@dataclass(frozen=True)
class Context:
    """What a node's code depends on besides its inputs and options."""

    out_quant: Quantization | None = None  # Of the first output, where the graph or the builder's caller gives one.
    rounding: Rounding = ROUNDINGS["tflite"]
    target: Target | None = None  # Whose fastest methods to use; None for the plainest.

    def output(
        self, like: TensorInfo, shape: Sequence[int] | None = None, dtype: DTypeLike | None = None
    ) -> TensorInfo:
        """An output that resembles an input. It keeps the input's quantization unless the context has one."""
        dtype = like.dtype if dtype is None else np.dtype(dtype)
        shape = like.shape if shape is None else shape
        require_addressable(shape)
        quant = (self.out_quant or (like.quant if dtype == like.dtype else None)) if dtype.kind in "iu" else None
        return TensorInfo(shape, dtype, like.layout if len(shape) == like.ndim else None, quant)


@dataclass(frozen=True)
class Computation:
    """How to compute a node. `run` takes the inputs' arrays, and gives an array, or a tuple for several outputs.

    With `pack`, the inputs after the first `activations` go to it instead, once if they are constant, and `run` gets
    its result as the last argument. `batched` promises that `run` also takes several samples' activations joined
    along axis 0; otherwise it is mapped over the samples.
    """

    outputs: tuple[TensorInfo, ...]
    run: Callable[..., Any]
    pack: Callable[..., object] | None = None
    activations: int = 1
    batched: bool = False
    plan: Plan | None = None  # Of a layer.
    multiply_accumulates: int = 0  # Counting taps in the padding.

    @property
    def layer(self) -> Any:
        """The `Layer` of a convolution, a pool or a fully connected node; otherwise None."""
        return self.plan and self.plan.layer


class Scales(Enum):
    """How an operator's tensors get their scales and zero points when a float model is quantized."""

    KEPT = auto()  # The outputs have the first operand's.
    JOINED = auto()  # The operands must have the output's.
    OWN = auto()  # Each tensor has its own.


@dataclass(frozen=True)
class OpDef:
    """An operator: its definition, and what the builder, rewrites, backends and formats may assume of it."""

    name: str  # The `kind` of its nodes, and the name of its method of `GraphBuilder`.
    define: Callable[..., Computation]

    elementwise: bool = False  # Each result comes from the operands' elements in its place, after broadcasting.
    converts: bool = False  # It gives its operand's values in another type or quantization.
    weighted: bool = False  # Its operands are x, weights and perhaps a bias, and it is a layer function.
    takes_indices: bool = False  # Its second operand holds positions in the first.
    several_outputs: bool = False
    absorbs_activation: bool = False  # An activation node that follows it may become its `activation` option.
    clamps_floats: bool = False  # As LiteRT's operators that can have a fused activation; see `saturates`.
    runs_in_numpy: bool = False  # Given NumPy arrays, it compiles nothing.
    scales: Scales | None = None  # With None, it stays in floats in a quantized model.
    int8_output: Quantization | None = None  # What its output must have in a quantized model, whatever its range.

    takes_out_quant: bool = False  # The builder's caller may choose the output's quantization.
    layer_function: Callable[..., object] | None = None  # Whose arguments the definition's `**options` are.
    internal_options: tuple[str, ...] = ()  # Set by formats and rewrites, but not by the builder's caller.
    backend: str | None = None  # For an operator that only this backend's rewrites make.
    internal: bool = False  # Only a file can have it.

    @property
    def can_be_built(self) -> bool:
        return not (self.backend or self.internal)

    @cached_property
    def operands(self) -> tuple[Parameter, ...]:
        """The definition's parameters that are tensors."""
        parameters = inspect.signature(self.define).parameters.values()
        return tuple(each for each in parameters if each.annotation in (TensorInfo, TensorInfo | None))

    @cached_property
    def options(self) -> dict[str, Parameter]:
        """The other parameters that the builder's caller may give, by name."""
        _, *parameters = inspect.signature(self.define).parameters.values()
        if self.layer_function:
            parameters += inspect.signature(self.layer_function).parameters.values()
        left_out = {*(each.name for each in self.operands), *self.internal_options, "out_quant", "rounding", "out"}
        return {each.name: each for each in parameters if each.name not in left_out and each.kind != each.VAR_KEYWORD}

    @property
    def is_variadic(self) -> bool:
        return self.operands[0].kind == Parameter.VAR_POSITIONAL

    def saturates(self, dtype: np.dtype, rounding: Rounding) -> bool:
        """Whether results of this type are never infinite.

        Networks rely on LiteRT's clamp: a row that a mask has made all -inf still has a softmax.
        """
        is_litert = rounding.name.startswith("tflite")
        return self.clamps_floats and dtype in (np.float32, np.float16) and is_litert

    def __call__(self, context: Context, *operands: TensorInfo | None, **options: object) -> Computation:
        """The definition's computation, with what LiteRT's reference kernels make of infinities and NaN."""
        computation = self.define(context, *operands, **options)
        if context.rounding.name == "onnx":
            define = partial(self.define, Context(), **options)
            as_onnx = run_as_onnx(self.name, operands, computation.outputs[0], options, lambda *xs: define(*xs).run)
            return replace(computation, run=as_onnx or computation.run)
        dtype = computation.outputs[0].dtype
        if not self.saturates(dtype, context.rounding):
            return computation
        limits, is_maximum = np.finfo(dtype), getattr(computation.layer, "kind", None) == "max"

        def run(x: jax.Array, *others: object) -> jax.Array:
            result = computation.run(without_nan(x, -np.inf) if is_maximum else x, *others)
            return jnp.clip(result, limits.min, limits.max)

        return replace(computation, run=run)


OPS: dict[str, OpDef] = {}

_Definition = TypeVar("_Definition", bound=Callable[..., Computation])


def op(**properties: Any) -> Callable[[_Definition], _Definition]:
    """Make a function the definition of the operator of its name, with these fields of `OpDef`."""

    def register(define: _Definition) -> _Definition:
        name = define.__name__.removesuffix("_")  # The underscore keeps a function from hiding a builtin.
        OPS[name] = OpDef(name, define, **properties)
        return define

    return register


def without_nan(x: jax.Array, loser: float) -> jax.Array:
    """`x` for a search by comparisons, which NaN never wins."""
    return jnp.where(jnp.isnan(x), loser, x) if jnp.issubdtype(x.dtype, jnp.floating) else x
