"""Elementwise primitives and reductions, among which are the activations, means and softmax that JAX spells out."""

import math

import numpy as np
from jax import lax

from acl_jax.core.activation import IDENTITY, Activation
from acl_jax.core.errors import require
from acl_jax.core.limits import MAX_RANK
from acl_jax.jaxpr.emitter import Built, Emitter, Separable, Translate, held_type, is_float
from acl_jax.jaxpr.layers import pooled, window_counts
from acl_jax.jaxpr.terms import Operand, Term, number, origin


def elementwise(kind: str, *options: object) -> Translate:
    return lambda e, term: _broadcasting(e, term, kind, *term.operands, options=options)


def _broadcasting(e: Emitter, term: Term, kind: str, *operands: Operand, options: tuple[object, ...] = ()) -> Built:
    return e.broadcast(e.node(kind, *map(e.unrepeated, operands), *options), term.shape)


def _activated(e: Emitter, x: Operand, function: Activation) -> Built:
    return e[x] if function.bounds == IDENTITY.bounds else e.node("activation", e[x], function)


def arithmetic(e: Emitter, term: Term) -> Built:
    if is_float(term):
        for recognised in (_softmax, _softplus, _average, _affine):
            if (result := recognised(e, term)) is not None:
                return result
    return _broadcasting(e, term, term.name.removesuffix("_any"), *term.operands)


def _affine(e: Emitter, term: Term) -> Built | None:
    """A run of arithmetic with constants, such as a batch norm, is one product and one sum."""
    x, constant = term.operands if isinstance(term.operands[0], Term) else term.operands[::-1]
    is_first = x is term.operands[0]
    if not isinstance(x, Term) or isinstance(constant, Term) or x.shape != term.shape:
        return None
    source, a, b = e.affines[x] if x in e.affines and e.readers[x] == 1 else (x, np.ones(()), np.zeros(()))
    c = np.asarray(e.unrepeated(constant), np.float64)
    with np.errstate(all="ignore"):
        match term.name:
            case "add" | "add_any":
                b = b + c
            case "sub":
                a, b = (a, b - c) if is_first else (-a, c - b)
            case "mul":
                a, b = a * c, b * c
            case "div" if is_first:
                a, b = a / c, b / c
            case _:
                return None
        if not all(np.isfinite(each.astype(np.float32)).all() for each in (a, b)):
            return None
    e.affines[term] = source, a, b
    y = e[source] if (a == 1).all() else e.node("mul", e[source], e.unrepeated(np.asarray(a)))
    return e.node("add", y, e.unrepeated(np.asarray(b))) if b.any() else y


def _average(e: Emitter, term: Term) -> Built | None:
    """A sum that is divided by the number of its values."""
    x, constant = term.operands[:: -1 if term.name == "mul" and isinstance(term.operands[1], Term) else 1]
    if (
        term.name not in ("div", "mul")
        or not isinstance(x, Term)
        or isinstance(constant, Term)
        or x.shape != term.shape
    ):
        return None
    total, axes = origin(x)

    def undoes(count: np.ndarray | int) -> bool:
        return np.allclose(np.float64(constant), count if term.name == "div" else 1 / np.maximum(count, 1), 2e-7, 0)

    if total.name == "reduce_window_sum":
        if undoes(math.prod(total.params["window_dimensions"])):
            return e.arranged(pooled(e, total, "avg"), axes)
        if undoes(np.asarray(e.arranged(window_counts(total), axes))):
            return e.arranged(pooled(e, total, "avg", exclude_padding=True), axes)
    if total.name != "reduce_sum" or not isinstance(source := total.operands[0], Term):
        return None
    sizes = {int(axis): 1 for axis in total.params["axes"] if source.shape[axis] != 1}
    if not undoes(math.prod(source.shape[axis] for axis in sizes)):
        return None
    kept = [axis for axis in range(source.ndim) if axis not in total.params["axes"]]
    step = Separable("mean", {}, source, sizes, tuple(None if axis is None else kept[axis] for axis in axes))
    step = e.joined(term, step, MAX_RANK)
    # A runtime's fast means are those of an image, so the axes are those of what it was before any mere reordering.
    source, moved = origin(step.source)
    reduced = sorted(axis for at in step.sizes if (axis := moved[at]) is not None)
    mean = e.node("mean", e[source], reduced, keepdims=True) if reduced else e[source]
    return e.arranged(e.arranged(mean, moved), step.axes)


