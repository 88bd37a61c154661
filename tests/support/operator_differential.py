"""Cases run both here and in an interpreter. Whatever it runs must give its values, or `UnsupportedError`."""

from collections import Counter
from dataclasses import replace

import jax
import numpy as np

import acl_jax as acl
from acl_jax.tflite.importer import to_graph
from acl_jax.tflite.reader import read
from acl_jax.tflite.writer import write
from tests.support.operator_files import File
from tests.support.operator_limits import known_limit
from tests.support.operator_oracle import Refusal

# The kernels that each rounding is named for.
RESOLVERS = {"tflite": "BUILTIN_REF", "tflite_2_14": "BUILTIN_REF", "tflite_micro": "MICRO", "xnnpack": "AUTO"}
_CASES_IN_A_PROGRAM = 24


class Differential:
    """`tally` counts what became of the cases."""

    def __init__(self, oracle, rounding="tflite"):
        self._oracle, self._rounding, self.tally = oracle, rounding, Counter()

    def faults(self, cases):
        """A line for each case that disagrees."""
        faults, runnable = [], []
        for each in cases:
            outcome, theirs = self._attempt(each)
            self.tally[outcome] += 1
            if outcome == "compared":
                runnable.append((each, theirs))
            elif outcome == "refused as damaged":
                faults.append(f"{theirs}: {each}")
        for start in range(0, len(runnable), _CASES_IN_A_PROGRAM):
            faults += self._compare(runnable[start : start + _CASES_IN_A_PROGRAM])
        return faults

    def _attempt(self, each):
        file = File([each])
        try:
            record, error = with_shapes(read(file.bytes)), None
        except acl.UnsupportedError:
            return "unsupported", None
        except acl.ModelError as refusal:
            record, error = file.record, refusal
        if error and self._rounding == "tflite_micro":
            return "not checked by TFLite Micro, which runs damaged files", None
        if known_limit(each, self._rounding) or "bytes; the limit is" in str(error):
            return "a documented limit", None
        try:
            theirs = self._oracle(write(record), file.inputs())
        except Refusal:
            return "refused by the interpreter", None
        if error and not any(y.shape for y in each.outputs) and any(y.shape for y in theirs):
            # A converter would have written the result's shape, which may be empty or have too many axes.
            outputs = [replace(y, shape=value.shape) for y, value in zip(each.outputs, theirs, strict=True)]
            return self._attempt(replace(each, outputs=outputs))
        return ("refused as damaged", error) if error else ("compared", theirs)

    def _compare(self, pairs):
        file = File(each for each, _ in pairs)
        try:
            with jax.enable_x64(True):
                ours = file.run(rounding=self._rounding)
        except Exception as error:
            if len(pairs) == 1:
                return [f"{error!r}: {file.cases[0]}"]
            return [fault for pair in pairs for fault in self._compare([pair])]
        return file.differences(ours, [_flushed(output) for _, outputs in pairs for output in outputs])


def _flushed(values):
    """JAX on a CPU has no float32 below the normal ones."""
    return np.where(np.abs(values) < np.finfo(np.float32).tiny, 0, values) if values.dtype == np.float32 else values


def with_shapes(record):
    """XNNPACK takes the outputs' shapes from the file."""
    infos = to_graph(record).tensors
    return replace(record, tensors=tuple(replace(x, shape=infos[i].shape) for i, x in enumerate(record.tensors)))
