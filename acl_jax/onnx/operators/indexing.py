"""Operators that pick parts of a tensor, or replace them."""

import math
from itertools import accumulate, pairwise

import numpy as np

from acl_jax.core.errors import axis_index, one_of, require
from acl_jax.onnx.network import Value
from acl_jax.onnx.operators.operator import Operator, translates
from acl_jax.onnx.operators.reductions import reduced


@translates("Slice")
def _slice(
    op: Operator, x: Value, *bounds: Value | None, starts: list[int] | None = None, ends: list[int] | None = None,
    axes: list[int] | None = None,
) -> Value:  # fmt: skip
    steps = None
    if bounds:
        starts, ends, axes, steps = (x.integers("its bounds") if x else None for x in (*bounds, None, None)[:4])
    assert starts is not None
    parts = {}
    for axis, start, end, step in zip(
        axes or range(len(starts)), starts, ends or (), steps or [1] * len(starts), strict=True
    ):
        size = x.shape[x.axis(axis)]
        picked = range(size)[max(start, -size) : end : step]  # Unlike Python's, a start before the front is the front.
        parts[x.axis(axis)] = slice(picked.start, picked.stop if picked.stop >= 0 else None, picked.step)
    return x.sliced(parts)


def split_into(x: Value, sizes: list[int], axis: int) -> list[Value]:
    """As slices, so that a part that nothing reads costs nothing."""
    axis = x.axis(axis)
    require(sum(sizes) == x.shape[axis] and min(sizes) >= 0, f"the sizes {sizes[:20]} must add up to {x.shape[axis]}")
    return [x.sliced({axis: slice(*ends)}) for ends in pairwise([0, *accumulate(sizes)])]


@translates("Split")
def _split(
    op: Operator, x: Value, given: Value | None = None, *, axis: int, split: list[int] | None = None,
    num_outputs: int = 0,
) -> tuple[Value, ...]:  # fmt: skip
    length, count = x.shape[x.axis(axis)], len(op.outputs)
    part = -(-length // count)
    even = [max(min(part, length - index * part), 0) for index in range(count)]
    return tuple(split_into(x, (given and given.integers("its sizes")) or split or even, axis))


def _from_the_front(indices: Value, sizes: int | tuple[int, ...]) -> Value:
    """A negative index counts from the end."""
    if indices.array is not None:
        is_inside = (-np.array(sizes) <= indices.array) & (indices.array < sizes)
        require(is_inside.all(), f"an index is outside a size of {sizes}")
    indices = indices.astype(np.int32)
    return (indices < 0).where(indices + sizes, indices)


@translates("Gather")
def _gather(op: Operator, x: Value, indices: Value, *, axis: int) -> Value:
    axis = x.axis(axis)
    places = _from_the_front(indices, x.shape[axis])
    if places.array is not None and places.size == 1:
        part = x.at(places.array.item(), axis)
        return part.reshape(*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])
    return x.apply("gather", places, axis=axis)


def _offsets(op: Operator, x: Value, indices: Value, axis: int) -> Value:
    """In x flattened, of the elements that GatherElements would take."""
    axis = x.axis(axis)
    fits = all(
        ours <= theirs or at == axis for at, (ours, theirs) in enumerate(zip(indices.shape, x.shape, strict=True))
    )
    require(fits, f"indices of shape {indices.shape} do not fit in {x.shape}")
    op.net.reserve(indices.shape)
    grid = np.indices(indices.shape, np.int32, sparse=True)
    rest = sum(along * math.prod(x.shape[at + 1 :]) for at, along in enumerate(grid) if at != axis)
    return _from_the_front(indices, x.shape[axis]) * math.prod(x.shape[axis + 1 :]) + rest


@translates("GatherElements")
def _gather_elements(op: Operator, x: Value, indices: Value, *, axis: int) -> Value:
    return x.reshape(-1).apply("gather", _offsets(op, x, indices, axis), axis=0)


def _rows(x: Value, indices: Value, shared: int = 0) -> tuple[Value, Value]:
    """(x with the axes that GatherND indexes made one, the place of each index along that)."""
    depth = indices.shape[-1]
    require(depth <= x.ndim - shared, f"indices of shape {indices.shape} are no positions in {x.shape}")
    sizes = x.shape[shared : shared + depth]
    steps = [math.prod(sizes[axis + 1 :]) for axis in range(depth)]
    places = reduced("sum", _from_the_front(indices, sizes) * steps, [-1]).reshape(*indices.shape[:-1])
    return x.reshape(*x.shape[:shared], math.prod(sizes), *x.shape[shared + depth :]), places


