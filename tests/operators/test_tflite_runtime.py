"""`rounding="tflite_2_14"` against values recorded from the reference kernels of the tflite-runtime 2.14.0 wheel.

That wheel needs NumPy 1, so it lives in an environment of its own. To record the values again:

    python -m tests.operators.test_tflite_runtime THAT_ENVIRONMENT/bin/python
"""

import sys
from pathlib import Path

import numpy as np
import pytest

import acl_jax as acl
from tests.support import data
from tests.support.operator_cases import case_at_ties, make_case
from tests.support.operator_draws import Draw
from tests.support.operator_files import SAMPLES, File, case, constant, result, variable
from tests.support.operator_layers import layer_at_ties
from tests.support.operator_oracle import Oracle

RECORDING = Path(__file__).with_name("tflite_runtime_2_14.npz")
MODELS = ("mlperf_ad_int8", "mobilenet_v2_pytorch_int8")
EIGHT_BITS = (np.int8, np.uint8)


def test_the_product_of_two_scales_is_a_float32():
    a, b = variable(np.full((SAMPLES, 1), 85, np.int8), (0.07442686, 0)), constant([103], np.int8, (0.05877987, 0))
    file = File([case("MUL", [a, b], result(np.int8, (0.5592081, 0)))])
    assert [file.run(rounding=name)[0].item() for name in ("tflite_2_14", "tflite")] == [69, 68]


def test_operators():
    with np.load(RECORDING) as recording:
        inputs, outputs = ([recording[key] for key in recording if key.startswith(side)] for side in ("in_", "out_"))
        model = acl.load(recording["model"].tobytes(), rounding="tflite_2_14")
        for name, ours, theirs in zip(recording["cases"], model(*inputs), outputs, strict=True):
            np.testing.assert_array_equal(ours, theirs, err_msg=name, strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_real_models(name):
    model = acl.load(data.path(f"models/{name}.tflite"), rounding="tflite_2_14")
    with np.load(RECORDING) as recording:
        np.testing.assert_array_equal(model(pattern(model)), recording[name], strict=True)


def pattern(model):
    """An input that does not depend on NumPy's generator."""
    (info,) = model.inputs
    return (np.arange(info.size) ** 2 % 251).astype(info.dtype).reshape(info.shape)


def candidates():
    """For each operator and type, cases among which the two releases may differ."""
    for dtype in EIGHT_BITS:
        for name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"):
            yield [layer_at_ties(name, Draw(seed, dtype)) for seed in range(8)]
        for name in ("LEAKY_RELU", "MUL", "PRELU", "QUANTIZE", "RELU", "RELU6", *["ABS"] * (dtype == np.int8)):
            yield [case_at_ties(name, dtype, seed) for seed in range(30)]
        for name in ("ADD", "HARD_SWISH", "MEAN", "RELU_N1_TO_1", "SOFTMAX", *["DIV"] * (dtype == np.uint8)):
            yield [make_case(name, dtype, seed) for seed in range(200)]


def record(python):
    with Oracle(python=python) as old, Oracle() as new:

        def differs(each):
            file = File([each])
            return (old(file.bytes, file.inputs())[0] != new(file.bytes, file.inputs())[0]).any()

        file = File(next(filter(differs, cases), cases[0]) for cases in candidates())
        arrays = {"model": np.frombuffer(file.bytes, np.uint8), "cases": [each.code for each in file.cases]}
        arrays |= {f"in_{position}": x for position, x in enumerate(file.inputs())}
        arrays |= {f"out_{position}": y for position, y in enumerate(old(file.bytes, file.inputs()))}
        for name in MODELS:
            path = data.path(f"models/{name}.tflite")
            (arrays[name],) = old(path.read_bytes(), [pattern(acl.load(path))])
    np.savez_compressed(RECORDING, **arrays)


if __name__ == "__main__":
    record(sys.argv[1])
