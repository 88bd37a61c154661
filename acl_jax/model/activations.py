"""The values of a model's tensors, by index or by name."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax

from acl_jax.graph.ir import Graph


@jax.tree_util.register_pytree_node_class
class Activations(Mapping[int, jax.Array]):
    """The inputs and then every operator's outputs, in running order. Keys are tensor indices; names work too."""

    def __init__(self, graph: Graph, values: Mapping[int, Any]) -> None:
        self._graph = graph
        self._values = {tensor: values[tensor] for tensor in _shown(graph)}

    def __getitem__(self, key: int | str) -> jax.Array:
        if not isinstance(key, str):
            return self._values[key]
        named = [tensor for tensor in self._values if self._graph.tensors[tensor].name == key]
        if len(named) != 1:
            raise KeyError(f"tensors {named} are all named {key!r}; use an index" if named else key)
        return self._values[named[0]]

    def __iter__(self) -> Iterator[int]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Activations(of {len(self)} tensors)"

    def tree_flatten(self) -> tuple[list[jax.Array], Graph]:
        return list(self._values.values()), self._graph

    @classmethod
    def tree_unflatten(cls, graph: Graph, leaves: Sequence[jax.Array]) -> "Activations":
        return cls(graph, dict(zip(_shown(graph), leaves, strict=True)))


def running_order(graph: Graph) -> list[int]:
    return list(dict.fromkeys([*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs)]))


def _shown(graph: Graph) -> list[int]:
    """The state before a step, and what markers give, are not tensors of the file."""
    hidden = {*graph.state_inputs, *(node.outputs[0] for node in graph.nodes if node.kind == "marker")}
    return [tensor for tensor in running_order(graph) if tensor not in hidden]
