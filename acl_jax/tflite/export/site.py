"""What a node's export works with.

The file's layers are NHWC, so a tensor of the graph may be stored with its axes in another order, and in several. An
operator that does not care follows its operands. A TRANSPOSE is written only where one that cares finds none to suit.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from acl_jax.core.errors import require
from acl_jax.core.layout import moves_data
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Graph, Node, computation_of
from acl_jax.graph.opdef import Computation
from acl_jax.quant.rounding import ROUNDINGS
from acl_jax.tflite.export.draft import Draft, Stored
from acl_jax.tflite.operators import OPERATORS

_Item = TypeVar("_Item")
Order: TypeAlias = tuple[int, ...]  # stored = tensor.transpose(order)


class Storage:
    """Where in the file each tensor of the graph is."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.draft = graph, Draft()
        self.copies: dict[int, dict[Order, Stored]] = {tensor: {} for tensor in graph.tensors}

    def put(self, tensor: int, order: Order, stored: Stored, *, is_new: bool = True) -> Stored:
        self.copies[tensor][order] = stored
        if is_new and (name := self.graph.tensors[tensor].name):
            is_plain = order == as_written(len(order)) or tensor in self.graph.constants
            self.draft.rename(stored, name if is_plain else f"{name}/transposed")
        return stored

    def get(self, tensor: int, order: Order | None = None) -> Stored:
        order = as_written(self.graph.tensors[tensor].ndim) if order is None else order
        info, copies = permuted(self.graph.tensors[tensor], order), self.copies[tensor]
        if order in copies:
            return copies[order]
        if tensor in self.graph.constants:
            array = np.asarray(self.graph.constants[tensor], info.dtype)
            return self.put(tensor, order, self.draft.constant(array.transpose(order), info.quant))
        known, stored = next(iter(copies.items()))
        return self.put(tensor, order, transposed(self.draft, stored, tuple(map(known.index, order))))


class Site:
    """One node. Its operands are fetched, and its results understood, in `order`, which is at first as written."""

    def __init__(self, storage: Storage, node: Node) -> None:
        self.storage, self.node, self.graph, self.draft = storage, node, storage.graph, storage.draft
        self.order: Order | None = None

    @cached_property
    def computation(self) -> Computation:
        return computation_of(self.node, self.graph, ROUNDINGS["tflite"])

    @property
    def layer(self) -> Any:
        """A layer's description, with all its arguments resolved."""
        return self.computation.layer

    @property
    def code(self) -> str:
        """The operator that the format's table gives for the node's kind."""
        codes = [code for code, entry in OPERATORS.items() if entry.kind == self.node.kind]
        require(codes, f"a file has no operator for the kind {self.node.kind!r}")
        return codes[0]

    @property
    def outputs(self) -> list[TensorInfo]:
        infos = [self.graph.tensors[tensor] for tensor in self.node.outputs]
        return [permuted(info, self.order or as_written(info.ndim)) for info in infos]

    @property
    def output(self) -> TensorInfo:
        return self.outputs[0]

    def tensor(self, position: int) -> int:
        tensor = self.node.inputs[position]
        assert tensor is not None
        return tensor

    def info(self, position: int = 0) -> TensorInfo:
        """An operand as the graph has it."""
        return self.graph.tensors[self.tensor(position)]

    def has(self, position: int) -> bool:
        return position < len(self.node.inputs) and self.node.inputs[position] is not None

    def value(self, position: int) -> np.ndarray | None:
        """An operand's value, if it is a constant."""
        return self.graph.constants.get(self.tensor(position))

    def stored_order(self, position: int = 0) -> Order:
        """The order in which an operand was computed."""
        tensor = self.tensor(position)
        copies = () if tensor in self.graph.constants else self.storage.copies[tensor]
        return next(iter(copies), as_written(self.info(position).ndim))

    def follow(self) -> list[Stored]:
        """Work in whichever order the operands are in, and give them all."""
        rank, positions = self.output.ndim, range(len(self.node.inputs))
        orders = [self.stored_order(position) for position in positions]
        self.order = next((order for order in orders if len(order) == rank and order != as_written(rank)), None)
        return [self.operand(position) for position in positions]

    def operand(self, position: int = 0, order: Order | None = None) -> Stored:
        """One that has too few axes for the order gains some in front, as it would by broadcasting."""
        order, info = order or self.order, self.info(position)
        if order is None or info.ndim == len(order):
            return self.storage.get(self.tensor(position), order)
        shape, value = (1,) * (len(order) - info.ndim) + info.shape, self.value(position)
        if value is not None:
            return self.draft.constant(np.asarray(value, info.dtype).reshape(shape).transpose(order), info.quant)
        return transposed(self.draft, self.draft.reshape(self.storage.get(self.tensor(position)), shape), order)

    def flat_operand(self) -> Stored:
        """The first operand for an operator that reads its elements in order, whatever its shape."""
        order = self.stored_order()
        return self.operand(0, None if moves_data(self.info().shape, order) else order)

    def axis(self, axis: int) -> int:
        """Where an axis of the first operand is stored."""
        axis = int(axis) % self.info().ndim
        return self.order.index(axis) if self.order else axis

    def arranged(self, per_axis: Sequence[_Item]) -> list[_Item]:
        return [per_axis[axis] for axis in self.order or as_written(len(per_axis))]

    def emit(self, code: str, *inputs: Stored | None, **options: object) -> Stored:
        """An operator whose result is like the node's."""
        return self.draft.emit(code, inputs, self.output, **options)


def as_written(rank: int) -> Order:
    return tuple(range(rank))


def permuted(info: TensorInfo, order: Order) -> TensorInfo:
    quant = info.quant
    if quant and quant.axis is not None:
        quant = quant.along(order.index(quant.axis % info.ndim))
    return TensorInfo([info.shape[axis] for axis in order], info.dtype, quant=quant)


def transposed(draft: Draft, x: Stored, order: Order) -> Stored:
    output = permuted(x.info, order)
    if not moves_data(x.info.shape, order):
        return draft.relabel(x, output)
    return draft.emit("TRANSPOSE", [x, draft.integers(order)], output)
