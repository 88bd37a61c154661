"""Small `.tflite` files made operator by operator, and run beside an interpreter."""

from dataclasses import dataclass, field, replace

import jax
import numpy as np

import acl_jax as acl
from acl_jax.tflite.records import ModelRecord, OperatorRecord, QuantizationRecord, TensorRecord
from acl_jax.tflite.schema import OPTIONS_TABLES
from acl_jax.tflite.writer import write

SAMPLES = 3


@dataclass(frozen=True, eq=False)
class Operand:
    """A constant `value`, an input with `SAMPLES` values in `samples`, or with neither an operator's output."""

    dtype: np.dtype
    shape: tuple = ()
    quant: tuple | None = None  # (scale, zero point), or (scales, zero point, axis).
    value: np.ndarray | None = None
    samples: np.ndarray | None = None


def constant(value, dtype=np.int32, quant=None):
    value = np.asarray(value, dtype)
    return Operand(value.dtype, value.shape, quant, value=value)


def variable(samples, quant=None):
    return Operand(samples.dtype, samples.shape[1:], quant, samples=samples)


def result(dtype, quant=None, shape=()):
    return Operand(np.dtype(dtype), shape, quant)


@dataclass(frozen=True, eq=False)
class Case:
    """One operator. A code that is not in upper case is a custom operator's, and its options are bytes."""

    code: str
    inputs: list
    outputs: list
    options: dict | bytes = field(default_factory=dict)

    def __str__(self):
        def describe(operand):
            small = operand.value is not None and operand.value.size < 9 and not operand.quant
            quant = [np.ravel(part)[:3].tolist() if np.ndim(part) else part for part in operand.quant or ()]
            return str(operand.value.tolist()) if small else f"{operand.dtype}{list(operand.shape)} {quant or ''}"

        inputs, outputs = (", ".join(map(describe, filter(None, side))) for side in (self.inputs, self.outputs))
        return f"{self.code}({inputs}) -> {outputs} {self.options}"


def case(code, inputs, output, **options):
    return Case(code, inputs, output if isinstance(output, list) else [output], options)


class File:
    """Cases side by side, so that they share one compilation. A case may read an earlier one's outputs.

    Every input has a batch of 1, and is reshaped inside the file if its operand has not.
    """

    def __init__(self, cases):
        self.cases = list(cases)
        self._tensors, self._operators, self._buffers = [], [], [b""]
        self._indices, self._inputs, self._samples, self._outputs = {}, [], [], []
        for each in self.cases:
            self._outputs += self._add(each)

    @property
    def record(self):
        parts = self._tensors, self._operators, self._inputs, self._outputs, self._buffers
        return ModelRecord(*map(tuple, parts))

    @property
    def bytes(self):
        return write(self.record)

    def inputs(self, batch=1):
        return [samples[:batch] for samples in self._samples]

    def load(self, **options):
        return acl.load(self.bytes, **options)

    def run(self, batch=1, **options):
        outputs = self.load(**options)(*self.inputs(batch))
        return [np.asarray(output) for output in (outputs if isinstance(outputs, tuple) else [outputs])]

    def differences(self, ours, theirs):
        """A line for each output that differs, which names its case."""
        owners = [each for each in self.cases for _ in each.outputs]
        faults = ((owner, difference(*pair)) for owner, *pair in zip(owners, ours, theirs, strict=True))
        return [f"{fault}: {owner}" for owner, fault in faults if fault]

    def _add(self, each):
        inputs = tuple(-1 if operand is None else self._index(operand) for operand in each.inputs)
        outputs = tuple(map(self._declare, each.outputs))
        self._indices.update(zip(each.outputs, outputs, strict=True))
        if each.code.isupper():
            table = OPTIONS_TABLES.get(each.code, "NONE")
            version = 2 if each.code == "BROADCAST_TO" else 1  # LiteRT has no version 1 of it.
            self._operators.append(OperatorRecord(each.code, inputs, outputs, table, each.options, version))
        else:
            custom = {"custom_code": each.code, "custom_options": each.options or b""}
            self._operators.append(OperatorRecord("CUSTOM", inputs, outputs, **custom))
        return outputs

    def _index(self, operand):
        if operand in self._indices:
            return self._indices[operand]
        if operand.samples is not None and operand.shape[:1] != (1,):
            flat = variable(operand.samples.reshape(SAMPLES, 1, operand.samples[0].size), operand.quant)
            return self._add(case("RESHAPE", [flat, constant(operand.shape)], operand))[0]
        index = self._indices[operand] = self._declare(operand)
        if operand.samples is not None:
            self._inputs.append(index)
            self._samples.append(operand.samples[:, 0])
        return index

    def _declare(self, operand):
        tensor = TensorRecord(f"t{len(self._tensors)}", operand.shape, operand.dtype.name.upper())
        if operand.quant:
            scales, zero_point, *axis = operand.quant
            scales = np.array(scales, np.float32, ndmin=1)
            quantization = QuantizationRecord(scales, np.full(scales.shape, zero_point, np.int64), *axis)
            tensor = replace(tensor, quantization=quantization)
        if operand.value is not None:
            tensor = replace(tensor, buffer=len(self._buffers))
            self._buffers.append(operand.value.tobytes())
        self._tensors.append(tensor)
        return len(self._tensors) - 1


def difference(ours, theirs):
    """None if they agree. Integers match bit for bit.

    float32 matches to 1e-5 of the range, for sums taken in another order; float16 to two of its steps at that range.
    """
    if ours.shape != theirs.shape:
        return f"shape {ours.shape}, not {theirs.shape}"
    if ours.dtype != theirs.dtype and ours.dtype != jax.dtypes.canonicalize_dtype(theirs.dtype):
        return f"type {ours.dtype}, not {theirs.dtype}"
    if theirs.dtype.kind in "fc":
        share = 2e-3 if theirs.dtype == np.float16 else 1e-5
        tolerance = share * float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
        differs = ~np.isclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=True)
    else:
        differs = ours != theirs
    if differs.any():
        return f"{differs.sum()} of {differs.size} differ, such as {ours[differs][:3]}, not {theirs[differs][:3]}"
    return None
