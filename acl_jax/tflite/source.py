"""Saving a loaded model as the file that it came from, with the constants that it has now."""

from collections import Counter
from dataclasses import replace

import numpy as np

from acl_jax.core.errors import UnsupportedError
from acl_jax.graph.ir import Graph, Module
from acl_jax.tflite.importer import to_graph
from acl_jax.tflite.reader import read
from acl_jax.tflite.records import DTYPES, ModelRecord


def updated_source(module: Module) -> ModelRecord | None:
    """None if the module has no file, or differs from it in more than the values of constants that it stores."""
    if not module.file:
        return None
    graph, record = module.main, read(module.file)
    original = to_graph(record)
    if _structure(graph) != _structure(original):
        return None
    values = {tensor: np.asarray(value, graph.tensors[tensor].dtype) for tensor, value in graph.constants.items()}
    changed = {
        tensor: value for tensor, value in values.items() if value.tobytes() != original.constants[tensor].tobytes()
    }
    if not all(_stores(record, tensor, value) for tensor, value in changed.items()):
        return None
    if unread := [what for subgraph in (record, *record.other_subgraphs) for what in subgraph.unread]:
        raise UnsupportedError(f"cannot save the model without losing parts that it does not run: {', '.join(unread)}")
    return _with_constants(record, changed)


def _structure(graph: Graph) -> tuple[object, ...]:
    nodes = [(node.kind, node.inputs, node.outputs, repr(node.options)) for node in graph.nodes]
    return nodes, dict(graph.tensors), set(graph.constants), graph.inputs, graph.outputs


def _stores(record: ModelRecord, tensor: int, value: np.ndarray) -> bool:
    if tensor >= len(record.tensors):
        return False
    stored = record.tensors[tensor]
    return DTYPES[stored.type] == value.dtype and len(record.buffers[stored.buffer]) == value.nbytes


def _with_constants(record: ModelRecord, changed: dict[int, np.ndarray]) -> ModelRecord:
    """Converters let equal constants share a buffer, so one that changes may need a buffer of its own."""
    tensors, buffers = list(record.tensors), list(record.buffers)
    users = Counter(tensor.buffer for subgraph in (record, *record.other_subgraphs) for tensor in subgraph.tensors)
    users.update(buffer for _, buffer in record.metadata)
    users.update(record.metadata_buffers)
    for index, value in changed.items():
        buffer = tensors[index].buffer
        if users[buffer] == 1:
            buffers[buffer] = value.tobytes()
        else:
            users[buffer] -= 1
            tensors[index] = replace(tensors[index], buffer=len(buffers))
            buffers.append(value.tobytes())
    return replace(record, tensors=tuple(tensors), buffers=tuple(buffers))