def _softmax(e: Emitter, term: Term) -> Built | None:
    match term:
        case Term("div", (Term("exp", (Term() as logits,)) as powers, Term() as sums)):
            kind, (total, axes) = "softmax", origin(sums)
            is_found = total.operands[:1] and total.operands[0] is powers
        case Term("sub", (Term() as logits, Term("log", (Term() as sums,)))):
            kind, (total, axes) = "log_softmax", origin(sums)
            summed = total.operands[0] if total.operands else None
            is_found = isinstance(summed, Term) and summed.name == "exp" and summed.operands[0] is logits
        case _:
            return None
    if not is_found or total.name != "reduce_sum" or len(total.params["axes"]) != 1 or logits.shape != term.shape:
        return None
    (along,) = total.params["axes"]
    others = [axis for axis in range(term.ndim) if axis != along]
    if any(axis is not None and sums.shape[at] > 1 and others[axis] != at for at, axis in enumerate(axes)):
        return None
    match logits:  # What is taken off a whole row, to keep its powers in range, makes no difference.
        case Term("sub", (Term() as x, shift)) if x.shape == term.shape and shift.shape[along:][:1] in ((), (1,)):
            logits = x
    return e.transpose(e.node(kind, e.transpose(e[logits], (*others, along))), np.argsort((*others, along)).tolist())


def _softplus(e: Emitter, term: Term) -> Built | None:
    """max(x, 0) + log1p(exp(-|x - 0|))."""
    match term:
        case Term("add", (Term("max", (x, zero)), Term("log1p", (Term("exp", (Term("neg", (Term("abs", (y,)),)),)),)))):
            if isinstance(y, Term) and y.name == "sub" and number(y.operands[1]) == 0:
                y = y.operands[0]
            if y is x and number(zero) == 0 and x.shape == term.shape:
                return _activated(e, x, Activation("soft_relu"))
    return None


def extreme(e: Emitter, term: Term) -> Built:
    if clamp := _as_clamp(term):
        return _clamped(e, *clamp)
    kinds = ("logical_or", "logical_and") if term.dtype == np.bool_ else ("maximum", "minimum")
    return _broadcasting(e, term, kinds[term.name == "min"], *term.operands)


def _as_clamp(term: Operand) -> tuple[Operand, float, float] | None:
    """(x, low, high), for one bound on x or one of each kind."""
    match term:
        case Term("max" | "min" as name, (first, second)):
            x, limit = (first, second) if isinstance(first, Term) else (second, first)
            compared, bound, is_upper = x, number(limit), name == "min"
        case Term("select_n", (Term("gt" | "ge" | "lt" | "le" as name, (compared, limit)), x, other)):
            is_upper, bound = name[0] == "g", number(limit)
            if isinstance(other, Term):
                x, other, is_upper = other, x, not is_upper
            bound = bound if number(other) == bound else None
        case _:
            return None
    if bound is None or math.isnan(bound) or not is_float(term) or x.shape != term.shape:
        return None
    inner, low, high = (is_upper and _as_clamp(x)) or (x, -np.inf, np.inf)
    if is_upper and low <= bound and high == np.inf and (compared is x or compared is inner):
        return inner, low, bound
    return ((x, -np.inf, bound) if is_upper else (x, bound, np.inf)) if compared is x else None


def _clamped(e: Emitter, x: Operand, low: float, high: float) -> Built:
    named = {each.bounds: each for each in (IDENTITY, Activation("relu"), Activation("relu6"))}
    return _activated(e, x, named.get((low, high)) or Activation("lu_bounded_relu", high, low))


def select(e: Emitter, term: Term) -> Built:
    which, *choices = term.operands
    if clamp := _as_clamp(term):
        return _clamped(e, *clamp)
    if (result := _rectifier(e, term)) is not None:
        return result
    if (known := number(which)) is not None:
        return e[choices[int(known)]]
    if which.dtype == np.bool_:
        return _broadcasting(e, term, "where", which, *choices[::-1])
    result = e[choices[0]]
    for index, choice in enumerate(choices[1:], 1):
        result = e.node("where", e.node("equal", e[which], np.array(index, held_type(which.dtype))), e[choice], result)
    return result


