"""`Plan`: a layer with its method chosen. The steps that it lists are the ones that run."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp

from acl_jax.core.arguments import one_of
from acl_jax.core.display import html_table
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.memory_padding import NO_MEMORY_PADDING
from acl_jax.core.tensor import Operand, Tensor, info_of, native
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.core.window import Window, calculate_max_window
from acl_jax.ops.acl_choice import acl_method
from acl_jax.ops.auto import choose_method
from acl_jax.ops.layer import Layer, check_like
from acl_jax.ops.methods import METHODS
from acl_jax.ops.recipe import Recipe, Run
from acl_jax.ops.weighted import WeightedLayer

PLATFORMS = ("cpu", "gpu", "tpu")


def make_plan(layer: Layer, method: object = "auto", platform: object = None) -> "Plan":
    """Choose or check the method. A named method never becomes another."""
    platform = jax.default_backend() if platform is None else one_of("platform", platform, (*PLATFORMS, "cuda"))
    platform = "gpu" if platform == "cuda" else platform
    if isinstance(method, str) and method == "auto":
        return Plan(layer, choose_method(layer, platform), platform)

    methods = METHODS[layer.name]
    if isinstance(method, str) and method in methods:
        objection = Plan(layer, method, platform).objection()
        if objection is None:
            return Plan(layer, method, platform)
    else:
        objection = "it has no such method"
    usable = [name for name in methods if Plan(layer, name, platform).objection() is None]
    raise ValidationError(f"{layer.name} cannot use method={method!r}: {objection}. Use 'auto' or one of {usable}.")


@dataclass(frozen=True)
class Plan:
    """How a layer will run; `configure` makes one. `method` is never "auto".

    >>> x, w = np.ones((1, 8, 8, 3), np.float32), np.ones((3, 3, 3, 4), np.float32)
    >>> plan = acl.configure(acl.conv2d, x, w, method="gemm")
    >>> plan.steps, plan.output.shape, plan.trace(x, w)["im2col"].shape
    (('im2col', 'gemm'), (1, 6, 6, 4), (1, 36, 27))
    """

    layer: Layer = field(repr=False)
    method: str
    platform: str
    takes_tensor: bool = field(default=False, repr=False)  # Whether `lower` expects x as a Tensor.

    @cached_property
    def recipe(self) -> Recipe:
        """The code of the steps, and what they need. Its form is internal."""
        return METHODS[self.layer.name][self.method].recipe(self.layer)

    @property
    def steps(self) -> tuple[str, ...]:
        """The names of the steps, in running order."""
        return tuple(step.name for step in self.recipe.steps)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """x, then w and bias if there are any, each with the memory padding that the method needs."""
        return tuple(self._with_room(name, info) for name, info in self.layer.inputs.items())

    @property
    def output(self) -> TensorInfo:
        """The result, with the memory padding that the method needs."""
        return self._with_room("out", self.layer.output)

    @property
    def window(self) -> Window:
        """What the kernel walks, innermost dimension first. For most methods that is each element of the output."""
        return self.recipe.window or calculate_max_window(self.output)

    @property
    def acl_method(self) -> str | None:
        """What ACL's Neon backend would choose, whatever `method` is; None if it has no choice to make.

        That is "GEMM", "GEMM_CONV2D", "WINOGRAD" or "DIRECT" for `conv2d`, and "OPTIMIZED" or "GENERIC" for
        `depthwise_conv2d`.
        """
        return acl_method(self.layer)

    @cached_property
    def workspace_bytes(self) -> int:
        """The size of the method's temporaries. XLA may fuse some of them away."""
        x, *parameters = (jax.ShapeDtypeStruct(info.shape, info.dtype) for info in self.layer.inputs.values())
        results = jax.eval_shape(lambda x, *rest: self.run(x, self.pack(*rest)).results, x, *parameters)
        # A step that returns a Tensor has written into an operand, not a temporary.
        temporaries = [results[name] for name in self.steps[:-1] if not isinstance(results[name], Tensor)]
        return self.recipe.scratch_bytes + sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(temporaries))

    def trace(
        self, x: Operand, w: Operand | None = None, bias: Operand | None = None, out: Tensor | None = None
    ) -> dict[str, Any]:
        """Run the layer, and give each step's result by name."""
        layer = self._with_parameters(w, bias).layer.applied_to(x, out)
        layer = replace(layer, x=_allocated(layer.x, self.layer.x))
        if out is None:
            layer = replace(layer, output=_allocated(layer.output, self.layer.output))
        plan = make_plan(layer, self.method, self.platform)
        results = _trace(plan, *map(as_argument, (x, w, bias)), out)
        return {name: results[name] for name in plan.steps}

    def prepare(self, w: Operand | None = None, bias: Operand | None = None) -> "PreparedLayer":
        """Pack the weights and fold the zero points, once."""
        plan = self._with_parameters(w, bias)
        return PreparedLayer(plan, jax.tree.map(jnp.asarray, plan.pack(as_argument(w), as_argument(bias))))

    def objection(self) -> str | None:
        """Why the method cannot run this layer, or None."""
        if reason := METHODS[self.layer.name][self.method].why_not(self.layer, self.platform):
            return reason
        operands = self.layer.inputs | {"out": self.layer.output}
        for name, needed in self.recipe.memory_padding.items():
            present = operands[name].memory_padding
            if not operands[name].resizable and not present.covers(needed):
                return f"Insufficient Padding! {name} is allocated with {present}, but needs {present | needed}"
        return None

    def applied_to(self, x: Operand, out: Tensor | None = None) -> "Plan":
        """The same method for another batch size, or for operands with other memory padding."""
        return make_plan(self.layer.applied_to(x, out), self.method, self.platform)

    def pack(self, w: Any = None, bias: Any = None) -> Any:
        """The weights as the steps want them. NumPy arrays are packed on the host."""
        return self.recipe.pack(elements(w), elements(bias))

    def run(self, x: Any, packed: Any, out: Tensor | None = None) -> Run:
        """Trace the steps."""
        x = x if isinstance(x, Tensor) else Tensor(x)
        if out is None:
            out = Tensor(jnp.zeros(self.output.shape, self.output.dtype))
        run = Run(_grown(x, self.inputs[0]), packed, _grown(out, self.output))
        for step in self.recipe.steps:
            run.results[step.name] = step.compute(run)
        return run

    def deliver(self, result: Any, x: Any, out: Tensor | None) -> Any:
        """The last step's result as the caller gets it: in `out`, in a Tensor like `x`, or as an array."""
        if out is None and not isinstance(x, Tensor):
            return elements(result)
        info = self.output if out is None else self.layer.output
        if not (isinstance(result, Tensor) and result.memory_padding == info.memory_padding):
            result = _grown(Tensor(elements(result)), info) if out is None else out.with_array(elements(result))
        return Tensor.from_buffer(result.buffer, info)

    def __repr__(self) -> str:
        types = f"{self.layer.x.summary()} -> {self.layer.output.summary()}"
        return f"Plan({self.layer.name}: {types}; method={self.method!r}, platform={self.platform!r})"

    def _repr_html_(self) -> str:
        operands = zip((*self.layer.inputs, "output"), (*self.inputs, self.output), strict=True)
        rows = [(name, info.summary(), info.quant or "", info.memory_padding or "") for name, info in operands]
        caption = f"{self!r}\nsteps: {', '.join(self.steps)}\nworkspace: {self.workspace_bytes:,} bytes"
        return html_table(caption, rows, ("operand", "type", "quantization", "memory padding"))

    def _with_room(self, name: str, info: TensorInfo) -> TensorInfo:
        needed = self.recipe.memory_padding.get(name, NO_MEMORY_PADDING)
        return replace(info, memory_padding=info.memory_padding | needed) if needed else info

    def _with_parameters(self, w: object, bias: object) -> "Plan":
        """This plan for weights that may be allocated with other memory padding than it was configured for."""
        for name, operand in (("w", w), ("bias", bias)):
            expected = self.layer.inputs.get(name)
            if expected is None:
                require(operand is None, f"{name} must be None, as the plan was configured without one")
            else:
                require(operand is not None, f"{name} must be {expected.summary()}, as configured; got None")
                check_like(name, info_of(name, operand), expected)
        if not isinstance(self.layer, WeightedLayer) or not isinstance(w, Tensor) or w.info.resizable:
            return self
        layer = replace(self.layer, w=replace(self.layer.w, memory_padding=w.memory_padding, resizable=False))
        return replace(make_plan(layer, self.method, self.platform), takes_tensor=self.takes_tensor)


