"""Records to a `Graph`. Every node is checked by its kind on the way, so a model that loads also runs."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from acl_jax.core.errors import ModelError, UnsupportedError, ValidationError, require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.kernel import Context
from acl_jax.graph.kinds import KINDS
from acl_jax.tflite.operators import OPERATORS, Operator
from acl_jax.tflite.records import DTYPES, ModelRecord, OperatorRecord, TensorRecord


def to_graph(record: ModelRecord) -> Graph:
    _refuse_unsupported(record)
    importer = _Importer(record)
    nodes = tuple(importer.node(index, operator) for index, operator in enumerate(record.operators))
    with _blamed_on("the model's outputs"):
        importer.require_written(record.outputs)
    return Graph(importer.tensors, importer.constants, nodes, record.inputs, record.outputs, source=record)


class _Importer:
    def __init__(self, record: ModelRecord) -> None:
        self.tensors: dict[int, TensorInfo] = {}
        self.constants: dict[int, np.ndarray] = {}
        for index in sorted(_used_tensors(record)):
            tensor = record.tensors[index]
            with _blamed_on(f"tensor {index}"):
                self.tensors[index] = info = _info(tensor)
                if tensor.buffer and len(data := record.buffers[tensor.buffer]) and index not in record.inputs:
                    require(
                        len(data) == info.total_size, f"{info.summary()} takes {info.total_size} bytes, got {len(data)}"
                    )
                    self.constants[index] = np.frombuffer(data, info.dtype).reshape(info.shape)
        self._written = {*record.inputs, *self.constants}

    def node(self, index: int, operator: OperatorRecord) -> Node:
        with _blamed_on(f"operator {index} ({operator.code})"):
            require(operator.outputs, "it has no output")
            self.require_written([tensor for tensor in operator.inputs if tensor != -1])
            translate = OPERATORS[operator.code]
            kind, inputs, options = translate(Operator(operator, self.tensors.__getitem__, self._constant))
            infos = [None if tensor is None else self.tensors[tensor] for tensor in inputs]
            results = KINDS[kind](Context(self.tensors[operator.outputs[0]].quant), *infos, **options).outputs
            require(
                len(results) == len(operator.outputs), f"it gives {len(results)} outputs, not {len(operator.outputs)}"
            )
            for tensor, result in zip(operator.outputs, results, strict=True):
                self._write(tensor, result)
        return Node(kind, f"{operator.code.lower()}_{index}", tuple(inputs), operator.outputs, options)

    def require_written(self, tensors: list[int] | tuple[int, ...]) -> None:
        for tensor in tensors:
            require(tensor in self._written, f"tensor {tensor} is read before it is written")

    def _write(self, tensor: int, result: TensorInfo) -> None:
        declared = self.tensors[tensor]
        require(tensor not in self._written, f"it writes tensor {tensor}, which already has a value")
        require(declared.dtype == result.dtype, f"it gives {result.dtype}, but tensor {tensor} is {declared.dtype}")
        # As in LiteRT, the operator decides the shape; the file's is only a hint.
        self.tensors[tensor] = replace(declared, shape=result.shape)
        self._written.add(tensor)

    def _constant(self, tensor: int) -> np.ndarray:
        require(tensor in self.constants, f"tensor {tensor} must be a constant, as it decides a shape")
        return self.constants[tensor]


@contextmanager
def _blamed_on(culprit: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise ModelError(f"{culprit}: {error}") from None


def _used_tensors(record: ModelRecord) -> set[int]:
    by_operators = (index for operator in record.operators for index in operator.inputs + operator.outputs)
    return {*record.inputs, *record.outputs, *by_operators} - {-1}


def _refuse_unsupported(record: ModelRecord) -> None:
    problems = Counter(
        f"operator {operator.custom_code or operator.code}"
        for operator in record.operators
        if operator.code not in OPERATORS
    )
    types = (record.tensors[index].type for index in sorted(_used_tensors(record)))
    problems.update(f"tensor type {name}" for name in types if name not in DTYPES)
    if problems:
        raise UnsupportedError("unsupported " + ", ".join(f"{what} (x{count})" for what, count in problems.items()))


def _info(tensor: TensorRecord) -> TensorInfo:
    dtype, record = DTYPES[tensor.type], tensor.quantization
    quant = None
    # The scale of an int32 bias follows from the layer's other scales, and converters leave it 0 at times.
    if record and dtype.itemsize == 1 and dtype.kind in "iu":
        zero_point = record.zero_point if record.zero_point.size else 0
        if record.scale.size == 1:
            quant = Quantization(record.scale[0], zero_point)
        else:
            quant = Quantization(record.scale, zero_point, record.quantized_dimension)
    return TensorInfo(tensor.shape, dtype, quant=quant, name=tensor.name)
