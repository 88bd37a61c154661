"""A graph as one pure function of its packed weights and a batch of inputs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from acl_jax.backends import BACKENDS
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.kernel import Kernel
from acl_jax.quant.rounding import Rounding

# {"packed": {node position: its packed weights}, "constants": {tensor index: array}}
Weights = dict[str, dict[int, Any]]


class Program:
    """The graph describes one sample. A tensor that depends on the inputs holds every sample's, joined along axis 0."""

    def __init__(self, graph: Graph, rounding: Rounding) -> None:
        self.graph = graph
        self.kernels = [BACKENDS[node.backend or "reference"].kernel(node, graph, rounding) for node in graph.nodes]
        self.per_sample = set(graph.inputs)
        for node in graph.nodes:
            if not self.per_sample.isdisjoint(node.inputs):
                self.per_sample.update(node.outputs)
        readers = Counter(tensor for node in graph.nodes for tensor in node.inputs)
        self._shared = {tensor for tensor in self.per_sample if readers[tensor] > 1}

    @cached_property
    def weights(self) -> Weights:
        """The constants as the kernels want them, in NumPy."""
        constants, packed, read_as_is = self.graph.constants, {}, list(self.graph.outputs)
        for position, (node, kernel) in enumerate(zip(self.graph.nodes, self.kernels, strict=True)):
            operands: Sequence[Any] = node.inputs
            parameters = node.inputs[kernel.activations :]
            if kernel.pack and all(tensor is None or tensor in constants for tensor in parameters):
                packed[position] = kernel.pack(
                    *(None if tensor is None else constants[tensor] for tensor in parameters)
                )
                operands = node.inputs[: kernel.activations]
            read_as_is += operands
        return {
            "packed": packed,
            "constants": {tensor: constants[tensor] for tensor in read_as_is if tensor in constants},
        }

    @cached_property
    def largest_tensor(self) -> int:
        """The elements in one sample's largest activation, which decides how many samples fit in a cache."""
        return max((self.graph.tensors[tensor].size for tensor in self.per_sample), default=1)

    @cached_property
    def weight_bytes(self) -> int:
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self.weights))

    def count_samples(self, inputs: Sequence[Any]) -> Any:
        """How many of the graph's inputs are joined in these."""
        shape = self.graph.tensors[self.graph.inputs[0]].shape if inputs else ()
        return inputs[0].shape[0] if shape[:1] == (1,) else 1

    def outputs(self, weights: Weights, *inputs: Any) -> tuple[Any, ...]:
        """The graph's outputs. One that does not depend on the inputs is repeated for each sample."""
        values, samples = self.tensors(weights, *inputs), self.count_samples(inputs)
        return tuple(
            values[tensor]
            if tensor in self.per_sample or samples == 1
            else _join(jnp.broadcast_to(values[tensor], (samples, *values[tensor].shape)))
            for tensor in self.graph.outputs
        )

    def tensors(self, weights: Weights, *inputs: Any) -> dict[int, Any]:
        """Every tensor's value, except for constants that were packed."""
        samples = self.count_samples(inputs)
        values = {tensor: jnp.asarray(value) for tensor, value in weights["constants"].items()}
        values.update(zip(self.graph.inputs, inputs, strict=True))
        for position, (node, kernel) in enumerate(zip(self.graph.nodes, self.kernels, strict=True)):
            with jax.named_scope(f"node_{position}"):
                results = self._run(node, kernel, values, weights["packed"].get(position), samples)
            for tensor, value in zip(node.outputs, results, strict=True):
                # XLA would compute a tensor anew inside each of its readers.
                values[tensor] = lax.optimization_barrier(value) if tensor in self._shared else value
        return values

    def _run(self, node: Node, kernel: Kernel, values: dict[int, Any], packed: Any, samples: Any) -> Iterable[Any]:
        tensors = node.inputs if packed is None else node.inputs[: kernel.activations]
        operands = [None if tensor is None else values[tensor] for tensor in tensors]
        run = partial(kernel.compute, packed=packed)
        varies = [tensor in self.per_sample for tensor in tensors]
        only_activations_vary = varies == [not kernel.pack or i < kernel.activations for i in range(len(tensors))]
        if samples == 1 or not any(varies) or (kernel.batched and only_activations_vary):
            return run(*operands)

        def split(tensor: Any, joined: Any) -> Any:
            return joined.reshape((samples, *self.graph.tensors[tensor].shape)) if tensor in self.per_sample else joined

        mapped = jax.vmap(run, in_axes=[0 if flag else None for flag in varies])
        return map(_join, mapped(*map(split, tensors, operands)))


def _join(stacked: Any) -> Any:
    """[N, A, ...] as [N*A, ...]; a scalar for each sample stays [N]."""
    return stacked if stacked.ndim == 1 else lax.collapse(stacked, 0, 2)
