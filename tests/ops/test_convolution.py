import chex
import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jax import lax

import acl_jax as acl
from tests.support.convolutions import Case, cases

METHODS = [
    (False, "gemm"),
    (False, "xla"),
    (True, "shifted"),
    (True, "xla"),
    (False, "auto"),
    (True, "auto"),
]
INTEGER_TYPES = st.tuples(st.sampled_from([np.int8, np.uint8]), st.booleans())
# At most 80 products of unit normals, each rounded to float32.
FLOAT32_SUMS = {"rtol": 1e-5, "atol": 2e-5}


@pytest.mark.parametrize(("depthwise", "method"), METHODS)
@settings(max_examples=15)
@given(data=st.data())
def test_float_equals_numpy_loops(depthwise, method, data):
    case = data.draw(cases(depthwise=depthwise))
    operands, expected = case.floats()
    result = case.function(*operands, method=method, precision="highest", **case.options)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, expected, **FLOAT32_SUMS)


@pytest.mark.parametrize(("depthwise", "method"), METHODS)
@settings(max_examples=15)
@given(data=st.data(), types=INTEGER_TYPES)
def test_integers_equal_numpy_loops(depthwise, method, data, types):
    if method == "xla" and jax.default_backend() == "gpu":
        pytest.skip("XLA has no such convolution on a GPU")
    case = data.draw(cases(depthwise=depthwise))
    operands, out_quant, accumulators, stored = case.integers(*types)
    both = jax.jit(
        lambda *args: [case.function(*args, method=method, out_quant=q, **case.options) for q in (None, out_quant)]
    )
    raw, requantized = both(*operands)
    np.testing.assert_array_equal(raw.array, accumulators, strict=True)
    np.testing.assert_array_equal(requantized.array, stored, strict=True)
    assert (requantized.quant, requantized.layout) == (out_quant, case.layout)


@settings(max_examples=8)
@given(case=cases(kernel=(1, 1), stride=(1, 1)))
@example(case=Case((2, 3, 4, 6), (1, 1, 3, 4)))
def test_a_1x1_kernel_skips_im2col_only_in_unpadded_nhwc(case):
    operands, out_quant, _, stored = case.integers()
    options = {"method": "gemm", "out_quant": out_quant, **case.options}
    skipped = "im2col" not in acl.configure(acl.conv2d, *operands, **options).steps
    assert skipped == (case.layout == "NHWC" and not np.any(case.padding))
    np.testing.assert_array_equal(acl.conv2d(*operands, **options), stored)


def test_a_kernel_too_large_to_unroll():
    case = Case((1, 20, 17, 3), (13, 11, 1, 6), stride=(2, 1), padding=((3, 0), (1, 2)), depthwise=True)
    operands, _, accumulators, _ = case.integers()
    np.testing.assert_array_equal(acl.depthwise_conv2d(*operands, method="shifted", **case.options), accumulators)


@pytest.mark.parametrize("stride", [1, 2, (3, 2)])
def test_same_padding_is_laxs(stride):
    (x, w, _), _ = Case((1, 8, 7, 2), (4, 3, 2, 3)).floats()
    strides = np.broadcast_to(stride, 2)
    numbers = ("NHWC", "HWIO", "NHWC")
    expected = lax.conv_general_dilated(x, w, strides, "SAME", None, (1, 2), numbers, precision="highest")
    result = acl.conv2d(x, w, stride=stride, dilation=(1, 2), padding="same", precision="highest")
    np.testing.assert_allclose(result, expected, **FLOAT32_SUMS)


@pytest.mark.parametrize(("activation", "bounds"), [("relu", (0, np.inf)), ("relu6", (0, 6))])
def test_a_fused_relu_narrows_the_clamp(activation, bounds):
    case = Case((2, 6, 5, 3), (3, 3, 3, 8))
    operands, out_quant, _, stored = case.integers(per_channel=True)
    low, high = np.round(np.array(bounds) / out_quant.scale) + out_quant.zero_point
    result = acl.conv2d(*operands, out_quant=out_quant, activation=activation)
    np.testing.assert_array_equal(result, np.clip(stored, low, high))


def test_x64_changes_nothing():
    case = Case((2, 6, 5, 4), (3, 3, 2, 8), padding=((1, 1), (0, 2)))
    operands, out_quant, _, stored = case.integers(np.uint8)
    with jax.enable_x64(True):
        result = acl.conv2d(*operands, out_quant=out_quant, **case.options)
    np.testing.assert_array_equal(result.array, stored, strict=True)


class TestJitAndEager(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_both_give_the_oracles_bits(self):
        case = Case((1, 5, 6, 4), (3, 3, 1, 8), stride=(2, 1), depthwise=True)
        operands, out_quant, _, stored = case.integers(per_channel=True)
        layer = self.variant(lambda *args: acl.depthwise_conv2d(*args, out_quant=out_quant, **case.options))
        np.testing.assert_array_equal(layer(*operands), stored)


def test_equal_tensors_do_not_retrace():
    case = Case((1, 5, 6, 4), (3, 3, 4, 8))
    chex.clear_trace_counter()
    layer = jax.jit(chex.assert_max_traces(lambda x, w, bias: acl.conv2d(x, w, bias), n=1))
    for _ in range(2):
        operands, _, accumulators, _ = case.integers(per_channel=True)
        np.testing.assert_array_equal(layer(*operands), accumulators)


X, W = np.zeros((1, 5, 5, 4), np.float32), np.zeros((3, 3, 4, 6), np.float32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X[0]}, r"x must have the 4 axes NHWC, got shape \(5, 5, 4\)"),
        ({"x": X.astype(np.int32)}, "x must be float32, .* got int32"),
        ({"x": [1.0]}, "x must be an array or a Tensor, got list"),
        ({"w": W.astype(np.float16)}, "w must be float32 as x is float32, got float16"),
        ({"w": W[:, :, :3]}, "w must have I = 4"),
        ({"bias": np.zeros(5, np.float32)}, r"bias must have shape \(6,\)"),
        ({"groups": 4}, "groups=4 must divide"),
        ({"padding": (1, 2)}, "ambiguous"),
        ({"stride": 1.0}, "stride must be an integer"),
        ({"dilation": 3}, "spans 7x7 elements"),
        ({"method": "shifted"}, r"cannot use method='shifted'.*Use 'auto' or one of \['gemm'"),
        ({"activation": "leaky_relu"}, "needs a number as a"),
        ({"out_quant": acl.Quantization(1.0)}, "out_quant is for int8, uint8 and int16"),
        ({"x": acl.Tensor(X, "NHWC"), "layout": "NCHW"}, "conflicts"),
    ],
)
def test_a_refusal_names_its_cause(arguments, message):
    arguments = {"x": X, "w": W} | arguments
    with pytest.raises(acl.ValidationError, match=message) as raised:
        acl.conv2d(**arguments)
    assert acl.validate(acl.conv2d, **arguments).reason == str(raised.value)
