"""Find the first layer at which a model and something else disagree."""

import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from acl_jax.core.errors import ValidationError, flag, require
from acl_jax.core.files import scratch_folder
from acl_jax.core.tensor import Array, Tensor
from acl_jax.graph.ir import Graph, Node
from acl_jax.model.files import load
from acl_jax.model.layers import describe_layers
from acl_jax.model.model import Model, model_of, require_model
from acl_jax.model.program import Program
from acl_jax.quant.rounding import ROUNDINGS, Rounding
from acl_jax.workflows import counterparts, differences
from acl_jax.workflows.captures import find_captures, is_model_file
from acl_jax.workflows.comparison import Comparison, LayerDifference
from acl_jax.workflows.counterparts import Counterpart, Side
from acl_jax.workflows.entries import Batch, Entry, Piece, entries
from acl_jax.workflows.fidelity import Fidelity, is_quantized, measure_fidelity

Values = Mapping[int, Array]  # By tensor.


def compare(
    model: Model, *inputs: ArrayLike | Tensor, against: Model | str | os.PathLike[str] = "litert", isolate: bool = False
) -> Comparison:
    """Compare each layer's values with another runtime's, another model's or a device's.

    Args:
        model: The model whose values are taken as right.
        *inputs: Its inputs, with any number of samples; for a stateful model, the steps of one stream.
        against: "litert" for LiteRT's reference kernels, the name of a rounding, another `Model` or its file, a file
            with a device's output, or a folder with any of the layers' tensors.
        isolate: Give each layer the other side's inputs, so that a fault shows only where it arises.

    Returns:
        A report with `ok`, `first`, `layers`, `matching_roundings`, `not_compared` and `skipped`; and, for a float
        model and a quantized one, `fidelity`.

    >>> g, half = acl.GraphBuilder(), acl.Quantization(0.5)
    >>> x = g.input(acl.TensorInfo((1, 1), np.int8, quant=half))
    >>> y = g.fully_connected(x, acl.Tensor(np.int8([[2, 1]]), quant=half), out_quant=half)
    >>> compare(acl.Model(g.build(y)), np.int8([[5]]), against="xnnpack")
    1 of the 1 layers compared differ.
    The first is layer 0 (fully_connected): 1 of 2 output values, by up to 1, first at position (0, 1).
    There this model has 3, and the other side has 2.
    It would match with the rounding 'xnnpack'.
    """
    require_model(model)
    batch, isolate = Batch(model, inputs), flag("isolate", isolate)  # type: ignore[arg-type]
    model, nodes = batch.model, batch.model.compiled.source.nodes
    require(batch.samples > 0, "the inputs must hold at least one sample, got none")
    with _other_side(model, against, batch) as other:
        found = _differences(model, batch, other, isolate)
        ordered = [found[stem] for stem in batch.outline if stem in found]
        checked = {difference.index for difference in ordered if difference.part == "output"}
        not_compared = tuple(at for at, node in enumerate(nodes) if at not in checked and node.kind != "marker")
        report = Comparison(_one_a_layer(ordered), not_compared=not_compared, skipped=other.skipped)
        if other.model and not isolate and is_quantized(model) != is_quantized(other.model):
            report = replace(report, fidelity=_fidelity(batch, other.model))
        if report.first is None or report.first.part != "output" or report.first.in_real_units:
            return report
        return replace(report, matching_roundings=_matching_roundings(model, batch, other, report.first.index))


class _Other(NamedTuple):
    side: Side
    skipped: dict[str, str]
    has_sums: bool = False  # Only files can hold accumulators.
    model: Model | None = None


def _fidelity(batch: Batch, other: Model) -> Fidelity | None:
    model, program = batch.model, batch.model.compiled.unoptimized
    other = model_of(other.compiled.fitting(model.inputs))
    states = ([(x.shape, x.dtype) for x in side.compiled.source.initial_state] for side in (model, other))
    if operator.ne(*states):
        return None
    samples = (program.part(batch.inputs, index, 1) for index in range(batch.samples))
    if is_quantized(other):
        return measure_fidelity(model, other, samples)
    count = len(model.inputs)
    reals = ([*map(counterparts.convert, sample, model.inputs, other.inputs), *sample[count:]] for sample in samples)
    return measure_fidelity(other, model, reals)


@contextmanager
def _other_side(model: Model, against: object, batch: Batch) -> Iterator[_Other]:
    if isinstance(against, str) and against in ROUNDINGS:
        against = Model(model.compiled.source, rounding=against, optimize=False)
    if isinstance(against, Model):
        yield _Other(counterparts.from_model(batch, against), {}, model=against)
    elif isinstance(against, str) and against == "litert":
        yield _Other(counterparts.from_litert(batch), {})
    elif not (isinstance(against, str | os.PathLike) and os.path.exists(against)):  # noqa: PTH110
        found = os.fspath(against) if isinstance(against, os.PathLike) else against
        raise ValidationError(
            f"against must be 'litert', a rounding ({', '.join(ROUNDINGS)}), a model, or a file or folder of tensors; "
            f"got {found!r}"
        )
    elif is_model_file(Path(against)):
        # ONNX's rounding and those of a .tflite are each for their own kind of file.
        other = load(against, optimize=False, signature=model.compiled.module.signature)
        if "onnx" not in (model.rounding, other.rounding):
            other = Model(other.compiled.module, rounding=model.rounding, optimize=False)
        yield _Other(counterparts.from_model(batch, other), {}, model=other)
    else:
        with scratch_folder() as scratch:
            captures, skipped = find_captures(Path(against), model.compiled.source, batch.outline, scratch)
            has_sums = any(batch.outline[capture.stem].part == "acc" for capture in captures)
            yield _Other(counterparts.from_files(captures, batch), skipped, has_sums)


