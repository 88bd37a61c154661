"""Resize, which has many ways to place its samples. Where they are those of one of our own operators, it is that."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from acl_jax.core.errors import UnsupportedError, one_of, require
from acl_jax.kernels.resize import Sampling, bilinear_neighbours, nearest_indices
from acl_jax.onnx.network import Value
from acl_jax.onnx.operators.operator import Operator, translates
from acl_jax.onnx.operators.shapes import channels_first, channels_last

_SAMPLINGS = (Sampling(False, False), Sampling(False, True), Sampling(True, False))
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(NamedTuple):
    size: int
    new_size: int
    scale: np.float32
    region: tuple[float, float]

    def positions(self, transformation: str) -> np.ndarray:
        """Where the results lie among the inputs. In float32, as runtimes decide which pixel is nearest in that."""
        size, new_size, scale, (start, end) = self
        index, half = np.arange(new_size, dtype=np.float32), np.float32(0.5)
        match transformation:
            case "pytorch_half_pixel" | "align_corners" if new_size == 1:
                return index
            case "half_pixel" | "pytorch_half_pixel":
                return (index + half) / scale - half
            case "half_pixel_symmetric":
                return size / 2 * (1 - new_size / (scale * size)) + (index + half) / scale - half
            case "align_corners":
                return index * (size - 1) / (new_size - 1)
            case "asymmetric":
                return index / scale
            case "tf_half_pixel_for_nn":
                return (index + half) / scale
            case "tf_crop_and_resize" if new_size == 1:
                return index + (start + end) * (size - 1) / 2
            case "tf_crop_and_resize":
                return start * (size - 1) + index * (end - start) * (size - 1) / (new_size - 1)
        raise UnsupportedError(f"with the transformation {transformation!r}")


class _Taps(NamedTuple):
    """Each result along an axis is a weighted sum of some inputs. Both are [results, taps]."""

    indices: np.ndarray
    weights: np.ndarray

    def mean_position(self) -> np.ndarray:
        return (self.indices * self.weights).sum(1)


@translates("Upsample")
def _upsample(op: Operator, x: Value, given: Value | None = None, *, mode: str, scales: Sequence[float] = ()) -> Value:
    return _resize(op, x, None, given or op.net.constant(scales), mode=mode.removeprefix("bi"))


@translates("Resize")
def _resize(
    op: Operator, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None, *,
    mode: str, antialias: int = 0, axes: Sequence[int] = (), coordinate_transformation_mode: str = "asymmetric",
    cubic_coeff_a: float = -0.75, exclude_outside: int = 0, extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch", nearest_mode: str = "",
) -> Value:  # fmt: skip
    if op.version == 10 and roi:  # Its second input is the scales.
        roi, scales = None, roi
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    along = list(map(x.axis, axes)) or list(range(x.ndim))
    taps, outside = {}, np.zeros((), bool)
    for axis, plan in _axes(x, along, roi if crops else None, scales, sizes, keep_aspect_ratio_policy).items():
        op.net.reserve([plan.new_size])
        at = plan.positions(coordinate_transformation_mode)
        if plan.new_size == plan.size and (plan.scale == 1 and not crops):
            continue
        if crops:
            outside = outside | ((at < 0) | (at > plan.size - 1)).reshape(-1, *[1] * (x.ndim - 1 - axis))
        if one_of("mode", mode, ("nearest", "linear", "cubic")) == "nearest":
            rounding = one_of("nearest_mode", nearest_mode or ("ceil" if plan.scale < 1 else "floor"), _ROUNDINGS)
            taps[axis] = _Taps(_ROUNDINGS[rounding](at).clip(0, plan.size - 1)[:, None], np.ones((1, 1)))
        else:
            stretch = 1 / min(float(plan.scale), 1) if antialias else 1
            taps[axis] = _filter(
                op, at, plan.size, stretch, cubic_coeff_a if mode == "cubic" else None, exclude_outside
            )
    result = _as_our_own(x, taps) or _by_taps(x, taps)
    return op.net.constant(outside).where(extrapolation_value, result) if outside.any() else result


def _axes(
    x: Value, along: Sequence[int], roi: Value | None, scales: Value | None, sizes: Value | None, policy: str
) -> dict[int, _Axis]:
    old = np.array([x.shape[axis] for axis in along], np.float32)
    regions = roi.known("its region").reshape(2, -1).T if roi and roi.size else np.tile([0, 1], (len(along), 1))
    if sizes and sizes.size:
        new = np.array(sizes.integers("its sizes"))
        factors = new.astype(np.float32) / old
        if one_of("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller")) != "stretch":
            factors[:] = factors.min() if policy == "not_larger" else factors.max()
            new = np.floor(factors * old + 0.5)
    else:
        require(scales and scales.size == len(along), f"it needs sizes or scales for {len(along)} axes")
        assert scales
        factors = scales.known("its scales")
        new = np.floor(factors * old)
    require((new >= 1).all() and old.all(), f"it cannot resize {x.shape} to {new.tolist()}")
    rows = zip(along, new, factors, regions, strict=True)
    return {axis: _Axis(x.shape[axis], int(size), scale, tuple(region)) for axis, size, scale, region in rows}


def _filter(op: Operator, at: np.ndarray, size: int, stretch: float, a: float | None, only_inside: int) -> _Taps:
    """A triangle, or with `a` Keys's cubic, made `stretch` times as wide."""
    reach = math.ceil(stretch * (1 if a is None else 2))
    op.net.reserve([len(at), 2 * reach], itemsize=32)
    indices = np.floor(at)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(indices - at[:, None]) / stretch
    if a is None:
        weights = np.maximum(1 - d, 0)
    else:
        weights = np.select([d <= 1, d < 2], [((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)])
    clipped = indices.clip(0, size - 1)
    weights = weights * (clipped == indices) if only_inside else weights
    return _Taps(clipped, weights / weights.sum(1, keepdims=True))


def _as_our_own(x: Value, taps: dict[int, _Taps]) -> Value | None:
    counts = {each.indices.shape[1] for each in taps.values()}
    axes = (2, 3) if taps.keys() <= {2, 3} else (1, 2)
    if x.ndim != 4 or not taps.keys() <= set(axes) or not (counts == {1} or (counts == {2} and x.dtype.kind == "f")):
        return None

    def agrees(axis: int, sampling: Sampling) -> bool:
        size, wanted = x.shape[axis], taps[axis].mean_position()
        if counts == {1}:
            return np.array_equal(nearest_indices(size, len(wanted), sampling).clip(0, size - 1), wanted)
        pairs = bilinear_neighbours(x.dtype)(size, len(wanted), sampling)
        ours = sum(indices.clip(0, size - 1) * weights for indices, weights in pairs)
        return np.allclose(ours, wanted, rtol=4e-7, atol=4e-7)  # The two round their positions differently.

    for sampling in _SAMPLINGS:
        if all(agrees(axis, sampling) for axis in taps):
            size = tuple(len(taps[axis].indices) if axis in taps else x.shape[axis] for axis in axes)
            image = channels_last(x) if axes == (2, 3) else x
            result = image.apply(
                "resize_nearest" if counts == {1} else "resize_bilinear", size=size, **sampling._asdict()
            )
            return channels_first(result) if axes == (2, 3) else result
    return None


def _by_taps(x: Value, taps: dict[int, _Taps]) -> Value:
    dtype = x.dtype
    for axis, (indices, weights) in taps.items():
        picked = [x.apply("gather", x.net.constant(column.astype(np.int32)), axis=axis) for column in indices.T]
        if len(picked) > 1:
            shares = weights.T.reshape(len(picked), -1, *[1] * (x.ndim - 1 - axis))
            picked = [part.astype(np.float32) * share for part, share in zip(picked, shares, strict=True)]
        x = sum(picked[1:], picked[0])
    return x.astype(dtype)
