"""A layer with its method chosen. Calls, plans and graphs all run their layers through it."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp

from acl_jax.codegen.host import host_target
from acl_jax.core.arguments import one_of
from acl_jax.core.errors import ValidationError
from acl_jax.core.host import Target
from acl_jax.core.memory_padding import NO_MEMORY_PADDING
from acl_jax.core.tensor import Operand, Tensor, as_argument, elements, settled, wrap_buffer
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.ops.layer import Layer
from acl_jax.ops.methods import METHODS
from acl_jax.ops.recipe import Recipe, Run
from acl_jax.ops.select import select

PLATFORMS = ("cpu", "gpu", "tpu")


def target_of(platform: object = None) -> Target:
    """This process's target for a platform that a user named; by default for JAX's own."""
    name = jax.default_backend() if platform is None else one_of("platform", platform, (*PLATFORMS, "cuda"))
    return host_target("gpu" if name == "cuda" else name)


def make_routine(layer: Layer, method: object, target: Target) -> "Routine":
    """Choose or check the method. A named method never becomes another."""
    if isinstance(method, str) and method == "auto":
        return Routine(layer, select(layer, target), target)
    methods = METHODS[layer.name]
    if isinstance(method, str) and method in methods:
        objection = Routine(layer, method, target).objection()
        if objection is None:
            return Routine(layer, method, target)
    else:
        objection = "it has no such method"
    usable = [name for name in methods if Routine(layer, name, target).objection() is None]
    raise ValidationError(f"{layer.name} cannot use method={method!r}: {objection}. Use 'auto' or one of {usable}.")


@dataclass(frozen=True)
class Routine:
    """Equal routines share one compilation. `method` is never "auto"."""

    layer: Layer
    method: str
    target: Target

    @cached_property
    def recipe(self) -> Recipe:
        return METHODS[self.layer.name][self.method].recipe(self.layer, self.target)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The operands, with the memory padding that the method needs."""
        return tuple(self._with_room(name, info) for name, info in self.layer.inputs.items())

    @property
    def output(self) -> TensorInfo:
        return self._with_room("out", self.layer.output)

    def objection(self) -> str | None:
        """Why the method cannot run this layer, or None."""
        if reason := METHODS[self.layer.name][self.method].why_not(self.layer, self.target):
            return reason
        operands = self.layer.inputs | {"out": self.layer.output}
        for name, needed in self.recipe.memory_padding.items():
            present = operands[name].memory_padding
            if not operands[name].resizable and not present.covers(needed):
                return f"Insufficient Padding! {name} is allocated with {present}, but needs {present | needed}"
        return None

    def pack(self, w: Any = None, bias: Any = None) -> Any:
        """The weights as the steps want them. NumPy arrays are packed on the host."""
        return self.recipe.pack(elements(w), elements(bias))

    def __call__(self, x: Operand, packed: Any = None, out: Tensor | None = None) -> Any:
        """The layer's result, under `jit`, for any batch size and for operands with any sufficient memory padding."""
        routine = make_routine(self.layer.applied_to(x, out), self.method, self.target)
        return settled(_run_packed(routine, as_argument(x), packed, out), jax.tree.leaves(x))

    def run(self, x: Any, packed: Any, out: Tensor | None = None) -> Run:
        """Trace the steps."""
        x = x if isinstance(x, Tensor) else Tensor(x)
        if out is None:
            out = Tensor(jnp.zeros(self.output.shape, self.output.dtype))
        return self.recipe.run(_grown(x, self.inputs[0]), packed, _grown(out, self.output))

    def deliver(self, result: Any, x: Any, out: Tensor | None) -> Any:
        """The last step's result as the caller gets it: in `out`, in a Tensor like `x`, or as an array."""
        if out is None and not isinstance(x, Tensor):
            return elements(result)
        info = self.output if out is None else self.layer.output
        if not (isinstance(result, Tensor) and result.memory_padding == info.memory_padding):
            result = _grown(Tensor(elements(result)), info) if out is None else out.with_array(elements(result))
        return wrap_buffer(result.buffer, info)

    def _with_room(self, name: str, info: TensorInfo) -> TensorInfo:
        needed = self.recipe.memory_padding.get(name, NO_MEMORY_PADDING)
        return replace(info, memory_padding=info.memory_padding | needed) if needed else info


def _grown(tensor: Tensor, info: TensorInfo) -> Tensor:
    return tensor if tensor.memory_padding == info.memory_padding else tensor.with_memory_padding(info.memory_padding)


@partial(jax.jit, static_argnums=0)
def _run_packed(routine: Routine, x: Any, packed: Any, out: Tensor | None) -> Any:
    return routine.deliver(routine.run(x, packed, out).last, x, out)
