"""A run of consecutive nodes as one generated function, with one schedule and one arena."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from acl_jax.backends.cpu import Form
from acl_jax.codegen.function import Function, Type
from acl_jax.codegen.kernels.blocks import schedule_chain
from acl_jax.codegen.kernels.elementwise import Operand
from acl_jax.codegen.kernels.layer import Weights
from acl_jax.codegen.kernels.moves import Axis, copy
from acl_jax.codegen.schedule import Address, Planner
from acl_jax.core.target import Target
from acl_jax.graph.ir import Graph, computation_of
from acl_jax.quant.rounding import ROUNDINGS


class Segment:
    """`forms` has the nodes by their position, and `packed` the packed weights of those that are layers.

    Its `inputs` differ from sample to sample. The tensors that do not are `shared`, and are passed as weights are.
    A form is given its node's activations and then its packed arrays, and after those an argument for each output.
    """

    platform = "one_cpu"

    def __init__(
        self, graph: Graph, forms: Mapping[int, Form], packed: Mapping[int, Sequence[np.ndarray]], target: Target, *,
        per_sample: Collection[int], wanted: Collection[int],
    ) -> None:  # fmt: skip
        self.positions = list(forms)
        self._graph, self._forms, self._target = graph, forms, target
        self._packed = {position: packed[position] for position in forms if position in packed}
        self._operands = {position: _activations(graph, position, is_packed=position in packed) for position in forms}
        self._results = {position: graph.nodes[position].outputs for position in forms}
        self._readers = Counter(tensor for tensors in self._operands.values() for tensor in tensors)
        written = [tensor for tensors in self._results.values() for tensor in tensors]
        unwritten = self._readers.keys() - written
        self.inputs = [tensor for tensor in self._readers if tensor in unwritten and tensor in per_sample]
        self.shared = [tensor for tensor in self._readers if tensor not in per_sample]
        self.outputs = [tensor for tensor in written if tensor in wanted]

    def weights(self, values: Mapping[int, Any], packed: Mapping[int, Sequence[Any]]) -> list[Any]:
        """The function's weights, from the tensors' values and the layers' packed weights."""
        shared = [_as_held(values[tensor]) for tensor in self.shared]
        return shared + [array for position in self._packed for array in packed[position]]

    def split_weights(self, weights: Sequence[Any]) -> tuple[dict[int, Any], dict[int, tuple[Any, ...]]]:
        """The inverse of `weights`."""
        rest = iter(weights)
        values = {tensor: next(rest) for tensor in self.shared}
        return values, {position: tuple(next(rest) for _ in arrays) for position, arrays in self._packed.items()}

    @cached_property
    def function(self) -> Function:
        packed = {p: [Type(array.shape, array.dtype) for array in arrays] for p, arrays in self._packed.items()}
        return Function(
            self.describe,
            self._target,
            inputs=[self._type(tensor) for tensor in self.inputs],
            weights=self.weights({tensor: self._type(tensor) for tensor in self.shared}, packed),
            outputs=[self._type(tensor) for tensor in self.outputs],
        )

    def _type(self, tensor: int) -> Type:
        """Positions are computed as int32, whatever the file says."""
        info = self._graph.tensors[tensor]
        return Type(info.shape, np.dtype(np.int32) if info.dtype == np.int64 else info.dtype)

    def describe(
        self, plan: Planner, inputs: Sequence[Address], weights: Sequence[Address], outputs: Sequence[Address]
    ) -> None:
        places, packed = self.split_weights(weights)
        places |= zip(self.inputs, inputs, strict=True)
        owners = self._owners()
        for tensor, address in zip(self.outputs, outputs, strict=True):
            places.setdefault(owners.get(tensor, tensor), address)

        def place(tensor: int) -> Address:
            return places.setdefault(owners.get(tensor, tensor), plan.tensor(self._type(tensor).size))

        def operand(tensor: int, rank: int = 0) -> Operand:
            shape, dtype = self._type(tensor)
            samples = 1 if tensor in self.shared else plan.samples
            return Operand(place(tensor), (samples, *[1] * (rank - len(shape)), *shape), dtype)

        for chain in self._chains():
            plan.label, form, results = chain[0], self._forms[chain[0]], self._results[chain[-1]]
            if form.layer:
                members = [(layer, Weights(*packed[at]), at) for at in chain if (layer := self._forms[at].layer)]
                x = self._operands[chain[0]][0]
                keeps_x = x in self.outputs or self._readers[x] > 1
                schedule_chain(plan, members, place(x), place(results[0]), keeps_x=keeps_x)
            elif describe := (self._forms[chain[-1]].gated if len(chain) > 1 else form.describe):
                rank = self._graph.tensors[results[0]].ndim * self._graph.nodes[chain[0]].op.elementwise
                operands = [operand(tensor, rank) for tensor in self._operands[chain[0]]]
                arrays = zip(packed.get(chain[0], ()), self._packed.get(chain[0], ()), strict=True)
                operands += [Operand(at, (1, *array.shape), array.dtype) for at, array in arrays]
                describe(plan, operands, *map(operand, results))
        for tensor, address in zip(self.outputs, outputs, strict=True):
            if place(tensor) != address:  # It is a reshaped input, or another output.
                size = self._type(tensor).size
                copy(plan, place(tensor), address, [Axis(plan.samples, size, size)], size)

    def _owners(self) -> dict[int, int]:
        """For each reshaped tensor, the one whose bytes it is."""
        owners: dict[int, int] = {}
        for position, form in self._forms.items():
            if form.describe is None:
                source = self._operands[position][0]
                owners[self._results[position][0]] = owners.get(source, source)
        return owners

    def _chains(self) -> list[list[int]]:
        """The nodes in order. One that alone reads the one before joins it, if the two can run as one."""
        chains: list[list[int]] = []
        for position, form in self._forms.items():
            before, (between, *_) = self._forms.get(position - 1), self._results.get(position - 1, (-1,))
            is_private = self._readers[between] == self._operands[position].count(between) == 1
            is_private &= between not in self.outputs
            if (
                before
                and is_private
                and (form.gated or (form.layer and before.layer and before.layer.feeds(form.layer)))
            ):
                chains[-1].append(position)
            else:
                chains.append([position])
        return chains


def _as_held(value: Any) -> Any:
    """Constant indices as int32."""
    return value.astype(np.int32) if value.dtype == np.int64 else value


def _activations(graph: Graph, position: int, *, is_packed: bool) -> list[int]:
    """The operands that a node reads as they are."""
    node, count = graph.nodes[position], None
    if is_packed:
        count = 1 if node.op.weighted else computation_of(node, graph, ROUNDINGS["tflite"]).activations
    return [tensor for tensor in node.inputs[:count] if tensor is not None]
