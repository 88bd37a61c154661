"""A graph as a differentiable function: its exact values, with the derivatives of the same network in floats."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.errors import ValidationError
from acl_jax.core.tensor import Array
from acl_jax.core.tensor_info import TensorInfo, is_real, real_values
from acl_jax.graph.ir import Graph, Node, computation_of
from acl_jax.graph.kinds.layers import bias_quant
from acl_jax.interop.accelerated import accelerate
from acl_jax.model.program import Program


class StraightThrough:
    """A tensor has no derivative where it saturates, unless it is one of the `unbounded`."""

    def __init__(self, program: Program, unbounded: Collection[int] = ()) -> None:
        self.program, self._unbounded = program, unbounded
        self.tensors = _with_bias_scales(program.graph)
        self._in_floats = replace(program.graph, tensors={t: _as_float(info) for t, info in self.tensors.items()})

    def __call__(self, stored: Mapping[int, Array], latent: Mapping[int, Array]) -> dict[int, Array]:
        """Each tensor's real value. `stored` has the inputs and any new constants, whose derivatives are `latent`'s."""
        exact = {tensor: lax.stop_gradient(value) for tensor, value in stored.items()}
        real = {tensor: self._real(tensor, value) for tensor, value in stored.items()}
        real |= {tensor: _with_derivative_of(real[tensor], value) for tensor, value in latent.items()}
        for node, twin in zip(self.program.graph.nodes, self._twins, strict=True):
            for tensor in node.inputs:
                if tensor is not None and tensor not in real:
                    real[tensor] = self._real(tensor, self.program.graph.constants[tensor])
            # Without the barrier, XLA would compute a tensor anew inside each of its readers.
            results = lax.optimization_barrier(self.program.rerun(node, exact))
            exact |= results
            real |= {tensor: self._real(tensor, value) for tensor, value in results.items()}
            for tensor, value in self._smooth(twin, real).items() if twin else ():
                if is_real(self.tensors[tensor]):
                    smooth = value if tensor in self._unbounded else _saturated(value, self.tensors[tensor])
                    real[tensor] = _with_derivative_of(real[tensor], smooth)
        return real

    def in_floats(self) -> Graph:
        """The network whose derivatives these are, if each node has a float form."""
        constants = {t: np.asarray(self._real(t, value)) for t, value in self.program.graph.constants.items()}
        return replace(self._in_floats, constants=constants, nodes=tuple(filter(None, self._twins)))

    def _smooth(self, twin: Node, real: Mapping[int, Array]) -> dict[int, Array]:
        """A convolution goes by way of `accelerate`, which has kernels for its gradients."""
        operands = {tensor: real[tensor] for tensor in (*self._in_floats.inputs, *twin.inputs) if tensor is not None}
        run = partial(self.program.rerun, twin, scope=self._in_floats)
        return accelerate(run)(operands) if twin.options.get("method") == "xla" else run(operands)

    def _real(self, tensor: int, stored: Array) -> Array:
        return real_values(stored, self.tensors[tensor])

    @cached_property
    def _twins(self) -> list[Node | None]:
        return [self._float_twin(node) for node in self.program.graph.nodes]

    def _float_twin(self, node: Node) -> Node | None:
        """The same operation on real values; None if there is no such thing, and so no derivative."""
        if not any(is_real(self.tensors[tensor]) for tensor in node.outputs):
            return None
        if node.op.converts:
            source = self._in_floats.input_infos(node)[0]
            identity = replace(node, kind="activation", options={"function": None})
            return identity if source and is_real(source) else None
        options = dict(node.options)
        if "method" in node.op.options:
            options["method"] = "xla"
        if node.kind == "pad" and options.get("value") is not None:
            options["value"] = float(self._real(node.outputs[0], np.asarray(options["value"])))
        twin = replace(node, options=options)
        try:
            computation_of(twin, self._in_floats, self.program.rounding)
        except ValidationError:
            return None
        return twin


def _as_float(info: TensorInfo) -> TensorInfo:
    return replace(info, dtype=np.dtype(np.float32), quant=None) if is_real(info) else info


def _with_bias_scales(graph: Graph) -> dict[int, TensorInfo]:
    """A graph leaves out the scale of an int32 bias, since it follows from the layer's other scales."""
    tensors = dict(graph.tensors)
    for node in graph.nodes:
        if (bias := node.weights_and_bias[1]) is not None:
            x, w, _ = graph.input_infos(node)
            if x and w and x.quant and w.quant:
                tensors[bias] = replace(tensors[bias], quant=bias_quant(x.quant, w.quant, tensors[bias].size))
    return tensors


def _saturated(value: Array, info: TensorInfo) -> Array:
    """`value`, with no derivative where it is beyond what the tensor can hold."""
    if not info.quant:
        return value
    scale, zero_point = info.quant.broadcast(value.ndim)
    limits = np.iinfo(info.dtype)
    low, high = (((code - zero_point) * scale).astype(np.float32) for code in (limits.min - 0.5, limits.max + 0.5))
    return jnp.where((low <= value) & (value <= high), value, 0)


@jax.custom_jvp
def _with_derivative_of(exact: Array, smooth: Array) -> Array:
    """`smooth + stop_gradient(exact - smooth)` would round, and so not be `exact`."""
    return exact


@_with_derivative_of.defjvp
def _derivative(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return _with_derivative_of(*primals), tangents[1]
