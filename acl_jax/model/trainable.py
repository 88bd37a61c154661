"""A model's weights and biases as float32 parameters that an optimiser can move."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core import quantization
from acl_jax.core.errors import require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor import Array, Operand, settled
from acl_jax.core.tensor_info import TensorInfo, is_real, real_values
from acl_jax.graph.ir import Node
from acl_jax.graph.surgery import Layers, nodes_named
from acl_jax.model.compiled import CompiledModule
from acl_jax.model.inputs import checked_inputs
from acl_jax.model.straight_through import StraightThrough

if TYPE_CHECKING:
    from acl_jax.model.model import Model

_RELABELLING = ("quantize", "dequantize", "reshape")
# TFLite's int8 weights are symmetric, and a bias must leave room in int32 for the products.
_LIMITS = {
    "int4": (-8, 7),
    "int8": (-127, 127),
    "uint8": (0, 255),
    "int16": (-32767, 32767),
    "int32": (-(2**30), 2**30),
}


@dataclass(frozen=True)
class _Network:
    """The static part of a `Trainable`. Two made from one model are equal, so their pytrees match."""

    compiled: CompiledModule
    logits: bool
    # Makes a `Model`, whose module imports this one.
    rebuild: Callable[[CompiledModule], "Model"] = field(compare=False)
    layers: frozenset[int] | None = None  # The positions of those that are trained; None for all.

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return _Network, (self.compiled, self.logits, self.rebuild, self.layers)

    @cached_property
    def function(self) -> StraightThrough:
        """Outputs and logits keep their derivative when they saturate, or a confidently wrong model could not learn."""
        outputs = self.compiled.source.outputs
        ends = {self._before(tensor, _RELABELLING) for tensor in (*outputs, *map(self._logits_of, outputs))}
        return StraightThrough(self.compiled.unoptimized, unbounded=ends)

    @cached_property
    def parameters(self) -> dict[str, dict[int, int]]:
        """For "weights" and "biases", the constant tensors by the index of the first layer that uses each."""
        graph, seen = self.compiled.source, set()
        found: dict[str, dict[int, int]] = {"weights": {}, "biases": {}}
        for index, node in enumerate(graph.nodes):
            if self.layers is not None and index not in self.layers:
                continue
            for tensors, tensor in zip(found.values(), node.weights_and_bias, strict=True):
                source = self._before(tensor, ("dequantize", "cast", "reshape", "transpose"))
                if source in graph.constants and source not in seen and self._can_train(source):
                    tensors[index] = source
                    seen.add(source)
        return found

    @cached_property
    def outputs(self) -> tuple[int, ...]:
        outputs = self.compiled.source.outputs
        return tuple(map(self._logits_of, outputs)) if self.logits else outputs

    def initial(self, tensor: int) -> np.ndarray:
        return np.asarray(real_values(self.compiled.source.constants[tensor], self.function.tensors[tensor]))

    def stored(self, tensor: int, real: Array) -> Array:
        info, original = self.function.tensors[tensor], self.compiled.source.constants[tensor]
        if not info.quant:
            return real.astype(info.dtype)
        kind = "int4" if tensor in self.compiled.source.four_bit else info.dtype.name
        return _moved(original, real - self.initial(tensor), info, _LIMITS.get(kind, _LIMITS["int32"]))

    def _can_train(self, tensor: int) -> bool:
        """JAX holds an int16 layer's int64 bias as int32, so one that needs more bits stays as it is."""
        info, value = self.function.tensors[tensor], self.compiled.source.constants[tensor]
        return is_real(info) and (info.dtype != np.int64 or bool(np.abs(value).max() <= _LIMITS["int32"][1]))

    def _logits_of(self, output: int) -> int:
        last = self._writers.get(self._before(output, _RELABELLING))
        return last.inputs[0] if last and last.kind in ("softmax", "argmax") and last.inputs[0] is not None else output

    def _before(self, tensor: Any, kinds: tuple[str, ...]) -> int:
        while tensor in self._writers and self._writers[tensor].kind in kinds:
            tensor = self._writers[tensor].inputs[0]
        return tensor

    @cached_property
    def _writers(self) -> dict[int, Node]:
        return {tensor: node for node in self.compiled.source.nodes for tensor in node.outputs}


