"""Sound operators at the edges of what the format allows: odd ranks, far scales, special values, odd operands."""

import zlib
from dataclasses import replace

import numpy as np

from acl_jax.graph.kinds import OPS
from acl_jax.tflite.operators import OPERATORS
from acl_jax.tflite.records import DTYPES
from tests.support.operator_cases import MAKERS
from tests.support.operator_draws import Draw
from tests.support.operator_files import SAMPLES, constant, variable

WEIGHTED = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 0, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 2}  # Where x is.
_NEED_AXES = {*WEIGHTED, "BATCH_TO_SPACE_ND", "GATHER", "GATHER_ND", "L2_NORMALIZATION", "LOG_SOFTMAX", "SPLIT"}
_NEED_AXES |= {"SPLIT_V", "TFLite_Detection_PostProcess"}
_SEVERAL_OPERANDS = {"CONCATENATION", "PACK", "POW"}
_SEVERAL_OPERANDS |= {name.upper() for name, op in OPS.items() if op.elementwise and len(op.operands) == 2}
_SPECIAL_FLOATS = (0.0, -0.0, np.inf, -np.inf, np.nan, 100.0, -100.0, 1 / 64, 0.5, -1.5)
_EIGHT_BITS = (np.int8, np.uint8)


class ExtremeDraw(Draw):
    def shape(self, least_rank=1, most_rank=4):
        most_rank += self.choice(0, 0, 2) if most_rank > least_rank else 0
        return tuple(self.ints(1, 4, self.int(least_rank, most_rank)))

    def quant(self, low=0.01, high=0.1, zero=None):
        if low < high:
            low, high = self.choice((low, high), (low, high), (low / 30, high * 30), (1e-7, 1e3))
        return super().quant(low, high, self.choice(None, None, 0, 128, 255) if zero is None else zero)

    def values(self, shape, low=None, high=None):
        """Floats are 64ths, so that their sums are exact and no cancellation passes for a fault."""
        values = super().values(shape, low, high)
        return np.ceil(values * 64) / 64 if self.dtype.kind == "f" else values

    def activation(self):
        return {"fused_activation_function": self.choice(0, 0, 0, 1, 2, 3, 4, 5)}


def extreme_case(name, seed):
    """A case of any of the operator's types, with up to two of `_CHANGES`."""
    entropy = [zlib.crc32(name.encode()), seed]
    draw = ExtremeDraw(entropy, DTYPES[Draw([*entropy, 0, 1], bool).choice(*OPERATORS[name].types)])
    each = MAKERS[name](name, draw)
    for _ in range(draw.int(0, 2)):
        has_window = name.startswith("RESIZE") or ("stride_h" in _options(each) and name != "TRANSPOSE_CONV")
        own = [_odd_weights] * (name in WEIGHTED) + [_odd_window] * has_window
        own += [_odd_index] * (name == "STRIDED_SLICE")
        each = draw.choice(*_CHANGES, *own * 6)(each, draw)
    return each


def _options(each):
    return {} if isinstance(each.options, bytes) else each.options


def held(operand):
    """The values of the first sample, or of a constant."""
    return operand.value if operand.samples is None else operand.samples[0]


def _holding(operand, values):
    values = np.asarray(values, operand.dtype)
    if operand.samples is None:
        return constant(values, operand.dtype, operand.quant)
    return variable(np.stack([values] * SAMPLES), operand.quant)


def _with_data(each, draw, change):
    """Changes the operands that hold data, and not sizes, axes or indices."""
    positions = {"SPLIT": [1], "SELECT": [1, 2], "SELECT_V2": [1, 2], "TRANSPOSE_CONV": [2]}.get(each.code, [0])
    if each.code in _SEVERAL_OPERANDS:
        positions = range(len(each.inputs))
    return replace(each, inputs=[change(x) if i in positions else x for i, x in enumerate(each.inputs)])


def _special_values(each, draw):
    def change(x):
        if x.dtype.kind in "bc":
            return x
        limits = None if x.dtype.kind == "f" else np.iinfo(x.dtype)
        specials = _SPECIAL_FLOATS if limits is None else (limits.min, limits.min + 1, limits.max, 0, 1)
        chosen = np.array([draw.choice(*specials) for _ in range(draw.int(1, 2))], x.dtype)
        where = draw.rng.random(x.shape) < draw.choice(0.1, 0.5, 1)
        return _holding(x, np.where(where, draw.rng.choice(chosen, x.shape), held(x)))

    return _with_data(each, draw, change)


def _scalars(each, draw):
    """Rank 0. Sizes and axes lose their entries, where there is one for each axis."""
    if each.code in _NEED_AXES:
        return each
    each = _with_data(each, draw, lambda x: _holding(replace(x, quant=_one_scale(x)), np.resize(held(x), ())))
    if each.code in ("MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"):
        return replace(each, inputs=[each.inputs[0], constant(draw.choice([], [0], [-1], 0))])
    if each.code in ("PAD", "PADV2", "MIRROR_PAD"):
        return replace(each, inputs=[each.inputs[0], constant(np.zeros((0, 2))), *each.inputs[2:]])
    if each.code in ("BROADCAST_TO", "RESHAPE", "REVERSE_V2", "SLICE", "STRIDED_SLICE", "TILE", "TRANSPOSE"):
        return replace(each, inputs=[each.inputs[0], *(constant([]) for _ in each.inputs[1:])], options={})
    return each


def _one_scale(x):
    return x.quant and (float(np.ravel(x.quant[0])[0]), int(np.ravel(x.quant[1])[0]))


