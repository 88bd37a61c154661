"""The operators of `tflite/operators/others.py`, and slices that start where the model says."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from acl_jax.core.activation import ActivationLike, as_activation
from acl_jax.core.errors import Bounds, PairLike, int_pair, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import distinct_axes
from acl_jax.tflite.export.activations import activate_stored, emit_activated, fused_number
from acl_jax.tflite.export.draft import Stored, type_name
from acl_jax.tflite.export.site import Site
from acl_jax.tflite.operators.mediapipe import PADDINGS
from acl_jax.tflite.operators.others import OPERATORS
from acl_jax.tflite.schema import enum_numbers

# erf(x) = tanh(x * p(x * x)) to within 6e-8 for |x| up to 4, where p has these coefficients, from a minimax fit.
_ERF_TERMS = (1.59016539e-7, -5.98661908e-6, 8.97178771e-5, -6.25732483e-4, -1.84370152e-4, 0.102765476, 1.12837971)


def _emit(site: Site, code: str, *inputs: Stored, **options: object) -> list[Stored]:
    dtype = inputs[OPERATORS[code].typed_input].info.dtype
    require(type_name(dtype) in OPERATORS[code].types, f"LiteRT has no {code} for {dtype}")
    return site.draft.emit_many(code, inputs, site.outputs, **options)


def _operands(site: Site) -> list[Stored]:
    return [site.operand(position) for position in range(len(site.node.inputs)) if site.has(position)]


def _as_int32(site: Site, x: Stored) -> Stored:
    return x if x.info.dtype == np.int32 else site.draft.emit("CAST", [x], replace(x.info, dtype=np.dtype(np.int32)))


def _shaped(site: Site, x: Stored, shape: Sequence[int]) -> Stored:
    return x if x.info.shape == tuple(shape) else site.draft.reshape(x, shape)


def _clamped(site: Site, x: Stored, last: int | np.ndarray) -> Stored:
    for code, bound in (("MAXIMUM", 0), ("MINIMUM", last)):
        x = site.draft.emit(code, [x, site.draft.constant(np.asarray(bound, x.info.dtype))], x.info)
    return x


def _plain(site: Site, **options: object) -> list[Stored]:
    """For a kind whose operands are the operator's inputs, and whose options are fields of its table."""
    entry, op = OPERATORS[site.code], site.node.op
    options = {name: option.default for name, option in op.options.items()} | options
    fields = {stored_as: options[name] for name, stored_as in entry.fields.items()}
    return _emit(site, site.code, *(site.follow() if op.elementwise else _operands(site)), **fields)


def _of_one_shape(site: Site) -> list[Stored]:
    """For the operators that do not broadcast."""
    parts, draft, shape = site.follow(), site.draft, site.output.shape
    whole = [
        x
        if x.info.shape == shape
        else draft.emit("BROADCAST_TO", [x, draft.integers(shape)], replace(x.info, shape=shape))
        for x in parts
    ]
    return _emit(site, site.code, *whole)


def _erf(site: Site) -> Stored:
    """A file has no such operator."""
    (x,), draft = site.follow(), site.draft

    def apply(code: str, first: Stored, second: Stored | float) -> Stored:
        return site.emit(code, first, second if isinstance(second, Stored) else draft.constant(np.float32(second)))

    x = apply("MAXIMUM", apply("MINIMUM", x, 4), -4)
    square, (highest, *others, lowest) = apply("MUL", x, x), _ERF_TERMS
    total = apply("MUL", square, highest)
    for term in others:
        total = apply("MUL", apply("ADD", total, term), square)
    return site.emit("TANH", apply("MUL", apply("ADD", total, lowest), x))


def _arange(site: Site, *, count: int) -> Stored:
    """A sum, since the size of a RANGE would rest on how its limit is rounded."""
    (start, step), draft = (_shaped(site, x, (1,)) for x in _operands(site)), site.draft
    steps = site.emit(
        "GATHER",
        draft.emit("CONCATENATION", [start, step], replace(start.info, shape=(2,))),
        draft.integers(np.arange(count) > 0),
    )
    return site.emit("CUMSUM", steps, draft.integers(0))


def _bucketize(site: Site, *, boundaries: Sequence[float]) -> list[Stored]:
    return _emit(site, "BUCKETIZE", *site.follow(), boundaries=np.array(boundaries, np.float32))


