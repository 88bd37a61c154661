import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

import acl_jax as acl
from tests.support import oracles
from tests.support.convolutions import Case, arranged, cases

CASES = st.one_of(cases(), cases(inputs=1, multiplier=1))


def scattered(case, y, w):
    """The adjoint of the case's convolution, by adding each pixel's patch to the image. NHWC and HWIO."""
    (top, bottom), (left, right) = case.padding
    batch, height, width, channels = case.x_shape
    image = np.zeros((batch, top + height + bottom, left + width + right, case.groups, w.shape[2]), y.dtype)
    by_group, w = y.reshape(*y.shape[:3], case.groups, -1), w.reshape(*w.shape[:3], case.groups, -1)
    for row, col, i, j in np.ndindex(*y.shape[1:3], *w.shape[:2]):
        target = np.multiply((row, col), case.stride) + np.multiply((i, j), case.dilation)
        image[:, *target] += np.einsum("ngo,igo->ngi", by_group[:, row, col], w[i, j])
    return image[:, top : top + height, left : left + width].reshape(batch, height, width, channels)


def operands(case, dtype, w_type=None):
    rng = np.random.default_rng(case.seed)
    shape = case.accumulators(np.zeros(case.x_shape), np.zeros(case.w_shape)).shape
    return oracles.random_array(rng, shape, dtype), oracles.random_array(rng, case.w_shape, w_type or dtype)


def by_every_method(case, *arguments, **options):
    options |= case.options | {"output_size": case.x_shape[1:3]}
    named = [
        name
        for name in ("gemm", "shifted", "xla")
        if acl.validate(acl.conv2d_transpose, *arguments, method=name, **options)
    ]
    assert "gemm" in named
    layers = jax.jit(lambda *args: [acl.conv2d_transpose(*args, method=name, **options) for name in ("auto", *named)])
    return [arranged(np.asarray(result), case.layout, "NHWC") for result in layers(*arguments)]


@settings(max_examples=12)
@given(case=CASES)
def test_float_equals_scattered_patches(case):
    y, w = operands(case, np.float32)
    bias = np.linspace(-1, 1, case.x_shape[3], dtype=np.float32)
    expected = scattered(case, y.astype(np.float64), w.astype(np.float64)) + bias
    arguments = arranged(y, "NHWC", case.layout), arranged(w, "HWIO", case.weights_layout), bias
    for result in by_every_method(case, *arguments, precision="highest"):
        # At most 48 products of unit normals, each rounded to float32.
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=2e-5)


@settings(max_examples=10)
@given(case=CASES, dtype=st.sampled_from([np.int8, np.uint8]), per_channel=st.booleans())
def test_integers_equal_scattered_patches(case, dtype, per_channel):
    y, w = operands(case, dtype, np.int8 if per_channel else dtype)
    scales = np.linspace(1, 2, w.shape[2], dtype=np.float32) if per_channel else np.float32(1.5)
    w_zero, bias = 0 if per_channel else 5, np.arange(case.x_shape[3], dtype=np.int32) * 300
    total = scattered(case, y.astype(int) - 7, w.astype(int) - w_zero) + bias
    ratios = np.resize(scales, case.x_shape[3]).astype(np.float64) / 512
    expected = oracles.requantize(total, ratios, 100, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)

    w_quant = acl.Quantization(scales, w_zero, case.weights_layout.index("I"))
    x = acl.Tensor(arranged(y, "NHWC", case.layout), quant=acl.Quantization(1.0, 7))
    w = acl.Tensor(arranged(w, "HWIO", case.weights_layout), quant=w_quant)
    for result in by_every_method(case, x, w, bias, out_quant=acl.Quantization(512.0, 100)):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_the_default_size_is_laxs(padding):
    y, w = operands(Case((2, 9, 8, 3), (4, 3, 3, 2)), np.float32)
    expected = lax.conv_transpose(y, w, (3, 2), padding, transpose_kernel=True, precision="highest")
    result = acl.conv2d_transpose(y, w, stride=(3, 2), padding=padding, precision="highest")
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=2e-5)


def test_a_prepared_layer_writes_into_out_at_any_batch_size():
    case = Case((3, 7, 5, 2), (3, 3, 2, 4), stride=(2, 2))
    y, w = operands(case, np.int8)
    out = acl.Tensor(np.zeros(case.x_shape, np.int32)).with_memory_padding(acl.PaddingSize(top=1, right=2), fill=-9)
    result = acl.configure(acl.conv2d_transpose, y[:1], w, stride=2).prepare(w)(y, out)
    expected = scattered(case, y.astype(int), w.astype(int))
    np.testing.assert_array_equal(result.buffer, np.pad(expected, ((0, 0), (0, 0), (1, 0), (0, 2)), constant_values=-9))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only the CPU counts the operations of a lowered program")
def test_inserted_zeros_are_not_multiplied():
    x, w = np.ones((1, 16, 16, 32), np.float32), np.ones((4, 4, 32, 32), np.float32)
    layer = jax.jit(lambda x, w: acl.conv2d_transpose(x, w, stride=2, padding="SAME", method="gemm"))
    assert layer.lower(x, w).cost_analysis()["flops"] < 1.1 * 2 * 16 * 16 * w.size


X, W = np.zeros((1, 4, 4, 6), np.int8), np.zeros((3, 3, 2, 6), np.int8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"w": W.swapaxes(2, 3)}, "its O must be x's 6 channels"),
        ({"groups": 4}, "groups=4 must divide"),
        ({"stride": 2, "output_size": 11}, r"output_size must be from \(9, 9\) to \(10, 10\)"),
        ({"stride": 10**6}, "1000000x1000000 pixels of each; the limit is 16,384"),
        ({"padding": 3}, "crops the whole output"),
        ({"bias": np.zeros(6, np.int32)}, r"bias must have shape \(2,\)"),
        ({"w": acl.Tensor(W, quant=acl.Quantization([1.0] * 6, axis=3))}, "axis 2 of HWIO; got axis 3"),
        ({"method": "shifted"}, "cannot use method='shifted'"),
    ],
)
def test_a_refusal_names_its_cause(arguments, message):
    arguments = {"x": X, "w": W} | arguments
    with pytest.raises(acl.ValidationError, match=message) as raised:
        acl.conv2d_transpose(**arguments)
    assert acl.validate(acl.conv2d_transpose, **arguments).reason == str(raised.value)
