"""A `Graph` to records: as the file that it was read from if it still is that, and otherwise node by node."""

from collections import Counter
from dataclasses import replace

from acl_jax.core.activation import as_activation
from acl_jax.core.errors import UnsupportedError, ValidationError, require
from acl_jax.graph.ir import Graph, Node
from acl_jax.tflite.lowering import LOWERINGS
from acl_jax.tflite.lowering.activations import FUSED_OPTION, fused_number
from acl_jax.tflite.lowering.draft import Stored, type_name
from acl_jax.tflite.lowering.site import Site, Storage, as_written, permuted
from acl_jax.tflite.records import DTYPES, ModelRecord, SignatureRecord
from acl_jax.tflite.source import updated_source


def to_record(graph: Graph) -> ModelRecord:
    """Raises one `UnsupportedError` for all the nodes that a file cannot express."""
    if not isinstance(graph.source, ModelRecord):
        return _Exporter(graph).record()
    # A changed graph keeps the packed files, but not the metadata, which describes the old tensors.
    return updated_source(graph) or replace(_Exporter(graph).record(), data=graph.source.data)


class _Exporter:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._storage = graph, Storage(graph)
        self._draft = self._storage.draft
        self._nodes = _live_nodes(graph)
        self._readers = Counter([*graph.outputs, *(tensor for node in self._nodes for tensor in node.inputs)])
        self._producers: dict[int, int] = {}  # {tensor of the graph: position of the operator that made it}
        self._problems: list[str] = []

    def record(self) -> ModelRecord:
        graph = self._graph
        for tensor in (*graph.inputs, *(tensor for node in self._nodes for tensor in node.outputs)):
            if type_name((info := graph.tensors[tensor]).dtype) not in DTYPES:
                raise UnsupportedError(f"cannot save {info.name}: a file has no type {info.dtype}; use float32")
        inputs = [self._declare(tensor) for tensor in graph.inputs]
        for node in self._nodes:
            try:
                self._lower(node)
            except ValidationError as error:
                self._problems.append(f"{node.name}: {error}")
                for tensor in node.outputs:  # So that later nodes can be judged too.
                    self._declare(tensor)
        if self._problems:
            raise UnsupportedError("cannot save " + "; ".join(self._problems))

        record = self._draft.record(inputs, self._outputs(inputs))
        names = _distinct([record.tensors[index].name for index in record.inputs + record.outputs])
        named = tuple(zip(names, record.inputs + record.outputs, strict=True))
        signature = SignatureRecord("serving_default", named[: len(inputs)], named[len(inputs) :])
        return replace(record, name="main", description="Written by acl_jax", signatures=(signature,))

    def _declare(self, tensor: int) -> Stored:
        info = self._graph.tensors[tensor]
        order = as_written(info.ndim)
        return self._storage.put(tensor, order, self._draft.declare(permuted(info, order)))

    def _lower(self, node: Node) -> None:
        require(node.kind in LOWERINGS, f"a file has no operator for the kind {node.kind!r}")
        if self._fused_into_producer(node):
            return
        site, first_new = Site(self._storage, node), len(self._draft.tensors)
        results = LOWERINGS[node.kind](site, **node.options)
        for tensor, stored in zip(node.outputs, [results] if isinstance(results, Stored) else results, strict=True):
            is_operand = any(stored in self._storage.copies[each].values() for each in node.inputs if each is not None)
            is_new = stored.index >= first_new and not is_operand
            self._storage.put(tensor, site.order or as_written(stored.info.ndim), stored, is_new=is_new)
            if is_new and self._draft.operators and self._draft.operators[-1].outputs == (stored.index,):
                self._producers[tensor] = len(self._draft.operators) - 1

    def _fused_into_producer(self, node: Node) -> bool:
        """Hand a ReLU to the operator before it, if that has room for one and nothing else reads its result."""
        x, y = node.inputs[0], node.outputs[0]
        if node.kind != "activation" or x not in self._producers or self._readers[x] > 1:
            return False
        fused, position = fused_number(as_activation(node.options["function"])), self._producers[x]
        producer, tensors = self._draft.operators[position], self._graph.tensors
        if not fused or producer.options.get(FUSED_OPTION) != 0 or tensors[x].quant != tensors[y].quant:
            return False
        self._draft.operators[position] = replace(producer, options={**producer.options, FUSED_OPTION: fused})
        self._storage.put(y, *next(iter(self._storage.copies[x].items())))
        return True

    def _outputs(self, inputs: list[Stored]) -> list[Stored]:
        """Each output is the result of an operator, and only one output, as delegates expect."""
        taken, outputs = {stored.index for stored in inputs}, []
        for tensor in self._graph.outputs:
            stored = self._storage.get(tensor)
            if stored.index in taken or self._draft.tensors[stored.index].buffer:
                stored = self._draft.relabel(stored, stored.info)
            if name := self._graph.tensors[tensor].name:
                self._draft.rename(stored, name)
            taken.add(stored.index)
            outputs.append(stored)
        return outputs


def _live_nodes(graph: Graph) -> list[Node]:
    needed, nodes = set[int | None](graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            nodes.append(node)
    return nodes[::-1]


def _distinct(names: list[str]) -> list[str]:
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}_{position}" for position, name in enumerate(names)]
