"""Translations of SLICE and STRIDED_SLICE. Where a slice starts may depend on the model's inputs, but not its size."""

from typing import NamedTuple

from acl_jax.core.errors import UnsupportedError, require
from acl_jax.core.limits import MAX_RANK
from acl_jax.graph.checks import INDEX_TYPES
from acl_jax.tflite.operators.operator import Operator, Translation
from acl_jax.tflite.tensors import Tensors

_MOST_ITEMS = 2 * MAX_RANK + 1  # Of an index: one for each axis that it takes or adds, and an ellipsis.
_JOINS = ("CONCATENATION", "EXPAND_DIMS", "PACK", "RESHAPE")


class _Bound(NamedTuple):
    """`offset`, plus perhaps an element of a tensor that is known only when the model runs."""

    offset: int
    unknown: tuple[int, int] | None = None


class _Cut(NamedTuple):
    start: int | None = None
    stop: int | None = None
    step: int = 1
    entry: int | None = None  # Of the operator's starts. If that one is not known, only the cut's length counts.


def slice_(op: Operator) -> Translation:
    shape = op.info(0).shape
    starts, sizes = _bounds(op, 1, len(shape)), op.vector(2, len(shape))
    cuts = []
    for axis, (start, size, length) in enumerate(zip(starts, sizes, shape, strict=True)):
        _require_fixed_size(op, size != -1 or not start.unknown)
        first = 0 if start.unknown else start.offset
        last = length if size == -1 else first + size
        require(
            0 <= first <= last <= length, f"a slice of size {size} from {first} does not fit axis {axis} of {shape}"
        )
        cuts.append(_Cut(first, last, entry=axis))
    if any(start.unknown for start in starts):
        return _dynamic(op, cuts)
    return op.node(start=[cut.start for cut in cuts], stop=[cut.stop for cut in cuts])


def strided_slice(op: Operator) -> Translation:
    """Entry i of the inputs, with bit i of each mask, is one item of a NumPy index: a slice, a number, None or ...."""
    x, begins = op.info(0), _bounds(op, 1)
    ends, steps = _bounds(op, 2, len(begins)), op.vector(3, len(begins))
    require(0 not in steps, f"no stride may be 0, got {steps}")
    ellipses, new_axes, shrunk, no_begin, no_end = (
        {entry for entry in range(len(begins)) if op.option(f"{name}_mask") >> entry & 1}
        for name in ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
    )
    unnamed = x.ndim - (len(begins) - len(ellipses | new_axes))
    require(len(ellipses) <= 1 and unnamed >= 0, f"an index of {len(begins)} items does not suit {x.summary()}")

    cuts: list[_Cut] = []
    shape: list[int] = []
    for entry, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if entry in ellipses:
            shape += x.shape[len(cuts) : len(cuts) + unnamed]
            cuts += [_Cut()] * unnamed
        elif entry in new_axes:
            shape.append(1)
        elif entry in shrunk:
            index = 0 if entry in no_begin or begin.unknown else begin.offset
            cuts.append(_Cut(index, index + 1 or None, entry=None if entry in no_begin else entry))
        else:
            if op.flag("offset") and entry not in no_end:
                _require_fixed_size(op, not end.unknown)
                end = _Bound(begin.offset + end.offset, begin.unknown)
            cut = _cut(op, None if entry in no_begin else begin, None if entry in no_end else end, step, entry)
            shape.append(len(range(x.shape[len(cuts)])[slice(*cut[:3])]))
            cuts.append(cut)
    shape += x.shape[len(cuts) :]
    cuts += [_Cut()] * (x.ndim - len(cuts))
    if any(cut.entry is not None and begins[cut.entry].unknown for cut in cuts):
        return _dynamic(op, cuts, shape=shape, wraps=True)
    return op.node(shape=shape, **{name: [getattr(cut, name) for cut in cuts] for name in ("start", "stop", "step")})


def _cut(op: Operator, begin: _Bound | None, end: _Bound | None, step: int, entry: int) -> _Cut:
    _require_fixed_size(op, (begin and begin.unknown) == (end and end.unknown))
    if begin and end and begin.unknown:
        return _Cut(0, max(end.offset - begin.offset, 0), step, entry)
    return _Cut(begin.offset if begin else None, end.offset if end else None, step, entry if begin else None)


def _dynamic(op: Operator, cuts: list[_Cut], **options: object) -> Translation:
    if any(cut.step != 1 for cut in cuts):
        raise UnsupportedError(f"{op.record.code} with both a stride and a start that depends on the model's inputs")
    sizes = [len(range(length)[cut.start : cut.stop]) for cut, length in zip(cuts, op.info(0).shape, strict=True)]
    options |= {"sizes": sizes, "entries": [cut.entry for cut in cuts]}
    return Translation([op.input(0), op.input(1)], options, "dynamic_slice")


def _require_fixed_size(op: Operator, is_fixed: bool) -> None:
    if not is_fixed:
        raise UnsupportedError(f"{op.record.code} with a size that depends on the model's inputs")


def _bounds(op: Operator, position: int, length: int | None = None) -> list[_Bound]:
    if op.tensors.is_known(op.input(position)):
        return list(map(_Bound, op.vector(position, length)))
    info = op.info(position)
    fits = info.dtype in INDEX_TYPES and info.ndim == 1 and info.size <= _MOST_ITEMS and length in (None, info.size)
    require(fits, f"input {position} must hold an index for each axis, got {info.summary()}")
    return _traced(op.tensors, op.input(position), depth=4)


def _traced(tensors: Tensors, index: int, depth: int) -> list[_Bound]:
    """Converters write `x[:, i : i + 3]` with vectors that are packed from constants, `i`, and `i` plus a constant."""
    info, writer = tensors.infos[index], tensors.writers.get(index)
    if tensors.is_known(index):
        return list(map(_Bound, tensors.setting(index).ravel().tolist()))
    opaque = [_Bound(0, (index, at)) for at in range(info.size)]
    if not (writer and depth and info.ndim <= 1 and len(writer.inputs) <= _MOST_ITEMS):
        return opaque
    if writer.code in _JOINS:
        joined = writer.inputs if writer.code in ("CONCATENATION", "PACK") else writer.inputs[:1]
        parts = [part for part in joined if part in tensors.infos]
        if sum(tensors.infos[part].size for part in parts) == info.size:
            return [bound for part in parts for bound in _traced(tensors, part, depth - 1)]
    is_sum = writer.code == "ADD" and not writer.options.get("fused_activation_function")
    if is_sum and [tensors.infos[part].size for part in writer.inputs if part in tensors.infos] == [info.size] * 2:
        first, second = (_traced(tensors, part, depth - 1) for part in writer.inputs if part in tensors.infos)
        return [
            whole if a.unknown and b.unknown else _Bound(a.offset + b.offset, a.unknown or b.unknown)
            for a, b, whole in zip(first, second, opaque, strict=True)
        ]
    return opaque
