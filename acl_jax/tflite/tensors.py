"""What is known of a file's tensors while it is imported: their descriptions, and the values that need no input."""

from dataclasses import dataclass, replace
from itertools import count

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.core.errors import UnsupportedError, require
from acl_jax.core.limits import MAX_ACTIVATION_BYTES
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.evaluation import evaluate
from acl_jax.graph.ir import Node, Shape
from acl_jax.graph.opdef import Computation
from acl_jax.tflite.checks import check_tensor_size
from acl_jax.tflite.constants import decode
from acl_jax.tflite.records import DTYPES, PACKED_TYPES, ModelRecord, TensorRecord

_LEAST_SCALE = np.finfo(np.float32).tiny
_LARGEST_SETTING = 100_000  # Elements, in a tensor that decides a shape or in any that it is computed from.
_MOST_SIZES = 64


@dataclass
class Budget:
    """The memory that a whole file asks for beyond its own bytes."""

    spent: int = 0

    def spend(self, info: TensorInfo) -> None:
        self.spent += info.total_size
        require(
            self.spent <= MAX_ACTIVATION_BYTES,
            f"the tensors computed up to here take more than the limit of {MAX_ACTIVATION_BYTES:,} bytes",
        )


class Tensors:
    """Indices are the subgraph's. Tensors that the import adds get new ones after those."""

    def __init__(self, record: ModelRecord, budget: Budget) -> None:
        self.record = record
        self.writers = {index: operator for operator in record.operators for index in operator.outputs}
        self.infos: dict[int, TensorInfo] = {}
        self.constants: dict[int, np.ndarray] = {}
        self.four_bit: set[int] = set()
        self.written = set(record.inputs)
        self._budget, self._new_indices = budget, count(len(record.tensors))
        self._derived: dict[tuple[str, int], int] = {}
        self._computable: dict[int, tuple[Node, Computation]] = {}  # From constants and shapes alone.
        self._computed: dict[int, np.ndarray] = {}

    def declare(self, index: int) -> None:
        tensor = self.record.tensors[index]
        is_fed = index in self.written or tensor.is_variable
        data = self.record.buffers[tensor.buffer] if tensor.buffer and not is_fed else b""
        is_constant = bool(len(data) or (tensor.sparsity and not is_fed))
        if tensor.type in PACKED_TYPES and not is_constant:
            raise UnsupportedError(f"tensor type {tensor.type}")
        if not is_constant and -1 in tensor.shape:  # Sizes that may change; most converters write them as 1.
            tensor = replace(tensor, shape=tuple(1 if size == -1 else size for size in tensor.shape))
        self.infos[index] = info = _info(tensor, is_constant=is_constant)
        if tensor.sparsity or tensor.is_variable:
            self._budget.spend(info)
        if is_constant:
            self.constants[index] = decode(tensor, data)
        if is_constant or tensor.is_variable:
            self.written.add(index)
        if tensor.type == "INT4":
            self.four_bit.add(index)

    def add(self, info: TensorInfo, value: np.ndarray | None = None) -> int:
        """A tensor that the file does not have. It is a constant if it has a value."""
        index = next(self._new_indices)
        self.infos[index] = info
        if value is not None:
            self.constants[index] = value
        return index

    def bind(self, index: int, shape: Shape, value: np.ndarray | None) -> None:
        """Give an input its shape, and its value if that is known."""
        dtype = self.infos[index].dtype
        check_tensor_size(f"tensor {index}", shape, dtype.itemsize)
        self.infos[index] = replace(self.infos[index], shape=shape)
        if value is not None:
            require(value.dtype == dtype, f"tensor {index} is {dtype}, but is given {value.dtype}")
            self.constants[index] = value

    def require_written(self, index: int) -> None:
        if index not in self.written and not self.infos[index].size:  # An empty constant has no data to tell it by.
            self.constants[index] = np.zeros(self.infos[index].shape, self.infos[index].dtype)
            self.written.add(index)
        require(index in self.written, f"tensor {index} is read before it is written")

    def write(self, node: Node, computation: Computation) -> None:
        """Give a node's outputs their shapes. As in LiteRT, the operator decides them; the file's are only hints."""
        is_computable = not node.loops and all(index is None or self.is_known(index) for index in node.inputs)
        for index, result in zip(node.outputs, computation.outputs, strict=True):
            declared = self.infos[index]
            require(index not in self.written, f"it writes tensor {index}, which already has a value")
            check_tensor_size(f"tensor {index}", result.shape, result.dtype.itemsize)
            self._budget.spend(result)
            self.infos[index] = replace(declared, shape=result.shape)
            self.written.add(index)
            if node.kind == "shape" and node.inputs[0] is not None:
                self._computed[index] = np.array(self.infos[node.inputs[0]].shape, result.dtype)
            elif is_computable:
                self._computable[index] = node, computation

    def is_known(self, index: int) -> bool:
        return index in self.constants or index in self._computed or index in self._computable

    def known_value(self, index: int) -> np.ndarray | None:
        """That of a constant, or of a few computed integers or flags, which might decide a shape or a branch."""
        info = self.infos[index]
        if index in self.constants or not self.is_known(index) or info.quant or info.dtype.kind not in "ib":
            return self.constants.get(index)
        return self.setting(index) if info.size <= _MOST_SIZES else None

    def setting(self, index: int) -> np.ndarray:
        """The value of a known tensor that decides a shape."""
        pending = [index]
        while pending:
            if self._value(wanted := pending[-1]) is not None:
                pending.pop()
                continue
            node, computation = self._computable[wanted]
            operands = [each for each in node.inputs if each is not None]
            if missing := [each for each in operands if self._value(each) is None]:
                pending += missing
                continue
            # A model may be loaded under a trace. With x64, sizes in int64 keep their value.
            with jax.ensure_compile_time_eval(), jax.enable_x64(True):
                results = evaluate(node, computation, {each: jnp.asarray(self._value(each)) for each in operands})
                self._computed |= {tensor: np.asarray(value) for tensor, value in results.items()}
        return np.asarray(self._value(index))

    def _value(self, index: int) -> np.ndarray | None:
        info = self.infos[index]
        require(info.size <= _LARGEST_SETTING, f"tensor {index} is {info.summary()}, far too large to decide a shape")
        return self.constants.get(index, self._computed.get(index))

    def dequantized(self, index: int) -> int:
        require(
            index in self.constants, f"tensor {index} must be a constant, as the quantized weights of a float layer"
        )
        if ("dequantized", index) not in self._derived:
            info, stored = self.infos[index], self.constants[index]
            if info.quant and stored.dtype == np.uint8:  # Old converters labelled these uint8, but wrote signed bytes.
                info = replace(info, dtype=np.dtype(np.int8), quant=_about_zero(info.quant))
            with np.errstate(over="ignore"):
                self._derive("dequantized", index, info.dequantize(stored.view(info.dtype)))
        return self._derived["dequantized", index]

    def symmetric(self, index: int) -> int:
        """Constant weights as int8, with a zero point of 0 in place of their own."""
        require(index in self.constants, f"tensor {index} must be a constant, as int8 weights with a zero point")
        if ("symmetric", index) not in self._derived:
            self._derive("symmetric", index, self.constants[index].view(np.int8), _about_zero(self.infos[index].quant))
        return self._derived["symmetric", index]

    def flattened(self, index: int) -> int:
        """A constant with one axis, as LiteRT reads a bias whatever its shape."""
        if self.infos[index].ndim == 1 or index not in self.constants:
            return index
        if ("flattened", index) not in self._derived:
            self._derive("flattened", index, self.constants[index].ravel())
        return self._derived["flattened", index]

    def _derive(self, how: str, source: int, value: np.ndarray, quant: Quantization | None = None) -> None:
        info = TensorInfo(value.shape, value.dtype, quant=quant, name=f"{self.infos[source].name}/{how}")
        self._derived[how, source] = self.add(info, value)


def _about_zero(quant: Quantization | None) -> Quantization | None:
    return quant and Quantization(quant.scales, 0, quant.axis)


def _info(tensor: TensorRecord, *, is_constant: bool) -> TensorInfo:
    dtype, record = DTYPES[tensor.unpacked_type], tensor.quantization
    quant = None
    # The scale of an int32 bias follows from the layer's other scales, and converters leave it 0 at times.
    if record and record.scale.size and dtype in (np.int8, np.uint8, np.int16):
        zero_point = record.zero_point if record.zero_point.size else 0
        if not is_constant and (record.scale == 0).any():
            raise UnsupportedError("activation (its scale must be finite and positive as a float32, got 0)")
        # A filter that training killed has a scale of 0. With the least positive one, its products round to 0 too.
        scales = np.where(record.scale == 0, _LEAST_SCALE, record.scale)
        if scales.size == 1:
            quant = Quantization(scales[0], zero_point)
        else:  # Old TFLite Micro models give a vector the axis of the weights that it goes with.
            quant = Quantization(scales, zero_point, record.quantized_dimension if len(tensor.shape) > 1 else 0)
    return TensorInfo(tensor.shape, dtype, quant=quant, name=tensor.name)
