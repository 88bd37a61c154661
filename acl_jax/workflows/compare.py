"""Find the first layer at which a model and something else disagree."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from acl_jax.core.arguments import flag
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.tensor_info import real_values
from acl_jax.graph.ir import Graph
from acl_jax.model.files import load
from acl_jax.model.inputs import checked_inputs
from acl_jax.model.layers import accumulators, describe_layers
from acl_jax.model.model import Model, compiled_graph
from acl_jax.model.nodes import run_node
from acl_jax.model.program import Program
from acl_jax.quant.rounding import ROUNDINGS, Rounding
from acl_jax.workflows import counterparts
from acl_jax.workflows.comparison import Comparison, LayerDifference
from acl_jax.workflows.counterparts import Counterpart
from acl_jax.workflows.dump import Entry, entries

# Of a tensor's largest value. Two runtimes add floats in different orders, through many layers.
FLOAT_TOLERANCE = 1e-4


def compare(
    model: Model, *inputs: Any, against: Model | str | os.PathLike[str] = "litert", isolate: bool = False
) -> Comparison:
    """Compare each layer's values for these inputs; the report has `ok`, `first` and `layers`.

    `against` is "litert" for LiteRT's reference kernels, the name of a rounding, another `Model` or its file, or a
    folder with any of a dump's files. With `isolate` each layer gets the other side's inputs, so a fault shows only
    where it arises.

    >>> g, half = acl.GraphBuilder(), acl.Quantization(0.5)
    >>> x = g.input(acl.TensorInfo((1, 1), np.int8, quant=half))
    >>> y = g.fully_connected(x, acl.Tensor(np.int8([[2, 1]]), quant=half), out_quant=half)
    >>> compare(acl.Model(g.build(y)), np.int8([[5]]), against="xnnpack")
    1 of the 1 layers compared differ.
    The first is layer 0 (fully_connected): 1 of 2 output values, by up to 1, first at position (0, 1).
    It would match with the rounding 'xnnpack'.
    """
    compiled, isolate = compiled_graph(model), flag("isolate", isolate)
    graph, program, arrays = compiled.source, compiled.unoptimized, checked_inputs(inputs, model.inputs)
    require(program.count_samples(arrays) > 0, "the inputs must hold at least one sample, got none")
    other = _other_side(model, against)
    values = dict(model.activations(*arrays))
    # Only a folder can have accumulators.
    with_sums = isinstance(other, Path) and any(other.glob("*.acc.*"))
    ours = list(entries(graph, describe_layers(program, values, accumulators(compiled, values) if with_sums else {})))
    if isinstance(other, Path):
        theirs = counterparts.from_folder(other, ours)
    elif isinstance(other, Model):
        theirs = counterparts.from_model(model, other, arrays, ours)
    else:
        theirs = counterparts.from_litert(model, arrays, ours)

    known = _as_our_tensors(graph, ours, theirs)
    if isolate:
        values = _isolated(program, compiled.rounding, values, known)
        sums = accumulators(compiled, values | known) if with_sums else {}
        isolated = entries(graph, describe_layers(program, values, sums))
        ours = [new if new.part in ("acc", "output") else old for old, new in zip(ours, isolated, strict=True)]
    report = Comparison(_layer_differences(graph, ours, theirs))
    if report.first is None or report.first.part != "output" or report.first.in_real_units:
        return report
    others = [rounding for rounding in ROUNDINGS.values() if rounding != compiled.rounding]
    matching = (r.name for r in others if _would_match(program, r, report.first.index, values, known))
    return replace(report, matching_roundings=tuple(matching))


def _other_side(model: Model, against: object) -> Model | Path | None:
    """A model, a folder, or None for LiteRT."""
    if isinstance(against, Model):
        return against
    if isinstance(against, str) and against == "litert":
        return None
    if isinstance(against, str) and against in ROUNDINGS:
        return Model(compiled_graph(model).source, rounding=against, optimize=False)
    if isinstance(against, str | os.PathLike) and os.fspath(against) and os.path.exists(against):  # noqa: PTH110
        return Path(against) if Path(against).is_dir() else load(against, rounding=model.rounding, optimize=False)
    found = os.fspath(against) if isinstance(against, os.PathLike) else against
    raise ValidationError(
        f"against must be 'litert', a rounding ({', '.join(ROUNDINGS)}), a model or a folder; got {found!r}"
    )


def _as_our_tensors(graph: Graph, ours: Sequence[Entry], theirs: Sequence[Counterpart]) -> dict[int, Any]:
    """The other side's activations, stored as ours are."""
    tensors = {entry.stem: entry.tensor for entry in ours if entry.part in ("input", "output")}
    return {
        tensor: values if info is None else counterparts.convert(values, info, graph.tensors[tensor])
        for stem, values, info in theirs
        if (tensor := tensors.get(stem)) is not None
    }


