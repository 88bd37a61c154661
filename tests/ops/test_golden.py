"""Against what the real Arm Compute Library gave."""

import numpy as np
import pytest

import acl_jax as acl
from tests.support import data, golden
from tests.support.convolutions import Case, assert_written_into, garbage_padded, unoptimized

METHODS = {
    acl.conv2d: ["gemm", "direct", "winograd", "xla"],
    acl.depthwise_conv2d: ["shifted", "clamped", "optimized3x3", "generic3x3", "xla"],
}


@pytest.mark.parametrize("path", data.files("acl-golden/cases", "*.npz"))
def test_every_method_that_applies_gives_acls_result(path):
    call, operands, arrays = golden.load_case(path)
    named = [{"method": name} for name in METHODS.get(call.function, [])]
    choices = [{}, *(choice for choice in named if acl.validate(call.function, **operands, **call.options, **choice))]
    assert len(choices) > 1 or not named

    results = unoptimized(lambda given: [call.function(**given, **call.options, **each) for each in choices], operands)
    for choice, result in zip(choices, results, strict=True):
        assert result.quant == call.output.quant
        if call.output.quant:
            np.testing.assert_array_equal(result.array, arrays["output"], err_msg=str(choice), strict=True)
        else:
            # ACL's own results are within 1e-5 of the exact ones, and ours may be as far on the other side.
            np.testing.assert_allclose(result.array, arrays["output"], atol=2e-5, err_msg=str(choice), strict=True)


@pytest.mark.parametrize("path", data.files("acl-golden/flagged", "*.npz"))
def test_counted_padding_is_real_zero_and_not_stored_zero(path):
    call, operands, arrays = golden.load_case(path)
    assert np.abs(arrays["output"] - arrays["reference"]).max() > 1.5, "the recorded defect"
    for rounding in ("acl", "tflite"):
        result = acl.pool2d(**operands, **call.options | {"rounding": rounding})
        assert np.abs(result.array - arrays["reference"]).max() <= 0.5 + 1e-4  # The reference is not rounded.


def verdict_on(params):
    try:
        call = golden.call_from(params)
    except acl.ValidationError:  # Some inconsistencies cannot even be described.
        return False
    out = {} if call.function is acl.fully_connected else {"out": call.output}
    method = {"gemm_conv": {"method": "gemm"}, "direct_conv": {"method": "direct"}}.get(params["op"], {})
    return bool(acl.validate(call.function, **call.infos, **call.options, **out, **method))


def test_validate_refuses_the_inconsistent_and_accepts_what_acl_merely_lacks():
    for record in golden.records("validate", "validate"):
        description = record["description"]
        is_lacking = record["reason"] == "unsupported_feature" or description == "direct_conv: quantized"
        expected = record["accepted"] or (is_lacking and description != "pool: L2 on quantized data")
        assert verdict_on(record["params"]) == expected, description


def test_a_plan_knows_acls_choice():
    for given, expected, _ in golden.facts("convolution_method"):
        call = golden.call_from(given)
        assert acl.configure(call.function, **call.infos, **call.options).acl_method == expected["method"], given


def test_a_padded_output_holds_the_dense_result():
    for record in golden.records("padded_output", "padded_output"):
        *image, channels = record["output_shape"]
        case = Case((*image, 3), (*record["kernel_hw"], 3, channels), padding="SAME")
        if record["dtype"] == "F32":
            operands, out_quant = case.floats()[0], None
        else:
            operands, out_quant = case.integers(np.uint8)[:2]
        options = {"method": "gemm", "out_quant": out_quant, **case.options}
        dense = np.asarray(acl.conv2d(*operands, **options))
        out = garbage_padded(np.zeros_like(dense), acl.PaddingSize(**record["output_padding"]))
        configured = {"out": out.info} if record["padded"] == "before_configure" else {}
        layer = acl.configure(acl.conv2d, *operands, **options, **configured).prepare(*operands[1:])
        assert_written_into(layer(operands[0], out=out), out, dense)


def test_multipliers():
    for given, expected, _ in golden.facts("quantized_multiplier"):
        multiplier, shift = acl.quantize_multiplier(given["multiplier"], rounding="acl")
        assert {"accepted": True, "quant_multiplier": multiplier, "shift": -shift} == expected
