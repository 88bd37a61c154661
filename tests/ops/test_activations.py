import math

import numpy as np
import pytest

import acl_jax as acl
from tests.support.convolutions import unoptimized

A, B = 1.5, -0.5
FORMULAS = {
    "identity": lambda x: x,
    "relu": lambda x: max(0, x),
    "relu6": lambda x: min(6, max(0, x)),
    "bounded_relu": lambda x: min(A, max(0, x)),
    "lu_bounded_relu": lambda x: min(A, max(B, x)),
    "leaky_relu": lambda x: x if x > 0 else A * x,
    "soft_relu": lambda x: math.log(1 + math.exp(x)),
    "elu": lambda x: x if x > 0 else A * (math.exp(x) - 1),
    "gelu": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
    "swish": lambda x: x / (1 + math.exp(-A * x)),
    "hard_swish": lambda x: x * min(max(x + 3, 0), 6) / 6,
    "logistic": lambda x: 1 / (1 + math.exp(-x)),
    "tanh": lambda x: A * math.tanh(B * x),
    "linear": lambda x: A * x + B,
    "abs": abs,
    "square": lambda x: x * x,
    "sqrt": lambda x: math.sqrt(x) if x >= 0 else math.nan,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_layer_applies_acls_formula(name):
    quant, unit = acl.Quantization(0.125, -3), acl.Quantization(1.0)
    codes = np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 16, 1)
    real, one = (codes + np.float32(3)) / 8, np.ones((1, 1, 1, 1), np.int8)
    options = {"method": "direct", "activation": acl.Activation(name, A, B), "precision": "highest"}

    def both(real, stored, w):
        return acl.conv2d(real, np.float32(one), **options), acl.conv2d(stored, w, out_quant=quant, **options)

    floats, stored = unoptimized(both, real, acl.Tensor(codes, quant=quant), acl.Tensor(one, quant=unit))
    expected = np.vectorize(FORMULAS[name], otypes=[float])(real.astype(float))
    np.testing.assert_allclose(floats, expected, rtol=1e-6, atol=1e-6)  # A few float32 operations.
    unrounded = np.clip(np.nan_to_num(expected) * 8 - 3, -128, 127)
    assert np.abs(stored.array - unrounded).max() <= 0.5 + 1e-4


def test_parameters_default_to_one_or_are_required():
    assert acl.Activation("tanh") == acl.Activation("tanh", 1, 1)
    assert acl.Activation("swish").a == acl.Activation("elu").a == 1
    with pytest.raises(acl.ValidationError, match="'linear' needs a number as b, got None"):
        acl.Activation("linear", 2)
    with pytest.raises(acl.ValidationError, match=r"upper bound a=-1\.0 must not be below 1\.0"):
        acl.Activation("lu_bounded_relu", -1, 1)