class _Both(NamedTuple):
    """What the two sides have for one piece."""

    values: Values
    ours: dict[str, Entry]
    theirs: list[Counterpart]
    known: Values  # The other side's activations, stored as ours are.


def _both_sides(model: Model, piece: Piece, other: _Other) -> _Both:
    graph, values = model.compiled.source, model.compiled.tensors(piece.inputs)
    ours = _entries(model, values, values if other.has_sums else None)
    theirs = differences.worst_copies(ours, other.side(piece, list(ours.values())))
    known = {
        tensor: array if info is None else counterparts.convert(array, info, graph.tensors[tensor])
        for stem, array, info, _ in theirs
        if ours[stem].part in ("input", "output") and (tensor := ours[stem].tensor) is not None
        if graph.tensors[tensor].dtype.kind != "c"
    }
    return _Both(values, ours, theirs, known)


def _entries(model: Model, values: Values, summed: Values | None) -> dict[str, Entry]:
    """The entries for these activations, with the accumulators of layers that read `summed`."""
    compiled = model.compiled
    sums = {} if summed is None else compiled.accumulators(dict(summed))
    return {
        entry.stem: entry for entry in entries(compiled.source, describe_layers(compiled.unoptimized, values, sums))
    }


def _differences(model: Model, batch: Batch, other: _Other, isolate: bool) -> dict[str, LayerDifference]:
    """Over the whole batch, for each entry that the other side has."""
    graph, program = model.compiled.source, model.compiled.unoptimized
    run_isolated = jax.jit(partial(_run, program, program.graph.nodes, program.rounding))
    peaks, found = differences.float_peaks(model, batch), dict[str, LayerDifference]()

    def add(piece: Piece) -> None:
        values, ours, theirs, known = _both_sides(model, piece, other)
        if isolate:
            values = {**_inputs(graph, values), **run_isolated(_inputs(graph, values), known)}
            isolated = _entries(model, values, {**values, **known} if other.has_sums else None)
            ours |= {stem: entry for stem, entry in isolated.items() if entry.part in ("acc", "output")}
        for counterpart in theirs:
            entry = ours[counterpart.stem]
            difference = differences.measure(graph, batch, piece, entry, counterpart, peaks.get(entry.tensor, 0.0))
            found[entry.stem] = differences.joined(found.get(entry.stem), difference)

    for piece in batch.pieces():
        add(piece)  # In a function, so that one piece's tensors are freed before the next is computed.
    return found


def _one_a_layer(ordered: Sequence[LayerDifference]) -> tuple[LayerDifference, ...]:
    """Each layer's first part that differs, or else its last."""
    layers: dict[int, LayerDifference] = {}
    for difference in ordered:
        is_settled = difference.index in layers and layers[difference.index].mismatches
        if not is_settled and (difference.mismatches or difference.part != "input"):
            layers[difference.index] = difference
    return tuple(layers.values())


def _matching_roundings(model: Model, batch: Batch, other: _Other, index: int) -> tuple[str, ...]:
    """Those that take the nearest tensors that the other side has to its outputs of one layer, for every sample."""
    program, candidates = model.compiled.unoptimized, dict[str, Callable[[Values, Values], Values]]()
    for piece in batch.pieces():
        values, _, _, known = _both_sides(model, piece, other)
        nodes = _nodes_after(program.graph, known, index)
        if not piece.first:
            candidates = {
                name: jax.jit(partial(_run, program, nodes, rounding))
                for name, rounding in ROUNDINGS.items()
                if name != "onnx" or model.rounding == name  # No runtime of .tflite files has it.
            }
        outputs = [tensor for tensor in nodes[-1].outputs if tensor in known]
        for name, run in list(candidates.items()):
            try:
                results = run(_inputs(program.graph, values), known)
            except ValidationError:  # That runtime has no such layer.
                results = {}
            if not (results and all(np.array_equal(results[tensor], known[tensor]) for tensor in outputs)):
                del candidates[name]
        if not candidates:
            break
    # If our own rounding matches too, the cause lies in the layer's inputs.
    return () if model.rounding in candidates else tuple(candidates)


def _nodes_after(graph: Graph, known: Values, index: int) -> list[Node]:
    """The nodes that lead from the `known` tensors to node `index`, and that node."""
    nodes, needed = [graph.nodes[index]], set(graph.nodes[index].inputs) - set(known)
    for node in reversed(graph.nodes[:index]):
        if needed.intersection(node.outputs):
            nodes.insert(0, node)
            needed |= set(node.inputs) - set(known)
    return nodes


def _inputs(graph: Graph, values: Values) -> Values:
    return {tensor: values[tensor] for tensor in graph.inputs}


def _run(program: Program, nodes: Sequence[Node], rounding: Rounding, inputs: Values, known: Values) -> Values:
    """Each node's outputs when it reads the `known` tensors in place of its own."""
    results: dict[int, Array] = {}
    for node in nodes:
        results |= program.rerun(node, {**inputs, **results, **known}, rounding=rounding)
    return results