def _rectifier(e: Emitter, term: Term) -> Built | None:
    """x above zero, and some function of it below."""
    match term.operands:
        case (Term("ne", (Term("sub", (x, zero)) as same, again)), Term("add") as y, Term("add", (other, _))):
            # The guard of `logaddexp` against NaN, which the softplus passes on as well.
            return _softplus(e, y) if same is again and other is x and number(zero) == 0 else None
        case (Term("gt" | "ge", (x, zero)), below, above) | (Term("lt" | "le", (x, zero)), above, below):
            if above is not x or number(zero) != 0 or not is_float(term):
                return None
        case _:
            return None
    factor: Operand = np.ones((), np.float32)
    if isinstance(below, Term) and below.name == "mul":
        below, factor = below.operands if isinstance(below.operands[0], Term) else below.operands[::-1]
    slope = number(factor)
    if below is x:
        return (
            _broadcasting(e, term, "prelu", x, factor)
            if slope is None
            else _activated(e, x, Activation("leaky_relu", slope))
        )
    if isinstance(below, Term) and below.name == "expm1" and slope is not None:
        argument, _, high = clamp = _as_clamp(below.operands[0]) or (below.operands[0], -np.inf, 0)
        if argument is x and clamp[1] == -np.inf and high >= 0:
            return _activated(e, x, Activation("elu", slope))
    return None


def _bitwise(kind: str, for_booleans: str) -> Translate:
    return lambda e, term: _broadcasting(e, term, for_booleans if term.dtype == np.bool_ else kind, *term.operands)


def _convert(e: Emitter, term: Term) -> Built:
    (x,), dtype = term.operands, held_type(term.dtype)
    return e[x] if held_type(x.dtype) == dtype else e.node("cast", e[x], dtype)


def _round(e: Emitter, term: Term) -> Built:
    require(term.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN, "it must round ties to even")
    return e.node("round", e[term.operands[0]])


def _remainder(e: Emitter, term: Term) -> Built:
    """It has the sign of the dividend, and `floor_mod` that of the divisor."""
    a, b = (e.node("abs", e[x]) for x in term.operands)
    return e.node("mul", e.node("floor_mod", a, b), e.node("sign", e[term.operands[0]]))


def _power(e: Emitter, term: Term) -> Built:
    base, exponent = term.operands
    if exponent.dtype == base.dtype:
        return _broadcasting(e, term, "power", base, exponent)
    return e.node("power", e[base], e.node("cast", e[exponent], held_type(base.dtype)))


def _reduction(kind: str) -> Translate:
    def translate(e: Emitter, term: Term) -> Built:
        x, axes = term.operands[0], list(map(int, term.params["axes"]))
        if kind in ("argmax", "argmin"):
            return e.node(kind, e[x], *axes)
        return e.node(kind, e[x], axes) if any(x.shape[axis] != 1 for axis in axes) else e.reshape(e[x], term.shape)

    return translate


def _spectrum(e: Emitter, term: Term) -> Built:
    (x,), lengths = term.operands, term.params["fft_lengths"]
    require(term.params["fft_type"] == lax.FftType.RFFT and len(lengths) <= 2, "it must be an rfft or an rfft2")
    planes = e[x] if len(lengths) == 2 else e.reshape(e[x], (*x.shape[:-1], 1, x.shape[-1]))
    return e.reshape(e.node("rfft2d", planes, (1, *lengths)[-2:]), term.shape)


_SAME_NAMES = "atan2 ceil cos erf exp floor imag log neg real rsqrt sign sin sqrt square"
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
}
_REDUCTIONS = {"reduce_and": "all", "reduce_or": "any", "argmax": "argmax", "argmin": "argmin"}

TRANSLATIONS: dict[str, Translate] = {
    "abs": lambda e, term: e.node("complex_abs" if term.operands[0].dtype.kind == "c" else "abs", e[term.operands[0]]),
    "and": _bitwise("bitwise_and", "logical_and"),
    "convert_element_type": _convert,
    "cumsum": lambda e, term: e.node(
        "cumsum", e[term.operands[0]], term.params["axis"], reverse=term.params["reverse"]
    ),
    "expm1": lambda e, term: e.node("sub", e.node("exp", e[term.operands[0]]), 1),
    "fft": _spectrum,
    "log1p": lambda e, term: e.node("log", e.node("add", e[term.operands[0]], 1)),
    "logistic": elementwise("activation", Activation("logistic")),
    "not": elementwise("logical_not"),
    "or": elementwise("logical_or"),
    "pow": _power,
    "rem": _remainder,
    "round": _round,
    "select_n": select,
    "tanh": elementwise("activation", Activation("tanh")),
    "xor": _bitwise("bitwise_xor", "not_equal"),
    **dict.fromkeys(("add", "add_any", "div", "mul", "sub"), arithmetic),
    **dict.fromkeys(("max", "min"), extreme),
    **{name: elementwise(name) for name in _SAME_NAMES.split()},
    **{name: elementwise(kind) for name, kind in _COMPARISONS.items()},
    **{name: _reduction(kind) for name, kind in _REDUCTIONS.items()},
    **{f"reduce_{kind}": _reduction(kind) for kind in ("max", "min", "prod", "sum")},
}