@translates("GatherND")
def _gather_nd(op: Operator, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    rows, places = _rows(x, indices, batch_dims)
    return rows.apply("gather", places, axis=batch_dims, **({"batch_dims": batch_dims} if batch_dims else {}))


@translates("ScatterND")
def _scatter_nd(op: Operator, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    rows, places = _rows(x, indices)
    return _scatter(rows, places.reshape(-1), updates.reshape(places.size, *rows.shape[1:]), reduction).reshape(
        *x.shape
    )


@translates("ScatterElements", "Scatter")
def _scatter_elements(
    op: Operator, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str = "none"
) -> Value:
    places = _offsets(op, x, indices, axis).reshape(-1)
    return _scatter(x.reshape(-1), places, updates.reshape(-1), reduction).reshape(*x.shape)


def _scatter(x: Value, places: Value, updates: Value, reduction: str) -> Value:
    """Along the first axis."""
    net, count = x.net, places.size
    if not count:
        return x
    if reduction == "none" and places.array is not None:  # As from an assignment to a slice.
        net.reserve(x.shape[:1])
        sources = np.arange(count, count + x.shape[0], dtype=np.int32)
        sources[places.array] = np.arange(count)
        return updates.apply("concatenate", x, axis=0).apply("gather", net.constant(sources), axis=0)
    column = places.reshape(count, 1)
    if reduction == "add":
        return x + updates.apply("scatter_nd", column, shape=x.shape)
    if reduction == "mean":
        terms = x.like(1).broadcast_to(updates.shape).apply("scatter_nd", column, shape=x.shape) + 1
        return _scatter(x, places, updates, "add").compute("div" if x.dtype.kind == "f" else "floor_div", terms)
    # Which update goes to which row. Several may share a row, where the last one wins.
    net.reserve(x.shape[:1])
    hits = column.compute("equal", np.arange(x.shape[0])).reshape(count, x.shape[0], *[1] * (x.ndim - 1))
    if reduction == "none":
        numbers = net.constant(np.arange(count, dtype=np.int32).reshape(count, *[1] * x.ndim))
        last = hits.where(numbers, -1).apply("max", axes=(0,), keepdims=False)
        return (last < 0).where(x, updates.apply("gather", last.reshape(-1).compute("maximum", 0), axis=0))
    one_of("reduction", reduction, ("add", "max", "mean", "min", "mul", "none"))
    spread = hits.where(updates.reshape(count, 1, *x.shape[1:]), 1 if reduction == "mul" else x)
    joined = spread.compute("prod" if reduction == "mul" else reduction, axes=(0,), keepdims=False)
    return x.compute({"mul": "mul", "max": "maximum", "min": "minimum"}[reduction], joined)


@translates("OneHot")
def _one_hot(op: Operator, indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    count, axis = int(depth.known("its depth").item()), axis_index("axis", axis, indices.ndim + 1)
    op.net.reserve([count])
    places = indices.astype(np.int32).reshape(*indices.shape[:axis], 1, *indices.shape[axis:])
    classes = np.arange(count).reshape(count, *[1] * (indices.ndim - axis))
    return (places < 0).where(places + count, places).compute("equal", classes).where(values.at(1), values.at(0))


@translates("TopK")
def _top_k(
    op: Operator, x: Value, count: Value | None = None, *, axis: int, k: int = 0, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    def keys(values: Value) -> Value:
        """Its own inverse. Unlike negation, it has a result for every integer."""
        return values if largest else -values if x.dtype == np.float32 else -1 - values

    rows = x.moveaxis(axis, -1)
    rows = rows if x.dtype.itemsize >= 4 else rows.astype(np.int32)
    values, places = op.net.apply("top_k", keys(rows), k=count.known("its k").item() if count else k)
    return keys(values).astype(x.dtype).moveaxis(-1, axis), places.astype(np.int64).moveaxis(-1, axis)


@translates("ReverseSequence")
def _reverse_sequence(op: Operator, x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    return x.apply("reverse_sequence", lengths, axis=time_axis, batch_axis=batch_axis)


@translates("GridSample")
def _grid_sample(op: Operator, x: Value, grid: Value, *, align_corners: int, mode: str, padding_mode: str) -> Value:
    """x [N, C, *sizes] at the points in grid [N, *places, axes], which run from -1 to 1, last axis first."""
    (batch, channels, *sizes), places = x.shape, grid.shape[1:-1]
    pixels, points = x.reshape(batch, channels, -1).transpose(0, 2, 1), grid.reshape(batch, -1, len(sizes))
    taps: list[tuple[Value | int, Value | float]] = [(0, 1.0)]  # Each one's offset among the pixels, and its weight.
    for axis, size in enumerate(sizes):
        unit = (points.at(len(sizes) - 1 - axis, 2) + 1) * 0.5
        position = unit * (size - 1) if align_corners else unit * size - 0.5
        along = _neighbours(position, size, mode.removeprefix("bi"), padding_mode, bool(align_corners))
        step = math.prod(sizes[axis + 1 :])
        taps = [(index * step + offset, share * weight) for offset, weight in taps for index, share in along]
    terms = [
        pixels.apply("gather", offset, axis=1, batch_dims=1) * weight.reshape(batch, -1, 1)
        for offset, weight in taps
        if isinstance(weight, Value)
    ]
    return sum(terms[1:], terms[0]).transpose(0, 2, 1).reshape(batch, channels, *places)


def _neighbours(position: Value, size: int, mode: str, padding: str, corners: bool) -> list[tuple[Value, Value]]:
    """(index, weight) of the pixels around positions along one axis."""

    def inside(place: Value) -> Value:
        low, span = (0, size - 1) if corners else (-0.5, size)
        if padding == "reflection" and span:
            place = (span + low) - ((place - low).apply("floor_mod", 2 * span) - span).apply("abs")
        return place.apply("maximum", 0).apply("minimum", size - 1)

    first = position.apply("round" if mode == "nearest" else "floor")
    near, far = position - first, 1 - (position - first)
    if mode == "cubic":
        inner = [(distance * 1.25 - 2.25) * distance * distance + 1 for distance in (near, far)]
        weights = {-1: near * far * far * -0.75, 0: inner[0], 1: inner[1], 2: far * near * near * -0.75}
    else:
        require(mode in ("nearest", "linear"), f"it has no mode {mode!r}")
        weights = {0: position.like(1).broadcast_to(position.shape)} if mode == "nearest" else {0: far, 1: near}
    taps = [(first + shift, inside(first + shift), weight) for shift, weight in weights.items()]
    return [
        (kept.astype(np.int32), kept.apply("equal", place).where(weight, 0) if padding == "zeros" else weight)
        for place, kept, weight in taps
    ]
