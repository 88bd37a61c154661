"""`select` chooses a layer's method, and a `Plan` runs the layer by it.

Calls, prepared layers, models and the drop-in all come here, so what is reported is what runs. `bench/layers.py` and
`bench/sweep.py` are where the rules of choice come from.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.codegen.host import host_target
from acl_jax.core.display import html_table
from acl_jax.core.errors import ValidationError, one_of, require
from acl_jax.core.layout import NHWC
from acl_jax.core.target import Target
from acl_jax.core.tensor import Operand, Tensor, as_argument, elements, info_of, settled, wrap_buffer
from acl_jax.core.tensor_info import NO_MEMORY_PADDING, TensorInfo
from acl_jax.core.window import Window, calculate_max_window
from acl_jax.kernels import planar
from acl_jax.ops.acl_choice import acl_method
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Layer, Recipe, Run, WeightedLayer, check_like
from acl_jax.ops.methods import METHODS
from acl_jax.ops.methods.digits import in_digits
from acl_jax.ops.transposed import TransposedConvolution
from acl_jax.ops.weights import bias_info

PLATFORMS = ("cpu", "gpu", "tpu")

_MOST_SHIFTED_MULTIPLIER = 64
_MOST_GRAY_TAPS = 25
_MOST_UNROLLED_TAPS = 49
_FEW_OUTPUTS, _MANY_INPUTS = 4, 16
_MANY_UPSAMPLED_INPUTS = 64
_FEW_PIXELS, _MANY_WEIGHTS = 40, 2**16


@dataclass(frozen=True)
class Plan:
    """How a layer will run; `configure` makes one. Equal plans share one compilation.

    >>> x, w = np.ones((1, 8, 8, 3), np.float32), np.ones((3, 3, 3, 4), np.float32)
    >>> plan = acl.configure(acl.conv2d, x, w, method="gemm")
    >>> plan.steps, plan.output.shape, plan.trace(x, w)["im2col"].shape
    (('im2col', 'gemm'), (1, 6, 6, 4), (1, 36, 27))
    """

    layer: Layer
    method: str  # Never "auto".
    target: Target
    takes_tensor: bool = field(default=False, compare=False)  # Whether x was configured as a Tensor.

    @classmethod
    def of(cls, layer: Layer, method: object, target: Target) -> Self:
        """Choose or check the method. A named method never becomes another."""
        if isinstance(method, str) and method == "auto":
            return cls(layer, select(layer, target), target)
        methods, objection = METHODS[layer.name], "it has no such method"
        if isinstance(method, str) and method in methods and not (objection := cls(layer, method, target)._objection()):
            return cls(layer, method, target)
        usable = [name for name in methods if not cls(layer, name, target)._objection()]
        raise ValidationError(f"{layer.name} cannot use method={method!r}: {objection}. Use 'auto' or one of {usable}.")

    @property
    def platform(self) -> str:
        """One of "cpu", "gpu" and "tpu"."""
        return self.target.platform

    @property
    def steps(self) -> tuple[str, ...]:
        """The names of the steps, in running order."""
        return tuple(step.name for step in self._recipe.steps)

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
        return self._recipe.window or calculate_max_window(self.output)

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
        operands = (jax.ShapeDtypeStruct(info.shape, info.dtype) for info in self.layer.inputs.values())
        results = jax.eval_shape(partial(_trace, self, None), *operands)
        # A step that returns a Tensor has written into an operand, not a temporary.
        temporaries = jax.tree.leaves([results[n] for n in self.steps[:-1] if not isinstance(results[n], Tensor)])
        return self._recipe.scratch_bytes + sum(leaf.size * leaf.dtype.itemsize for leaf in temporaries)

    def trace(
        self, x: Operand, w: Operand | None = None, bias: Operand | None = None, out: Tensor | None = None
    ) -> dict[str, Any]:
        """Run the layer, and give each step's result by name."""
        layer = self._with_parameters(w, bias).applied_to(x, out)
        layer = replace(layer, x=_allocated(layer.x, self.layer.x))
        if out is None:
            layer = replace(layer, output=_allocated(layer.output, self.layer.output))
        plan = Plan.of(layer, self.method, self.target)
        results = _trace(plan, out, as_argument(x), as_argument(w), bias_argument(layer, bias))
        return {step.name: results[step.name] for step in plan._recipe.steps}

    def prepare(self, w: Operand | None = None, bias: Operand | None = None) -> "PreparedLayer":
        """Pack the weights and fold the zero points, once."""
        plan = Plan.of(self._with_parameters(w, bias), self.method, self.target)
        packed = jax.tree.map(jnp.asarray, plan.pack(as_argument(w), bias_argument(plan.layer, bias)))
        return PreparedLayer(packed, plan, self.takes_tensor)

    def pack(self, w: Any = None, bias: Any = None) -> Any:
        """The weights as the steps want them. NumPy arrays are packed on the host."""
        return self._recipe.pack(elements(w), elements(bias))

    def apply(self, x: Operand, packed: Any = None, out: Tensor | None = None) -> Any:
        """The layer's result, under `jit`, for any batch size and for operands with any sufficient memory padding."""
        plan = Plan.of(self.layer.applied_to(x, out), self.method, self.target)
        return settled(_run_packed(plan, as_argument(x), packed, out), jax.tree.leaves(x))

    def run_steps(self, x: Any, packed: Any, out: Tensor | None = None) -> Run:
        """Within a trace, with each step's result."""
        x = x if isinstance(x, Tensor) else Tensor(x)
        if out is None:
            out = Tensor(jnp.zeros(self.output.shape, self.output.dtype))
        return self._recipe.run(_grown(x, self.inputs[0]), packed, _grown(out, self.output))

    def deliver(self, result: Any, x: Any, out: Tensor | None) -> Any:
        """The last step's result as the caller gets it: in `out`, in a Tensor like `x`, or as an array."""
        if out is None and not isinstance(x, Tensor):
            return elements(result)
        info = self.output if out is None else self.layer.output
        if not (isinstance(result, Tensor) and result.memory_padding == info.memory_padding):
            result = _grown(Tensor(elements(result)), info) if out is None else out.with_array(elements(result))
        return wrap_buffer(result.buffer, info)

    def __repr__(self) -> str:
        types = f"{self.layer.x.summary()} -> {self.layer.output.summary()}"
        return f"Plan({self.layer.name}: {types}; method={self.method!r}, platform={self.platform!r})"

    def _repr_html_(self) -> str:
        operands = zip((*self.layer.inputs, "output"), (*self.inputs, self.output), strict=True)
        rows = [(name, info.summary(), info.quant or "", info.memory_padding or "") for name, info in operands]
        caption = f"{self!r}\nsteps: {', '.join(self.steps)}\nworkspace: {self.workspace_bytes:,} bytes"
        return html_table(caption, rows, ("operand", "type", "quantization", "memory padding"))

    @cached_property
    def _recipe(self) -> Recipe:
        if isinstance(self.layer, WeightedLayer) and self.layer.x.dtype == np.int16 and self.method != "native":
            return in_digits(self.layer, self._runner)
        return METHODS[self.layer.name][self.method].recipe(self.layer, self.target)

    def _runner(self, part: WeightedLayer) -> tuple[Callable[..., Any], Callable[..., Any]]:
        plan = Plan(part, self.method, self.target)
        return plan.pack, lambda x, packed: elements(plan.run_steps(x, packed).last)

    def _objection(self) -> str:
        """Why the method cannot run this layer; empty if it can."""
        if reason := METHODS[self.layer.name][self.method].why_not(self.layer, self.target):
            return reason
        operands = self.layer.inputs | {"out": self.layer.output}
        for name, needed in self._recipe.memory_padding.items():
            present = operands[name].memory_padding
            if not operands[name].resizable and not present.covers(needed):
                return f"Insufficient Padding! {name} is allocated with {present}, but needs {present | needed}"
        return ""

    def _with_room(self, name: str, info: TensorInfo) -> TensorInfo:
        needed = self._recipe.memory_padding.get(name, NO_MEMORY_PADDING)
        return replace(info, memory_padding=info.memory_padding | needed) if needed else info

    def _with_parameters(self, w: object, bias: object) -> Layer:
        """The layer for weights that may be allocated with other memory padding than it was configured for."""
        layer = self.layer
        for name, operand in (("w", w), ("bias", bias)):
            expected = layer.inputs.get(name)
            if expected is None:
                require(operand is None, f"{name} must be None, as the plan was configured without one")
            else:
                require(operand is not None, f"{name} must be {expected.summary()}, as configured; got None")
                check_like(name, info_of(name, operand) if name == "w" else bias_info(operand, layer.x), expected)
        if not isinstance(layer, WeightedLayer) or not isinstance(w, Tensor) or w.info.resizable:
            return layer
        return replace(layer, w=replace(layer.w, memory_padding=w.memory_padding, resizable=False))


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
    _plan: Plan = field(metadata={"static": True})
    _takes_tensor: bool = field(metadata={"static": True})  # Whether `lower` expects x as a Tensor.

    def __call__(self, x: Operand, out: Tensor | None = None) -> Any:
        return self._plan.apply(x, self._packed, out)

    def lower(self, x: Operand | None = None) -> jax.stages.Lowered:
        """The program for inputs like `x`, by default like the one that `configure` was given."""
        info = self._plan.layer.x
        buffer = jax.ShapeDtypeStruct(info.buffer_shape, info.dtype)
        configured = wrap_buffer(buffer, info) if self._takes_tensor else buffer
        return jax.jit(self).lower(configured if x is None else x)

    def __repr__(self) -> str:
        return f"PreparedLayer({self._plan!r})"


