"""A random, valid case of every operator. Each maker takes the operator's name and a `Draw` of the type wanted."""

import math
import zlib
from dataclasses import replace

import numpy as np

from acl_jax.tflite.operators import OPERATORS, recurrent
from acl_jax.tflite.records import DTYPES
from tests.support.operator_draws import Draw
from tests.support.operator_files import SAMPLES, case, constant, result, variable
from tests.support.operator_layers import LAYER_MAKERS
from tests.support.operator_moves import MOVE_MAKERS
from tests.support.operator_others import MEDIAPIPE, OTHER_MAKERS

NAMES_AND_TYPES = [
    (name, DTYPES[type_name])
    for name, entry in OPERATORS.items()
    for type_name in entry.types
    if name not in (*MEDIAPIPE, *recurrent.OPERATORS)
]


def make_case(name, dtype, seed):
    return MAKERS[name](name, Draw([zlib.crc32(f"{name} {np.dtype(dtype)}".encode()), seed], dtype))


def _unary(name, draw):
    quant = draw.quant()
    positive = 1e-3 if quant is None else quant[1]
    x = draw.every_value(quant, low=positive if name in ("RSQRT", "SQRT") else None)
    fixed = {"LOGISTIC": draw.quant(1 / 256, 1 / 256, 0), "TANH": draw.quant(1 / 128, 1 / 128, 128)}
    if draw.dtype == np.int16 and draw.is_quantized:  # Some powers of two have kernels of their own.
        fixed = dict.fromkeys(fixed, (2**-15, 0))
        x = replace(x, quant=draw.choice(x.quant, x.quant, (2.0 ** -draw.int(10, 13), 0)))
    options = {
        "GELU": {"approximate": draw.flag()},
        "LEAKY_RELU": {"alpha": draw.choice(1, 1, -1) * draw.real(0.01, 2)},
    }
    return case(name, [x], draw.output(fixed.get(name)), **options.get(name, {}))


def case_at_ties(name, dtype, seed):
    """Scales whose ratio is a simple fraction only as a float32, to show in which precision a kernel forms it."""
    draw = Draw(seed, dtype)
    x, slope = draw.every_value(), float(np.float32(draw.choice(0.2, 0.6, 1.4)))
    step = x.quant[0] / draw.choice(1.5, 2.5)
    slopes = [constant(draw.values(x.shape, 1, 3), dtype, (slope, 0))] if name in ("PRELU", "MUL") else []
    options = {"alpha": slope} if name == "LEAKY_RELU" else {}
    return case(name, [x, *slopes], draw.output((step, draw.quant()[1])), **options)


def _pair(draw, quants=(None, None), **limits):
    """Two operands that broadcast, with enough elements to meet rare roundings."""
    shape = (*draw.shape(0, 3), 40)
    first = draw.input(shape, quants[0], **limits)
    return [first, draw.either(draw.broadcastable(shape), quants[1], **limits)][:: draw.choice(1, -1)]


def _arithmetic(name, draw):
    scales = (0.03, 0.2) if name in ("ADD", "SUB") else (0.1, 0.5)
    options = {} if name == "SQUARED_DIFFERENCE" else draw.activation()
    if name in ("ADD", "SUB") and draw.dtype == np.int16 and draw.is_quantized and draw.flag():
        (a, b), coarse = _pair(draw), (2.0**-10, 0)
        quants = [coarse, (2.0 ** -draw.int(10, 14), 0)][:: draw.choice(1, -1)]
        is_shifted = a.shape == b.shape and draw.int(0, 3) > 0  # That kernel does not broadcast.
        operands = [replace(a, quant=quants[0]), replace(b, quant=quants[1])]
        return case(name, operands, draw.output(coarse), pot_scale_int16=is_shifted, **options)
    return case(name, _pair(draw), draw.output(draw.quant(*scales)), **options)


def _division(name, draw):
    shape = (*draw.shape(0, 3), 40)
    quant = draw.quant(zero=128 if name == "FLOOR_DIV" else None)
    divisors = draw.values((SAMPLES, *draw.broadcastable(shape)))
    divisors = np.where(divisors == (quant[1] if quant else 0), divisors + 3, divisors).astype(draw.dtype)
    if name == "FLOOR_DIV":  # -128 / -1 would overflow.
        return case(name, [draw.input(shape, quant, low=-127), variable(divisors, quant)], draw.output(quant))
    return case(name, [draw.input(shape), variable(divisors, quant)], draw.output(), **draw.activation())


def _extreme(name, draw):
    quant = draw.quant()
    return case(name, _pair(draw, (quant, quant)), draw.output(quant))


def _power(name, draw):
    return case(name, _pair(draw, low=0, high=7), draw.output())


def _prelu(name, draw):
    shape = (*draw.shape(0, 3), 40)
    slopes = Draw(draw.int(0, 10**6), np.int8) if draw.dtype == np.int16 else draw
    x, slope = draw.input(shape), slopes.either(draw.broadcastable(shape), slopes.quant(0.002, 0.02))
    return case(name, [x, slope], draw.output())


def _comparison(name, draw):
    quant = draw.quant(0.001, 0.5)
    quants = quant, draw.choice(quant, quant and (quant[0] * draw.real(0.9, 1.1), quant[1]))
    limits = {"low": 0, "high": 12} if draw.dtype.kind in "iu" else {}
    return case(name, _pair(draw, quants, **limits), result(np.bool_))


