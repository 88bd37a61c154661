"""Seeded ways to spoil a model file, for the mutation test and the fuzzer. Each takes a `random.Random`."""

import struct
from dataclasses import replace

import numpy as np

from acl_jax.tflite.operators import OPERATORS
from acl_jax.tflite.operators.control import CONTROL
from acl_jax.tflite.reader import read
from acl_jax.tflite.records import DTYPES, PACKED_TYPES, QuantizationRecord
from acl_jax.tflite.schema import OPTIONS_TABLES, enum_numbers, table_slots
from acl_jax.tflite.writer import write

INTEGERS = (0, 0, 1, 1, 2, 3, 4, 5, 7, -1, -1, -2, -5, 127, 128, 256, 1000, 2**15, 2**16, 2**24, 2**31 - 1, -(2**31))
REALS = (0.0, -0.0, 0.5, 1.0, -1.0, 300.0, 1e-45, 1e-38, 1e-20, 1e-9, 1e9, 1e20, 3e38, np.inf, -np.inf, np.nan)
_BYTES = ("uint8", "uint32", "bool")
_CODES = [code for code in (*OPERATORS, *CONTROL) if code in enum_numbers("BuiltinOperator")]


def spoil_bytes(data, rng):
    """As a bad disk or download would. This mostly reaches the reader."""
    spoiled = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        word = 4 * rng.randrange(len(data) // 4)
        if rng.random() < 0.5:
            spoiled[word + rng.randrange(4)] ^= 1 << rng.randrange(8)
        else:
            struct.pack_into("<i", spoiled, word, rng.choice(INTEGERS))
    return bytes(spoiled[: rng.randrange(len(data))] if rng.random() < 0.1 else spoiled)


def spoil_fields(data, rng):
    """As a bad converter would: a sound flatbuffer with wrong contents. This reaches the importer and the optimiser."""
    record = read(data)
    for _ in range(rng.choice((1, 1, 2, 3))):
        number, spoil = rng.randrange(len(record.subgraphs)), rng.choice(_WAYS)
        spoiled = spoil(replace(record.subgraphs[number], buffers=record.buffers), rng)
        first, *others = _with(record.subgraphs, number, spoiled)
        record = replace(first, buffers=spoiled.buffers, other_subgraphs=tuple(others))
    return write(record)


def _tensor(record, rng):
    if not record.tensors:
        return record
    index = rng.randrange(len(record.tensors))
    tensor, count = record.tensors[index], rng.choice((1, 1, 1, 2, 4))
    quantization = QuantizationRecord(
        scale=np.array([rng.choice(REALS) for _ in range(count)]),
        zero_point=np.array([rng.choice(INTEGERS)] * rng.choice((0, 1, count, count))),
        quantized_dimension=rng.choice(INTEGERS),
    )
    changed = rng.choice(
        [
            replace(tensor, shape=_edited(tensor.shape, INTEGERS, rng)),
            replace(tensor, shape=tuple(rng.sample(tensor.shape, len(tensor.shape)))),
            replace(tensor, type=rng.choice([*DTYPES, *PACKED_TYPES, "RESOURCE"])),
            replace(tensor, is_variable=not tensor.is_variable),
            replace(tensor, shape_signature=tuple(rng.choice((-1, size)) for size in tensor.shape)),
            *[replace(tensor, sparsity=_sparsity(tensor.sparsity, rng))] * (8 if tensor.sparsity else 0),
            replace(tensor, buffer=rng.randrange(len(record.buffers) + 1)),
            replace(tensor, quantization=quantization),
            replace(tensor, quantization=None),
        ]
    )
    return replace(record, tensors=_with(record.tensors, index, changed))


def _sparsity(sparsity, rng):
    if sparsity is None or not sparsity.levels:
        return None
    level = sparsity.levels[index := rng.randrange(len(sparsity.levels))]
    if level.segments is None:
        level = replace(level, size=rng.choice(INTEGERS))
    else:
        field = rng.choice(("segments", "indices"))
        level = replace(level, **{field: np.int32(_edited(getattr(level, field).tolist(), INTEGERS, rng))})
    return rng.choice(
        [
            replace(sparsity, levels=_with(sparsity.levels, index, level)),
            replace(sparsity, order=_edited(sparsity.order, range(-1, 6), rng)),
            replace(sparsity, block_axes=_edited(sparsity.block_axes, range(-1, 6), rng)),
        ]
    )


def _operator(record, rng):
    if not record.operators:
        return record
    index = rng.randrange(len(record.operators))
    operator, tensors, code = record.operators[index], range(-1, len(record.tensors)), rng.choice(_CODES)
    table = OPTIONS_TABLES.get(code, "NONE")
    changed = rng.choice(
        [
            replace(operator, inputs=_edited(operator.inputs, tensors, rng)),
            replace(operator, outputs=_edited(operator.outputs, tensors, rng)),
            replace(operator, code=code, options_type=table, options=_option(table, rng)),
            *[replace(operator, options={**operator.options, **_option(operator.options_type, rng)})] * 2,
        ]
    )
    return replace(record, operators=_with(record.operators, index, changed))


def _option(table, rng):
    if table == "NONE" or not table_slots(table):
        return {}
    name, slot = rng.choice(list(table_slots(table).items()))
    values = {
        "float32": REALS,
        "int32": INTEGERS,
        "int8": range(-1, 10),
        "offset": [tuple(rng.choices((0, 1) if slot.holds in _BYTES else INTEGERS, k=rng.randrange(4)))],
    }
    if slot.holds == "text":
        return {name: rng.choice(("", "ring", "total"))}
    return {name: rng.choice(values.get(slot.type, (0, 1)))}


def _constant(record, rng):
    """Sizes and axes are constants too. An input may also become one, which gives the optimiser work."""
    if not record.tensors:
        return record
    index = rng.randrange(len(record.tensors))
    tensor = record.tensors[index]
    if tensor.type not in DTYPES or not all(0 < size < 20 for size in tensor.shape) or len(tensor.shape) > 4:
        return record
    values = np.ones(tensor.shape, DTYPES[tensor.type]).ravel()
    if tensor.buffer < len(record.buffers) and len(record.buffers[tensor.buffer]) == values.nbytes:
        values = np.frombuffer(record.buffers[tensor.buffer], values.dtype).copy()
    with np.errstate(all="ignore"):
        value = np.array(rng.choice(REALS if values.dtype.kind == "f" else INTEGERS)).astype(values.dtype)
    values[rng.randrange(values.size)] = value
    return replace(
        record,
        tensors=_with(record.tensors, index, replace(tensor, buffer=len(record.buffers))),
        buffers=(*record.buffers, values.tobytes()),
        inputs=tuple(each for each in record.inputs if each != index),
    )


def _ends(record, rng):
    end = rng.choice(("inputs", "outputs"))
    return replace(record, **{end: _edited(getattr(record, end), range(len(record.tensors)), rng)})


_WAYS = (_tensor, _tensor, _operator, _operator, _constant, _ends)


def _edited(values, choices, rng):
    """With one item replaced, added or removed."""
    position, (removed, added) = rng.randint(0, len(values)), rng.choice([(1, 1), (1, 1), (0, 1), (1, 0)])
    return (*values[:position], *[rng.choice(choices)] * added, *values[position + removed :])


def _with(values, index, value):
    return (*values[:index], value, *values[index + 1 :])