def _empty(each, draw):
    return _with_data(each, draw, lambda x: _holding(replace(x, quant=_one_scale(x)), held(x)[:0]) if x.shape else x)


def _relabelled(each, draw):
    """One 8-bit operand gets another scale and zero point, a scale for each channel, a scale of 0, or none."""
    inputs, outputs = list(each.inputs), list(each.outputs)
    side = draw.choice(inputs, outputs, outputs)
    position = draw.int(0, len(side) - 1)
    x = side[position]
    if x is None or x.dtype not in _EIGHT_BITS:
        return each
    scale, zero_point = ExtremeDraw(draw.int(0, 10**6), x.dtype).quant()
    shape = x.shape if side is inputs else each.inputs[0].shape  # An output's own is not known here.
    channels = [((scale * draw.rng.uniform(1, 2, size)).tolist(), zero_point, axis) for axis, size in enumerate(shape)]
    fits = (side is inputs or each.code == "QUANTIZE") and all(shape)
    quant = draw.choice(*[(scale, zero_point)] * 4, (0.0, zero_point), None, *channels[-2:] * fits)
    side[position] = replace(x, quant=quant, shape=shape if side is outputs and fits else x.shape)
    return replace(each, inputs=inputs, outputs=outputs)


def _unquantized(each, draw):
    inputs, outputs = ([x and replace(x, quant=None) for x in side] for side in (each.inputs, each.outputs))
    return replace(each, inputs=inputs, outputs=outputs)


def _other_output_type(each, draw):
    y, may_differ = each.outputs[0], each.code in ("FULLY_CONNECTED", "QUANTIZE", "SOFTMAX")
    return replace(each, outputs=[_in_other_type(y)]) if may_differ and y.dtype in _EIGHT_BITS and y.quant else each


def _in_other_type(x):
    """The same real values in the other 8-bit type."""
    dtype, shift = (np.int8, -128) if x.dtype == np.uint8 else (np.uint8, 128)
    other = replace(x, dtype=np.dtype(dtype), quant=(x.quant[0], np.add(x.quant[1], shift), *x.quant[2:]))
    return other if x.value is None and x.samples is None else _holding(other, held(x).astype(int) + shift)


def _int64_settings(each, draw):
    """Sizes, axes and indices."""

    def change(x):
        is_setting = x and x.value is not None and x.dtype == np.int32 and not x.quant
        return constant(x.value, np.int64) if is_setting else x

    takes_them = each.code in ("BROADCAST_TO", "EXPAND_DIMS", "SLICE", "TILE")
    return replace(each, inputs=[each.inputs[0], *map(change, each.inputs[1:])]) if takes_them else each


def _odd_index(each, draw):
    """Bounds beyond the axes, in either order, under any masks."""
    x = each.inputs[0]
    rank = len(x.shape)
    masks = {f"{name}_mask": draw.int(0, 2**rank - 1) for name in ("begin", "end")}
    steps = [draw.choice(-7, -2, -1, 1, 3) for _ in x.shape]
    bounds = draw.ints(-6, 6, rank), draw.ints(-6, 6, rank), steps
    return replace(each, inputs=[x, *map(constant, bounds)], options=masks)


def _odd_weights(each, draw):
    """Weights with a zero point, dead filters, another type or no constant value; a vast bias, or none."""
    inputs, kind = list(each.inputs), draw.int(0, 8)
    w, bias = inputs[1], inputs[-1]
    if kind == 0:
        inputs[1] = variable(np.stack([held(w)] * SAMPLES), w.quant)
    elif kind == 6 and len(inputs) == 3 + (each.code == "TRANSPOSE_CONV"):
        inputs[-1:] = draw.choice([], [None])
    elif not w.quant:
        return each
    elif kind in (1, 2):
        inputs[1] = replace(w, quant=(w.quant[0], draw.int(1, 127), *w.quant[2:]))
    elif kind == 3:
        alive = draw.rng.random(np.shape(w.quant[0])) < 0.5
        inputs[1] = replace(w, quant=((alive * w.quant[0]).tolist(), *w.quant[1:]))
        if bias and bias.quant and bias.dtype == np.int32:
            inputs[-1] = replace(bias, quant=(alive * bias.quant[0], 0))
    elif kind == 7:
        inputs[1] = _in_other_type(w)
    elif kind == 8:
        axis = 3 if each.code == "DEPTHWISE_CONV_2D" else 0
        inputs[1] = replace(w, quant=([_one_scale(w)[0]] * w.shape[axis], _one_scale(w)[1], axis))
    elif kind == 4:
        inputs[1] = _holding(w, np.where(draw.rng.random(w.shape) < 0.5, np.iinfo(w.dtype).min, held(w)))
    elif bias and bias.dtype == np.int32:
        inputs[-1] = _holding(bias, draw.rng.integers(-(2**30), 2**30, bias.shape) >> draw.int(0, 10))
    return replace(each, inputs=inputs)


def _odd_window(each, draw):
    """A stride, dilation or pool larger than the image; a resize to many times its size."""
    if each.code.startswith("RESIZE"):
        return replace(each, inputs=[each.inputs[0], constant([draw.int(1, 300), draw.int(1, 30)])])
    sizes = [name for name in each.options if name.startswith(("stride", "dilation", "filter"))]
    return replace(each, options=each.options | {draw.choice(*sizes): draw.int(4, 12)})


_CHANGES = (
    *[_special_values] * 4,
    *[_relabelled] * 2,
    _scalars,
    _empty,
    _unquantized,
    _other_output_type,
    _int64_settings,
)