def _select(name, draw):
    shape, quant = draw.shape(), draw.quant()
    if name == "SELECT":
        shapes = draw.choice(shape, shape[:1], ()), shape, shape
    else:
        shapes = draw.broadcastable(shape), draw.broadcastable(shape), shape
    condition = variable(draw.rng.random((SAMPLES, *shapes[0])) < 0.5)
    return case(name, [condition, draw.either(shapes[1], quant), draw.input(shapes[2], quant)], draw.output(quant))


def _cast(name, draw):
    target = draw.choice(*DTYPES.values())
    # C leaves it open what a float outside an integer type's range becomes.
    x = draw.input(draw.shape(), low=0 if draw.dtype.kind == "f" and target == np.uint8 else None)
    return case(name, [variable(x.samples)], result(target))


_QUANTIZED_AS = {"int16": (np.int8, np.int16, np.int32), "int32": (np.int8, np.int16)}


def _quantize(name, draw):
    target = Draw(draw.int(0, 10**6), draw.choice(*_QUANTIZED_AS.get(draw.dtype.name, (np.int8, np.uint8, np.int16))))
    if np.int32 in (draw.dtype, target.dtype):
        x = draw.input((1, 999), (draw.real(1e-4, 1e-2), draw.int(-9, 9)), -(2**15), 2**15 - 1)
        return case(name, [x], target.output((draw.real(1e-3, 1), draw.int(-9, 9))))
    if not draw.is_quantized and draw.int(0, 2) == 0:
        x, axis = draw.input((2, 3, 4)), draw.int(0, 2)
        scales, zero_points = zip(*(target.quant() for _ in range(x.shape[axis])), strict=True)
        return case(name, [x], result(target.dtype, (scales, zero_points, axis), x.shape))
    return case(name, [draw.every_value()], target.output())


def _dequantize(name, draw):
    if draw.dtype.itemsize == 1 and draw.flag():
        per_channel = ([draw.real(0.01, 0.1) for _ in range(4)], draw.quant()[1], 1)
        return case(name, [draw.input((1, 4, 2), per_channel)], result(np.float32))
    return case(name, [draw.every_value()], result(np.float32))


def _along_rows(name, draw):
    x = draw.input((*draw.shape(1, 3), draw.int(1, 60)), draw.quant(0.005, 0.3))
    scale, zero = {"SOFTMAX": (1 / 256, 0), "LOG_SOFTMAX": (1 / 16, 255), "L2_NORMALIZATION": (1 / 128, 128)}[name]
    options = {"beta": draw.choice(1.0, draw.real(0.3, 3))} if name == "SOFTMAX" else {}
    if name == "SOFTMAX" and draw.dtype.itemsize == 1 and draw.int(0, 3) == 0:
        return case(name, [x], result(np.int16, (2**-16, -(2**15))), **options)
    quant = (2**-15, 0) if draw.dtype == np.int16 else draw.quant(scale, scale, zero)
    return case(name, [x], draw.output(quant), **options)


def _local_response_norm(name, draw):
    options = {
        "radius": draw.int(0, 6),
        "bias": draw.real(0.5, 2),
        "alpha": draw.real(0.01, 1),
        "beta": draw.real(0.3, 1),
    }
    return case(name, [draw.input(draw.shape(4, 4))], draw.output(), **options)


def _reduction(name, draw):
    shape = draw.shape(2, 4)
    axes = [draw.axis(len(shape)) for _ in range(draw.int(1, 1 if name == "REDUCE_PROD" else 3))]
    x = draw.input(shape)
    quant = x.quant if name in ("REDUCE_MAX", "REDUCE_MIN") or draw.int(0, 2) == 0 else draw.quant(0.02, 0.5)
    if name == "REDUCE_PROD" and draw.is_quantized:
        axes.append(draw.axis(len(shape)))
        count = math.prod(shape[axis] for axis in {axis % len(shape) for axis in axes})
        finer = 256 ** (draw.dtype.itemsize - 1)
        quant = (min((x.quant[0] * 60 * finer) ** count / 50 / finer, 1e30), quant[1])
    return case(name, [x, constant(axes)], draw.output(quant), keep_dims=draw.flag())


def _position(name, draw):
    x = draw.input(draw.shape(), **({"low": 0, "high": 5} if draw.dtype.kind in "iu" else {}))
    dtype, number = draw.choice((np.int32, 2), (np.int64, 4))
    axis = constant([draw.axis(len(x.shape))], draw.choice(np.int32, np.int64))
    return case(name, [x, axis], result(dtype), output_type=number)


def _for(maker, names):
    return dict.fromkeys(names.split(), maker)


MAKERS = {
    **_for(_unary, "ABS CEIL ELU EXP GELU HARD_SWISH LEAKY_RELU LOG LOGICAL_NOT LOGISTIC NEG RELU RELU6"),
    **_for(_unary, "RELU_N1_TO_1 RSQRT SIN SQRT SQUARE TANH"),
    **_for(_arithmetic, "ADD SUB MUL SQUARED_DIFFERENCE"),
    **_for(_division, "DIV FLOOR_DIV"),
    **_for(_extreme, "MAXIMUM MINIMUM"),
    **_for(_comparison, "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"),
    **_for(_select, "SELECT SELECT_V2"),
    **_for(_along_rows, "SOFTMAX LOG_SOFTMAX L2_NORMALIZATION"),
    **_for(_reduction, "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD"),
    **_for(_position, "ARG_MAX ARG_MIN"),
    "CAST": _cast,
    "DEQUANTIZE": _dequantize,
    "LOCAL_RESPONSE_NORMALIZATION": _local_response_norm,
    "POW": _power,
    "PRELU": _prelu,
    "QUANTIZE": _quantize,
    **LAYER_MAKERS,
    **MOVE_MAKERS,
    **OTHER_MAKERS,
}
