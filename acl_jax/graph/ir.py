"""A model as plain data: a module, its graph, and immutable nodes in running order, joined by numbered tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from acl_jax.core.target import Target
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.kinds import OPS
from acl_jax.graph.opdef import Computation, Context, OpDef
from acl_jax.quant.rounding import Rounding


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


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A network for one sample, or for one fixed batch.

    A graph read from a file has the file's tensor indices and one node for each of its operators. A tensor's
    description is the one place that holds its quantization.
    """

    tensors: Mapping[int, TensorInfo]
    constants: Mapping[int, np.ndarray]
    nodes: tuple[Node, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def input_infos(self, node: Node) -> tuple[TensorInfo | None, ...]:
        return tuple(None if tensor is None else self.tensors[tensor] for tensor in node.inputs)

    def __repr__(self) -> str:
        return f"Graph({len(self.nodes)} nodes, inputs={self.inputs}, outputs={self.outputs})"


@dataclass(frozen=True, eq=False)
class Module:
    """A whole model, in no format's terms. `main` is the graph that a call runs.

    `file` is what it was read from, if anything. Only the format looks inside, for what a graph does not hold: the
    metadata to save again, and the labels.
    """

    main: Graph
    file: bytes = field(default=b"", repr=False)


def computation_of(node: Node, graph: Graph, rounding: Rounding, target: Target | None = None) -> Computation:
    """How to compute a node of a graph: by the target's fastest methods, or with none by the simplest."""
    context = Context(graph.tensors[node.outputs[0]].quant, rounding, target)
    return node.op(context, *graph.input_infos(node), **node.options)
