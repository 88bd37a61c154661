"""`Plan`: what users see of a routine. The steps that it lists are the ones that run."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp

from acl_jax.core.display import html_table
from acl_jax.core.errors import require
from acl_jax.core.tensor import Operand, Tensor, as_argument, info_of, wrap_buffer
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.core.window import Window, calculate_max_window
from acl_jax.ops.acl_choice import acl_method
from acl_jax.ops.layer import Layer, check_like
from acl_jax.ops.routine import Routine, make_routine
from acl_jax.ops.weighted import WeightedLayer


@dataclass(frozen=True)
class Plan:
    """How a layer will run; `configure` makes one.

    >>> x, w = np.ones((1, 8, 8, 3), np.float32), np.ones((3, 3, 3, 4), np.float32)
    >>> plan = acl.configure(acl.conv2d, x, w, method="gemm")
    >>> plan.steps, plan.output.shape, plan.trace(x, w)["im2col"].shape
    (('im2col', 'gemm'), (1, 6, 6, 4), (1, 36, 27))
    """

    _routine: Routine
    _takes_tensor: bool

    @property
    def method(self) -> str:
        """The method's name, which is never "auto"."""
        return self._routine.method

    @property
    def platform(self) -> str:
        """One of "cpu", "gpu" and "tpu"."""
        return self._routine.target.platform

    @property
    def steps(self) -> tuple[str, ...]:
        """The names of the steps, in running order."""
        return tuple(step.name for step in self._routine.recipe.steps)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """x, then w and bias if there are any, each with the memory padding that the method needs."""
        return self._routine.inputs

    @property
    def output(self) -> TensorInfo:
        """The result, with the memory padding that the method needs."""
        return self._routine.output

    @property
    def window(self) -> Window:
        """What the kernel walks, innermost dimension first. For most methods that is each element of the output."""
        return self._routine.recipe.window or calculate_max_window(self.output)

    @property
    def acl_method(self) -> str | None:
        """What ACL's Neon backend would choose, whatever `method` is; None if it has no choice to make.

        That is "GEMM", "GEMM_CONV2D", "WINOGRAD" or "DIRECT" for `conv2d`, and "OPTIMIZED" or "GENERIC" for
        `depthwise_conv2d`.
        """
        return acl_method(self._layer)

    @cached_property
    def workspace_bytes(self) -> int:
        """The size of the method's temporaries. XLA may fuse some of them away."""
        operands = (jax.ShapeDtypeStruct(info.shape, info.dtype) for info in self._layer.inputs.values())
        results = jax.eval_shape(partial(_trace, self._routine, None), *operands)
        # A step that returns a Tensor has written into an operand, not a temporary.
        temporaries = jax.tree.leaves([results[n] for n in self.steps[:-1] if not isinstance(results[n], Tensor)])
        return self._routine.recipe.scratch_bytes + sum(leaf.size * leaf.dtype.itemsize for leaf in temporaries)

    def trace(
        self, x: Operand, w: Operand | None = None, bias: Operand | None = None, out: Tensor | None = None
    ) -> dict[str, Any]:
        """Run the layer, and give each step's result by name."""
        layer = self._with_parameters(w, bias).applied_to(x, out)
        layer = replace(layer, x=_allocated(layer.x, self._layer.x))
        if out is None:
            layer = replace(layer, output=_allocated(layer.output, self._layer.output))
        routine = make_routine(layer, self.method, self._routine.target)
        results = _trace(routine, out, *map(as_argument, (x, w, bias)))
        return {step.name: results[step.name] for step in routine.recipe.steps}

    def prepare(self, w: Operand | None = None, bias: Operand | None = None) -> "PreparedLayer":
        """Pack the weights and fold the zero points, once."""
        routine = make_routine(self._with_parameters(w, bias), self.method, self._routine.target)
        packed = jax.tree.map(jnp.asarray, routine.pack(as_argument(w), as_argument(bias)))
        return PreparedLayer(packed, routine, self._takes_tensor)

    def __repr__(self) -> str:
        types = f"{self._layer.x.summary()} -> {self._layer.output.summary()}"
        return f"Plan({self._layer.name}: {types}; method={self.method!r}, platform={self.platform!r})"

    def _repr_html_(self) -> str:
        operands = zip((*self._layer.inputs, "output"), (*self.inputs, self.output), strict=True)
        rows = [(name, info.summary(), info.quant or "", info.memory_padding or "") for name, info in operands]
        caption = f"{self!r}\nsteps: {', '.join(self.steps)}\nworkspace: {self.workspace_bytes:,} bytes"
        return html_table(caption, rows, ("operand", "type", "quantization", "memory padding"))

    @property
    def _layer(self) -> Layer:
        return self._routine.layer

    def _with_parameters(self, w: object, bias: object) -> Layer:
        """The layer for weights that may be allocated with other memory padding than it was configured for."""
        layer = self._layer
        for name, operand in (("w", w), ("bias", bias)):
            expected = layer.inputs.get(name)
            if expected is None:
                require(operand is None, f"{name} must be None, as the plan was configured without one")
            else:
                require(operand is not None, f"{name} must be {expected.summary()}, as configured; got None")
                check_like(name, info_of(name, operand), expected)
        if not isinstance(layer, WeightedLayer) or not isinstance(w, Tensor) or w.info.resizable:
            return layer
        return replace(layer, w=replace(layer.w, memory_padding=w.memory_padding, resizable=False))


def routine_of(plan: Plan) -> Routine:
    """The inside of a plan, for the rest of acl_jax."""
    return plan._routine


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class PreparedLayer:
    """A plan with its weights packed: a callable pytree that takes x, of any batch size.

    >>> x, w = np.ones((1, 8, 8, 3), np.float32), np.ones((3, 3, 3, 4), np.float32)
    >>> layer = acl.configure(acl.conv2d, x, w).prepare(w)
    >>> layer(x).shape == layer.lower().compile()(x).shape == (1, 6, 6, 4)
    True
    """

    _packed: Any
    _routine: Routine = field(metadata={"static": True})
    _takes_tensor: bool = field(metadata={"static": True})  # Whether `lower` expects x as a Tensor.

    def __call__(self, x: Operand, out: Tensor | None = None) -> Any:
        return self._routine(x, self._packed, out)

    def lower(self, x: Operand | None = None) -> jax.stages.Lowered:
        """The program for inputs like `x`, by default like the one that `configure` was given."""
        info = self._routine.layer.x
        buffer = jax.ShapeDtypeStruct(info.buffer_shape, info.dtype)
        configured = wrap_buffer(buffer, info) if self._takes_tensor else buffer
        return jax.jit(self).lower(configured if x is None else x)

    def __repr__(self) -> str:
        return f"PreparedLayer({Plan(self._routine, self._takes_tensor)!r})"


def _allocated(given: TensorInfo, configured: TensorInfo) -> TensorInfo:
    """An operand that is free to grow gets the memory padding that was configured, so the steps stay the same."""
    return replace(given, memory_padding=configured.memory_padding) if given.resizable else given


@partial(jax.jit, static_argnums=0)
def _trace(routine: Routine, out: Tensor | None, x: Any, *parameters: Any) -> dict[str, Any]:
    return routine.run(x, routine.pack(*parameters), out).results
