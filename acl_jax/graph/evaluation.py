"""The evaluator. A model, its gradients, constant folding and the importer all run their nodes through it."""

from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.tensor import Array
from acl_jax.graph.ir import Graph, Node, computation_of
from acl_jax.graph.opdef import Computation, Context


def evaluate(
    node: Node, computation: Computation, values: Mapping[int, Array], packed: object = None, samples: int = 1,
    sample_shapes: Mapping[int, tuple[int, ...]] = MappingProxyType({}),
) -> dict[int, Array]:  # fmt: skip
    """A node's outputs from the `values` of its inputs, of which the weights may have been `packed` already.

    A graph describes one sample. The tensors in `sample_shapes` hold that many `samples` instead, joined along axis 0,
    and so will the outputs.
    """
    tensors = node.inputs if packed is None else node.inputs[: computation.activations]
    operands = [None if tensor is None else values[tensor] for tensor in tensors]
    run = partial(_compute, computation, packed)
    varies = [tensor in sample_shapes for tensor in tensors]
    only_activations_vary = varies == [not computation.pack or i < computation.activations for i in range(len(tensors))]
    if samples == 1 or not any(varies) or (computation.batched and only_activations_vary):
        return dict(zip(node.outputs, run(*operands), strict=True))

    def split(tensor: Any, operand: Any) -> Array | None:
        return operand.reshape(samples, *sample_shapes[tensor]) if tensor in sample_shapes else operand

    results = jax.vmap(run, in_axes=[0 if flag else None for flag in varies])(*map(split, tensors, operands))
    return dict(zip(node.outputs, map(join_samples, results), strict=True))


def as_function(graph: Graph, context: Context) -> Callable[..., tuple[jax.Array, ...]]:
    """A graph's outputs as a function of its inputs, for one sample, in the context of the node that runs it."""

    def run(*inputs: Array) -> tuple[jax.Array, ...]:
        values: dict[int, Array] = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            computation = computation_of(node, graph, context.rounding, context.target)
            packed, operands = constant_operands(node, computation, graph.constants)
            operands |= {tensor: jnp.asarray(values[tensor]) for tensor in values.keys() & node.inputs}
            values |= evaluate(node, computation, operands, packed)
        return tuple(jnp.asarray(values[t] if t in values else graph.constants[t]) for t in graph.outputs)

    return run


def pack_constants(node: Node, computation: Computation, constants: Mapping[int, np.ndarray]) -> object:
    """A node's weights as it wants them, made on the host. None if it has none, or they are not all constants."""
    parameters = node.inputs[computation.activations :]
    if not computation.pack or not all(tensor is None or tensor in constants for tensor in parameters):
        return None
    return computation.pack(*(None if tensor is None else constants[tensor] for tensor in parameters))


def constant_operands(
    node: Node, computation: Computation, constants: Mapping[int, np.ndarray]
) -> tuple[object, dict[int, Array]]:
    """(a node's packed weights, the other constants that it reads), as `evaluate` takes them."""
    packed = pack_constants(node, computation, constants)
    read = node.inputs if packed is None else node.inputs[: computation.activations]
    arrays = {tensor: jnp.asarray(constants[tensor]) for tensor in constants.keys() & read}
    return packed, {**arrays, **wide_biases(node, computation, constants)}


def wide_biases(node: Node, computation: Computation, constants: Mapping[int, np.ndarray]) -> dict[int, Array]:
    """A node's constant int64 biases. JAX would narrow them, so they stay in NumPy even beside traced weights."""
    parameters = node.inputs[computation.activations :] if computation.pack else ()
    return {t: constants[t] for t in constants.keys() & parameters if constants[t].dtype == np.int64}


def join_samples(stacked: jax.Array) -> jax.Array:
    """[N, A, ...] as [N*A, ...]; a scalar for each sample stays [N]."""
    return stacked if stacked.ndim == 1 else lax.collapse(stacked, 0, 2)


def _compute(computation: Computation, packed: object, *operands: object) -> tuple[jax.Array, ...]:
    if computation.pack:
        weights = computation.pack(*operands[computation.activations :]) if packed is None else packed
        operands = (*operands[: computation.activations], weights)
    results = computation.run(*operands)
    return results if isinstance(results, tuple) else (results,)
