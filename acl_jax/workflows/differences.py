"""How far the other side's values for one tensor are from ours, added up over the pieces of a batch."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from acl_jax.core.tensor_info import real_values
from acl_jax.graph.ir import Graph
from acl_jax.model.model import Model
from acl_jax.workflows.comparison import LayerDifference
from acl_jax.workflows.counterparts import Counterpart
from acl_jax.workflows.entries import Batch, Entry, Piece

# Of a tensor's largest value. Two runtimes add floats in different orders, through many layers.
FLOAT_TOLERANCE = 1e-4


def float_peaks(model: Model, batch: Batch) -> dict[int | None, float]:
    """Each float tensor's largest value over all pieces, so that a tolerance does not depend on how a batch is cut."""
    graph = model.compiled.source
    floats = [tensor for node in graph.nodes for tensor in node.outputs if graph.tensors[tensor].dtype.kind in "fc"]
    peaks: dict[int | None, float] = dict.fromkeys(floats, 0.0)
    if floats and not batch.is_one_piece:
        for piece in batch.pieces():
            values = model.compiled.tensors(piece.inputs)
            peaks = {tensor: max(peaks[tensor], _peak(np.asarray(values[tensor]))) for tensor in floats}
    return peaks


def worst_copies(ours: Mapping[str, Entry], theirs: Iterable[Counterpart]) -> list[Counterpart]:
    """Of several files for one tensor, the one furthest from ours: a good copy must not hide a bad one."""
    copies: dict[str, list[Counterpart]] = {}
    for counterpart in theirs:
        copies.setdefault(counterpart.stem, []).append(counterpart)

    def distance(copy: Counterpart) -> float:
        return _distances(ours[copy.stem].values, copy.values).max(initial=0)

    return [max(found, key=distance) if len(found) > 1 else found[0] for found in copies.values()]


def measure(
    graph: Graph, batch: Batch, piece: Piece, entry: Entry, counterpart: Counterpart, peak: float
) -> LayerDifference:
    """The difference in those values of a piece that no earlier piece had."""
    node, ours, theirs, tolerance = graph.nodes[entry.layer], entry.values, counterpart.values, 0.0
    if counterpart.info and entry.tensor is not None:
        infos = graph.tensors[entry.tensor], counterpart.info
        ours, theirs = map(real_values, (ours, theirs), infos)
        tolerance = max((float(info.quant.scales.max()) for info in infos if info.quant), default=0.0)
    if entry.part == "output" and entry.values.dtype.kind == "f" and node.kind != "dequantize":
        tolerance = max(tolerance, FLOAT_TOLERANCE * max(peak, _peak(ours)))

    start, given = batch.place(piece, entry)
    ours, theirs = ours.ravel()[given:], theirs.ravel()[given:]
    unequal = np.flatnonzero(ours != theirs)
    distances = _distances(ours[unequal], theirs[unequal])
    wrong = unequal[distances > tolerance]
    position = values = None
    if wrong.size:
        shape = batch.outline[entry.stem].values.shape
        position = tuple(map(int, np.unravel_index(start + given + wrong[0], shape)))
        values = ours[wrong[0]].item(), theirs[wrong[0]].item()
    return LayerDifference(
        index=entry.layer,
        kind=node.kind,
        part=entry.part,
        size=ours.size,
        mismatches=wrong.size,
        max_abs=float(distances.max(initial=0)),
        first_position=position,
        in_real_units=counterpart.info is not None,
        first_values=values,
        file=counterpart.file,
    )


def joined(earlier: LayerDifference | None, later: LayerDifference) -> LayerDifference:
    if earlier is None:
        return later
    return replace(
        earlier if earlier.mismatches else later,
        size=earlier.size + later.size,
        mismatches=earlier.mismatches + later.mismatches,
        max_abs=max(earlier.max_abs, later.max_abs),
    )


def _distances(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """NaN is equal to NaN, and infinitely far from any number."""
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    with np.errstate(invalid="ignore"):
        is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        return np.where(is_same, 0, np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf))


def _peak(values: np.ndarray) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))