def _isolated(program: Program, rounding: Rounding, values: Mapping[int, Any], known: Mapping[int, Any]) -> Any:
    """Each node's outputs when it reads the `known` tensors in place of its own."""

    def run(results: dict[int, Any], known: Mapping[int, Any]) -> dict[int, Any]:
        for node in program.graph.nodes:
            results |= run_node(program, node, rounding, {**results, **known})
        return results

    return jax.jit(run)({tensor: values[tensor] for tensor in program.graph.inputs}, known)


def _would_match(
    program: Program, rounding: Rounding, index: int, values: Mapping[int, Any], known: Mapping[int, Any]
) -> bool:
    """Whether `rounding` takes the nearest tensors that the other side has to its outputs of one layer."""
    graph = program.graph
    last = graph.nodes[index]
    nodes, needed = [last], set(last.inputs) - set(known)
    for node in reversed(graph.nodes[:index]):
        if needed.intersection(node.outputs):
            nodes.insert(0, node)
            needed |= set(node.inputs) - set(known)

    def run(results: dict[int, Any]) -> dict[int, Any]:
        for node in nodes:
            results |= run_node(program, node, rounding, results)
        return {tensor: results[tensor] for tensor in last.outputs if tensor in known}

    try:
        outputs = jax.jit(run)({tensor: values[tensor] for tensor in graph.inputs} | dict(known))
    except ValidationError:  # That runtime has no such layer.
        return False
    return all(np.array_equal(output, known[tensor]) for tensor, output in outputs.items())


def _layer_differences(
    graph: Graph, ours: Sequence[Entry], theirs: Sequence[Counterpart]
) -> tuple[LayerDifference, ...]:
    order = {entry.stem: position for position, entry in enumerate(ours)}
    layers: dict[int, LayerDifference] = {}
    for counterpart in sorted(theirs, key=lambda counterpart: order[counterpart.stem]):
        entry = ours[order[counterpart.stem]]
        if entry.layer not in layers or not layers[entry.layer].mismatches:
            difference = _difference(graph, entry, counterpart)
            if difference.mismatches or entry.part != "input":
                layers[entry.layer] = difference
    return tuple(layers.values())


def _difference(graph: Graph, entry: Entry, counterpart: Counterpart) -> LayerDifference:
    node, ours, theirs, tolerance = graph.nodes[entry.layer], entry.values, counterpart.values, 0.0
    if counterpart.info and entry.tensor is not None:
        infos = graph.tensors[entry.tensor], counterpart.info
        ours, theirs = map(real_values, (ours, theirs), infos)
        tolerance = max((float(info.quant.scales.max()) for info in infos if info.quant), default=0.0)
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    if entry.part == "output" and entry.values.dtype.kind == "f" and node.kind != "dequantize":
        tolerance = max(tolerance, FLOAT_TOLERANCE * np.abs(ours[np.isfinite(ours)]).max(initial=0))

    with np.errstate(invalid="ignore"):
        is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        distance = np.where(is_same, 0, np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf))
    differs = distance > tolerance
    position = tuple(map(int, np.unravel_index(differs.argmax(), differs.shape))) if differs.any() else None
    return LayerDifference(
        index=entry.layer,
        kind=node.kind,
        part=entry.part,
        size=differs.size,
        mismatches=int(differs.sum()),
        max_abs=float(distance.max(initial=0)),
        first_position=position,
        in_real_units=counterpart.info is not None,
    )