def _rfft2d(site: Site, *, lengths: PairLike) -> list[Stored]:
    pair = int_pair("lengths", lengths)
    is_usable = pair[1] > 1 and all(length.bit_count() == 1 for length in pair)
    require(is_usable, f"LiteRT's RFFT2D needs lengths that are powers of 2, the last above 1; got {pair}")
    return _emit(site, "RFFT2D", site.operand(), site.draft.integers(pair))


def _cumsum(site: Site, *, axis: int, **direction: bool) -> list[Stored]:
    return _emit(site, "CUMSUM", *site.follow(), site.draft.integers(site.axis(axis)), **direction)


def _top_k(site: Site, *, k: int, **_: object) -> list[Stored]:
    (values, indices), draft = site.outputs, site.draft
    require(type_name(values.dtype) in OPERATORS["TOPK_V2"].types, f"LiteRT has no TOPK_V2 for {values.dtype}")
    narrow = replace(indices, dtype=np.dtype(np.int32))
    best, places = draft.emit_many("TOPK_V2", [site.operand(), draft.integers(k)], [values, narrow])
    return [best, places if narrow == indices else draft.emit("CAST", [places], indices)]


def _reverse_sequence(site: Site, *, axis: int = 1, batch_axis: int = 0) -> list[Stored]:
    x, lengths = _operands(site)
    axes = {"seq_dim": site.axis(axis), "batch_dim": site.axis(batch_axis)}
    if x.info.dtype == np.int8:  # LiteRT has it for every other width, and the bits do not matter.
        wide = replace(x.info, dtype=np.dtype(np.int32), quant=None)
        inputs = [site.draft.emit("CAST", [x], wide), _clamped(site, lengths, x.info.shape[axis])]
        return [site.emit("CAST", site.draft.emit("REVERSE_SEQUENCE", inputs, wide, **axes))]
    return _emit(site, "REVERSE_SEQUENCE", x, _clamped(site, lengths, x.info.shape[axis]), **axes)


def _truth(site: Site, *, axes: int | Sequence[int], keepdims: bool = False) -> list[Stored]:
    reduced = site.draft.integers(distinct_axes(axes, site.info()))
    return _emit(site, site.code, site.operand(), reduced, keep_dims=keepdims)


def _one_hot(site: Site, *, depth: int, axis: int = -1) -> list[Stored]:
    indices, on, off = _operands(site)
    return _emit(site, "ONE_HOT", indices, site.draft.integers(depth), on, off, axis=axis % site.output.ndim)


def _scatter_nd(site: Site, *, shape: Sequence[int]) -> list[Stored]:
    updates, indices = _operands(site)
    if indices.info.ndim == 1:
        updates, indices = (site.draft.reshape(x, (1, *x.info.shape)) for x in (updates, indices))
    return _emit(site, "SCATTER_ND", _as_int32(site, indices), updates, site.draft.integers(shape))


def _sparse_to_dense(site: Site, *, shape: Sequence[int]) -> list[Stored]:
    values, indices, default = _operands(site)
    require(len(shape) <= 4, f"LiteRT's SPARSE_TO_DENSE takes up to 4 axes, got shape {tuple(shape)}")
    return _emit(site, "SPARSE_TO_DENSE", _as_int32(site, indices), site.draft.integers(shape), values, default)


def _segments(site: Site, *, count: int) -> list[Stored]:
    x, ids = _operands(site)
    if not ids.info.ndim:
        x, ids = (site.draft.reshape(each, (1, *each.info.shape)) for each in (x, ids))
    return _emit(site, f"UNSORTED_{site.node.kind.upper()}", x, _as_int32(site, ids), site.draft.integers(count))


def _dilate(site: Site, *, dilations: Sequence[int]) -> list[Stored]:
    x, value = _operands(site)
    return _emit(site, "DILATE", x, site.draft.integers(dilations), value)


def _dynamic_slice(
    site: Site, *, sizes: Sequence[int], entries: Bounds | None = None, wraps: bool = False, **_: object
) -> Stored:
    """LiteRT's SLICE fails where ours moves the start to fit."""
    (x, start), draft = _operands(site), site.draft
    start, vector = _as_int32(site, start), TensorInfo((len(sizes),), np.int32)
    room = np.subtract(x.info.shape, sizes)
    if entries is not None and list(entries) != list(range(start.info.size)):
        start = draft.emit("GATHER", [start, draft.integers([entry or 0 for entry in entries])], vector)
        room *= [entry is not None for entry in entries]
    if wraps:
        is_negative = draft.emit("LESS", [start, draft.integers(0)], replace(vector, dtype=np.dtype(np.bool_)))
        from_the_end = draft.emit("ADD", [start, draft.integers(x.info.shape)], vector)
        start = draft.emit("SELECT_V2", [is_negative, from_the_end, start], vector)
    part = draft.emit(
        "SLICE", [x, _clamped(site, start, room), draft.integers(sizes)], replace(site.output, shape=tuple(sizes))
    )
    return _shaped(site, part, site.output.shape)