def _moved(original: np.ndarray, change: Array, info: TensorInfo, limits: tuple[int, int]) -> Array:
    """The stored values after a real `change`. Counting from the originals keeps biases that float32 cannot hold."""
    assert info.quant
    steps = quantization.quantize(change, Quantization(info.quant.scales, 0, info.quant.axis), np.dtype(np.int32))
    low, high = (limit - original.astype(np.int64) for limit in limits)
    down, up = low.clip(-(2**31), 0).astype(np.int32), high.clip(0, 2**31 - 1).astype(np.int32)
    return (steps.clip(down, up) + original.astype(np.int32)).astype(jax.dtypes.canonicalize_dtype(info.dtype))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Trainable:
    """A callable pytree. `weights` and `biases` map a layer's index to float32 values, in the model's own layout."""

    weights: dict[int, Array]
    biases: dict[int, Array]
    _network: _Network = field(metadata={"static": True})

    def __call__(self, *inputs: Operand) -> Any:
        """The real values of what `self.freeze()(*inputs)` gives. Gradients pass straight through each rounding."""
        arrays = checked_inputs(inputs, self._network.compiled.inputs)
        outputs = settled(_forward(self, *arrays), arrays)
        return outputs[0] if len(outputs) == 1 else outputs

    def freeze(self) -> "Model":
        """The `Model` with these weights and biases, rounded at the scales that it always had."""
        compiled = self._network.compiled
        for role, tensors in self._network.parameters.items():
            for index in tensors:
                is_finite = np.isfinite(getattr(self, role)[index]).all()
                require(is_finite, f"{role}[{index}] must be finite, but training diverged; try a lower learning rate")
        old = compiled.source.constants
        constants = {**old, **{tensor: np.asarray(new, old[tensor].dtype) for tensor, new in _stored(self).items()}}
        return self._network.rebuild(compiled.with_graph(replace(compiled.source, constants=constants)))

    def __repr__(self) -> str:
        return f"Trainable(weights of {len(self.weights)} layers, biases of {len(self.biases)})"


def trainable(
    compiled: CompiledModule, rebuild: Callable[[CompiledModule], "Model"], *, logits: bool, layers: Layers | None
) -> Trainable:
    nodes = compiled.source.nodes
    chosen = None if layers is None else frozenset(map(nodes.index, nodes_named(compiled.source, layers, "layers")))
    network = _Network(compiled, logits, rebuild, chosen)
    subject = "the model has" if layers is None else "layers names"
    require(network.parameters["weights"], f"{subject} no convolution or fully connected layer to train")
    weights, biases = (
        {index: jax.device_put(network.initial(tensor)) for index, tensor in tensors.items()}
        for tensors in network.parameters.values()
    )
    return Trainable(weights, biases, network)


def _latent(params: Trainable) -> dict[int, jax.Array]:
    """The parameters by tensor index."""
    network, latent = params._network, {}
    for role, tensors in network.parameters.items():
        for index, tensor in tensors.items():
            value, shape = getattr(params, role)[index], network.function.tensors[tensor].shape
            require(value.shape == shape, f"{role}[{index}] must have shape {shape}, got {value.shape}")
            latent[tensor] = jnp.asarray(value, np.float32)
    return latent


@jax.jit
def _stored(params: Trainable) -> Mapping[int, Array]:
    latent = lax.stop_gradient(_latent(params))
    return {tensor: params._network.stored(tensor, real) for tensor, real in latent.items()}


@jax.jit
def _forward(params: Trainable, *inputs: Array) -> tuple[Array, ...]:
    network = params._network
    given = dict(zip(network.compiled.source.inputs, inputs, strict=True))
    real = network.function({**given, **_stored(params)}, _latent(params))
    return tuple(real[tensor] for tensor in network.outputs)
