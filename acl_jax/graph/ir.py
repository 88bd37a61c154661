"""A model as plain data: a module, its graph, and immutable nodes in running order, joined by numbered tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from acl_jax.core.target import Target
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.opdef import OPS, Computation, Context, OpDef
from acl_jax.quant.rounding import Rounding

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Node:
    """One use of the operator named `kind`. `options` are its keyword arguments; an input of None was left out."""

    kind: str
    name: str
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    backend: str | None = None

    @property
    def op(self) -> OpDef:
        return OPS[self.kind]

    @property
    def weights_and_bias(self) -> tuple[int | None, int | None]:
        """The tensors that it has in these roles."""
        _, weights, bias = (*self.inputs, None)[:3] if self.op.weighted else (None, None, None)
        return weights, bias

    @property
    def loops(self) -> bool:
        """Whether it might never end."""
        return self.kind == "while_loop" or any(isinstance(x, Graph) and x.loops for x in self.options.values())

    def renumbered(self, indices: Mapping[int, int]) -> "Node":
        inputs = tuple(None if tensor is None else indices.get(tensor, tensor) for tensor in self.inputs)
        return replace(self, inputs=inputs, outputs=tuple(indices.get(tensor, tensor) for tensor in self.outputs))


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A network for one sample, or for one fixed batch.

    A graph read from a file has the file's tensor indices and one node for each of its operators. A tensor's
    description is the one place that holds its quantization.

    A graph is pure. If it has state, its last inputs are the state before a step, named as its variables are, and its
    last outputs the state after it.
    """

    tensors: Mapping[int, TensorInfo]
    constants: Mapping[int, np.ndarray]
    nodes: tuple[Node, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    initial_state: tuple[np.ndarray, ...] = ()
    four_bit: frozenset[int] = frozenset()  # The int8 constants that a file stores two to a byte.

    @property
    def own_inputs(self) -> tuple[int, ...]:
        return self.inputs[: len(self.inputs) - len(self.initial_state)]

    @property
    def own_outputs(self) -> tuple[int, ...]:
        return self.outputs[: len(self.outputs) - len(self.initial_state)]

    @property
    def state_inputs(self) -> tuple[int, ...]:
        return self.inputs[len(self.own_inputs) :]

    @property
    def state_outputs(self) -> tuple[int, ...]:
        return self.outputs[len(self.own_outputs) :]

    @cached_property
    def loops(self) -> bool:
        return any(node.loops for node in self.nodes)

    def input_infos(self, node: Node) -> tuple[TensorInfo | None, ...]:
        return tuple(None if tensor is None else self.tensors[tensor] for tensor in node.inputs)

    def __repr__(self) -> str:
        return f"Graph({len(self.nodes)} nodes, inputs={self.inputs}, outputs={self.outputs})"


@dataclass(frozen=True)
class Signature:
    """An entry point of a model. It maps each of its names to a position among the inputs, or the outputs."""

    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@dataclass(frozen=True, eq=False)
class Module:
    """A whole model, in no format's terms. `main` is the graph that a call runs.

    `file` is what it was read from, if anything. Only the format looks inside, for what a graph does not hold: the
    metadata to save again, and the labels. A format also knows best how its shapes depend on those of the inputs, so
    it may say how to make the module `reshaped` for others.
    """

    main: Graph
    file: bytes = field(default=b"", repr=False)
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    signature: str | None = None  # The one that `main` was asked for by.
    free_axes: tuple[tuple[int, ...], ...] = ()  # For each input, the axes that may have any size.
    reshaped: Callable[[Sequence[Shape]], "Module"] | None = field(default=None, repr=False)


def computation_of(node: Node, graph: Graph, rounding: Rounding, target: Target | None = None) -> Computation:
    """How to compute a node of a graph: by the target's fastest methods, or with none by the simplest."""
    context = Context(graph.tensors[node.outputs[0]].quant, rounding, target)
    return node.op(context, *graph.input_infos(node), **node.options)
