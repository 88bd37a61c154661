"""The graph that an import makes, and its values, which are written with much as NumPy's arrays are.

Every shape is known, and whatever depends on no input is computed at once. That is how the arithmetic on shapes, which
is most of an exported graph, disappears. Floats of every width are held as float32.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from acl_jax.core.errors import UnsupportedError, axis_index, require
from acl_jax.core.limits import MAX_ACTIVATION_BYTES, MAX_OPERATORS, MAX_TENSOR_BYTES, MIB
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import require_addressable
from acl_jax.graph.footprint import check_window
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.kinds import OPS
from acl_jax.graph.opdef import Context
from acl_jax.graph.surgery import ending_at
from acl_jax.onnx.folding import fold
from acl_jax.quant.rounding import ROUNDINGS

Operand: TypeAlias = "Value | ArrayLike"

_MOST_STEPS = 10 * MAX_OPERATORS  # Folded ones too, so that every import ends.
_FOLDED_BYTES = 256 * MIB  # What constants may take beyond a few copies of the file's own.
_STORED_TYPES = (np.bool_, np.int8, np.uint8, np.int16, np.uint16)  # Arithmetic on them is done in int32.


@dataclass(eq=False)
class Value:
    net: "Network"
    index: int
    array: np.ndarray | None = None  # Of a constant.
    stored: "Value | None" = None  # The quantized constant that this one is the real values of.

    __array_ufunc__ = None  # So that `array * value` is left to this class.

    @property
    def info(self) -> TensorInfo:
        return self.net.tensors[self.index]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.info.shape

    @property
    def ndim(self) -> int:
        return self.info.ndim

    @property
    def size(self) -> int:
        return self.info.size

    @property
    def dtype(self) -> np.dtype:
        return self.info.dtype

    def known(self, what: str) -> np.ndarray:
        """The array of an operand that decides a shape."""
        if self.array is None:
            raise UnsupportedError(f"with {what} computed from the inputs' values")
        return self.array

    def integers(self, what: str) -> list[int]:
        require(self.size <= MAX_OPERATORS, f"{what} must be a short list, got {self.info.summary()}")
        return [int(item) for item in self.known(what).ravel()]

    def axis(self, axis: int) -> int:
        return axis_index("axis", axis, self.ndim)

    def apply(self, kind: str, /, *others: "Operand | None", **options: Any) -> "Value":
        (result,) = self.net.apply(kind, self, *others, **options)
        return result

    def compute(self, kind: str, *others: Operand, **options: Any) -> "Value":
        """`apply` for arithmetic. Narrow integers are taken as they are stored, and wrap around."""
        operands = [self, *(self.like(other) for other in others)]
        if self.dtype not in _STORED_TYPES:
            return self.apply(kind, *operands[1:], **options)
        (result,) = self.net.apply(kind, *(operand.astype(np.int32) for operand in operands), **options)
        return result.astype(self.dtype) if result.dtype == np.int32 else result

    def like(self, other: Operand) -> "Value":
        return other if isinstance(other, Value) else self.net.constant(np.asarray(other, self.dtype))

    def astype(self, dtype: DTypeLike) -> "Value":
        return self if self.dtype == dtype else self.apply("cast", dtype=np.dtype(dtype))

    def labelled(self, quant: Quantization | None) -> "Value":
        """The same stored values, with another meaning."""
        if self.info.quant == quant:
            return self
        if self.array is not None:
            return self.net.constant(self.array, quant)
        return self.net.add("reshape", [self], [replace(self.info, quant=quant)], {"shape": self.shape})[0]

    def reshape(self, *shape: int) -> "Value":
        if shape == self.shape:
            return self
        result = self.apply("reshape", shape=shape)
        return self._with_stored(result, "reshape", result.shape)

    def transpose(self, *axes: int) -> "Value":
        if axes == tuple(range(self.ndim)):
            return self
        return self._with_stored(self.apply("transpose", axes=axes), "transpose", axes)

    def moveaxis(self, source: int, target: int) -> "Value":
        axes = list(range(self.ndim))
        axes.insert(self.axis(target), axes.pop(self.axis(source)))
        return self.transpose(*axes)

    def broadcast_to(self, shape: Sequence[int]) -> "Value":
        return self if tuple(shape) == self.shape else self.apply("broadcast_to", shape=tuple(shape))

    def sliced(self, parts: dict[int, slice]) -> "Value":
        """`parts` has a slice for some of the axes."""
        every = [parts.get(axis, slice(None)) for axis in range(self.ndim)]
        if all(range(size)[part] == range(size) for size, part in zip(self.shape, every, strict=True)):
            return self
        start, stop, step = zip(*((part.start, part.stop, part.step or 1) for part in every), strict=True)
        return self.apply("slice", start=start, stop=stop, step=step)

    def at(self, index: int, axis: int = 0) -> "Value":
        """One index along an axis, which disappears."""
        return self.sliced({axis: slice(index, index + 1 or None)}).reshape(*self.shape[:axis], *self.shape[axis + 1 :])

    def where(self, a: Operand, b: Operand) -> "Value":
        """Of booleans. One of a and b must be a value."""
        typed = a if isinstance(a, Value) else b
        assert isinstance(typed, Value)
        return self.apply("where", typed.like(a), typed.like(b).labelled(typed.like(a).info.quant))

    def __add__(self, other: Operand) -> "Value":
        return self.compute("add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.compute("sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self.compute("mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.compute("div", other)

    def __rsub__(self, other: ArrayLike) -> "Value":
        return self.like(other) - self

    def __rtruediv__(self, other: ArrayLike) -> "Value":
        return self.like(other) / self

    def __neg__(self) -> "Value":
        return self.compute("neg")

    def __lt__(self, other: Operand) -> "Value":
        return self.compute("less", other)

    def __gt__(self, other: Operand) -> "Value":
        return self.compute("greater", other)

    def _with_stored(self, result: "Value", move: str, argument: tuple[int, ...]) -> "Value":
        """Weights stay quantized through a move that keeps the axis of their scales."""
        if self.stored is None or self.stored.array is None or not (quant := self.stored.info.quant):
            return result
        if quant.axis is not None:
            span = math.prod(self.shape[: quant.axis]), self.shape[quant.axis]
            spans = [(math.prod(result.shape[:axis]), size) for axis, size in enumerate(result.shape)]
            if move == "reshape" and span not in spans:
                return result
            quant = quant.along(spans.index(span) if move == "reshape" else argument.index(quant.axis))
        result.stored = self.net.constant(getattr(self.stored.array, move)(argument), quant)
        return result


class Network:
    def __init__(self, weight_bytes: int) -> None:
        self.tensors: dict[int, TensorInfo] = {}
        self.values: dict[int, Value] = {}
        self.nodes: list[Node] = []
        self.producers: dict[int, Node] = {}
        self.integer_forms: dict[tuple[object, ...], Value | None] = {}  # See `quantized.py`.
        self.scope = ""  # What the names of new nodes and tensors start with.
        self._names: dict[Node, str] = {}
        self._steps = self._activation_bytes = 0
        self._room = _FOLDED_BYTES + 32 * weight_bytes

    def declare(self, info: TensorInfo, array: np.ndarray | None = None) -> Value:
        self.count_step()
        index = len(self.tensors)
        self.tensors[index] = TensorInfo(info.shape, info.dtype, quant=info.quant, name=f"{self.scope}/{index}")
        self.values[index] = Value(self, index, array)
        return self.values[index]

    def constant(self, array: ArrayLike, quant: Quantization | None = None) -> Value:
        array = np.asarray(array)
        with np.errstate(over="ignore"):
            array = array.astype(np.float32, copy=False) if jnp.issubdtype(array.dtype, jnp.floating) else array
        return self.declare(TensorInfo(array.shape, array.dtype, quant=quant), array)

    def rename(self, value: Value, name: str) -> None:
        self.tensors[value.index] = replace(value.info, name=name)

    def label_input(self, value: Value, quant: Quantization) -> None:
        self.tensors[value.index] = replace(value.info, quant=quant)

    def rename_producer(self, value: Value, name: str) -> None:
        self._names[self.producers[value.index]] = name

    def is_renamed(self, node: Node) -> bool:
        return node in self._names

    def count_step(self) -> None:
        self._steps += 1
        require(self._steps <= _MOST_STEPS, f"the model takes more than the limit of {_MOST_STEPS:,} steps to read")

    def reserve(self, shape: Sequence[int], itemsize: int = 8) -> None:
        """Call before making an array whose size the file chooses."""
        require(min(shape, default=0) >= 0, f"sizes must not be negative, got {tuple(shape)}")
        require_addressable(shape)
        self._room -= math.prod(shape) * itemsize
        require(self._room >= 0, f"a constant of shape {tuple(shape)} is far too large for a file of this size")

    def apply(
        self, kind: str, /, *given: "Operand | None", out_quant: Quantization | None = None, **options: Any
    ) -> list[Value]:
        """A node's results. An operand that is not a value gets the type of the first."""
        first = next(each for each in given if isinstance(each, Value))
        operands = [None if each is None else first.like(each) for each in given]
        infos = [operand.info if operand else None for operand in operands]
        computation = OPS[kind](Context(out_quant, ROUNDINGS["onnx"]), *infos, **options)
        check_window(Node(kind, "", (), (), options), computation, infos)
        outputs = computation.outputs
        if not any(info.size for info in outputs):
            return [self.constant(np.zeros(info.shape, info.dtype), info.quant) for info in outputs]
        size = sum(info.size * info.dtype.itemsize for info in outputs)
        if all(operand.array is not None for operand in operands if operand) and size <= self._room:
            self._room -= size
            arrays = fold(kind, computation, [each.array if each else None for each in operands], options)
            return [self.constant(array, info.quant) for array, info in zip(arrays, outputs, strict=True)]
        return self.add(kind, operands, outputs, options)

    def add(
        self, kind: str, operands: Sequence[Value | None], outputs: Sequence[TensorInfo], options: dict[str, Any]
    ) -> list[Value]:
        """A node, unchecked."""
        results = [self.declare(info) for info in outputs]
        for result in results:
            self.count_activation(result)
        inputs = tuple(operand.index if operand else None for operand in operands)
        node = Node(kind, f"{self.scope}/{results[0].index}", inputs, tuple(each.index for each in results), options)
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))
        require(len(self.nodes) <= MAX_OPERATORS, f"the model needs more than the limit of {MAX_OPERATORS:,} nodes")
        return results

    def count_activation(self, value: Value) -> None:
        require_addressable(value.shape)
        size = value.size * value.dtype.itemsize
        self._activation_bytes += size
        require(size <= MAX_TENSOR_BYTES, f"{value.info.summary()} is past the limit of {MAX_TENSOR_BYTES:,} bytes")
        require(
            self._activation_bytes <= MAX_ACTIVATION_BYTES,
            f"the tensors computed up to here take more than the limit of {MAX_ACTIVATION_BYTES:,} bytes",
        )

    def graph(self, inputs: Iterable[Value], outputs: Iterable[Value], nodes: Sequence[Node]) -> Graph:
        """Those of the nodes that the outputs need."""
        first, last = (tuple(value.index for value in values) for values in (inputs, outputs))
        used = {*first, *last, *(t for node in nodes for t in (*node.inputs, *node.outputs) if t is not None)}
        constants = {index: array for index in sorted(used) if (array := self.values[index].array) is not None}
        tensors = {index: self.tensors[index] for index in sorted(used)}
        graph = ending_at(Graph(tensors, constants, tuple(nodes), first, last), last)
        named = {self._names.get(node, node.name): node for node in graph.nodes}  # The last of each name keeps it.
        names = {node: name for name, node in named.items()}
        return replace(graph, nodes=tuple(replace(n, name=names.get(n, f"{n.name}/{n.kind}")) for n in graph.nodes))


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    """Of stored values. Exporters join empty tensors of any shape."""
    first, *rest = [part for part in parts if part.size] or parts
    return first.apply("concatenate", *(part.labelled(first.info.quant) for part in rest), axis=axis) if rest else first


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    axis = axis_index("axis", axis, parts[0].ndim + 1)
    return concatenate([part.reshape(*part.shape[:axis], 1, *part.shape[axis:]) for part in parts], axis)