def _embedding_lookup(site: Site) -> Stored:
    table, rows = _operands(site)
    quant = table.info.quant
    require(quant and not quant.zero_points.any(), "LiteRT's EMBEDDING_LOOKUP needs a table with a zero point of 0")
    listed = _clamped(site, _as_int32(site, _shaped(site, rows, (rows.info.size,))), table.info.shape[0] - 1)
    found = TensorInfo((rows.info.size, *table.info.shape[1:]), np.float32)
    return _shaped(site, site.draft.emit("EMBEDDING_LOOKUP", [listed, table], found), site.output.shape)


def _hashtable_lookup(site: Site) -> list[Stored]:
    return _emit(site, "HASHTABLE_LOOKUP", *reversed(_operands(site)))


def _non_max_suppression(site: Site, *, max_size: int) -> list[Stored]:
    boxes, scores, *limits = _operands(site)
    code = f"NON_MAX_SUPPRESSION_V{5 if site.has(4) else 4}"
    return _emit(site, code, boxes, scores, site.draft.integers(max_size), *limits)


def _conv3d_transpose(
    site: Site, *, stride: int | Sequence[int] = 1, padding: str = "VALID", dilation: int | Sequence[int] = 1,
    activation: ActivationLike = None, **_: object,
) -> Stored:  # fmt: skip
    options = {"padding": enum_numbers("Padding")[padding.upper()]}
    for letter, step, spacing in zip("dhw", np.broadcast_to(stride, 3), np.broadcast_to(dilation, 3), strict=True):
        options |= {f"stride_{letter}": int(step), f"dilation_{letter}_factor": int(spacing)}
    x, w, *bias = _operands(site)
    inputs = site.draft.integers(site.output.shape), w, x, *bias
    return emit_activated(site, "CONV_3D_TRANSPOSE", *inputs, activation=activation, **options)


def _mediapipe_pool(
    site: Site, *, size: PairLike, stride: PairLike | None = None, padding: str = "VALID",
    activation: ActivationLike = None,
) -> list[Stored]:  # fmt: skip
    """Only MediaPipe has these operators. Their struct ends in four integers that it fills in itself."""
    draft, function = site.draft, as_activation(activation)
    window, steps = int_pair("size", size), int_pair("stride", size if stride is None else stride)
    number = next(number for number, name in PADDINGS.items() if name == padding.upper())
    options = struct.pack("<6i16x", number, *steps[::-1], *window[::-1], fused_number(function))
    values, *places = draft.emit_many("CUSTOM", _operands(site), site.outputs)
    draft.operators[-1] = replace(draft.operators[-1], custom_code=site.code, custom_options=options)
    return [values if fused_number(function) else activate_stored(draft, values, function), *places]


_PLAIN = """add_n bitwise_xor complex_abs cos dynamic_update_slice fake_quant floor floor_mod imag logical_and
    logical_or matrix_diag matrix_set_diag real right_shift round sign"""

EXPORTS: dict[str, Callable[..., Stored | Sequence[Stored]]] = {
    "arange": _arange,
    "bitcast": lambda site, **_: _emit(site, "BITCAST", site.operand()),
    "bucketize": _bucketize,
    "conv3d_transpose": _conv3d_transpose,
    "cumsum": _cumsum,
    "dilate": _dilate,
    "dynamic_slice": _dynamic_slice,
    "embedding_lookup": _embedding_lookup,
    "erf": _erf,
    "hashtable_lookup": _hashtable_lookup,
    "non_max_suppression": _non_max_suppression,
    "one_hot": _one_hot,
    "reverse_sequence": _reverse_sequence,
    "rfft2d": _rfft2d,
    "scatter_nd": _scatter_nd,
    "sparse_to_dense": _sparse_to_dense,
    "top_k": _top_k,
    **dict.fromkeys(_PLAIN.split(), _plain),
    **dict.fromkeys(("all", "any"), _truth),
    **dict.fromkeys(("atan2", "bitwise_and", "left_shift"), _of_one_shape),
    **dict.fromkeys(("max_pool_with_argmax", "max_unpool"), _mediapipe_pool),
    **dict.fromkeys(("segment_max", "segment_min", "segment_prod", "segment_sum"), _segments),
}
