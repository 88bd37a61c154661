"""A graph while it is being rewritten. A change costs time for the nodes that it touches, not for the whole graph."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Graph, Node, computation_of
from acl_jax.graph.opdef import Computation
from acl_jax.quant.rounding import Rounding


@dataclass(frozen=True, eq=False)
class Substitution:
    """`new` takes the place of `old`. What others read from `old` is written by `new`, or aliased, or made constant."""

    old: tuple[Node, ...]
    new: tuple[Node, ...] = ()
    aliases: Mapping[int, int] = field(default_factory=dict)  # A tensor's readers read this one instead.
    constants: Mapping[int, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Rewrite:
    """The record of a rule that fired. `backend` is None for a generic rule."""

    rule: str
    backend: str | None
    old: tuple[Node, ...]
    new: tuple[Node, ...]


@dataclass(eq=False)
class _Seat:
    """Where a node sits. Tensors point here, so the node can be exchanged without visiting each of them."""

    node: Node
    place: int  # In the first running order.


class Editor:
    """Rules ask it questions and add tensors to it. Only their driver calls `apply`."""

    def __init__(self, graph: Graph, rounding: Rounding) -> None:
        self.rounding = rounding
        self.tensors, self.constants = dict(graph.tensors), dict(graph.constants)
        self.rewrites: list[Rewrite] = []
        # It has the current tensors but the first nodes, which is enough to describe any one node.
        self.scope = replace(graph, tensors=self.tensors, constants=self.constants)
        self._outputs = graph.outputs
        self._is_output = set(graph.outputs)
        self._seats: dict[Node, _Seat] = {}
        self._producers: dict[int | None, _Seat] = {}
        self._readers: dict[int | None, Counter[_Seat]] = defaultdict(Counter)
        self._unused_indices = count(max(graph.tensors, default=-1) + 1)
        for place, node in enumerate(graph.nodes):
            self._insert(node, place)

    def __contains__(self, node: Node) -> bool:
        return node in self._seats

    def producer(self, tensor: int | None) -> Node | None:
        seat = self._producers.get(tensor)
        return seat.node if seat else None

    def readers(self, tensor: int) -> Iterator[Node]:
        return (seat.node for seat in self._readers[tensor])

    def is_output(self, tensor: int) -> bool:
        return tensor in self._is_output

    def is_needed(self, tensor: int) -> bool:
        return bool(self._readers[tensor]) or self.is_output(tensor)

    def only_reader(self, tensor: int) -> Node | None:
        """The node that reads a tensor, if it does so once and nothing else needs the tensor."""
        readers = self._readers[tensor]
        is_private = len(readers) == 1 and readers.total() == 1 and not self.is_output(tensor)
        return next(iter(readers)).node if is_private else None

    def private_producer(self, tensor: int | None, *kinds: str) -> Node | None:
        """The node that writes a tensor, if it has only one reader and is of one of these kinds, if any are given."""
        producer = self.producer(tensor)
        is_wanted = producer and (producer.kind in kinds or not kinds) and self.only_reader(producer.outputs[0])
        return producer if is_wanted else None

    def input_info(self, node: Node, position: int = 0) -> TensorInfo:
        tensor = node.inputs[position]
        assert tensor is not None
        return self.tensors[tensor]

    def output_info(self, node: Node) -> TensorInfo:
        return self.tensors[node.outputs[0]]

    def computation(self, node: Node) -> Computation:
        """The node's simplest computation, with its options resolved."""
        return computation_of(node, self.scope, self.rounding)

    def add_tensor(self, info: TensorInfo, value: np.ndarray | None = None) -> int:
        """A new tensor, which is a constant if it has a value. It is dropped again if no node comes to use it."""
        tensor = next(self._unused_indices)
        self.tensors[tensor] = info
        if value is not None:
            self.constants[tensor] = value
        return tensor

    @cached_property
    def quantized_later(self) -> set[int | None]:
        """The tensors from which a "quantize" node's input is computed, where a float's last bit can become a step."""
        tensors: set[int | None] = set()
        for node in reversed(self.nodes()):
            if node.kind == "quantize" or not tensors.isdisjoint(node.outputs):
                tensors.update(node.inputs)
        return tensors

    def apply(self, rule: str, substitution: Substitution, backend: str | None = None) -> tuple[Node, ...]:
        """Make the change and record it. Gives the new nodes, which belong to `backend`."""
        place = max(self._seats[node].place for node in substitution.old)
        new = tuple(replace(node, backend=backend) for node in substitution.new)
        for node in substitution.old:
            self._remove(node)
        for node in new:
            self._insert(node, place)
        self.constants.update(substitution.constants)
        self._redirect(substitution.aliases)
        self.rewrites.append(Rewrite(rule, backend, substitution.old, new))
        return new

    def update(self, node: Node, changed: Node) -> None:
        """Exchange a node for one that has the same connections, without a record."""
        seat = self._seats[changed] = self._seats.pop(node)
        seat.node = changed

    def nodes(self) -> tuple[Node, ...]:
        """The nodes in running order, which is as near to the first order as their inputs allow."""
        seats = self._seats.values()
        waiting = {seat: len(self._producers.keys() & seat.node.inputs) for seat in seats}
        entries = {seat: (seat.place, serial, seat.node) for serial, seat in enumerate(seats)}
        ready = sorted(entries[seat] for seat, inputs in waiting.items() if not inputs)
        order = []
        while ready:
            *_, node = heapq.heappop(ready)
            order.append(node)
            for reader in (reader for tensor in node.outputs for reader in self._readers[tensor]):
                waiting[reader] -= 1
                if not waiting[reader]:
                    heapq.heappush(ready, entries[reader])
        assert len(order) == len(seats), "a rewrite made a cycle"
        return tuple(order)

    def graph(self) -> Graph:
        """The graph as it is now, without the tensors that nothing uses."""
        nodes = self.nodes()
        used = {*self.scope.inputs, *self._outputs, *_tensors_of(nodes)}
        unwritten = used - self._producers.keys() - self.constants.keys() - set(self.scope.inputs)
        assert not unwritten, f"a rewrite left tensors {unwritten} without a value"
        return replace(
            self.scope,
            tensors={tensor: info for tensor, info in self.tensors.items() if tensor in used},
            constants={tensor: value for tensor, value in self.constants.items() if tensor in used},
            nodes=nodes,
            outputs=self._outputs,
        )

    def _insert(self, node: Node, place: int) -> None:
        seat = self._seats[node] = _Seat(node, place)
        self._producers.update(dict.fromkeys(node.outputs, seat))
        for tensor in node.inputs:
            self._readers[tensor][seat] += 1

    def _remove(self, node: Node) -> None:
        seat = self._seats.pop(node)
        for output in node.outputs:
            del self._producers[output]
        for tensor in node.inputs:
            self._readers[tensor].pop(seat, None)

    def _redirect(self, aliases: Mapping[Any, Any]) -> None:
        moved: dict[_Seat, int] = {}
        for tensor, alias in aliases.items():
            readers = self._readers.pop(tensor, Counter())
            self._readers[alias].update(readers)
            moved.update(readers)
        for node in (seat.node for seat in moved):
            self.update(node, replace(node, inputs=_renamed(node.inputs, aliases)))
        if not self._is_output.isdisjoint(aliases):
            self._outputs = _renamed(self._outputs, aliases)
            self._is_output = set(self._outputs)


def _tensors_of(nodes: Iterable[Node]) -> Iterable[int]:
    return (tensor for node in nodes for tensor in (*node.inputs, *node.outputs) if tensor is not None)


def _renamed(tensors: tuple[Any, ...], aliases: Mapping[Any, Any]) -> tuple[Any, ...]:
    return tuple(map(aliases.get, tensors, tensors))
