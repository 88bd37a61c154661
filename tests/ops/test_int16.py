"""Layers of int16 values and int8 weights, against sums in NumPy's int64 and Python's integers."""

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.codegen.isa import ISAS
from acl_jax.ops.methods.native import NativeLayer, sums_fit
from acl_jax.ops.stages import describe
from tests.support import oracles
from tests.support.generated import run_guarded, target_for

X_SCALE = 2.0**-9


def finished(sums, ratios, *, short=True):
    """LiteRT's two output stages for a convolution."""

    def one(total, ratio):
        multiplier, shift = oracles.quantized_multiplier(ratio)
        if not short:
            return oracles.rounded_twice(int(np.int64(total).astype(np.int32)), multiplier, shift)
        return oracles.rounded_once(int(total), min((multiplier + 2**15) >> 16, 2**15 - 1) << 16, shift)

    return np.vectorize(one, otypes=[np.int64])(sums, ratios).clip(-(2**15), 2**15 - 1).astype(np.int16)


def convolution(x_shape, w_shape, *, groups=1, bias_type=np.int64, worst=False, largest_bias=2**20):
    """(operands, options, the result). With `worst`, every product is as large as it can be, and of one sign."""
    rng = np.random.default_rng(0)
    x, w = oracles.random_array(rng, x_shape, np.int16), oracles.random_array(rng, w_shape, np.int8)
    if worst:
        x[0], w[..., 0], w[..., 1] = -(2**15), -128, 127
    bias = rng.integers(-largest_bias, largest_bias, w_shape[-1], bias_type)
    padding = tuple((size // 2, size // 2) for size in w_shape[:2])
    sums = oracles.conv2d(x, w, padding=padding, groups=groups) + bias
    w_quant = acl.Quantization((2**14.5 / np.abs(sums).max((0, 1, 2))).astype(np.float32), axis=3)
    operands = acl.Tensor(x, quant=acl.Quantization(X_SCALE)), acl.Tensor(w, quant=w_quant), bias
    options = {"padding": padding, "groups": groups, "out_quant": acl.Quantization(X_SCALE)}
    return operands, options, finished(sums, w_quant.scale, short=bias_type == np.int64)


@pytest.mark.parametrize("method", ["auto", "gemm", "direct", "native", "xla"])
def test_every_method_keeps_a_bias_and_sums_that_pass_32_bits(method):
    operands, options, expected = convolution((2, 4, 5, 70), (3, 3, 70, 3), worst=True, largest_bias=2**36)
    np.testing.assert_array_equal(acl.conv2d(*operands, method=method, **options).array, expected, strict=True)


def test_x64_changes_nothing_and_lets_the_bias_be_traced():
    (x, w, bias), options, expected = convolution((1, 4, 5, 4), (3, 3, 1, 4), groups=4, largest_bias=2**40)
    prepared = acl.configure(acl.conv2d, x, w, bias, method="shifted", **options).prepare(w, bias)
    np.testing.assert_array_equal(prepared(x).array, expected)
    with jax.enable_x64(True):
        np.testing.assert_array_equal(jax.jit(lambda b: acl.conv2d(x, w, b, **options))(bias).array, expected)


@pytest.mark.parametrize("method", ["gemm", "native"])
def test_an_int32_bias_means_32_bit_sums_as_in_litert(method):
    operands, options, expected = convolution((2, 3, 3, 70), (3, 3, 70, 3), bias_type=np.int32, worst=True)
    np.testing.assert_array_equal(acl.conv2d(*operands, method=method, **options).array, expected)


def test_a_layer_so_deep_that_a_byte_of_x_would_overflow():
    depth, quant = 70_000, acl.Quantization(1.0)
    x = acl.Tensor(np.int16([[2**15 - 1], [-(2**15)]]).repeat(depth, 1), quant=quant)
    w = acl.Tensor(np.full((depth, 1), -128, np.int8), quant=quant)
    options = {"out_quant": acl.Quantization(2.0**24)}
    plan = acl.configure(acl.fully_connected, x, w, platform="gpu", **options)
    expected = [[round(-(2**15 - 1) * 128 * depth / 2**24)], [17_500]]
    assert plan.method == "gemm"
    assert plan.prepare(w)(x).array.tolist() == acl.fully_connected(x, w, **options).array.tolist() == expected


def test_zero_points_and_int16_weights_run_in_digits():
    rng = np.random.default_rng(0)
    x, w = oracles.random_array(rng, (1, 3, 4, 2), np.int16), oracles.random_array(rng, (3, 3, 2, 2), np.int16)
    sums = oracles.conv2d(x.astype(np.int64) + 300, w, padding=((1, 1), (1, 1)))
    operands = acl.Tensor(x, quant=acl.Quantization(1.0, -300)), acl.Tensor(w, quant=acl.Quantization(1.0))
    result = acl.conv2d(*operands, padding="SAME", out_quant=acl.Quantization(2.0**19, 7))
    np.testing.assert_array_equal(result.array, finished(sums, 2.0**-19) + 7)


def test_pools():
    x = oracles.random_array(np.random.default_rng(0), (1, 5, 6, 3), np.int16)
    for kind in ("max", "avg"):
        real = oracles.pool2d(x, kind, (3, 2), (2, 2), ((1, 1), (0, 0)))
        expected = np.vectorize(oracles.round_half_away)(real)
        np.testing.assert_array_equal(acl.pool2d(x, kind, (3, 2), stride=2, padding=((1, 1), (0, 0))), expected)


def test_what_is_refused():
    (x, w, bias), options, _ = convolution((1, 3, 3, 2), (1, 1, 2, 2))
    assert "needs out_quant" in acl.validate(acl.conv2d, x, w).reason
    assert "int32 or int64" in acl.validate(acl.conv2d, x, w, bias.astype(np.float32), **options).reason
    assert "int8 or uint8" in acl.validate(acl.conv2d, x, w, method="native", platform="gpu", **options).reason


@pytest.mark.parametrize("isa", ISAS)
def test_generated_kernels_between_guard_pages(isa, monkeypatch):
    target, lanes = target_for(isa, monkeypatch), ISAS[isa].lanes
    cases = [
        convolution((2, 3, 5, 117), (3, 3, 117, 2 * lanes + 1), worst=True, largest_bias=2**33),
        convolution((2, 1, 1, 1021), (1, 1, 1021, 3), worst=True),
        convolution((2, 3, 4, 4), (3, 3, 2, 4 * lanes + 2), groups=2),
        convolution((2, 3, 9, 2 * lanes + 3), (3, 3, 1, 2 * lanes + 3), groups=2 * lanes + 3, largest_bias=2**40),
        convolution((2, 3, 9, 5), (3, 3, 1, 5), groups=5),
    ]
    fitting = []
    for (x, w, bias), options, expected in cases:
        layer, _ = describe(acl.conv2d, x, w, bias, **options)
        fitting.append(sums_fit(layer, np.asarray(w), bias))
        packed = NativeLayer(layer, target).pack(np.asarray(w), bias)
        (result,) = run_guarded(NativeLayer(layer, target, sums_fit=fitting[-1]).function, [np.asarray(x), *packed], 2)
        np.testing.assert_array_equal(result, expected)
    assert fitting == [False, False, True, False, True]
