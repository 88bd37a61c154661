import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax import Quantization, TensorInfo


def test_equal_values_are_one_key():
    same = {Quantization([0.1, 0.2], 0, axis=0), Quantization(np.float32([0.1, 0.2]), [0, 0], axis=np.int64(0))}
    assert len(same) == 1
    assert len(same | {Quantization([0.1, 0.2], 1, axis=0), Quantization([0.1, 0.2], axis=1), Quantization(0.1)}) == 4


def test_ties_round_away_from_zero_and_the_ends_saturate():
    info = TensorInfo((8,), np.int8, quant=Quantization(0.5, 3))
    real = np.float32([0.25, -0.25, 1.25, -1.25, 0.24, 1e9, -np.inf, np.nan])
    for quantize in (info.quantize, jax.jit(info.quantize)):
        np.testing.assert_array_equal(quantize(real), np.int8([4, 2, 6, 0, 3, 127, -128, 3]), strict=True)


def test_each_channel_has_its_own_scale():
    info = TensorInfo((2, 256), np.uint8, quant=Quantization([0.1, 0.37], [0, 200], axis=0))
    stored = np.tile(np.arange(256, dtype=np.uint8), (2, 1))
    np.testing.assert_array_equal(info.dequantize(stored)[1], np.float32(0.37) * np.arange(-200, 56, dtype=np.float32))
    np.testing.assert_array_equal(info.quantize(info.dequantize(stored)), stored, strict=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Quantization(0), "scale must be finite and positive"),
        (lambda: Quantization([1, 2]), "2 scales needs an axis"),
        (lambda: Quantization(1, 0.5), "zero_point must be an integer"),
        (lambda: TensorInfo((3,), np.uint8, quant=Quantization(1, -1)), r"zero_point must be in 0\.\.255"),
        (lambda: TensorInfo((3,), np.int8, quant=Quantization([1, 2], axis=0)), "has 2 scales, but .* needs 3"),
        (lambda: TensorInfo((3,), np.float32, quant=Quantization(1)), "only integer tensors"),
    ],
)
def test_a_refusal_names_its_cause(make, message):
    with pytest.raises(acl.ValidationError, match=message):
        make()
