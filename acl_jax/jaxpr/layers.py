"""Convolutions, products and pools; and the resizes that JAX writes as products, gathers or broadcasts."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from acl_jax.core.errors import require
from acl_jax.jaxpr.emitter import Built, Emitter, Separable, is_float, shape_of
from acl_jax.jaxpr.terms import Axes, Term
from acl_jax.kernels.resize import Sampling, nearest_indices

_SAMPLINGS = [Sampling(False, True), Sampling(False, False), Sampling(True, False)]


def convolution(e: Emitter, term: Term) -> Built:
    params, rank = term.params, term.ndim - 2
    require(is_float(term), f"it must be of floats, got {term.dtype}")
    require(rank <= 3 and params["batch_group_count"] == 1, "it must have at most 3 spatial axes, and no batch groups")
    (batch, channels, *spatial), (outputs, inputs, *taps), result = params["dimension_numbers"]
    x = e.transpose(e[term.operands[0]], (batch, *spatial, channels))
    w = e.transpose(e[term.operands[1]], (*taps, inputs, outputs))
    units = [1] * max(2 - rank, 0)  # A sequence is an image of one row.
    x, w = e.reshape(x, (shape_of(x)[0], *units, *shape_of(x)[1:])), e.reshape(w, (*units, *shape_of(w)))
    steps, spread, dilation = ([*units, *params[name]] for name in ("window_strides", "lhs_dilation", "rhs_dilation"))
    padding, groups = [*[(0, 0)] * len(units), *params["padding"]], params["feature_group_count"]
    shape = [term.shape[axis] for axis in (result[0], *result[2:], result[1])]

    crops = (np.subtract(shape_of(w)[:-2], 1) * dilation)[:, None] - padding
    is_transposed = max(spread) > 1 and max(steps) == 1 and (crops[:, 0] >= 0).all() and (-crops[:, 1] < spread).all()
    if is_transposed and rank < 3:
        options = {"padding": crops.clip(0), "output_size": [*units, *shape[1:-1]], "groups": groups}
        y = e.node("conv2d_transpose", x, _adjoint(e, w, groups), stride=spread, dilation=dilation, **options)
    else:
        if max(spread) > 1 or np.min(padding) < 0 or rank == 3:
            widths = [(0, 0, 0), *((*pair, step - 1) for pair, step in zip(padding, spread, strict=True)), (0, 0, 0)]
            x, padding = padded(e, x, widths, 0), [(0, 0)] * len(padding)
        if rank == 3:
            require(groups == 1, "one with 3 spatial axes cannot have groups")
            y = e.node("conv3d", x, w, stride=steps, dilation=dilation)
        elif 1 < groups == shape_of(x)[-1]:
            y = e.node("depthwise_conv2d", x, w, stride=steps, padding=padding, dilation=dilation)
        else:
            y = e.node("conv2d", x, w, stride=steps, padding=padding, dilation=dilation, groups=groups)
    return e.transpose(e.reshape(y, shape), np.argsort((result[0], *result[2:], result[1])).tolist())


def _adjoint(e: Emitter, kernel: Built, groups: int) -> Built:
    """The weights of the convolution whose transpose slides this kernel over its spread input."""
    height, width, inputs, outputs = shape_of(kernel)
    mirrored = kernel[::-1, ::-1] if isinstance(kernel, np.ndarray) else e.node("flip", kernel, (0, 1))
    by_group = e.reshape(mirrored, (height, width, inputs, groups, outputs // groups))
    return e.reshape(e.transpose(by_group, (0, 1, 4, 3, 2)), (height, width, outputs // groups, groups * inputs))


def padded(e: Emitter, x: Built, widths: Sequence[Sequence[int]], value: float) -> Built:
    """As `lax.pad`: each axis has (before, after, between), and the first two may be negative."""
    before, after, between = np.array(widths, int).reshape(-1, 3).T
    if between.any():
        x = e.node("dilate", x, np.array(value, (x if isinstance(x, np.ndarray) else x.info).dtype), between + 1)
    if (before > 0).any() or (after > 0).any():
        x = e.node("pad", x, np.stack([before, after], 1).clip(0), value or None)
    if (before < 0).any() or (after < 0).any():
        x = e.node("slice", x, (-before).clip(0), shape_of(x) + after.clip(max=0))
    return x


def product(e: Emitter, term: Term) -> Built:
    """With constant weights it is a fully connected layer, unless they are those of a bilinear resize."""
    require(is_float(term), f"it must be of floats, got {term.dtype}")
    summed, shared = term.params["dimension_numbers"]
    free = [
        [i for i in range(x.ndim) if i not in (*summed[side], *shared[side])] for side, x in enumerate(term.operands)
    ]
    sizes = [[x.shape[axis] for axis in axes] for x, axes in zip(term.operands, free, strict=True)]
    depth = math.prod(term.operands[0].shape[axis] for axis in summed[0])
    require(depth, "it must not sum over an empty axis")
    if shared[0] or all(isinstance(x, Term) for x in term.operands):
        batch = term.shape[: len(shared[0])]
        a = e.transpose(e[term.operands[0]], (*shared[0], *free[0], *summed[0]))
        b = e.transpose(e[term.operands[1]], (*shared[1], *summed[1], *free[1]))
        batch = batch if len(batch) <= 3 else (math.prod(batch),)
        a, b = e.reshape(a, (*batch, math.prod(sizes[0]), depth)), e.reshape(b, (*batch, depth, math.prod(sizes[1])))
        return e.reshape(e.node("matmul", a, b), term.shape)

    own, other = (0, 1) if isinstance(term.operands[0], Term) else (1, 0)
    source, weights = term.operands[own], term.operands[other]
    assert isinstance(source, Term)
    w = np.asarray(e[weights]).transpose(*summed[other], *free[other]).reshape(depth, -1)
    if len(summed[own]) == len(free[other]) == 1 and source.ndim > 2 and (sampling := _bilinear_sampling(w)):
        axes = (*free[0], *summed[0]) if own == 0 else (*summed[1], *free[1])
        return _resized(e, term, "resize_bilinear", sampling, source, {summed[own][0]: w.shape[1]}, axes)
    x = e.transpose(e[source], (*free[own], *summed[own]))
    if len(free[own]) > 1 and math.prod(sizes[own]) > 1:
        y = e.node("fully_connected", e.reshape(x, (*sizes[own], depth)), w, keepdims=True)
    else:
        y = e.node("fully_connected", e.rows(x, depth), w)
    y = e.reshape(y, (*sizes[own], *sizes[other]))
    return e.transpose(y, np.roll(range(term.ndim), len(sizes[other]) * own).tolist())


def window(e: Emitter, term: Term) -> Built:
    if term.name == "reduce_window_sum":
        return e.node("mul", pooled(e, term, "avg"), np.float32(math.prod(term.params["window_dimensions"])))
    return pooled(e, term, "max")


def pooled(e: Emitter, term: Term, kind: str, *, exclude_padding: bool = False) -> Built:
    """The largest value in each window of a `reduce_window`, or the average."""
    params = term.params
    sizes, steps, padding = params["window_dimensions"], params["window_strides"], params["padding"]
    spatial = [axis for axis in range(term.ndim) if (sizes[axis], steps[axis], *padding[axis]) != (1, 1, 0, 0)]
    require(is_float(term), f"it must be of floats, got {term.dtype}")
    require(len(spatial) <= 2, f"its window must lie along at most 2 axes, got {sizes}")
    require({*params["base_dilation"], *params["window_dilation"]} <= {1}, "its window must not be dilated")
    if not spatial:
        return e[term.operands[0]]
    spatial = _with_neighbour(spatial, term.ndim)
    size, stride = ([1, *(each[axis] for axis in spatial)][-2:] for each in (sizes, steps))
    options = {"padding": [(0, 0), *(padding[axis] for axis in spatial)][-2:], "exclude_padding": exclude_padding}
    return e.on_images(
        e[term.operands[0]], spatial, lambda x: e.node("pool2d", x, kind, size, stride=stride, **options)
    )


def window_counts(term: Term) -> np.ndarray:
    """How many elements of the input each window of a `reduce_window` has."""
    counts, params = np.ones((), int), term.params
    for axis, (length, size) in enumerate(zip(term.operands[0].shape, params["window_dimensions"], strict=True)):
        starts = np.arange(term.shape[axis]) * params["window_strides"][axis] - params["padding"][axis][0]
        counts = counts[..., None] * ((starts + size).clip(0, length) - starts.clip(0, length))
    return counts


def nearest_resize(e: Emitter, term: Term, source: Term, picks: Mapping[int, np.ndarray], axes: Axes) -> Built | None:
    """The resize that picks these indices along one or two axes, if there is one."""
    if not is_float(term) or source.ndim < 3 or not 0 < len(picks) <= 2:
        return None
    for sampling in _SAMPLINGS:
        nearest = (nearest_indices(source.shape[axis], len(each), sampling) for axis, each in picks.items())
        if all(map(np.array_equal, picks.values(), nearest)):
            sizes = {axis: len(each) for axis, each in picks.items()}
            return _resized(e, term, "resize_nearest", sampling, source, sizes, axes)
    return None


def _bilinear_sampling(w: np.ndarray) -> Sampling | None:
    size, new_size = w.shape
    if size == new_size or np.count_nonzero(w) > 3 * new_size:
        return None
    for sampling in _SAMPLINGS:
        shift = 0.5 * sampling.half_pixel_centers
        places = ((np.arange(new_size) + shift) * sampling.step(size, new_size) - shift).clip(0, size - 1)
        expected = (1 - np.abs(places - np.arange(size)[:, None])).clip(0)
        if np.allclose(w, expected, rtol=0, atol=4 * size * np.finfo(np.float32).eps):  # The places were float32.
            return sampling
    return None


def _resized(
    e: Emitter, term: Term, kind: str, sampling: Sampling, source: Term, sizes: Mapping[int, int], axes: Axes
) -> Built:
    step = e.joined(term, Separable(kind, sampling._asdict(), source, sizes, axes), most_axes=2)
    spatial = _with_neighbour(sorted(step.sizes), step.source.ndim)
    size = [1, *(step.sizes.get(axis, step.source.shape[axis]) for axis in spatial)][-2:]
    return e.arranged(e.on_images(e[step.source], spatial, lambda x: e.node(kind, x, size, **step.options)), step.axes)


def _with_neighbour(spatial: list[int], rank: int) -> list[int]:
    """In a batch of images, a layer along one axis has the other spatial axis too. Channels are likelier last."""
    if len(spatial) > 1 or rank < 4 or spatial == [0]:
        return spatial
    return [1, 2] if spatial == [1] else [spatial[0] - 1, *spatial]
