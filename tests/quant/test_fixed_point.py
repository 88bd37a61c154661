import itertools

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.quant import fixed_point
from acl_jax.quant.rounding import Arithmetic, OutputStage
from tests.support import oracles

LOW, HIGH = -(2**31), 2**31 - 1
# The ends of int32, every value near a power of two (where ties are), and noise.
VALUES = np.array(
    sorted(
        {LOW, LOW + 1, HIGH - 1, HIGH, *range(-40, 41)}
        | {sign * 2**bits + step for sign in (1, -1) for bits in range(31) for step in (-1, 0, 1)}
        | {sign * 3 * 2**bits for sign in (1, -1) for bits in range(29)}
        | set(np.random.default_rng(0).integers(LOW, HIGH, 100).tolist())
    ),
    np.int32,
)
MULTIPLIERS = [0, 1, 2**30, 2**30 + 1, 1288490189, 3 * 2**29, HIGH]


def table(function, *axes):
    """`function` on Python integers, over the outer product of the axes."""
    values = [function(*map(int, point)) for point in itertools.product(*axes)]
    return np.array([min(max(value, LOW), HIGH) for value in values], np.int32).reshape([len(axis) for axis in axes])


@pytest.fixture(params=[False, True], ids=["x32", "x64"])
def _either_width(request):
    with jax.enable_x64(request.param):
        yield


@pytest.mark.usefixtures("_either_width")
def test_high_multiply():
    result = jax.jit(fixed_point.high_multiply)(VALUES[:, None], VALUES)
    np.testing.assert_array_equal(result, table(oracles.high_multiply, VALUES, VALUES), strict=True)


@pytest.mark.usefixtures("_either_width")
def test_rounding_shift():
    bits = np.arange(32, dtype=np.int32)
    result = jax.jit(fixed_point.rounding_shift)(VALUES[:, None], bits)
    np.testing.assert_array_equal(result, table(oracles.rounding_shift, VALUES, bits), strict=True)


@pytest.mark.parametrize("bits", [1, 2, 30])
def test_saturating_shift_left(bits):
    result = fixed_point.saturating_shift_left(jax.numpy.asarray(VALUES), bits)
    np.testing.assert_array_equal(result, table(lambda x: x * 2**bits, VALUES), strict=True)


@pytest.mark.usefixtures("_either_width")
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("shifts", [range(-31, 0), [-70, -33, -32, -1, 0, 1, 7, 30, 31, 32, 70]], ids=["right", "any"])
@pytest.mark.parametrize(("twice", "oracle"), [(True, oracles.rounded_twice), (False, oracles.rounded_once)])
def test_scale(traced, shifts, twice, oracle):
    x, factor = VALUES[::3, None, None], (np.array(MULTIPLIERS, np.int32)[:, None], np.array(shifts, np.int32))
    if traced:
        result = jax.jit(lambda *args: fixed_point.scale(*args, twice=twice))(x, *factor)
    else:
        result = jax.jit(lambda x: fixed_point.scale(x, *factor, twice=twice))(x)
    np.testing.assert_array_equal(result, table(oracle, VALUES[::3], MULTIPLIERS, shifts), strict=True)


def test_split_multiplier():
    reals = [0.0, 0.3, 1.0, 1 - 2.0**-33, 2.0**-32, 2.0**-33, 0.5 + 2.0**-32, 123.456]
    assert list(zip(*fixed_point.split_multiplier(reals), strict=True)) == list(
        map(oracles.quantized_multiplier, reals)
    )
    assert fixed_point.split_multiplier(0.3) == (1288490189, -1)


@pytest.mark.parametrize("zero_point", [-128, 5], ids=["relu", "signed"])
@pytest.mark.parametrize("ratios", [[0.25, 2.0**-9, 0.3, 1e-3, 1e-7, 2.0**-32], [0.25, 0.5, 1.0, 77.7, 0.0, 1e12]])
def test_output_stage_at_ties_and_ends(zero_point, ratios):
    accumulators = np.concatenate([VALUES, np.arange(-1100, 1100, dtype=np.int32)])[:, None]
    stage = OutputStage(np.array(ratios), Arithmetic.FIXED_TWICE, zero_point, (-128, 120), np.dtype(np.int8))
    expected = np.clip(
        table(
            lambda x, i: oracles.rounded_twice(x, *oracles.quantized_multiplier(ratios[i])),
            accumulators[:, 0],
            range(6),
        ).astype(int)
        + zero_point,
        -128,
        120,
    )
    np.testing.assert_array_equal(jax.jit(stage)(accumulators), expected.astype(np.int8), strict=True)


@pytest.mark.parametrize(("twice", "oracle"), [(True, oracles.rounded_twice), (False, oracles.rounded_once)])
def test_scale_of_narrow_values(twice, oracle):
    values, shifts = VALUES[np.abs(VALUES.astype(np.int64)) < fixed_point.NARROW], range(-31, 0)
    factor = np.array(MULTIPLIERS, np.int32)[:, None], np.array(shifts, np.int32)
    result = jax.jit(lambda x: fixed_point.scale(x, *factor, twice=twice, narrow=True))(values[:, None, None])
    np.testing.assert_array_equal(result, table(oracle, values, MULTIPLIERS, shifts), strict=True)


@pytest.mark.parametrize("bias", [2**29 - 255**2 - 1, 2**29 - 1, -(2**29), 2**30])
def test_a_prepared_layer_with_a_bias_near_the_narrow_limit(bias):
    x, w = np.uint8([0, 255]).reshape(2, 1, 1, 1), np.uint8([0, 255]).reshape(1, 1, 1, 2)
    operands = acl.Tensor(x, quant=acl.Quantization(1.0)), acl.Tensor(w, quant=acl.Quantization(1.0))
    biases, out_quant = np.int32([bias, bias]), acl.Quantization(2.0**24, 128)
    layer = acl.configure(acl.conv2d, *operands, biases, out_quant=out_quant).prepare(operands[1], biases)
    np.testing.assert_array_equal(layer(x), oracles.requantize(oracles.conv2d(x, w) + bias, 2.0**-24, 128, 0, 255))


# Some may use fixed point. The first has ties, and others have a step that 31 bits put in the wrong place.
@pytest.mark.parametrize(
    "ratio", [0.25, 0.01, (100.5 - 1e-11) / 9999, (100.5 + 1e-11) / 9999, 0.00123456789, 2.3456789e-6, 0.43219]
)
def test_a_float64_stage_with_one_ratio(ratio):
    steps = np.floor((np.arange(-135, 135) + 0.5) / ratio)[:, None] + np.arange(-3, 4)
    accumulators = np.concatenate([VALUES, steps.ravel().astype(np.int32)])
    stage = OutputStage(np.array(ratio), Arithmetic.FLOAT64, 3, (-128, 127), np.dtype(np.int8))
    expected = oracles.requantize(accumulators, ratio, 3, -128, 127, in_float64=True)
    np.testing.assert_array_equal(jax.jit(stage)(accumulators), expected)
