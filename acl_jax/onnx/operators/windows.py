"""Convolutions and pools. Ours take channels-last images, so each stands between transposes, which later cancel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product

import numpy as np

from acl_jax.core.errors import UnsupportedError, one_of, require
from acl_jax.core.geometry import Span
from acl_jax.core.limits import MAX_WINDOW
from acl_jax.graph.checks import integers
from acl_jax.kernels.pooling import lowest
from acl_jax.onnx.network import Value, concatenate
from acl_jax.onnx.operators.indexing import split_into
from acl_jax.onnx.operators.operator import Operator, translates
from acl_jax.onnx.operators.reductions import reduced
from acl_jax.onnx.operators.shapes import channels_first, channels_last

_Sizes = Sequence[int] | None


def _spans(x: Value, kernel: Sequence[int], strides: _Sizes, dilations: _Sizes, pads: _Sizes, auto: str) -> list[Span]:
    rank = x.ndim - 2
    require(rank > 0, f"x must have a batch, channels and at least one more axis, got shape {x.shape}")
    named = {"kernel_shape": kernel, "strides": strides or [1] * rank, "dilations": dilations or [1] * rank}
    sizes = [integers(name, value, minimum=1, length=rank) for name, value in named.items()]
    widths = integers("pads", pads or [0] * 2 * rank, minimum=0, length=2 * rank)
    spans = list(map(Span, x.shape[2:], *sizes))
    if one_of("auto_pad", auto or "NOTSET", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")) == "VALID":
        return spans
    pairs = [(widths[axis], widths[rank + axis]) for axis in range(rank)]
    if auto.startswith("SAME"):
        pairs = [span.same_padding()[:: 1 if auto == "SAME_UPPER" else -1] for span in spans]  # type: ignore[misc]
    return [replace(span, before=before, after=after) for span, (before, after) in zip(spans, pairs, strict=True)]


def _as_image(x: Value) -> Value:
    """A signal is an image of one row."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], 1, x.shape[2])


def _on_image(x: Value, layer: Callable[[Value], Value]) -> Value:
    result = channels_first(layer(channels_last(_as_image(x))))
    return result if x.ndim == 4 else result.at(0, 2)


def _geometry(spans: Sequence[Span]) -> dict[str, tuple[object, ...]]:
    pair = (Span(1, 1), *spans)[-2:]
    return {
        "stride": tuple(span.stride for span in pair),
        "dilation": tuple(span.dilation for span in pair),
        "padding": tuple((span.before, span.after) for span in pair),
    }


def _padded(x: Value, widths: Sequence[tuple[int, int]], value: float | None = None) -> Value:
    return x.apply("pad", widths=((0, 0), (0, 0), *widths), value=value) if any(map(any, widths)) else x


@translates("Conv")
def conv(
    op: Operator, x: Value, w: Value, bias: Value | None = None, *, auto_pad: str = "NOTSET", dilations: _Sizes = None,
    group: int = 1, kernel_shape: _Sizes = None, pads: _Sizes = None, strides: _Sizes = None,
) -> Value:  # fmt: skip
    require(w.ndim == x.ndim, f"x and w must have the same rank, got shapes {x.shape} and {w.shape}")
    require(tuple(kernel_shape or w.shape[2:]) == w.shape[2:], f"kernel_shape {kernel_shape} is not that of {w.shape}")
    spans, biases = _spans(x, w.shape[2:], strides, dilations, pads, auto_pad), [bias] if bias else []
    if x.ndim > 4:
        return _conv3d(x, w, bias, spans, group)
    is_depthwise = group == x.shape[1] > 1
    kind, options = ("depthwise_conv2d", {}) if is_depthwise else ("conv2d", {"groups": group})
    weights = _as_image(w)
    return _on_image(
        x, lambda image: image.apply(kind, weights, *biases, weights_layout="OIHW", **_geometry(spans), **options)
    )


