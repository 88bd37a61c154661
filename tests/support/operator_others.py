"""Random cases of the operators that build, scatter, sort or transform tensors, and of the rarer elementwise ones."""

import math
import struct

import numpy as np

from tests.support.operator_files import SAMPLES, Case, case, constant, result, variable

OTHER_MAKERS = {}
# What these make of an infinity or NaN is not defined, or is not copied.
FOR_FINITE_FLOATS = ("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "RFFT2D", "SIGN", "TOPK_V2")
FOR_FINITE_FLOATS += ("STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
MEDIAPIPE = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D")  # Not in the reference kernels.


def _makes(names):
    def register(maker):
        OTHER_MAKERS.update(dict.fromkeys(names.split(), maker))
        return maker

    return register


def _like(x):
    return result(x.dtype, x.quant)


def _positions(draw, shape, sizes, dtypes=(np.int32,), low=0):
    """Indices below `sizes`, as a constant or an input."""
    values = draw.rng.integers(low, sizes, (SAMPLES, *shape)).astype(draw.choice(*dtypes))
    return variable(values) if draw.flag() else constant(values[0], values.dtype)


def _pair(draw, **limits):
    shape, quant = (*draw.shape(0, 3), 20), draw.quant()
    return [draw.input(shape, quant, **limits), draw.either(draw.broadcastable(shape), quant, **limits)]


@_makes("COS FLOOR ROUND SIGN RELU_0_TO_1 ZEROS_LIKE")
def _unary(name, draw):
    x = draw.every_value()
    if draw.dtype.kind == "f":  # Half are multiples of 0.5, where roundings differ.
        x = variable(np.where(draw.rng.random(x.samples.shape) < 0.5, np.round(x.samples * 2) / 2, x.samples))
    return case(name, [x], draw.output(None if name == "RELU_0_TO_1" else x.quant))


@_makes("LOGICAL_AND LOGICAL_OR BITWISE_XOR")
def _bitwise(name, draw):
    a, b = _pair(draw)
    return case(name, [a, b][:: draw.choice(1, -1)], _like(a))


@_makes("RIGHT_SHIFT")
def _right_shift(name, draw):
    limits = {"low": np.iinfo(draw.dtype).min, "high": np.iinfo(draw.dtype).max} if draw.dtype.kind in "iu" else {}
    a = draw.input((*draw.shape(0, 3), 20), **limits)
    b = draw.either(draw.broadcastable(a.shape), a.quant, low=0 if draw.dtype.kind == "u" else -2, high=40)
    return case(name, [a, b], _like(a))


@_makes("FLOOR_MOD")
def _floor_mod(name, draw):
    a = draw.input((*draw.shape(0, 3), 20))
    divisors = draw.values((SAMPLES, *draw.broadcastable(a.shape)))
    return case(name, [a, variable(np.where(divisors == 0, 3, divisors).astype(a.dtype), a.quant)], _like(a))


@_makes("ATAN2 STABLEHLO_ADD STABLEHLO_AND STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY")
@_makes("ADD_N STABLEHLO_SHIFT_LEFT")
def _of_one_shape(name, draw):
    limits = {"low": 0, "high": 6} if name == "STABLEHLO_SHIFT_LEFT" else {}
    x = draw.input(draw.shape())
    others = [draw.either(x.shape, x.quant, **limits) for _ in range(draw.int(1, 4) if name == "ADD_N" else 1)]
    return case(name, [x, *others], _like(x))


@_makes("BITCAST")
def _bitcast(name, draw):
    """Floats are not made of integers, since that could give a NaN or a subnormal number."""
    target = np.dtype(draw.choice(np.int8, np.uint8, np.int16, np.int32, np.uint32))
    parts = [target.itemsize // draw.dtype.itemsize] * (target.itemsize > draw.dtype.itemsize)
    return case(name, [variable(draw.values((SAMPLES, *draw.shape(1, 3), *parts)))], result(target))


@_makes("FAKE_QUANT")
def _fake_quant(name, draw):
    low, high = draw.choice(-1, -1, 0, 0.1) * draw.real(0.5, 5), draw.real(0.6, 5)
    return case(name, [draw.input((1, 200))], draw.output(), min=low, max=high, num_bits=draw.int(2, 16))


@_makes("BUCKETIZE")
def _bucketize(name, draw):
    boundaries = sorted(each / 2 for each in draw.ints(-12, 12, draw.int(1, 12)))
    return case(name, [draw.input(draw.shape())], result(np.int32), boundaries=np.float32(boundaries))


@_makes("REDUCE_ALL REDUCE_ANY")
def _reduction(name, draw):
    shape = draw.shape(1, 4)
    x = variable(((draw.rng.random((SAMPLES, *shape)) < 0.2) != (name == "REDUCE_ALL")).astype(draw.dtype))
    axes = [draw.axis(len(shape)) for _ in range(draw.int(0, 2))]
    return case(name, [x, constant(axes)], _like(x), keep_dims=draw.flag())


@_makes("CUMSUM")
def _cumsum(name, draw):
    x = draw.input(draw.shape())
    return case(name, [x, constant(draw.axis(len(x.shape)))], _like(x), exclusive=draw.flag(), reverse=draw.flag())


@_makes("TOPK_V2")
def _top_k(name, draw):
    x = draw.input((*draw.shape(0, 2), draw.int(1, 50)))
    k = constant(draw.int(1, x.shape[-1]), draw.choice(np.int32, np.int16))
    return case(name, [x, k], [_like(x), result(draw.choice(np.int32, np.int32, np.int16))])


@_makes("REVERSE_SEQUENCE")
def _reverse_sequence(name, draw):
    x = draw.input(draw.shape(2, 4))
    along, across = draw.rng.permutation(len(x.shape))[:2].tolist()
    lengths = _positions(draw, (x.shape[across],), x.shape[along] + 1, (np.int32, np.int64))
    return case(name, [x, lengths], _like(x), seq_dim=along, batch_dim=across)


@_makes("RANK")
def _rank(name, draw):
    return case(name, [draw.input(draw.shape(0, 5))], result(np.int32))


@_makes("RANGE")
def _range(name, draw):
    start, limit = draw.values(2)
    step = draw.real(0.1, 3) if draw.dtype.kind == "f" else draw.int(1, 3)
    bounds = (start, limit, step) if start < limit else (start + 1, limit, -step)
    return case(name, [constant(each, draw.dtype) for each in bounds], result(draw.dtype))


@_makes("BROADCAST_ARGS")
def _broadcast_args(name, draw):
    shape = draw.shape()
    shapes = [shape, draw.broadcastable(shape) or (1,)][:: draw.choice(1, -1)]
    return case(name, [constant(each, draw.dtype) for each in shapes], result(draw.dtype))


@_makes("FILL")
def _fill(name, draw):
    value = draw.either(())
    return case(name, [constant(draw.shape(), draw.choice(np.int32, np.int64)), value], _like(value))


@_makes("ONE_HOT")
def _one_hot(name, draw):
    depth, on = draw.int(1, 6), draw.either(())
    indices = _positions(draw, draw.shape(0, 3), depth + 1, (np.int32, np.int64), low=-1)
    inputs = [indices, constant(depth), on, draw.either((), on.quant)]
    return case(name, inputs, _like(on), axis=draw.int(-1, len(indices.shape)))


@_makes("MATRIX_DIAG")
def _matrix_diag(name, draw):
    x = draw.input(draw.shape(1, 3))
    return case(name, [x], _like(x))


@_makes("MATRIX_SET_DIAG")
def _matrix_set_diag(name, draw):
    x = draw.input(draw.shape(2, 4))
    return case(name, [x, draw.either((*x.shape[:-2], min(x.shape[-2:])), x.quant)], _like(x))


@_makes("DILATE")
def _dilate(name, draw):
    x = draw.input(draw.shape())
    return case(name, [x, constant(draw.ints(1, 3, len(x.shape))), draw.constant((), x.quant)], _like(x))


@_makes("EMBEDDING_LOOKUP")
def _embedding_lookup(name, draw):
    shape = (draw.int(2, 9), *draw.shape(1, 2))
    rows = _positions(draw, (draw.int(1, 5),), shape[0])
    if draw.dtype.itemsize > 1 or draw.dtype == np.bool_ or draw.int(0, 2) == 0:
        table = draw.either(shape)
        return case(name, [rows, table], _like(table))
    quant = draw.choice((draw.real(0.01, 0.1), 0), ([draw.real(0.01, 0.1) for _ in range(shape[0])], 0, 0))
    return case(name, [rows, draw.constant(shape, quant)], result(np.float32))


@_makes("HASHTABLE_LOOKUP")
def _hashtable_lookup(name, draw):
    keys = np.sort(draw.rng.permutation(12)[: draw.int(1, 8)])
    values = draw.either((len(keys), *draw.shape(0, 2)))
    return case(name, [_positions(draw, (6,), 12), constant(keys), values], [_like(values), result(np.uint8)])


@_makes("DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(name, draw):
    x = draw.input(draw.shape())
    update = draw.either(tuple(draw.int(1, size) for size in x.shape), x.quant)
    return case(name, [x, update, _positions(draw, (len(x.shape),), 5, (np.int32, np.int64), low=-1)], _like(x))


@_makes("SCATTER_ND")
def _scatter_nd(name, draw):
    shape = draw.shape()
    indexed, leading = draw.int(1, len(shape)), draw.shape(1, 2)
    indices, updates = _positions(draw, (*leading, indexed), shape[:indexed]), draw.input((*leading, *shape[indexed:]))
    return case(name, [indices, updates, constant(shape)], _like(updates))


@_makes("SPARSE_TO_DENSE")
def _sparse_to_dense(name, draw):
    shape, count = draw.shape(), draw.int(1, 9)
    layout = draw.choice((), (count,), (count, 1)) if len(shape) == 1 else (count, len(shape))
    indices = _positions(draw, layout, shape if len(shape) > 1 else shape[0], (np.int32, np.int64))
    values = draw.input(draw.choice((), layout[:1]))
    return case(name, [indices, constant(shape, indices.dtype), values, draw.either((), values.quant)], _like(values))


@_makes("SEGMENT_SUM")
def _segment_sum(name, draw):
    x = draw.input(draw.shape())
    return case(name, [x, constant(np.cumsum([0, *draw.ints(0, 1, x.shape[0] - 1)]))], _like(x))


@_makes("UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM")
def _unsorted_segments(name, draw):
    x, count = draw.input(draw.shape(1, 3), low=-3, high=3), draw.int(1, 6)
    ids = _positions(draw, x.shape[: draw.int(1, min(2, len(x.shape)))], count, low=-1)
    return case(name, [x, ids, constant(draw.choice(count, [count]))], _like(x))


@_makes("RFFT2D")
def _rfft2d(name, draw):
    x = draw.input((*draw.shape(0, 2), draw.int(1, 9), draw.int(1, 40)))
    return case(name, [x, constant([2 ** draw.int(0, 3), 2 ** draw.int(1, 6)])], result(np.complex64))


@_makes("COMPLEX_ABS IMAG REAL")
def _part(name, draw):
    return case(name, [draw.input(draw.shape())], result(np.float32))


@_makes("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def _non_max_suppression(name, draw):
    """Corners come in either order. Many scores are equal, as in a quantized detector."""
    count, is_soft = draw.int(1, 30), name.endswith("5")
    boxes = variable(draw.rng.random((SAMPLES, count, 4)).astype(draw.dtype))
    scores = variable((draw.rng.integers(0, 8, (SAMPLES, count)) / 8).astype(draw.dtype))
    limits = [draw.real(0.1, 0.9), draw.real(0.01, 0.5), *[draw.choice(0, draw.real(0.1, 1))] * is_soft]
    inputs = [boxes, scores, constant(draw.int(1, 12)), *(constant(each, np.float32) for each in limits)]
    return case(name, inputs, [result(np.int32), *[result(np.float32)] * is_soft, result(np.int32)])


@_makes("CONV_3D_TRANSPOSE")
def _conv3d_transpose(name, draw):
    kernel, strides, dilations, is_valid = draw.ints(1, 3, 3), draw.ints(1, 3, 3), draw.ints(1, 2, 3), draw.int(0, 1)
    reach = [(taps - 1) * dilation * is_valid for taps, dilation in zip(kernel, dilations, strict=True)]
    size = [each + draw.int(1, 5) for each in reach]
    given = [math.ceil((length - lost) / step) for length, lost, step in zip(size, reach, strides, strict=True)]
    batch, inputs, outputs = draw.ints(1, 3, 3)
    operands = [draw.constant((*kernel, outputs, inputs)), draw.input((batch, *given, inputs))]
    options = {"padding": is_valid, **draw.activation()}
    for letter, step, dilation in zip("dhw", strides, dilations, strict=True):
        options |= {f"stride_{letter}": step, f"dilation_{letter}_factor": dilation}
    bias = [draw.constant((outputs,))] * draw.int(0, 1)
    return case(name, [constant([batch, *size, outputs]), *operands, *bias], draw.output(), **options)


@_makes("Convolution2DTransposeBias")
def _transpose_with_bias(name, draw):
    (height, width, inputs, outputs), strides, padding = draw.ints(1, 5, 4), draw.ints(1, 3, 2), draw.int(1, 2)
    kernel = [draw.int(step, 4) for step in strides]
    ends = strides if padding == 1 else kernel
    size = [(length - 1) * step + end for length, step, end in zip((height, width), strides, ends, strict=True)]
    operands = (
        draw.input((1, height, width, inputs)),
        draw.constant((outputs, *kernel, inputs)),
        draw.constant((outputs,)),
    )
    options = struct.pack("<3i", padding, *strides[::-1])
    return Case(name, list(operands), [result(draw.dtype, shape=(1, *size, outputs))], options)


@_makes("MaxPoolingWithArgmax2D MaxUnpooling2D")
def _pool_with_places(name, draw):
    x = variable(np.round(draw.values((SAMPLES, draw.int(1, 2), *draw.ints(3, 7, 2), 2))))  # With many ties.
    across, down = draw.ints(1, 3, 2)
    options = struct.pack(
        "<6i16x", draw.int(1, 2), draw.int(1, across), draw.int(1, down), across, down, draw.int(0, 3)
    )
    if name == "MaxPoolingWithArgmax2D":
        return Case(name, [x], [_like(x), _like(x)], options)
    places = variable(np.float32(draw.rng.integers(0, across * down, x.samples.shape) + 0.1))
    return Case(name, [x, places], [_like(x)], options)
