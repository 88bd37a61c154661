"""Constants, and operators that move values without picking among them."""

import math
from collections.abc import Sequence

import numpy as np

from acl_jax.core.errors import axis_index, one_of, require
from acl_jax.graph.checks import broadcast_shape
from acl_jax.onnx.network import Value, concatenate
from acl_jax.onnx.operators.operator import Operator, translates
from acl_jax.onnx.reader import dtype_of


def axes_of(operand: Value | None, attribute: Sequence[int] | None) -> list[int]:
    """Later opsets made an input of many an attribute."""
    return operand.integers("its axes") if operand else list(attribute or ())


@translates("Constant")
def _constant(
    op: Operator, *, value: np.ndarray | None = None, sparse_value: np.ndarray | None = None,
    value_float: float | None = None, value_floats: list[float] | None = None, value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Value:  # fmt: skip
    typed = {None: (value, sparse_value), np.float32: (value_float, value_floats), np.int64: (value_int, value_ints)}
    given = [np.asarray(each, dtype) for dtype, pair in typed.items() for each in pair if each is not None]
    require(len(given) == 1, f"it must have one value, got {len(given)}")
    return op.net.constant(given[0])


@translates("ConstantOfShape")
def _constant_of_shape(op: Operator, shape: Value, *, value: np.ndarray | None = None) -> Value:
    return op.net.constant(np.float32(0) if value is None else value.reshape(())).broadcast_to(
        shape.integers("a shape")
    )


@translates("Range")
def _range(op: Operator, *bounds: Value, stash_type: int = 1) -> Value:
    start, stop, step = (bound.known("its bounds").item() for bound in bounds)
    require(step, "its step must not be 0")
    count = max(math.ceil((stop - start) / step), 0)
    op.net.reserve([count])
    return op.net.constant((start + np.arange(count) * step).astype(bounds[0].dtype))


@translates("EyeLike")
def _eye_like(op: Operator, x: Value, *, k: int, dtype: int = 0) -> Value:
    op.net.reserve(x.shape)
    rows, columns = x.shape
    return op.net.constant(np.eye(rows, columns, k, dtype_of(dtype) if dtype else x.dtype))


@translates("Shape")
def _shape(op: Operator, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return op.net.constant(np.array(x.shape[start:end], np.int64))


@translates("Size")
def _size(op: Operator, x: Value) -> Value:
    return op.net.constant(np.int64(x.size))


@translates("Reshape")
def _reshape(op: Operator, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = shape.integers("a shape")
    return x.reshape(*(size if size or allowzero else x.shape[axis] for axis, size in enumerate(sizes)))


@translates("Flatten")
def flatten(op: Operator, x: Value, *, axis: int) -> Value:
    require(-x.ndim <= axis <= x.ndim, f"axis must be from {-x.ndim} to {x.ndim}, got {axis}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@translates("Squeeze")
def _squeeze(op: Operator, x: Value, given: Value | None = None, *, axes: list[int] | None = None) -> Value:
    dropped = set(map(x.axis, axes_of(given, axes))) or {axis for axis, size in enumerate(x.shape) if size == 1}
    return x.reshape(*(size for axis, size in enumerate(x.shape) if axis not in dropped))


@translates("Unsqueeze")
def _unsqueeze(op: Operator, x: Value, given: Value | None = None, *, axes: list[int] | None = None) -> Value:
    added, shape = axes_of(given, axes), list(x.shape)
    for axis in sorted(axis_index("axes", axis, x.ndim + len(added)) for axis in added):
        shape.insert(axis, 1)
    return x.reshape(*shape)


@translates("Transpose")
def _transpose(op: Operator, x: Value, *, perm: list[int] | None = None) -> Value:
    return x.transpose(*(reversed(range(x.ndim)) if perm is None else perm))


@translates("Concat")
def _concat(op: Operator, *parts: Value, axis: int) -> Value:
    return concatenate(parts, axis)


@translates("Expand")
def _expand(op: Operator, x: Value, shape: Value) -> Value:
    return x.broadcast_to(broadcast_shape("x and the shape", x.shape, tuple(shape.integers("a shape"))))


@translates("Tile")
def _tile(op: Operator, x: Value, repeats: Value) -> Value:
    return x.apply("tile", reps=tuple(repeats.integers("its repeats")))


@translates("Pad")
def _pad(
    op: Operator, x: Value, given: Value | None = None, fill: Value | None = None, axes: Value | None = None, *,
    mode: str, pads: list[int] | None = None, value: float = 0,
) -> Value:  # fmt: skip
    """A negative width crops."""
    flat = given.integers("its widths") if given else pads or []
    along = list(map(x.axis, axes.integers("its axes"))) if axes else range(x.ndim)
    require(len(flat) == 2 * len(along), f"pads must have {2 * len(along)} values, got {len(flat)}")
    pairs = dict(zip(along, zip(flat[: len(along)], flat[len(along) :], strict=True), strict=True))
    crops = {axis: slice(max(-before, 0), min(after, 0) or None) for axis, (before, after) in pairs.items()}
    widths = tuple(tuple(max(width, 0) for width in pairs.get(axis, (0, 0))) for axis in range(x.ndim))
    value = fill.array.item() if fill and fill.array is not None and fill.size else value
    if one_of("mode", mode, ("constant", "reflect", "edge", "wrap")) != "constant":
        return _repeated_outwards(x.sliced(crops), widths, mode)
    if not any(map(any, widths)):
        return x.sliced(crops)
    if fill and fill.array is None:
        inside = op.net.constant(np.True_).broadcast_to(x.shape).apply("pad", widths=widths)
        return inside.where(x.apply("pad", widths=widths), fill).sliced(crops)
    return x.apply("pad", widths=widths, value=value if value or x.info.quant else None).sliced(crops)


def _repeated_outwards(x: Value, widths: Sequence[tuple[int, ...]], mode: str) -> Value:
    if mode == "reflect" and all(max(pair) < size for pair, size in zip(widths, x.shape, strict=True)):
        return x.apply("pad", widths=widths, mode=mode)
    for axis, pair in enumerate(widths):
        if any(pair):
            x.net.reserve([x.shape[axis] + sum(pair)])
            sources = np.pad(np.arange(x.shape[axis], dtype=np.int32), pair, mode)  # type: ignore[call-overload]
            x = x.apply("gather", x.net.constant(sources), axis=axis)
    return x


def channels_last(x: Value) -> Value:
    return x.moveaxis(1, -1)


def channels_first(x: Value) -> Value:
    return x.moveaxis(-1, 1)


@translates("DepthToSpace")
def _depth_to_space(op: Operator, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    """With "CRD", as from PyTorch's PixelShuffle, a block's pixels are neighbours among the channels."""
    image = channels_last(x)
    if one_of("mode", mode, ("DCR", "CRD")) == "CRD":
        image = _regrouped_channels(image, image.shape[-1] // blocksize**2)
    return channels_first(image.apply("depth_to_space", block=blocksize))


@translates("SpaceToDepth")
def _space_to_depth(op: Operator, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    image = channels_last(x).apply("space_to_depth", block=blocksize)
    is_plain = one_of("mode", mode, ("DCR", "CRD")) == "DCR"
    return channels_first(image if is_plain else _regrouped_channels(image, blocksize**2))


def _regrouped_channels(image: Value, groups: int) -> Value:
    return image.reshape(*image.shape[:-1], groups, -1).moveaxis(-1, -2).reshape(*image.shape)


@translates("Trilu")
def _trilu(op: Operator, x: Value, k: Value | None = None, *, upper: int) -> Value:
    op.net.reserve(x.shape[-2:])
    rows, columns = x.shape[-2:]
    diagonals = op.net.constant(np.arange(columns) - np.arange(rows)[:, None])
    return diagonals.compute("greater_equal" if upper else "less_equal", k or 0).where(x, 0)