def bias_argument(layer: Layer, bias: Operand | None) -> Any:
    """A bias in a form that `jit` accepts, and does not narrow."""
    if isinstance(layer, WeightedLayer) and layer.x.dtype == np.int16 and isinstance(bias, np.ndarray):
        return layer.bias_words(bias)
    return as_argument(bias)


def _allocated(given: TensorInfo, configured: TensorInfo) -> TensorInfo:
    """An operand that is free to grow gets the memory padding that was configured, so the steps stay the same."""
    return replace(given, memory_padding=configured.memory_padding) if given.resizable else given


@partial(jax.jit, static_argnums=0)
def _trace(plan: Plan, out: Tensor | None, x: Any, *parameters: Any) -> dict[str, Any]:
    return plan.run_steps(x, plan.pack(*parameters), out).results


def target_of(platform: object = None) -> Target:
    """This process's target for a platform that a user named; by default for JAX's own."""
    name = jax.default_backend() if platform is None else one_of("platform", platform, (*PLATFORMS, "cuda"))
    return host_target("gpu" if name == "cuda" else name)


def _grown(tensor: Tensor, info: TensorInfo) -> Tensor:
    return tensor if tensor.memory_padding == info.memory_padding else tensor.with_memory_padding(info.memory_padding)


@partial(jax.jit, static_argnums=0)
def _run_packed(plan: Plan, x: Any, packed: Any, out: Tensor | None) -> Any:
    return plan.deliver(plan.run_steps(x, packed, out).last, x, out)


