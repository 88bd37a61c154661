"""What must hold of a file before its operators are looked at: indices that exist, and sizes within the limits."""

import math
from collections.abc import Iterable, Sequence

from acl_jax.core.errors import ModelError
from acl_jax.core.limits import MAX_CONSTANT_BYTES, MAX_FILE_BYTES, MAX_RANK, MAX_TENSOR_BYTES
from acl_jax.tflite.records import DTYPES, ModelRecord, TensorRecord


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ModelError(f"the model takes {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")


def check_record(record: ModelRecord) -> None:
    subgraphs = record.subgraphs
    for subgraph in subgraphs:
        _check_indices(subgraph, buffers=max(len(record.buffers), 1))
    for name, buffer in record.metadata:
        _require_indices(f"metadata {name!r}", "buffer", [buffer], len(record.buffers))
    for signature in record.signatures:
        owner = f"signature {signature.key!r}"
        _require_indices(owner, "subgraph", [signature.subgraph], len(subgraphs))
        tensors = (index for _, index in signature.inputs + signature.outputs)
        _require_indices(owner, "tensor", tensors, len(subgraphs[signature.subgraph].tensors))
    for subgraph in subgraphs:
        if len(set(subgraph.inputs)) < len(subgraph.inputs):
            raise ModelError("the model lists one tensor as two of its inputs")
        for index, tensor in enumerate(subgraph.tensors):
            _check_tensor(f"tensor {index}", tensor)
    _check_constants(record)


def check_tensor_size(name: str, shape: Sequence[int], itemsize: int) -> None:
    if len(shape) > MAX_RANK:
        raise ModelError(f"{name} has {len(shape)} axes; the limit is {MAX_RANK}")
    # An empty axis must not excuse the others, which index tables and loops are still made for.
    size = itemsize * math.prod(max(int(length), 1) for length in shape)
    if size > MAX_TENSOR_BYTES:
        raise ModelError(f"{name} of shape {tuple(shape)} takes {size:,} bytes; the limit is {MAX_TENSOR_BYTES:,}")


def _check_indices(subgraph: ModelRecord, buffers: int) -> None:
    count = len(subgraph.tensors)
    _require_indices("the list of inputs and outputs", "tensor", subgraph.inputs + subgraph.outputs, count)
    for position, operator in enumerate(subgraph.operators):
        given = (index for index in operator.inputs if index != -1)
        _require_indices(f"operator {position}", "tensor", (*given, *operator.outputs, *operator.intermediates), count)
    for index, tensor in enumerate(subgraph.tensors):
        _require_indices(f"tensor {index}", "buffer", [tensor.buffer], buffers)


def _require_indices(owner: str, what: str, indices: Iterable[int], count: int) -> None:
    for index in indices:
        if not 0 <= index < count:
            raise ModelError(f"{owner} refers to {what} {index}, but the model has only {count}")


def _check_constants(record: ModelRecord) -> None:
    """Each operator packs its own copy of its weights, however many share one buffer in the file."""
    read = (
        sub.tensors[i] for sub in record.subgraphs for operator in sub.operators for i in operator.inputs if i != -1
    )
    size = sum(len(record.buffers[tensor.buffer]) for tensor in read if tensor.buffer)
    if size > MAX_CONSTANT_BYTES:
        raise ModelError(f"the operators read {size:,} bytes of constants; the limit is {MAX_CONSTANT_BYTES:,}")


def _check_tensor(name: str, tensor: TensorRecord) -> None:
    if tensor.unpacked_type in DTYPES:
        check_tensor_size(name, tensor.shape, DTYPES[tensor.unpacked_type].itemsize)
    quantization = tensor.quantization
    if quantization and quantization.zero_point.size not in (0, 1, quantization.scale.size):
        raise ModelError(f"{name} has {quantization.zero_point.size} zero points for {quantization.scale.size} scales")
