"""A `Graph` to records: as the file that it was read from if it still is that, and otherwise node by node."""

from collections import Counter
from dataclasses import replace

from acl_jax.core.errors import UnsupportedError, ValidationError
from acl_jax.graph.editor import Editor
from acl_jax.graph.ir import Graph, Module, Node
from acl_jax.graph.rewrites.constants import remove_dead_node
from acl_jax.graph.rewrites.driver import rewrite
from acl_jax.graph.rewrites.fusion import fuse_activation, fuse_batch_norm
from acl_jax.graph.rewrites.inlining import identity_as_reshape, inline_composite
from acl_jax.quant.rounding import ROUNDINGS
from acl_jax.tflite.constants import decode, encode
from acl_jax.tflite.export import EXPORTS
from acl_jax.tflite.export.arithmetic import one_to_one
from acl_jax.tflite.export.draft import Stored, type_name
from acl_jax.tflite.export.site import Site, Storage, as_written, permuted
from acl_jax.tflite.export.variables import Variables
from acl_jax.tflite.records import DTYPES, ModelRecord, SignatureRecord
from acl_jax.tflite.source import updated_source

_FOUR_BIT_VERSIONS = {"CONV_2D": 7, "DEPTHWISE_CONV_2D": 7, "FULLY_CONNECTED": 10}  # That brought such weights.


def to_record(module: Module) -> ModelRecord:
    """Raises one `UnsupportedError` for all the nodes that a file cannot express."""
    # A changed graph keeps the packed files, but not the metadata, which describes the old tensors.
    return updated_source(module) or replace(_Exporter(_fused(module.main)).record(), data=module.file)


def _fused(graph: Graph) -> Graph:
    editor = Editor(graph, ROUNDINGS["tflite"])
    rewrite(editor, (remove_dead_node, inline_composite, identity_as_reshape, fuse_batch_norm, fuse_activation))
    return editor.graph()


class _Exporter:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._storage = graph, Storage(graph)
        self._draft = self._storage.draft
        self._problems: list[str] = []
        self._four_bit: list[int] = []  # The operators that were written for nodes with such weights.

    def record(self) -> ModelRecord:
        graph = self._graph
        for tensor in (*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs)):
            if type_name((info := graph.tensors[tensor]).dtype) not in DTYPES:
                raise UnsupportedError(f"cannot save {info.name}: a file has no type {info.dtype}; use float32")
        inputs = [self._declare(tensor) for tensor in graph.own_inputs]
        variables = Variables(self._storage)
        for node in graph.nodes:
            try:
                self._export(node)
            except ValidationError as error:
                self._problems.append(f"{node.name}: {error}")
                for tensor in node.outputs:  # So that later nodes can be judged too.
                    self._declare(tensor)
        try:
            outputs = self._outputs(inputs)
            variables.assign()
        except ValidationError as error:
            self._problems.append(f"the outputs: {error}")
        if self._problems:
            raise UnsupportedError("cannot save " + "; ".join(self._problems))

        record = _with_four_bits(self._draft.record(inputs, outputs), self._four_bit)
        record = variables.with_initializer(record)
        names = _distinct([record.tensors[index].name for index in record.inputs + record.outputs])
        named = tuple(zip(names, record.inputs + record.outputs, strict=True))
        signature = SignatureRecord("serving_default", named[: len(inputs)], named[len(inputs) :])
        return replace(record, name="main", description="Written by acl_jax", signatures=(signature,))

    def _declare(self, tensor: int) -> Stored:
        info = self._graph.tensors[tensor]
        order = as_written(info.ndim)
        return self._storage.put(tensor, order, self._draft.declare(permuted(info, order)))

    def _export(self, node: Node) -> None:
        site, first_new = Site(self._storage, node), len(self._draft.tensors)
        first_operator = len(self._draft.operators)
        results = EXPORTS.get(node.kind, one_to_one)(site, **node.options)
        if node.weights_and_bias[0] in self._graph.four_bit:
            self._four_bit += range(first_operator, len(self._draft.operators))
        for tensor, stored in zip(node.outputs, [results] if isinstance(results, Stored) else results, strict=True):
            order = site.order or as_written(stored.info.ndim)
            self._storage.put(tensor, order, stored, is_new=stored.index >= first_new)

    def _outputs(self, inputs: list[Stored]) -> list[Stored]:
        """Each output is the result of an operator, and only one output, as delegates expect."""
        taken, outputs = {stored.index for stored in inputs}, []
        for tensor in self._graph.own_outputs:
            stored = self._storage.get(tensor)
            if stored.index in taken or self._draft.tensors[stored.index].buffer:
                stored = self._draft.relabel(stored, stored.info)
            if name := self._graph.tensors[tensor].name:
                self._draft.rename(stored, name)
            taken.add(stored.index)
            outputs.append(stored)
        return outputs


def _with_four_bits(record: ModelRecord, positions: list[int]) -> ModelRecord:
    """With the weights of the layers among these operators packed two to a byte."""
    tensors, operators, buffers = list(record.tensors), list(record.operators), list(record.buffers)
    for position in positions:
        operator = operators[position]
        if operator.code in _FOUR_BIT_VERSIONS and (weights := tensors[operator.inputs[1]]).type == "INT8":
            packed = replace(weights, type="INT4", buffer=len(buffers))
            if data := encode(packed, decode(weights, buffers[weights.buffer])):
                tensors[operator.inputs[1]] = packed
                buffers.append(data)
        if operator.code in _FOUR_BIT_VERSIONS and tensors[operator.inputs[1]].type == "INT4":
            operators[position] = replace(operator, version=max(operator.version, _FOUR_BIT_VERSIONS[operator.code]))
    used = {0, *(tensor.buffer for tensor in tensors)}
    buffers = [data if index in used else b"" for index, data in enumerate(buffers)]
    return replace(record, tensors=tuple(tensors), operators=tuple(operators), buffers=tuple(buffers))


def _distinct(names: list[str]) -> list[str]:
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}_{position}" for position, name in enumerate(names)]