@partial(jax.tree_util.register_dataclass, data_fields=["packed"], meta_fields=["plan"])
@dataclass(frozen=True, eq=False)
class PreparedLayer:
    """A plan with its weights packed: a callable pytree that takes x, of any batch size.

    >>> x, w = np.ones((1, 8, 8, 3), np.float32), np.ones((3, 3, 3, 4), np.float32)
    >>> layer = acl.configure(acl.conv2d, x, w).prepare(w)
    >>> layer(x).shape == layer.lower().compile()(x).shape == (1, 6, 6, 4)
    True
    """

    plan: Plan
    packed: Any

    def __call__(self, x: Operand, out: Tensor | None = None) -> Any:
        return _run_packed(self.plan.applied_to(x, out), as_argument(x), self.packed, out)

    def lower(self, x: Operand | None = None) -> jax.stages.Lowered:
        """The program for inputs like `x`, by default like the one that `configure` was given."""
        info = self.plan.layer.x
        buffer = jax.ShapeDtypeStruct(info.buffer_shape, info.dtype)
        configured = Tensor.from_buffer(buffer, info) if self.plan.takes_tensor else buffer
        return jax.jit(self).lower(configured if x is None else x)


def elements(operand: Any) -> Any:
    """The valid elements of a Tensor; anything else as it is."""
    return operand.array if isinstance(operand, Tensor) else operand


def as_argument(operand: Any) -> Any:
    """An operand in a form that `jit` accepts."""
    if operand is None or isinstance(operand, Tensor | jax.Array):
        return operand
    if not hasattr(operand, "__array__"):
        raise ValidationError(f"a layer needs arrays or Tensors to run, got a {type(operand).__name__}")
    return native(operand).astype(jax.dtypes.canonicalize_dtype(native(operand).dtype), copy=False)


def _allocated(given: TensorInfo, configured: TensorInfo) -> TensorInfo:
    """An operand that is free to grow gets the memory padding that was configured, so the steps stay the same."""
    return replace(given, memory_padding=configured.memory_padding) if given.resizable else given


def _grown(tensor: Tensor, info: TensorInfo) -> Tensor:
    return tensor if tensor.memory_padding == info.memory_padding else tensor.with_memory_padding(info.memory_padding)


@partial(jax.jit, static_argnums=0)
def _run_packed(plan: Plan, x: Any, packed: Any, out: Tensor | None) -> Any:
    return plan.deliver(plan.run(x, packed, out).last, x, out)


@partial(jax.jit, static_argnums=0)
def _trace(plan: Plan, x: Any, w: Any, bias: Any, out: Tensor | None) -> dict[str, Any]:
    return plan.run(x, plan.pack(w, bias), out).results