def _conv3d(x: Value, w: Value, bias: Value | None, spans: Sequence[Span], groups: int) -> Value:
    if x.ndim > 5:
        raise UnsupportedError(f"along {x.ndim - 2} axes")
    require(0 < groups <= x.shape[1], f"group must divide the {x.shape[1]} channels, got {groups}")
    steps = {"stride": tuple(span.stride for span in spans), "dilation": tuple(span.dilation for span in spans)}
    volumes = split_into(_padded(x, [(span.before, span.after) for span in spans]), [w.shape[1]] * groups, 1)
    parts = [
        channels_first(channels_last(volume).apply("conv3d", kernel.transpose(2, 3, 4, 1, 0), **steps))
        for volume, kernel in zip(volumes, split_into(w, [w.shape[0] // groups] * groups, 0), strict=True)
    ]
    return concatenate(parts, 1) + bias.reshape(-1, 1, 1, 1) if bias else concatenate(parts, 1)


@translates("ConvTranspose")
def _conv_transpose(
    op: Operator, x: Value, w: Value, bias: Value | None = None, *, auto_pad: str, group: int, dilations: _Sizes = None,
    kernel_shape: _Sizes = None, output_padding: _Sizes = None, output_shape: _Sizes = None, pads: _Sizes = None,
    strides: _Sizes = None,
) -> Value:  # fmt: skip
    """Its padding crops the whole result. Where that is negative, it adds zeros."""
    require(w.ndim == x.ndim, f"x and w must have the same rank, got shapes {x.shape} and {w.shape}")
    spans = _spans(x, w.shape[2:], strides, dilations, pads, auto_pad)
    wholes = [(span.size - 1) * span.stride + span.reach for span in spans]
    for axis, (span, extra) in enumerate(zip(spans, output_padding or [0] * len(spans), strict=True)):
        before, after = span.before, span.after
        if output_shape or auto_pad.startswith("SAME"):
            total = (
                wholes[axis] + extra - (output_shape[axis - len(spans)] if output_shape else span.size * span.stride)
            )
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        spans[axis] = replace(span, before=before, after=after - extra)
    sizes = [whole - span.before - span.after for whole, span in zip(wholes, spans, strict=True)]

    if x.ndim <= 4 and all(-span.after < span.stride for span in spans):
        options = _geometry([replace(span, after=max(span.after, 0)) for span in spans])
        operands, size = [_as_image(w), *[bias] * bool(bias)], (1, *sizes)[-2:]
        options |= {"weights_layout": "OIHW", "groups": group, "output_size": size}  # type: ignore[dict-item]
        return _on_image(x, lambda image: image.apply("conv2d_transpose", *operands, **options))
    # Otherwise it is a convolution of x with zeros between its elements, by the mirrored weights.
    spread = x.apply("dilate", 0, dilations=(1, 1, *(span.stride for span in spans)))
    whole = _padded(spread, [(span.reach - 1, span.reach - 1 + max(-span.after, 0)) for span in spans])
    kernel = w.reshape(group, -1, *w.shape[1:]).moveaxis(1, 2).reshape(group * w.shape[1], -1, *w.shape[2:])
    result = conv(op, whole, kernel.apply("flip", axes=tuple(range(2, w.ndim))), bias, dilations=dilations, group=group)
    crops = (slice(span.before, span.before + size) for span, size in zip(spans, sizes, strict=True))
    return result.sliced(dict(enumerate(crops, 2)))


def _outputs(span: Span, ceil_mode: int) -> int:
    """A last window that would start in the padding is left out."""
    count = replace(span, ceil_mode=bool(ceil_mode)).output
    require(count > 0, f"a window of {span.reach} does not fit in {span.padded}")
    return count - (bool(ceil_mode) and (count - 1) * span.stride >= span.size + span.before)


def _fitted(span: Span, ceil_mode: int) -> Span:
    """With just the padding that its windows reach."""
    return replace(
        span, after=max((_outputs(span, ceil_mode) - 1) * span.stride + span.reach - span.before - span.size, 0)
    )


def _is_plain(spans: Sequence[Span]) -> bool:
    return len(spans) <= 2 and all(span.dilation == 1 for span in spans)


def _pool(x: Value, kind: str, spans: Sequence[Span], **options: bool) -> Value:
    window = {"kind": kind, "size": (1, *(span.kernel for span in spans))[-2:], **_geometry(spans), **options}
    del window["dilation"]
    return _on_image(x, lambda image: image.apply("pool2d", **window))


def _taps(x: Value, spans: Sequence[Span], fill: float | None = None) -> list[Value]:
    """For each place in a window, the elements that lie there."""
    taps = math.prod(span.kernel for span in spans)
    require(taps <= MAX_WINDOW, f"its window has {taps:,} taps; the limit is {MAX_WINDOW:,}")
    x = _padded(x, [(span.before, span.after) for span in spans], fill)
    parts = [
        [slice(at, at + (span.output - 1) * span.stride + 1, span.stride) for at in range(0, span.reach, span.dilation)]
        for span in spans
    ]
    return [x.sliced(dict(enumerate(tap, 2))) for tap in product(*parts)]


@translates("MaxPool")
def _max_pool(
    op: Operator, x: Value, *, auto_pad: str, kernel_shape: list[int], ceil_mode: int = 0, dilations: _Sizes = None,
    pads: _Sizes = None, storage_order: int = 0, strides: _Sizes = None,
) -> Value | tuple[Value, Value]:  # fmt: skip
    spans = [_fitted(span, ceil_mode) for span in _spans(x, kernel_shape, strides, dilations, pads, auto_pad)]
    if _is_plain(spans) and not op.wants(1):
        return _pool(x, "max", spans)
    taps = _taps(x, spans, lowest(x.dtype))
    largest = _pool(x, "max", spans) if _is_plain(spans) else reduce(lambda a, b: a.apply("maximum", b), taps)
    if not op.wants(1):
        return largest
    op.net.reserve(x.shape)
    order = (0, 1, *range(x.ndim - 1, 1, -1)) if storage_order else tuple(range(x.ndim))
    numbers = np.arange(x.size, dtype=np.int32).reshape([x.shape[axis] for axis in order]).transpose(order)
    places = _taps(op.net.constant(numbers), spans, -1)
    found = places[-1]
    for tap, place in zip(taps[::-1], places[::-1], strict=True):  # The first of equals wins.
        found = tap.compute("equal", largest).apply("logical_and", place > -1).where(place, found)
    return largest, found.astype(np.int64)


@translates("AveragePool")
def average_pool(
    op: Operator, x: Value, *, kernel_shape: list[int], auto_pad: str = "NOTSET", count_include_pad: int = 0,
    ceil_mode: int = 0, dilations: _Sizes = None, pads: _Sizes = None, strides: _Sizes = None,
) -> Value:  # fmt: skip
    given = _spans(x, kernel_shape, strides, dilations, pads, auto_pad)
    spans = [_fitted(span, ceil_mode) for span in given]
    if all(span.kernel == span.padded == span.size for span in spans):
        return reduced("mean", x, range(2, x.ndim))
    if count_include_pad:  # What ceil mode adds beyond the file's padding never counts.
        widths = [(own.before, min(own.after, span.after)) for own, span in zip(given, spans, strict=True)]
        if _is_plain(spans) and widths == [(span.before, span.after) for span in spans]:
            return _pool(x, "avg", spans, exclude_padding=False)
        x = _padded(x, widths)
        spans = [
            replace(span, size=span.size + sum(pair), before=0, after=span.after - pair[1])
            for span, pair in zip(spans, widths, strict=True)
        ]
    if _is_plain(spans):
        return _pool(x, "avg", spans)
    ones = x.like(1).broadcast_to((1, 1, *x.shape[2:]))
    return reduce(Value.__add__, _taps(x, spans)) / reduce(Value.__add__, _taps(ones, spans))
