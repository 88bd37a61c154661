import numpy as np
import pytest

from acl_jax.quant.plane import as_plane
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
    ("scales", "is_plane"),
    [((0.03137, 0.017193, 0.040211), True), ((0.9, 0.0013, 0.25), True), ((1.0, 0.5, 2.0), False)],
    ids=["usual", "lopsided", "ties-away-from-zero"],
)
def test_it_has_the_same_bits_for_every_pair(scales, is_plane, dtype):
    exact = litert_add(*scales, dtype)
    cheap = as_plane(exact, (scales[0] / scales[2], scales[1] / scales[2]), np.dtype(dtype))
    codes = np.arange(256, dtype=np.uint8).view(dtype)
    np.testing.assert_array_equal(cheap(codes[:, None], codes), exact(codes[:, None], codes), strict=True)
    assert (cheap is not exact) == is_plane
