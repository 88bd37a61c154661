"""A module and the file that it came from: made of it, for any signature and input shapes, and saved as it again."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from acl_jax.core.errors import UnsupportedError, ValidationError
from acl_jax.graph.ir import Graph, Module, Shape, Signature
from acl_jax.graph.surgery import at_some_size
from acl_jax.tflite.constants import encode
from acl_jax.tflite.importer import to_graph
from acl_jax.tflite.reader import read
from acl_jax.tflite.records import ModelRecord, SignatureRecord, TensorRecord


def to_module(file: bytes, signature: str | None = None, shapes: Sequence[Shape] | None = None) -> Module:
    """By default of the first subgraph, with the input shapes that the file has."""
    record = read(file)
    number = subgraph_number(record, signature)
    inputs = [record.subgraphs[number].tensors[index] for index in record.subgraphs[number].inputs]
    free_axes = tuple(map(_free_axes, inputs))
    if shapes is None:
        stored = [tuple(1 if size == -1 else size for size in tensor.shape) for tensor in inputs]
        graph = at_some_size(partial(to_graph, record, number), stored, free_axes)
    else:
        graph = to_graph(record, number, shapes)
        free_axes = tuple(
            a if len(x.shape) == len(s) else () for a, x, s in zip(free_axes, inputs, shapes, strict=True)
        )
    signatures = {each.key: _signature(each, record.subgraphs[each.subgraph]) for each in record.signatures}
    return Module(graph, file, signatures, signature, free_axes, partial(to_module, file, signature))


def updated_source(module: Module) -> ModelRecord | None:
    """None if the module has no file, or differs from it in more than its shapes and the values of its constants."""
    if not module.file:
        return None
    graph, record = module.main, read(module.file)
    number = subgraph_number(record, module.signature)
    subgraph = record.subgraphs[number]
    if graph.own_inputs != subgraph.inputs:
        return None
    original = to_graph(record, number, [graph.tensors[tensor].shape for tensor in graph.own_inputs])
    if _structure(graph) != _structure(original):
        return None
    changed: dict[int, bytes] = {}
    for tensor, value in graph.constants.items():
        value = np.asarray(value, graph.tensors[tensor].dtype)
        if value.tobytes() != original.constants[tensor].tobytes():
            data = encode(subgraph.tensors[tensor], value) if tensor < len(subgraph.tensors) else None
            if data is None:
                return None
            changed[tensor] = data
    if unread := [what for each in record.subgraphs for what in each.unread]:
        raise UnsupportedError(f"cannot save the model without losing parts that it does not run: {', '.join(unread)}")
    tensors, buffers = _with_constants(record, subgraph, changed)
    if _is_resized(graph, subgraph):
        tensors = [_resized(tensor, graph, index) for index, tensor in enumerate(tensors)]
    subgraphs = [replace(each, tensors=tuple(tensors)) if each is subgraph else each for each in record.subgraphs]
    return replace(subgraphs[0], buffers=tuple(buffers), other_subgraphs=tuple(subgraphs[1:]))


def subgraph_number(record: ModelRecord, signature: str | None) -> int:
    numbers = {each.key: each.subgraph for each in record.signatures}
    if signature is not None and not (isinstance(signature, str) and signature in numbers):
        known = f"one of {list(numbers)}" if numbers else "None, as the model has no signatures"
        raise ValidationError(f"signature must be {known}, got {signature!r}")
    return 0 if signature is None else numbers[signature]


def _signature(signature: SignatureRecord, subgraph: ModelRecord) -> Signature:
    def positions(named: Sequence[tuple[str, int]], tensors: Sequence[int]) -> dict[str, int]:
        places = {tensor: position for position, tensor in enumerate(tensors)}
        return dict(sorted(((name, places[t]) for name, t in named if t in places), key=lambda pair: pair[1]))

    return Signature(positions(signature.inputs, subgraph.inputs), positions(signature.outputs, subgraph.outputs))


def _free_axes(tensor: TensorRecord) -> tuple[int, ...]:
    sizes = tensor.shape_signature if len(tensor.shape_signature) == len(tensor.shape) else tensor.shape
    return tuple(axis for axis, size in enumerate(sizes) if size == -1)


def _structure(graph: Graph) -> tuple[object, ...]:
    nodes = [(node.kind, node.inputs, node.outputs, repr(node.options)) for node in graph.nodes]
    return nodes, dict(graph.tensors), set(graph.constants), graph.inputs, graph.outputs


def _is_resized(graph: Graph, subgraph: ModelRecord) -> bool:
    pairs = ((graph.tensors[index].shape, subgraph.tensors[index].shape) for index in subgraph.inputs)
    return any(shape != tuple(map(abs, stored)) for shape, stored in pairs)


def _resized(tensor: TensorRecord, graph: Graph, index: int) -> TensorRecord:
    """TFLite Micro trusts every shape in a file. An axis that could have any size still can."""
    if index not in graph.tensors or index in graph.constants:
        return tensor
    shape = graph.tensors[index].shape
    free = _free_axes(tensor) if len(shape) == len(tensor.shape) else ()
    marked = tuple(-1 if axis in free else size for axis, size in enumerate(shape))
    return replace(tensor, shape=shape, shape_signature=marked if free else ())


def _with_constants(
    record: ModelRecord, subgraph: ModelRecord, changed: dict[int, bytes]
) -> tuple[list[TensorRecord], list[bytes | memoryview]]:
    """Converters let equal constants share a buffer, so one that changes may need a buffer of its own."""
    tensors, buffers = list(subgraph.tensors), list(record.buffers)
    users = Counter(tensor.buffer for each in record.subgraphs for tensor in each.tensors)
    users.update(buffer for _, buffer in record.metadata)
    users.update(record.metadata_buffers)
    for index, data in changed.items():
        buffer = tensors[index].buffer
        if users[buffer] == 1:
            buffers[buffer] = data
        else:
            users[buffer] -= 1
            tensors[index] = replace(tensors[index], buffer=len(buffers))
            buffers.append(data)
    return tensors, buffers