def select(layer: Layer, target: Target | None, *, in_a_model: bool = False) -> str:
    """The fastest method for `layer` on `target`; without a target, the plainest. It needs no memory padding.

    A layer `in_a_model` has its weights packed once, and shares a call with its generated neighbours.
    """
    if target is None:
        return _plainest(layer)
    native = METHODS[layer.name].get("native")
    if (
        native
        and target.isa
        and not native.why_not(layer, target)
        and (in_a_model or layer.is_integer or _is_faster_generated(layer))
    ):
        return "native"
    if isinstance(layer, Convolution | TransposedConvolution) and not layer.is_integer:
        return _float_on_cpu(layer) if target.platform == "cpu" else "xla"
    if target.platform == "cpu" and isinstance(layer, Convolution) and _is_gray(layer):
        return "shifted"
    # XLA's integer convolution is at best as fast as these on a CPU, and on 16 channels can be 20 times slower.
    return _plainest(layer)


def _plainest(layer: Layer) -> str:
    if isinstance(layer, TransposedConvolution):
        return _plainest(layer.upsampled)
    if isinstance(layer, Convolution) and layer.is_depthwise and layer.groups > 1:
        return "shifted"
    return next(iter(METHODS[layer.name]))


def _is_faster_generated(layer: Layer) -> bool:
    """Of a float layer on its own. Only XLA's dense kernels ever win."""
    plain = layer.upsampled if isinstance(layer, TransposedConvolution) else layer
    if not isinstance(plain, WeightedLayer):
        return True
    if isinstance(layer, Convolution) and _only_scales(layer):
        return False
    if isinstance(plain, Convolution) and plain.groups > 1:
        return True
    pixels = math.prod(plain.output.shape) // plain.output_channels
    if isinstance(pixels, int) and pixels < _FEW_PIXELS and plain.w.size >= _MANY_WEIGHTS:
        return False  # Packing the weights would take longer than using them.
    if not isinstance(plain, Convolution):
        return True
    if plain is not layer and plain.input_channels >= _MANY_UPSAMPLED_INPUTS:
        return False  # XLA skips the zeros too, and in one pass.
    if plain.output_channels <= _FEW_OUTPUTS and plain.input_channels >= _MANY_INPUTS:
        return False  # Vectors run along the outputs, and would be mostly empty.
    # A 1x1 layer of planes is a product as it stands, with no transposing.
    return plain.layout == NHWC or not plain.is_pointwise or _float_on_cpu(plain) != "gemm"


