"""The tensors of a model's layers, as `dump` writes and `compare` checks them, for a few samples at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from acl_jax.core.layout import joined_shape
from acl_jax.core.limits import MIB
from acl_jax.core.tensor import Array, Operand
from acl_jax.graph.ir import Graph
from acl_jax.model.activations import running_order
from acl_jax.model.inputs import checked_inputs, checked_steps
from acl_jax.model.layers import LayerRecord, describe_layers
from acl_jax.model.model import Model, model_of
from acl_jax.model.state import checked_state

_VALUES_A_PIECE = 4 * MIB  # Of all the layers together. A larger network goes one sample at a time.


class Entry(NamedTuple):
    """One file of a dump."""

    stem: str
    layer: int
    part: str  # "input", "constant", "weights", "bias", "multiplier", "shift", "acc" or "output".
    tensor: int | None  # Its index, if it is a tensor of the graph.
    values: np.ndarray


class Piece(NamedTuple):
    """Consecutive samples of a batch. The last piece overlaps the one before, so that all share one compilation."""

    inputs: list[Array]  # All the graph's, with the state.
    first: int
    samples: int
    repeated: int  # How many of its first samples were in the piece before.


class Batch:
    """A model's inputs, checked and cut into pieces whose layers fit in a fixed amount of memory.

    The inputs of a stateful model are the steps of one stream. Each is a sample, with the state before it.
    """

    def __init__(self, model: Model, inputs: Sequence[Operand]) -> None:
        is_stream = bool(model.compiled.source.initial_state)
        self.model = model if is_stream else model_of(model.compiled.fitting(inputs))
        self.inputs = _with_states(model, inputs) if is_stream else checked_inputs(inputs, self.model.inputs)
        self._graph, self._program = self.model.compiled.source, self.model.compiled.unoptimized
        self.samples: int = self._program.count_samples(self.inputs)
        each = sum(self._graph.tensors[tensor].size for tensor in self._program.per_sample)
        self._most = max(_VALUES_A_PIECE // max(each, 1), 1)

        # Blanks take no memory, and let files be checked before anything is compiled.
        blanks = {
            tensor: self._blank(tensor, self._graph.tensors[tensor].dtype) for tensor in running_order(self._graph)
        }
        sums = {index: self._blank(node.outputs[0], np.dtype(np.int32)) for index, node in enumerate(self._graph.nodes)}
        self.records = describe_layers(self._program, blanks, sums)
        # Every entry, in the shape that it has for the whole batch. Only constants have their values.
        self.outline = {entry.stem: entry for entry in entries(self._graph, self.records)}

    @property
    def is_one_piece(self) -> bool:
        return self.samples <= self._most

    def pieces(self) -> Iterator[Piece]:
        if self.is_one_piece:
            yield Piece(list(self.inputs), 0, self.samples, 0)
            return
        for start in range(0, self.samples, self._most):
            first = min(start, self.samples - self._most)
            yield Piece(self._program.part(self.inputs, first, self._most), first, self._most, start - first)

    def place(self, piece: Piece, entry: Entry) -> tuple[int, int]:
        """Where a piece's values start in the flattened whole, and how many of them an earlier piece has given."""
        tensor = self._graph.nodes[entry.layer].outputs[0] if entry.part == "acc" else entry.tensor
        if tensor not in self._program.per_sample:
            return 0, entry.values.size if piece.first else 0
        each = entry.values.size // max(piece.samples, 1)
        return piece.first * each, piece.repeated * each

    def _blank(self, tensor: int, dtype: np.dtype) -> np.ndarray:
        samples = self.samples if tensor in self._program.per_sample else 1
        return np.broadcast_to(np.zeros((), dtype), joined_shape(self._graph.tensors[tensor].shape, samples))


def _with_states(model: Model, inputs: Sequence[Operand]) -> list[Array]:
    graph, state, steps = model.compiled.source, model.initial_state(), []
    for step in checked_steps(inputs, model.inputs):
        steps.append([np.asarray(x) for x in (*step, *checked_state(graph, state, 1))])
        state, _ = model.step(state, *step)
    return [np.stack(parts).reshape(joined_shape(parts[0].shape, len(parts))) for parts in zip(*steps, strict=True)]


def entries(graph: Graph, records: Sequence[LayerRecord]) -> Iterator[Entry]:
    """Every file, in the order in which its values are needed. An input belongs to the first layer that reads it."""
    unread = {tensor: f"input_{position}" for position, tensor in enumerate(graph.own_inputs)}
    unread |= {tensor: f"state_{position}" for position, tensor in enumerate(graph.state_inputs)}
    for node, record in zip(graph.nodes, records, strict=True):
        if node.kind == "marker":
            continue
        prefix = f"op{record.index:03}_t{node.outputs[0]}"
        operands = list(zip(node.inputs, record.inputs, strict=False))
        parameters = list(zip(node.weights_and_bias, (record.weights, record.bias), strict=True))
        files: list[tuple[str, str, int | None, Array | None]] = []
        for position, (tensor, values) in enumerate(operands + parameters):
            if tensor in unread:
                files.append((unread.pop(tensor), "input", tensor, values))
            elif tensor in graph.constants and position < len(operands):
                files.append((f"{prefix}.constant{position}", "constant", tensor, values))
        files += [(f"{prefix}.{part}", part, *pair) for part, pair in zip(("weights", "bias"), parameters, strict=True)]
        for part, values in (("multiplier", record.multiplier), ("shift", record.shift), ("acc", record.accumulator)):
            files.append((f"{prefix}.{part}", part, None, values))
        for tensor, values in zip(node.outputs, record.outputs, strict=True):
            files.append((f"op{record.index:03}_t{tensor}.output", "output", tensor, values))

        for stem, part, tensor, values in files:
            if values is not None:  # int64 values come from JAX as int32, but a dump has the file's types.
                dtype = None if tensor is None else graph.tensors[tensor].dtype
                yield Entry(stem, record.index, part, tensor, as_reals(np.asarray(values, dtype)))


def as_reals(values: np.ndarray) -> np.ndarray:
    """A complex tensor gains a last axis for its two parts, as it lies in memory."""
    return np.stack([values.real, values.imag], -1) if values.dtype.kind == "c" else values
