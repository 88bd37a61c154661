"""Operators that reduce axes, and those that scale values by such statistics."""

from collections.abc import Callable, Iterable

import numpy as np

from acl_jax.core.errors import require
from acl_jax.onnx.network import Value
from acl_jax.onnx.operators.elementwise import require_inference
from acl_jax.onnx.operators.operator import OPERATORS, Operator, translates
from acl_jax.onnx.operators.shapes import axes_of, channels_first, channels_last, flatten

_Reduction = Callable[[Value, Iterable[int]], Value]  # It keeps the axes.


def reduced(kind: str, x: Value, axes: Iterable[int]) -> Value:
    """With the axes kept."""
    axes = tuple(sorted(set(map(x.axis, axes))))
    if not x.size:
        least, most = (-np.inf, np.inf) if x.dtype == np.float32 else _limits(x.dtype)
        neutral = {"sum": 0, "prod": 1, "max": least, "min": most, "mean": np.nan}[kind]
        return x.like(neutral).broadcast_to([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return x.compute(kind, axes=axes, keepdims=True) if axes else x


def _limits(dtype: np.dtype) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _log_sum_exp(x: Value, axes: Iterable[int]) -> Value:
    limits = np.finfo(np.float32)
    largest = reduced("max", x, axes).apply("maximum", limits.min).apply("minimum", limits.max)
    return reduced("sum", (x - largest).apply("exp"), axes).apply("log") + largest


def _in_floats(reduction: _Reduction) -> _Reduction:
    return lambda x, axes: reduction(x.astype(np.float32), axes).astype(x.dtype)


def _reducing(reduction: _Reduction) -> Callable[..., Value]:
    def translate(
        op: Operator, x: Value, given: Value | None = None, *, keepdims: int, axes: list[int] | None = None,
        noop_with_empty_axes: int = 0,
    ) -> Value:  # fmt: skip
        along = set(map(x.axis, axes_of(given, axes) or range(0 if noop_with_empty_axes else x.ndim)))
        result = reduction(x, along)
        return result if keepdims else result.reshape(*(n for axis, n in enumerate(x.shape) if axis not in along))

    return translate


_REDUCTIONS: dict[str, _Reduction] = {
    "L1": lambda x, axes: reduced("sum", x.compute("abs"), axes),
    "L2": _in_floats(lambda x, axes: reduced("sum", x * x, axes).apply("sqrt")),
    "LogSum": _in_floats(lambda x, axes: reduced("sum", x, axes).apply("log")),
    "LogSumExp": _in_floats(_log_sum_exp),
    "Max": lambda x, axes: reduced("max", x, axes),
    "Mean": lambda x, axes: reduced("mean", x, axes),
    "Min": lambda x, axes: reduced("min", x, axes),
    "Prod": lambda x, axes: reduced("prod", x, axes),
    "Sum": lambda x, axes: reduced("sum", x, axes),
    "SumSquare": lambda x, axes: reduced("sum", x * x, axes),
}
OPERATORS |= {f"Reduce{name}": _reducing(reduction) for name, reduction in _REDUCTIONS.items()}
OPERATORS["GlobalAveragePool"] = lambda op, x: reduced("mean", x, range(2, x.ndim))
OPERATORS["GlobalMaxPool"] = lambda op, x: reduced("max", x, range(2, x.ndim))


def _position(kind: str) -> Callable[..., Value]:
    def translate(op: Operator, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
        axis = x.axis(axis)
        if select_last_index:
            found = x.shape[axis] - 1 - x.apply("flip", axes=axis).apply(kind, axis=axis, dtype=np.dtype(np.int64))
        else:
            found = x.apply(kind, axis=axis, dtype=np.dtype(np.int64))
        return found.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :]) if keepdims else found

    return translate


def _along_rows(function: Callable[[Value], Value]) -> Callable[..., Value]:
    def translate(op: Operator, x: Value, *, axis: int) -> Value:
        """Before opset 13, a row is all the axes from `axis` on."""
        if op.version < 13 and x.axis(axis) < x.ndim - 1:
            return function(flatten(op, x, axis=axis)).reshape(*x.shape)
        return function(x.moveaxis(axis, -1)).moveaxis(-1, axis) if x.size else x

    return translate


def _hardmax(x: Value) -> Value:
    x.net.reserve(x.shape[-1:])
    found = x.apply("argmax", axis=-1).reshape(*x.shape[:-1], 1)
    return found.apply("equal", np.arange(x.shape[-1])).astype(x.dtype)


OPERATORS |= {
    "ArgMax": _position("argmax"),
    "ArgMin": _position("argmin"),
    "Hardmax": _along_rows(_hardmax),
    "LogSoftmax": _along_rows(lambda x: x.apply("log_softmax")),
    "Softmax": _along_rows(lambda x: x.apply("softmax")),
}


@translates("CumSum")
def _cumsum(op: Operator, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    return x.compute("cumsum", axis=axis.known("its axis").item(), exclusive=bool(exclusive), reverse=bool(reverse))


def _per_channel(parameter: Value, x: Value) -> Value:
    return parameter.reshape(*parameter.shape, *[1] * (x.ndim - 1 - parameter.ndim))


@translates("BatchNormalization")
def _batch_normalization(
    op: Operator, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, *, epsilon: float, momentum: float,
    spatial: int = 1, training_mode: int = 0,
) -> Value | tuple[Value, ...]:  # fmt: skip
    require_inference(training_mode or not any(op.outputs[1:]))
    if training_mode:
        normalized, own_mean, own_variance = _standardized(x, [0, *range(2, x.ndim)], epsilon)
        pairs = (mean, own_mean), (variance, own_variance)
        running = (old * momentum + new.reshape(-1) * (1 - momentum) for old, new in pairs)
        return normalized * _per_channel(scale, x) + _per_channel(bias, x), *running
    factor = scale / (variance + epsilon).apply("sqrt")
    return x * _per_channel(factor, x) + _per_channel(bias - mean * factor, x)


def _standardized(x: Value, axes: Iterable[int], epsilon: float) -> tuple[Value, Value, Value]:
    """(x with a mean of 0 and a variance of 1, its mean, its variance)."""
    mean = reduced("mean", x, axes)
    centred = x - mean
    variance = reduced("mean", centred * centred, axes)
    return centred * (variance + epsilon).apply("rsqrt"), mean, variance


@translates("InstanceNormalization")
def _instance_normalization(op: Operator, x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    return _standardized(x, range(2, x.ndim), epsilon)[0] * _per_channel(scale, x) + _per_channel(bias, x)


@translates("GroupNormalization")
def _group_normalization(
    op: Operator, x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int, stash_type: int = 1
) -> Value:
    """Before opset 21, the scale and the bias are for each group."""
    groups = x.reshape(x.shape[0], num_groups, -1, *x.shape[2:])
    scale, bias = (each.reshape(num_groups, -1, *[1] * (x.ndim - 2)) for each in (scale, bias))
    return (_standardized(groups, range(2, groups.ndim), epsilon)[0] * scale + bias).reshape(*x.shape)


@translates("LayerNormalization")
def _layer_normalization(
    op: Operator, x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Value, ...]:
    normalized, mean, variance = _standardized(x, range(x.axis(axis), x.ndim), epsilon)
    return normalized * scale + bias if bias else normalized * scale, mean, (variance + epsilon).apply("rsqrt")


@translates("RMSNormalization")
def _rms_normalization(op: Operator, x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int) -> Value:
    return x * (reduced("mean", x * x, range(x.axis(axis), x.ndim)) + epsilon).apply("rsqrt") * scale


@translates("LpNormalization")
def _lp_normalization(op: Operator, x: Value, *, axis: int, p: int) -> Value:
    require(p in (1, 2), f"p must be 1 or 2, got {p}")
    length = _REDUCTIONS[f"L{p}"](x, [axis])
    return x / length.apply("equal", 0).where(1, length)


@translates("LRN")
def _lrn(op: Operator, x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    """As a pool along the channels, since LiteRT's own operator has another window."""
    image = channels_last(x)
    squares = (image * image).reshape(1, -1, image.shape[-1], 1)
    window = {"size": (1, size), "stride": 1, "padding": ((0, 0), ((size - 1) // 2, size // 2))}
    energy = squares.apply("pool2d", kind="avg", **window, exclude_padding=False).reshape(*image.shape)
    return channels_first(image * (energy * alpha + bias).apply("power", -beta))
