"""The primitives that move values."""

import math
from collections.abc import Sequence

import numpy as np

from acl_jax.core.errors import ValidationError, require
from acl_jax.jaxpr.emitter import Built, Emitter, Translate
from acl_jax.jaxpr.layers import nearest_resize, padded
from acl_jax.jaxpr.terms import Operand, Term, computed, number, raised_shape


def _reshape(e: Emitter, term: Term) -> Built:
    x, order = term.operands[0], term.params["dimensions"]
    if order is not None:
        return e.reshape(e.transpose(e[x], order), term.shape)
    resized = _repeated_pixels(e, term)
    return e.reshape(e[x], term.shape) if resized is None else resized


def _repeated_pixels(e: Emitter, term: Term) -> Built | None:
    """`jnp.repeat` broadcasts to a new axis, and joins that to the one before."""
    spread = term.operands[0]
    if not isinstance(spread, Term) or spread.name != "broadcast_in_dim":
        return None
    source = spread.operands[0]
    raised = raised_shape(source, spread.params)
    while isinstance(source, Term) and source.ndim != term.ndim and _keeps_order(source):
        source = source.operands[0]
    if not isinstance(source, Term) or source.ndim != term.ndim or 0 in term.shape:
        return None
    picks = [np.arange(new) * old // new for old, new in zip(source.shape, term.shape, strict=True)]
    numbered = np.arange(math.prod(source.shape)).reshape(source.shape)
    if not np.array_equal(
        np.broadcast_to(numbered.reshape(raised), spread.shape).reshape(term.shape), numbered[np.ix_(*picks)]
    ):
        return None
    changed = {axis: each for axis, each in enumerate(picks) if len(each) != source.shape[axis]}
    return nearest_resize(e, term, source, changed, tuple(range(term.ndim)))


def _keeps_order(x: Term) -> bool:
    if x.name == "broadcast_in_dim":
        return math.prod(x.shape) == math.prod(x.operands[0].shape)
    return x.name == "reshape" and x.params["dimensions"] is None


def _slice(e: Emitter, term: Term) -> Built:
    (x,), params = term.operands, term.params
    if term.shape == x.shape:
        return e[x]
    return e.node("slice", e[x], params["start_indices"], params["limit_indices"], params["strides"])


def _pad(e: Emitter, term: Term) -> Built:
    x, value = term.operands
    if isinstance(value, Term):
        raise ValidationError("its value must be a constant")
    return padded(e, e[x], term.params["padding_config"], value.item())


def _concatenate(e: Emitter, term: Term) -> Built:
    parts = [e[x] for x in term.operands if 0 not in x.shape]
    return parts[0] if len(parts) == 1 else e.node("concatenate", parts, term.params["dimension"])


def _start(e: Emitter, indices: Sequence[Operand]) -> Built:
    known = list(map(number, indices))
    return e.node("stack", [e[index] for index in indices]) if None in known else np.array(known, np.int32)


def _dynamic_slice(e: Emitter, term: Term) -> Built:
    x, *indices = term.operands
    if not isinstance(start := _start(e, indices), np.ndarray):
        return e.node("dynamic_slice", e[x], start, term.shape)
    start = start.clip(0, np.subtract(x.shape, term.shape))
    return e.node("slice", e[x], start, start + term.shape)


def _dynamic_update_slice(e: Emitter, term: Term) -> Built:
    x, update, *indices = term.operands
    return e.node("dynamic_update_slice", e[x], e[update], _start(e, indices))


def _gather(e: Emitter, term: Term) -> Built:
    """An index that is computed and out of range is clamped, whatever the gather's mode."""
    (x, indices), numbers, sizes = term.operands, term.params["dimension_numbers"], term.params["slice_sizes"]
    indexed = [*numbers.operand_batching_dims, *numbers.start_index_map]
    rest = [axis for axis in range(x.ndim) if axis not in indexed]
    takes_whole_parts = all(sizes[axis] == (1 if axis in indexed else x.shape[axis]) for axis in range(x.ndim))
    if not isinstance(indices, Term):
        is_inside = ((indices >= 0) & (indices < [x.shape[axis] for axis in numbers.start_index_map])).all()
        if not takes_whole_parts or not is_inside:
            return _picked(e, term, [0])
    require(takes_whole_parts, f"with computed indices it must take whole rows, not parts of shape {sizes}")

    # The result's axes, as those of x or, counted on from there, of the indices.
    whole = iter(
        axis for axis in range(x.ndim) if axis not in (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    )
    listed = iter(range(x.ndim, x.ndim + indices.ndim - 1))
    wanted = [next(whole if axis in numbers.offset_dims else listed) for axis in range(term.ndim)]
    lists = list(range(x.ndim, x.ndim + indices.ndim - 1))
    if len(indexed) == 1:
        (along,) = indexed
        if isinstance(x, Term) and not isinstance(indices, Term) and indices.ndim == 2 and along not in wanted:
            axes = tuple(axis if axis < x.ndim else along for axis in wanted)
            if (resized := nearest_resize(e, term, x, {along: indices[:, 0]}, axes)) is not None:
                return resized
        y = e.node("gather", e[x], e.reshape(_as_int32(e, indices), indices.shape[:-1]), along)
        found = [*range(along), *lists, *range(along + 1, x.ndim)]
    else:
        grid = np.indices(indices.shape[:-1], np.int32)[..., None]
        columns = [*(grid[axis] for axis in numbers.start_indices_batching_dims), _as_int32(e, indices)]
        positions = e.node("concatenate", columns, -1) if len(columns) > 1 else columns[0]
        y, found = e.node("gather_nd", e.transpose(e[x], (*indexed, *rest)), positions), [*lists, *rest]
    return e.arranged(y, tuple(found.index(axis) if axis in found else None for axis in wanted))


def _as_int32(e: Emitter, x: Operand) -> Built:
    if not isinstance(x, Term):
        return x.astype(np.int32)
    return e[x] if x.dtype in (np.int32, np.int64) else e.node("cast", e[x], np.int32)


def _scatter(e: Emitter, term: Term) -> Built:
    require(not isinstance(term.operands[1], Term), "its indices must be constants")
    return _picked(e, term, [0, 2])


def _picked(e: Emitter, term: Term, positions: Sequence[int]) -> Built:
    """A primitive that only moves the values of these operands, as a gather of where it moves their numbers."""
    operands, parts, count = list(term.operands), [], 0
    for position in positions:
        x = term.operands[position]
        parts.append(e.reshape(e[x], (math.prod(x.shape),)))
        operands[position] = np.arange(count, count := count + math.prod(x.shape), dtype=np.int32).reshape(x.shape)
    equation = term.calls[0]
    if "fill_value" in equation.params:
        equation = equation.replace(params={**equation.params, "fill_value": -1})
    (sources,) = computed(equation, operands)
    require((np.asarray(sources) >= 0).all(), "its indices must be in range")
    return e.node("gather", e.node("concatenate", parts, 0) if len(parts) > 1 else parts[0], sources)


def _top_k(e: Emitter, term: Term) -> Sequence[Built]:
    along = term.params.get("axis", -1) % term.ndim
    order = [*(axis for axis in range(term.ndim) if axis != along), along]
    results = e.node("top_k", e.transpose(e[term.operands[0]], order), term.params["k"])
    return [e.transpose(result, np.argsort(order).tolist()) for result in results]


TRANSLATIONS: dict[str, Translate] = {
    "broadcast_in_dim": lambda e, term: e.broadcast(e.unrepeated(term), term.shape),
    "concatenate": _concatenate,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "pad": _pad,
    "reshape": _reshape,
    "rev": lambda e, term: e.node("flip", e[term.operands[0]], term.params["dimensions"]),
    "scatter": _scatter,
    "slice": _slice,
    "split": lambda e, term: e.node("split", e[term.operands[0]], term.params["sizes"], term.params["axis"]),
    "squeeze": lambda e, term: e.reshape(e[term.operands[0]], term.shape),
    "stack": lambda e, term: e.node("stack", [e[x] for x in term.operands], term.params["axis"]),
    "tile": lambda e, term: e.node("tile", e[term.operands[0]], term.params["reps"]),
    "top_k": _top_k,
    "transpose": lambda e, term: e.transpose(e[term.operands[0]], term.params["permutation"]),
    "unstack": lambda e, term: e.node("unstack", e[term.operands[0]], term.params["axis"]),
}
