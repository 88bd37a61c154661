import numpy as np
import pytest

import acl_jax as acl
from tests.support import oracles


@pytest.mark.parametrize("weights_layout", ["IO", "OI"])
@pytest.mark.parametrize(("x_shape", "rows"), [((3, 24), 3), ((2, 2, 4, 3), 2), ((2, 5, 24), 10), ((24,), 1)])
def test_float_flattens_to_rows(weights_layout, x_shape, rows):
    rng = np.random.default_rng(0)
    x, w, bias = (oracles.random_array(rng, shape, np.float32) for shape in (x_shape, (24, 7), 7))
    given = w if weights_layout == "IO" else w.T
    result = acl.fully_connected(x, given, bias, weights_layout=weights_layout, activation="relu", precision="highest")
    expected = np.maximum(x.reshape(rows, 24).astype(np.float64) @ w + bias, 0)
    np.testing.assert_allclose(result, expected, atol=1e-5)  # 24 float32 products.


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_integers_round_a_float64_product(dtype, per_channel):
    rng = np.random.default_rng(1)
    x, w = oracles.random_array(rng, (200, 5), dtype), oracles.random_array(rng, (5, 9), dtype)
    bias = rng.integers(-999, 999, 9, dtype=np.int32)
    # Powers of two put many products on ties.
    scales, w_zero = (2.0 ** -rng.integers(4, 8, 9), rng.integers(0, 99, 9)) if per_channel else (2.0**-7, 3)
    result = acl.fully_connected(
        acl.Tensor(x, quant=acl.Quantization(0.5, 20)),
        acl.Tensor(w, quant=acl.Quantization(scales, w_zero, axis=1)),
        bias,
        out_quant=acl.Quantization(1.0, 60),
    )
    total = (x.astype(int) - 20) @ (w.astype(int) - w_zero) + bias
    expected = oracles.requantize(total, 0.5 * scales, 60, np.iinfo(dtype).min, np.iinfo(dtype).max, in_float64=True)
    np.testing.assert_array_equal(result.array, expected.astype(dtype), strict=True)


def test_a_depth_that_does_not_match_is_refused():
    with pytest.raises(acl.ValidationError, match=r"takes 8 inputs.*got shape \(4, 6\)"):
        acl.fully_connected(np.zeros((4, 6), np.float32), np.zeros((8, 2), np.float32))
