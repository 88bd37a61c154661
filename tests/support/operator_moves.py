"""Random cases of the operators that move values."""

import math

import numpy as np

from tests.support.operator_files import SAMPLES, case, constant, result, variable

MOVE_MAKERS = {}


def _makes(*names):
    def register(maker):
        MOVE_MAKERS.update(dict.fromkeys(names, maker))
        return maker

    return register


def _moved(name, x, *settings, **options):
    return case(name, [x, *map(constant, settings)], result(x.dtype, x.quant), **options)


@_makes("RESHAPE")
def _reshape(name, draw):
    x = draw.input(draw.shape())
    shape = [*x.shape[:0:-1], draw.choice(-1, x.shape[0])]
    return _moved(name, x, shape) if draw.flag() else _moved(name, x, new_shape=tuple(shape))


@_makes("SQUEEZE")
def _squeeze(name, draw):
    return _moved(name, draw.input((1, 3, 1, 2, 1)), squeeze_dims=draw.choice((), (2,), (-1, 0), (4, -1)))


@_makes("EXPAND_DIMS")
def _expand_dims(name, draw):
    x = draw.input(draw.shape())
    return _moved(name, x, draw.axis(len(x.shape) + 1))


@_makes("TRANSPOSE")
def _transpose(name, draw):
    x = draw.input(draw.shape(1, 5))
    return _moved(name, x, draw.rng.permutation(len(x.shape)))


@_makes("SHAPE")
def _shape(name, draw):
    dtype, number = draw.choice((np.int32, 2), (np.int64, 4))
    return case(name, [draw.input(draw.shape())], result(dtype), out_type=number)


@_makes("PAD", "PADV2", "MIRROR_PAD")
def _pad(name, draw):
    x, symmetric = draw.input(draw.shape()), draw.int(0, 1)
    limits = [size - 1 + symmetric if name == "MIRROR_PAD" else 3 for size in x.shape]
    widths = constant([draw.ints(0, limit, 2) for limit in limits], draw.choice(np.int32, np.int64))
    fill = [draw.constant(draw.choice((), (1,)), x.quant)] if name == "PADV2" else []
    options = {"mode": symmetric} if name == "MIRROR_PAD" else {}
    return case(name, [x, widths, *fill], draw.output(x.quant), **options)


@_makes("TILE")
def _tile(name, draw):
    x = draw.input(draw.shape())
    return _moved(name, x, draw.ints(1, 3, len(x.shape)))


@_makes("BROADCAST_TO")
def _broadcast_to(name, draw):
    shape = draw.shape()
    return _moved(name, draw.input(draw.broadcastable(shape)), (2, *shape))


@_makes("REVERSE_V2")
def _reverse(name, draw):
    x = draw.input(draw.shape(2, 4))
    first = draw.int(0, len(x.shape) - 2)
    return _moved(name, x, draw.choice([draw.axis(len(x.shape))], [first, first + 1]))


@_makes("CONCATENATION")
def _concatenation(name, draw):
    shape, quant = list(draw.shape()), draw.quant()
    axis, parts = draw.axis(len(shape)), []
    for make in (draw.input, draw.either, draw.either)[: draw.int(1, 3)]:
        parts.append(make(tuple(shape), draw.choice(quant, draw.quant()) if draw.dtype == np.uint8 else quant))
        shape[axis] = draw.int(1, 4)
    return case(name, parts, draw.output(quant), axis=axis)


@_makes("PACK")
def _pack(name, draw):
    first = draw.input(draw.shape(0, 3))
    parts = [first, *(draw.either(first.shape, first.quant) for _ in range(draw.int(0, 2)))]
    return case(name, parts, draw.output(first.quant), axis=draw.axis(len(first.shape) + 1), values_count=len(parts))


@_makes("UNPACK")
def _unpack(name, draw):
    x = draw.input(draw.shape())
    axis = draw.axis(len(x.shape))
    return case(name, [x], [draw.output(x.quant) for _ in range(x.shape[axis])], axis=axis, num=x.shape[axis])


@_makes("SPLIT", "SPLIT_V")
def _split(name, draw):
    shape, count = list(draw.shape()), draw.int(1, 3)
    axis, sizes = draw.axis(len(shape)), draw.ints(1, 3, count)
    shape[axis] = sum(sizes) if name == "SPLIT_V" else count * sizes[0]
    x = draw.input(shape)
    sizes[-1] = draw.choice(-1, sizes[-1])
    inputs = [x, constant(sizes), constant(axis)] if name == "SPLIT_V" else [constant(axis), x]
    return case(name, inputs, [draw.output(x.quant) for _ in sizes], num_splits=count)


