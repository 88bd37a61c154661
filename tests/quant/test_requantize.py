import jax
import numpy as np
import pytest

import acl_jax as acl
from tests.support import oracles

RULES = {
    "tflite": oracles.rounded_twice,
    "tflite_micro": oracles.rounded_twice,
    "acl": oracles.rounded_twice,
    "tflite_single": oracles.rounded_once,
    "xnnpack": lambda x, multiplier, shift: int(np.rint(np.float32(x) * np.float32(multiplier * 2.0 ** (shift - 31)))),
}


@pytest.mark.parametrize("rounding", RULES)
@pytest.mark.parametrize("dtype", [np.int8, np.int32])
def test_host_and_traced_multipliers_give_each_modes_bits(rounding, dtype):
    rng = np.random.default_rng(0)
    reals = [0, 1e-12, 0.25, 0.5, 1, 3.7, *10 ** rng.uniform(-8, 0, 10)]
    multiplier, shift = acl.quantize_multiplier(reals, rounding=rounding)
    acc = oracles.random_array(rng, (200, len(reals)), np.int32) >> rng.integers(0, 31, (200, 1), np.int32)
    scaled = np.vectorize(lambda *args: RULES[rounding](*map(int, args)), otypes=[np.int64])(acc, multiplier, shift)
    clamp = (-100, 90) if dtype == np.int8 else (-(2**30), 2**30)

    def run(*args):
        return acl.requantize(*args, dtype=dtype, zero_point=-7, clamp=clamp, rounding=rounding)

    for result in (run(acc, multiplier, shift), jax.jit(run)(acc, multiplier, shift)):
        np.testing.assert_array_equal(result, np.clip(scaled - 7, *clamp).astype(dtype), strict=True)


def test_it_finishes_a_convolutions_accumulators():
    rng = np.random.default_rng(0)
    x = acl.Tensor(oracles.random_array(rng, (1, 3, 5, 5), np.int8), "NCHW", acl.Quantization(0.5, 3))
    w = acl.Tensor(oracles.random_array(rng, (2, 3, 3, 3), np.int8), quant=acl.Quantization([0.25, 0.125], axis=0))
    pair = acl.quantize_multiplier(np.array([0.125, 0.0625]) / 48)
    result = acl.requantize(acl.conv2d(x, w), *pair, dtype=np.int8, zero_point=5)
    np.testing.assert_array_equal(result, acl.conv2d(x, w, out_quant=acl.Quantization(48, 5)))


def test_multipliers_at_the_extremes():
    assert acl.quantize_multiplier(1) == acl.quantize_multiplier(1 - 2**-40) == (2**30, 1)
    assert acl.quantize_multiplier(2**-33) == (0, 0)
    assert acl.quantize_multiplier(2**-33, rounding="acl") == (2**30, -32)
    assert acl.quantize_multiplier(2.0**40, rounding="tflite_single") == (2**31 - 1, 30)


@pytest.mark.parametrize("real", [-0.5, np.nan, np.inf, "1", None, [[1], [1, 2]]])
def test_a_bad_real_is_refused(real):
    with pytest.raises(acl.ValidationError, match="real must be"):
        acl.quantize_multiplier(real)


def test_a_traced_real_is_refused():
    with pytest.raises(acl.ValidationError, match="known before tracing"):
        jax.jit(acl.quantize_multiplier)(0.3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"acc": np.zeros(3, np.float32)}, "acc must be int32, got float32"),
        ({"multiplier": 0.5}, r"multiplier must be int32, got 0\.5"),
        ({"multiplier": -1}, r"multiplier must be in 0\.\.2147483647, got -1"),
        ({"shift": [1, 2]}, r"shift must be one integer or broadcast to acc's shape \(3,\)"),
        ({"dtype": np.float32}, "dtype must be int8, uint8, int16 or int32, got float32"),
        ({"zero_point": 128}, r"zero_point must be an integer in -128\.\.127"),
        ({"clamp": (5, 0)}, r"clamp must be .* got \(5, 0\)"),
        ({"rounding": "up"}, "rounding must be one of 'tflite'"),
    ],
)
def test_a_refusal_names_its_cause(arguments, message):
    with pytest.raises(acl.ValidationError, match=message):
        acl.requantize(**{"acc": np.zeros(3, np.int32), "multiplier": 2**30, "shift": 0, "dtype": np.int8} | arguments)
