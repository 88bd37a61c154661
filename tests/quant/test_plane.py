import numpy as np
import pytest

from acl_jax.quant.plane import Plane
from tests.support import oracles


def litert_add(a_scale, b_scale, out_scale, dtype):
    """The reference formula with zero points 9, 100 and 50, as a table worked out on Python integers."""
    codes = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    common = 2 * max(a_scale, b_scale)
    a, b = (
        oracles.requantize((codes - zero) << 20, scale / common, 0, -(2**31), 2**31)
        for zero, scale in ((9, a_scale), (100, b_scale))
    )
    table = oracles.requantize(a[:, None] + b, common / (2**20 * out_scale), 50, codes[0], codes[-1]).astype(dtype)
    return lambda x, y: table[x.astype(int) - codes[0], y.astype(int) - codes[0]]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    "scales", [(0.03137, 0.017193, 0.040211), (0.9, 0.0013, 0.25), (1.0, 0.5, 2.0)], ids=["usual", "lopsided", "ties"]
)
def test_it_has_the_same_bits_for_every_pair(scales, dtype):
    exact = litert_add(*scales, dtype)
    plane = Plane.fit(exact, (scales[0] / scales[2], scales[1] / scales[2]), np.dtype(dtype))
    codes = np.arange(256, dtype=np.uint8).view(dtype)
    np.testing.assert_array_equal(plane(codes[:, None], codes), exact(codes[:, None], codes), strict=True)


def test_one_wrong_pair_is_enough_to_refuse():
    def exact(x, y):
        return np.floor(0.37 * x + 0.81 * y + 3.2071).clip(-20, 127)

    assert Plane.fit(exact, (0.37, 0.81), np.dtype(np.int8))
    assert Plane.fit(lambda x, y: exact(x, y) + ((x == 22) & (y == 12)), (0.37, 0.81), np.dtype(np.int8)) is None
