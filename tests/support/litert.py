"""LiteRT's interpreter and TFLite Micro's as oracles."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType


class LiteRT:
    """A model in the reference kernels, or with `xnnpack` in the default delegate."""

    def __init__(self, model, *, xnnpack=False):
        self.interpreter = Interpreter(
            model_content=model if isinstance(model, bytes) else Path(model).read_bytes(),
            experimental_op_resolver_type=OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=not xnnpack,
        )
        self.interpreter.allocate_tensors()

    def __call__(self, *inputs):
        """The outputs, as a list. Every tensor can then be read with `tensor`."""
        for details, value in zip(self.interpreter.get_input_details(), inputs, strict=True):
            self.interpreter.set_tensor(details["index"], np.asarray(value))
        self.interpreter.invoke()
        return [self.tensor(details["index"]) for details in self.interpreter.get_output_details()]

    def each_sample(self, *batches):
        """The outputs for each sample alone, joined along axis 0."""
        results = [self(*(batch[i : i + 1] for batch in batches)) for i in range(len(batches[0]))]
        return [np.concatenate([np.atleast_1d(part) for part in parts]) for parts in zip(*results, strict=True)]

    def tensor(self, index):
        return self.interpreter.get_tensor(index)


def assert_matches(ours, theirs, what=""):
    """Integers bit for bit. Floats to 1e-4 of the tensor's range: sums in another order, through many layers."""
    ours = np.asarray(ours)
    assert ours.shape == theirs.shape, what
    assert ours.dtype == theirs.dtype or (ours.dtype, theirs.dtype) == (np.int32, np.int64), what
    if theirs.dtype.kind in "fc":
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max(initial=0), err_msg=what)
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=what)


class Micro:
    """TFLite Micro's interpreter, with every tensor kept. It skips the test where there is none."""

    def __init__(self, model):
        runtime = pytest.importorskip("tflite_micro", reason="tflite-micro has no wheel for this Python").runtime
        keep = runtime.InterpreterConfig.kPreserveAllTensors
        self.interpreter = runtime.Interpreter.from_bytes(model, arena_size=2**26, intrepreter_config=keep)

    def __call__(self, *inputs):
        """The first output."""
        for position, value in enumerate(inputs):
            self.interpreter.set_input(np.ascontiguousarray(value), position)
        self.interpreter.invoke()
        return np.array(self.interpreter.get_output(0))

    def tensor(self, index):
        return self.interpreter.GetTensor(index, 0)["tensor_data"].copy()