def _only_scales(layer: Convolution) -> bool:
    """Whether each output is one input times a weight, which XLA fuses with its neighbours."""
    is_gray = layer.geometry.kernel == (1, 1) and layer.input_channels == 1
    return is_gray or (layer.is_pointwise and layer.groups == layer.input_channels == layer.output_channels)


def _is_gray(layer: Convolution) -> bool:
    """With one channel and few taps, the im2col matrix costs more than the product."""
    return layer.layout == NHWC and layer.input_channels == 1 and math.prod(layer.geometry.kernel) <= _MOST_GRAY_TAPS


def _float_on_cpu(layer: Convolution | TransposedConvolution) -> str:
    """A call sees these layers again as calls of `lax`, so the rule must not depend on a layer's name."""
    plain = layer.upsampled if isinstance(layer, TransposedConvolution) else layer
    if plain is layer and _only_scales(plain):
        return "xla"
    fewer, more = sorted((plain.input_channels, plain.output_channels))
    most_multiplier = _MOST_SHIFTED_MULTIPLIER if plain.groups > 1 else 1
    # Gradients for each sample look like such a layer, with a kernel as large as its image.
    has_few_taps = math.prod(plain.geometry.kernel) <= max(math.prod(plain.geometry.output), _MOST_UNROLLED_TAPS)
    if plain.groups == fewer and more <= most_multiplier * fewer and (has_few_taps or more == fewer):
        return "shifted"
    # XLA's own dense kernels need no im2col matrix, and skip a transposed layer's zeros.
    if plain is not layer or not plain.is_pointwise or plain.groups > 1 or fewer == 1:
        return "xla"
    is_quick = plain.layout == NHWC or planar.is_worthwhile(math.prod(plain.geometry.size), fewer, more)
    return "gemm" if is_quick else "xla"
