"""The other side of a comparison: what LiteRT, another model or a device has for a model's tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from acl_jax.core.errors import ValidationError, require
from acl_jax.core.extras import import_extra
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor import Array
from acl_jax.core.tensor_info import TensorInfo, is_real, real_values
from acl_jax.graph.ir import Graph, Module, Node
from acl_jax.model.model import Model, model_of
from acl_jax.tflite.exporter import to_record
from acl_jax.tflite.records import ModelRecord
from acl_jax.tflite.source import subgraph_number, updated_source
from acl_jax.tflite.writer import write
from acl_jax.workflows.captures import Capture
from acl_jax.workflows.entries import Batch, Entry, Piece, as_reals

_CONVERSIONS = ("quantize", "dequantize")
EQUALIZED = "/equalized"  # Ends the name of a tensor whose channels the quantizer has rescaled.


class Counterpart(NamedTuple):
    stem: str  # Of our entry.
    values: np.ndarray
    info: TensorInfo | None = None  # If they are stored with another type or quantization than ours.
    file: str | None = None


Side = Callable[[Piece, Sequence[Entry]], list[Counterpart]]  # Theirs for a piece, given ours.


def from_files(captures: Sequence[Capture], batch: Batch) -> Side:
    def read(piece: Piece, ours: Sequence[Entry]) -> list[Counterpart]:
        by_stem, found = {entry.stem: entry for entry in ours}, []
        for stem, file, stored in captures:
            entry = by_stem[stem]
            values = stored.read(batch.place(piece, entry)[0], entry.values.size)
            found.append(Counterpart(stem, values.reshape(entry.values.shape), file=file))
        return found

    return read


def from_litert(batch: Batch) -> Side:
    compiled = batch.model.compiled
    record, indices = _as_file(compiled.module)
    runtime, is_stream = _LiteRT(record, compiled.module), bool(compiled.source.initial_state)

    def run(piece: Piece, ours: Sequence[Entry]) -> list[Counterpart]:
        nonlocal runtime
        outputs = {e.tensor: e for e in ours if e.part == "output" and e.tensor is not None and e.tensor in indices}
        results: dict[int, list[np.ndarray]] = {tensor: [] for tensor in outputs}
        if is_stream and runtime.calls > piece.first:  # It cannot go back, so it starts again.
            runtime = _LiteRT(record, compiled.module)
        for sample in range(runtime.calls if is_stream else piece.first, piece.first + piece.samples):
            runtime.invoke(compiled.unoptimized.part(batch.inputs, sample, 1))
            for tensor in outputs if sample >= piece.first else ():
                if sample == piece.first or tensor in compiled.unoptimized.per_sample:
                    results[tensor].append(as_reals(runtime.tensor(indices[tensor])).ravel())
        return [Counterpart(e.stem, np.concatenate(results[t]).reshape(e.values.shape)) for t, e in outputs.items()]

    return run


class _LiteRT:
    """Its reference kernels, on one sample at a time."""

    def __init__(self, record: ModelRecord, module: Module) -> None:
        litert = import_extra("ai_edge_litert.interpreter", "litert")
        self.calls, self._infos = 0, [module.main.tensors[tensor] for tensor in module.main.own_inputs]
        self._signature = next((each for each in record.signatures if each.key == module.signature), None)
        with _blamed_on_litert():
            self._interpreter = litert.Interpreter(
                model_content=write(record),
                experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
                experimental_preserve_all_tensors=True,
            )
            self._interpreter.allocate_tensors()
        self._subgraph = self._signature.subgraph if self._signature else 0
        self._inputs = record.subgraphs[self._subgraph].inputs

    def invoke(self, arrays: Sequence[Array]) -> None:
        typed = (np.asarray(x, info.dtype).reshape(info.shape) for x, info in zip(arrays, self._infos, strict=False))
        values = dict(zip(self._inputs, typed, strict=True))
        self.calls += 1
        with _blamed_on_litert():
            if self._signature:
                named = {name: values[tensor] for name, tensor in self._signature.inputs}
                self._interpreter.get_signature_runner(self._signature.key)(**named)
                return
            for tensor, value in values.items():
                self._interpreter.set_tensor(tensor, value)
            self._interpreter.invoke()

    def tensor(self, index: int) -> np.ndarray:
        return self._interpreter.get_tensor(index, self._subgraph)


@contextmanager
def _blamed_on_litert() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise ValidationError(f"LiteRT cannot run this model: {error}") from None


def _as_file(module: Module) -> tuple[ModelRecord, dict[int, int]]:
    """(a file that computes the tensors of the graph, the index that each has in it)."""
    tensors = tuple(tensor for node in module.main.nodes for tensor in node.outputs)
    if record := updated_source(module):
        count = len(record.subgraphs[subgraph_number(record, module.signature)].tensors)
        return record, {tensor: tensor for tensor in {*tensors} - _never_stored(module.main) if tensor < count}
    # An inner tensor might be fused away, or stored with its axes in another order.
    record = to_record(Module(replace(module.main, outputs=tensors + module.main.state_outputs)))
    return record, dict(zip(tensors, record.outputs, strict=True))


def _never_stored(graph: Graph) -> set[int]:
    """LiteRT has no memory for an empty tensor, or for what a subgraph gives and nothing reads."""
    read = {*graph.outputs, *(tensor for node in graph.nodes for tensor in node.inputs)}
    unread = {tensor for node in graph.nodes if node.op.internal for tensor in node.outputs if tensor not in read}
    return unread | {tensor for tensor, info in graph.tensors.items() if not info.size}


def from_model(batch: Batch, other: Model) -> Side:
    """The other model gets the same real inputs. If it has state, that goes its own way."""
    model = batch.model
    other = model_of(other.compiled.fitting(model.inputs))
    graph, other_graph, program = model.compiled.source, other.compiled.source, other.compiled.unoptimized
    for role in ("inputs", "outputs"):
        shapes, other_shapes = ([info.shape for info in getattr(side, role)] for side in (model, other))
        require(shapes == other_shapes, f"the other model's {role} must have the shapes {shapes}, got {other_shapes}")
    pairs, stream = paired_tensors(graph, other_graph), None
    pairs = {
        t: twin
        for t, twin in pairs.items()
        if is_equalized(graph.tensors[t]) == is_equalized(other_graph.tensors[twin])
    }
    if other_graph.initial_state:
        steps = [x.reshape(batch.samples, *info.shape) for x, info in zip(batch.inputs, model.inputs, strict=False)]
        stream = Batch(other, list(map(convert, steps, model.inputs, other.inputs))).inputs

    def run(piece: Piece, ours: Sequence[Entry]) -> list[Counterpart]:
        own = program.part(stream, piece.first, piece.samples) if stream else None
        values = other.compiled.tensors(own or list(map(convert, piece.inputs, model.inputs, other.inputs)))
        found = []
        for entry in ours:
            if entry.part == "output" and entry.tensor in pairs and (twin := pairs[entry.tensor]) in values:
                info = other_graph.tensors[twin]
                is_alike = _storage(info) == _storage(graph.tensors[entry.tensor])
                found.append(Counterpart(entry.stem, as_reals(np.asarray(values[twin])), None if is_alike else info))
        return found

    return run


def convert(values: Array, source: TensorInfo, target: TensorInfo) -> np.ndarray:
    """The same real values, as `target` stores them."""
    if _storage(source) == _storage(target):
        return np.asarray(values)
    require(
        is_real(source) and is_real(target),
        f"{source.summary()} and {target.summary()} cannot be compared: each must be a float or have a quantization",
    )
    real = real_values(np.asarray(values), source)
    return target.quantize(real) if target.quant else real.astype(target.dtype)


def is_equalized(info: TensorInfo) -> bool:
    return (info.name or "").endswith(EQUALIZED)


def _storage(info: TensorInfo) -> tuple[np.dtype, Quantization | None]:
    return info.dtype, info.quant


def paired_tensors(ours: Graph, theirs: Graph) -> dict[int, int]:
    """Layers pair off in order if the networks are built alike; otherwise tensors do by name. Outputs always do."""
    pairs: dict[int, int] = {}
    for outlines in ([_outline(graph, skipped) for graph in (ours, theirs)] for skipped in ((), _CONVERSIONS)):
        if list(outlines[0].values()) == list(outlines[1].values()):
            for node, twin in zip(*outlines, strict=True):
                pairs.update(zip(node.outputs, twin.outputs, strict=True))
            break
    else:
        own, other = _uniquely_named(ours), _uniquely_named(theirs)
        pairs = {tensor: other[key] for key, tensor in own.items() if key in other}
    return pairs | dict(zip(ours.own_outputs, theirs.own_outputs, strict=True))


def _outline(graph: Graph, skipped: tuple[str, ...]) -> dict[Node, tuple[str, list[tuple[int, ...]]]]:
    nodes = (node for node in graph.nodes if node.kind not in skipped)
    return {node: (node.kind, [graph.tensors[tensor].shape for tensor in node.outputs]) for node in nodes}


def _uniquely_named(graph: Graph) -> dict[tuple[str, tuple[int, ...]], int]:
    found: dict[tuple[str, tuple[int, ...]], list[int]] = {}
    for tensor in (tensor for node in graph.nodes for tensor in node.outputs):
        if name := (graph.tensors[tensor].name or "").removesuffix(EQUALIZED):
            found.setdefault((name, graph.tensors[tensor].shape), []).append(tensor)
    return {key: tensors[0] for key, tensors in found.items() if len(tensors) == 1}