@_makes("SLICE")
def _slice(name, draw):
    x = draw.input(draw.shape(1, 5))
    start = [draw.int(0, size - 1) for size in x.shape]
    sizes = [draw.choice(-1, draw.int(1, size - first)) for size, first in zip(x.shape, start, strict=True)]
    return _moved(name, x, start, sizes)


@_makes("STRIDED_SLICE")
def _strided_slice(name, draw):
    x = draw.input(draw.shape(2, 4))
    masks = dict.fromkeys(("begin_mask", "end_mask", "shrink_axis_mask", "new_axis_mask", "ellipsis_mask"), 0)
    sizes, entries = list(x.shape[: draw.int(1, len(x.shape))]), []
    if draw.int(0, 5) == 0:  # With `offset`, LiteRT crashes unless there is an entry for every axis.
        ones = [1] * len(x.shape)
        return _moved(name, x, [size // 2 for size in x.shape], ones, ones, offset=True)
    if draw.int(0, 2) == 0:
        sizes, entries, masks["ellipsis_mask"] = list(x.shape[-1:]), [(0, 0, 1)], 1
    if draw.int(0, 2) == 0:
        masks["new_axis_mask"] = 1 << len(entries)
        entries.append((0, 0, 1))
    for size in sizes:
        bit, step = 1 << len(entries), draw.choice(1, 1, 2, -1, -2)
        if draw.int(0, 3) == 0:
            masks["shrink_axis_mask"] |= bit
            index = draw.axis(size)
            entries.append((index, index + 1, 1))
            continue
        low, high = draw.int(0, size // 2) - draw.choice(0, size), draw.choice(size - 1, -1, size + 2)
        entries.append((low, high, step) if step > 0 else (high, low, step))
        masks["begin_mask"] |= bit * draw.flag()
        masks["end_mask"] |= bit * draw.flag()
    return _moved(name, x, *zip(*entries, strict=True), **masks)


def _indices(draw, values):
    dtype = draw.choice(np.int32, np.int64)
    return variable(values.astype(dtype)) if draw.flag() else constant(values[0], dtype)


@_makes("GATHER")
def _gather(name, draw):
    x = draw.input(draw.shape())
    axis = draw.axis(len(x.shape))
    shared = draw.choice(0, draw.int(0, axis % len(x.shape)))
    indices = draw.rng.integers(0, x.shape[axis], (SAMPLES, *x.shape[:shared], *draw.shape(0, 2)))
    return case(name, [x, _indices(draw, indices)], draw.output(x.quant), axis=axis, batch_dims=shared)


@_makes("GATHER_ND")
def _gather_nd(name, draw):
    x = draw.input(draw.shape())
    depth = draw.int(1, len(x.shape))
    indices = draw.rng.integers(0, x.shape[:depth], (SAMPLES, *draw.shape(0, 2), depth))
    return case(name, [x, _indices(draw, indices)], draw.output(x.quant))


@_makes("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def _depth(name, draw):
    block, (batch, height, width, channels) = draw.int(1, 3), draw.shape(4, 4)
    grows = (block, block, 1) if name == "SPACE_TO_DEPTH" else (1, 1, block * block)
    return _moved(name, draw.input((batch, *np.multiply((height, width, channels), grows))), block_size=block)


@_makes("SPACE_TO_BATCH_ND")
def _space_to_batch(name, draw):
    x = draw.input(draw.shape(3, 4))
    block, before = draw.ints(1, 3, len(x.shape) - 2), draw.ints(0, 2, len(x.shape) - 2)
    padding = [(first, -(size + first) % step) for size, first, step in zip(x.shape[1:], before, block, strict=False)]
    return _moved(name, x, block, padding)


@_makes("BATCH_TO_SPACE_ND")
def _batch_to_space(name, draw):
    batch, *sizes = draw.shape(3, 4)
    block = draw.ints(1, 3, len(sizes) - 1)
    crops = [(draw.int(0, step), draw.int(0, step - 1)) for step in block]
    return _moved(name, draw.input((batch * math.prod(block), *sizes)), block, crops)


@_makes("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(name, draw):
    sampling = draw.choice({}, {"align_corners": True}, {"half_pixel_centers": True})
    return _moved(name, draw.input((draw.int(1, 2), *draw.ints(1, 9, 2), 5)), draw.ints(1, 16, 2), **sampling)
