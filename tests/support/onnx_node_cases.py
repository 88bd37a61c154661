"""The ONNX project's own tests of single nodes. `python -m tests.support.onnx_node_cases` runs every one of them."""

import sys
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

import acl_jax as acl
from acl_jax.onnx.operators import EXPANDED, OPERATORS

# What docs/importing.md says that we refuse, in an operator that we have.
REFUSALS = (
    "tensor type",
    "on uint32",
    "on uint64",
    "in training mode",
    "sequence type",
    "optional type",
    "not a tensor",
    "operator Optional",
    "of opset 8",
)
# It counts what ceil mode adds as padding. onnxruntime and PyTorch do not, so it differs from them too.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        found = [case for case in collect_testcases(None) if case.name != DISPUTED]
    claimed = {*OPERATORS, *EXPANDED}
    return [case for case in found if [node.op_type in claimed for node in case.model.graph.node] == [True]]


def operator_of(case):
    return case.model.graph.node[0].op_type


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def with_constants(case, first):
    """(the file, its inputs), with the inputs from `first` on made constants."""
    model, (inputs, _) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    for declared, value in zip(model.graph.input[first:], inputs[first:], strict=True):
        if declared.type.HasField("tensor_type"):
            model.graph.initializer.append(numpy_helper.from_array(as_array(value), declared.name))
    return model.SerializeToString(), inputs[:first]


def check(case, first=None):
    """Whether it ran. A case may give as an input what decides a shape, which for us must be a constant."""
    for kept in range(len(case.model.graph.input) if first is None else first, -1, -1):
        file, inputs = with_constants(case, kept)
        try:
            model = acl.load(file)
            break
        except acl.UnsupportedError as error:
            if any(reason in str(error) for reason in REFUSALS):
                return False
            if not kept:
                raise
    found, (_, expected) = model(*map(as_array, inputs)), case.data_sets[0]
    for info, ours, theirs in zip(model.outputs, found if len(expected) > 1 else [found], expected, strict=True):
        ours, theirs = np.asarray(ours), as_array(theirs)
        assert (ours.shape, info.dtype) == (theirs.shape, theirs.dtype), case.name
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs, case.name)
        else:  # As the project's own runner, which allows bfloat16 two of its last places.
            rtol = max(case.rtol, 2**-6) if theirs.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol, case.atol, err_msg=case.name)
    return True


if __name__ == "__main__":
    outcomes = Counter()
    for case in (case for case in cases() if not sys.argv[1:] or operator_of(case) in sys.argv):
        try:
            outcomes["passed" if check(case) else "refused"] += 1
        except Exception as error:
            outcomes["failed"] += 1
            print(case.name, type(error).__name__, " ".join(str(error).split())[:330])
    print(dict(outcomes))
    sys.exit(bool(outcomes["failed"]))
