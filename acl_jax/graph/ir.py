"""The graph: immutable nodes in running order, joined by numbered tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from acl_jax.core.tensor_info import TensorInfo


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. `options` are the keyword arguments of its kind; an input of None was left out."""

    kind: str
    name: str
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    backend: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A network for one sample, or for one fixed batch.

    A graph read from a file has the file's tensor indices and one node for each of its operators, and keeps the parsed
    file as `source`. A tensor's description is the one place that holds its quantization.
    """

    tensors: Mapping[int, TensorInfo]
    constants: Mapping[int, np.ndarray]
    nodes: tuple[Node, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    source: Any = None

    def input_infos(self, node: Node) -> tuple[TensorInfo | None, ...]:
        return tuple(None if tensor is None else self.tensors[tensor] for tensor in node.inputs)

    def __repr__(self) -> str:
        return f"Graph({len(self.nodes)} nodes, inputs={self.inputs}, outputs={self.outputs})"
