"""The bytes of an ONNX file as a checked `ModelProto`, with its weights in NumPy."""

import math
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, numpy_helper

from acl_jax.core.errors import ModelError, UnsupportedError
from acl_jax.core.limits import MAX_CONSTANT_BYTES, MAX_OPERATORS, MAX_RANK, MAX_TENSOR_BYTES, MAX_TENSORS

_TYPES = {
    "BOOL", "INT8", "UINT8", "INT16", "UINT16", "INT32", "UINT32", "INT64", "UINT64",
    "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE",
}  # fmt: skip
_PACKED_TYPES = {"INT4": np.int8, "UINT4": np.uint8, "INT2": np.int8, "UINT2": np.uint8}  # Only constants have them.


@dataclass(frozen=True, eq=False)
class Source:
    """`model` has no initializers in its main graph: they are in `weights`, so that every resized model shares them."""

    model: ModelProto
    weights: Mapping[str, np.ndarray]

    @property
    def inputs(self) -> list[onnx.ValueInfoProto]:
        """Old files list their weights among the inputs."""
        return [each for each in self.model.graph.input if each.name not in self.weights]


def read(file: bytes, folder: Path | None) -> Source:
    """`folder` is where the file lies, and so where its external data may be."""
    try:
        model = ModelProto.FromString(file)
    except DecodeError as error:
        raise ModelError(f"this is an ONNX model, but damaged or cut short ({error})") from None
    version, newest = opsets(model).get("", 0), onnx.defs.onnx_opset_version()
    if not model.graph.output or not model.opset_import:
        raise ModelError(
            f"this is an ONNX model, but damaged or cut short: it has no {'opset' if model.graph.output else 'output'}"
        )
    if version > newest:
        raise UnsupportedError(f"opset {version}; the onnx package that is installed knows those up to {newest}")
    nodes = list(all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)]))
    tensors = list(_all_tensors(model.graph, nodes))
    if len(nodes) > MAX_OPERATORS or len(tensors) > MAX_TENSORS:
        raise ModelError(f"the model has more than the limit of {MAX_OPERATORS:,} nodes or {MAX_TENSORS:,} tensors")
    _load_external([tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL], folder)
    weights = initializers(model.graph)
    del model.graph.initializer[:], model.graph.sparse_initializer[:], model.graph.value_info[:]
    return Source(ModelProto.FromString(model.SerializeToString()), weights)  # Only a copy frees the memory.


def opsets(owner: ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in owner.opset_import}


def domain_of(owner: NodeProto | onnx.OperatorSetIdProto | onnx.FunctionProto) -> str:
    return "" if owner.domain == "ai.onnx" else text(owner.domain)


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="replace")


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def initializers(graph: GraphProto) -> dict[str, np.ndarray]:
    dense = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    return dense | {tensor.values.name: to_array(tensor) for tensor in graph.sparse_initializer}


def dtype_of(number: int) -> np.dtype:
    if (name := _type_name(number)) not in _TYPES:
        raise UnsupportedError(f"tensor type {name}")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(number))


def to_array(tensor: TensorProto | SparseTensorProto) -> np.ndarray:
    """Integers of fewer than 8 bits get a byte each, and a note of their own type."""
    values = tensor.values if isinstance(tensor, SparseTensorProto) else tensor
    narrow = _PACKED_TYPES.get(name := _type_name(values.data_type))
    dtype = np.dtype(narrow, metadata={"packed": name}) if narrow else dtype_of(values.data_type)
    _require_size(values.name, tensor.dims, dtype.itemsize)
    try:
        if isinstance(tensor, TensorProto):
            return numpy_helper.to_array(tensor).astype(dtype, copy=False)
        dense, places = np.zeros(tuple(tensor.dims), dtype), to_array(tensor.indices)
        dense.flat[np.ravel_multi_index(tuple(places.T), dense.shape) if places.ndim > 1 else places] = to_array(values)
        return dense
    except (ValueError, TypeError, IndexError) as error:
        raise ModelError(f"the data of tensor {values.name!r} does not fit its type and shape: {error}") from None


def _type_name(number: int) -> str:
    if not number or number not in TensorProto.DataType.values():
        raise ModelError(f"{number} is not the number of a tensor type")
    return TensorProto.DataType.Name(number)


def _require_size(name: str, dims: Iterable[int], itemsize: int) -> None:
    shape = tuple(dims)
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"tensor {name!r} has {len(shape):,} axes; the limit is {MAX_RANK}")
    if min(shape, default=0) < 0:
        raise ModelError(f"tensor {name!r} has a negative size: {shape}")
    if math.prod(max(size, 1) for size in shape) * itemsize > MAX_TENSOR_BYTES:
        raise ModelError(f"tensor {name!r} of shape {shape} is past the limit of {MAX_TENSOR_BYTES:,} bytes")


def _all_tensors(main: GraphProto, nodes: list[NodeProto]) -> Iterator[TensorProto]:
    attributes = [attribute for node in nodes for attribute in node.attribute]
    graphs = [main, *(graph for node in nodes for graph in subgraphs(node))]
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    sparse += [attribute.sparse_tensor for attribute in attributes if attribute.HasField("sparse_tensor")]
    if sum(math.prod(max(size, 1) for size in tensor.dims[:MAX_RANK]) for tensor in sparse) > MAX_TENSOR_BYTES:
        raise ModelError(f"the sparse tensors have more than the limit of {MAX_TENSOR_BYTES:,} elements")
    yield from (tensor for graph in graphs for tensor in graph.initializer)
    yield from (attribute.t for attribute in attributes if attribute.HasField("t"))
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


def _load_external(tensors: list[TensorProto], folder: Path | None) -> None:
    """Every place is checked, and the total size, before anything is read."""
    places = [_external_place(tensor, folder) for tensor in tensors]
    if sum(length for _, _, length in places) > MAX_CONSTANT_BYTES:
        raise ModelError(f"the external data takes more than the limit of {MAX_CONSTANT_BYTES:,} bytes")
    for tensor, (path, offset, length) in zip(tensors, places, strict=True):
        try:
            with path.open("rb") as file:
                file.seek(offset)
                tensor.raw_data = file.read(length)
        except OSError as error:
            raise ModelError(f"cannot read the external data in {path.name!r}: {error.strerror}") from None
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]


def _external_place(tensor: TensorProto, folder: Path | None) -> tuple[Path, int, int]:
    """(file, offset, length)."""
    entries = {entry.key: text(entry.value) for entry in tensor.external_data}
    location = entries.get("location", "")
    what = f"tensor {tensor.name!r} has its data in {location!r}"
    if folder is None:
        raise ModelError(f"{what}, so load the model by its path and not as bytes")
    try:
        path = Path(os.path.realpath(folder / location))
        if Path(location).is_absolute() or not path.is_relative_to(os.path.realpath(folder)):
            raise ModelError(f"{what}, which leads outside the model's folder; put the file itself beside the model")
        status = path.stat()
        offset = int(entries.get("offset") or 0)
        length = int(entries.get("length") or status.st_size - offset)
    except ModelError:
        raise
    except (OSError, ValueError) as error:
        raise ModelError(f"{what}, which cannot be read: {getattr(error, 'strerror', error)}") from None
    if not stat.S_ISREG(status.st_mode):
        raise ModelError(f"{what}, which is not a file")
    if min(offset, length) < 0 or offset + length > status.st_size or length > MAX_TENSOR_BYTES:
        raise ModelError(f"{what} at bytes {offset:,} to {offset + length:,}, but that has {status.st_size:,} bytes")
    return path, offset, length
