"""Operators with one thing changed at random, which most often makes them unsound."""

from dataclasses import replace

import numpy as np

from acl_jax.tflite.records import DTYPES
from acl_jax.tflite.schema import OPTIONS_TABLES, table_slots
from tests.support.operator_files import Operand, constant, result

INTEGERS = (0, 1, -1, 2, -2, 5, 100, 2**31 - 1, -(2**31))
FLOATS = (0.0, -1.0, 1e-44, 3e38, np.inf, np.nan)


def damaged(each, draw):
    """The case with one operand, option or count changed."""
    inputs, outputs, options = list(each.inputs), list(each.outputs), each.options
    side, kind = draw.choice(inputs, inputs, inputs, outputs), draw.int(0, 9)
    position = draw.int(0, len(side) - 1)
    if kind < 3 and isinstance(options, bytes):
        at = draw.int(0, len(options) - 1)
        options = options[:at] + bytes([draw.int(0, 255)]) + options[at + 1 :]
    elif kind < 3 and each.code in OPTIONS_TABLES:
        name, slot = draw.choice(*table_slots(OPTIONS_TABLES[each.code]).items())
        value = draw.choice(*(FLOATS if slot.type == "float32" else INTEGERS))
        options = {**options, name: (value, draw.int(-2, 2)) if slot.type == "offset" else value}
    elif kind == 3:
        side[position : position + 1] = draw.choice([], [None] if side is inputs else [], [result(np.float32)] * 2)
    elif side[position]:
        side[position] = damaged_operand(side[position], draw)
    return replace(each, inputs=inputs, outputs=outputs, options=options)


def damaged_operand(operand, draw):
    dtype, shape, quant, kind = operand.dtype, list(operand.shape), operand.quant, draw.int(0, 4)
    if kind == 0:
        dtype = draw.choice(*DTYPES.values())
    elif kind == 1:
        several = [([0.1] * size, 0, axis) for axis, size in enumerate(shape)]
        quant = draw.choice(None, (1e-44, 0), (3e38, 0), (1.0, 127), *several)
    elif kind == 2 and operand.value is not None and operand.dtype.kind == "i" and operand.value.size:
        value = operand.value.copy()
        value.flat[draw.int(0, value.size - 1)] = np.array(draw.choice(*INTEGERS)).astype(dtype)
        return constant(value, dtype, quant)
    else:
        at = draw.int(0, len(shape))
        shape[at : at + draw.choice(0, 1, 1, 9)] = draw.choice([], [0], [1], [7])
    arrays = {
        name: np.resize(array.real, (*array.shape[: name == "samples"], *shape)).astype(dtype)
        for name in ("value", "samples")
        if (array := getattr(operand, name)) is not None
    }
    return Operand(dtype, tuple(shape), quant, **arrays)
