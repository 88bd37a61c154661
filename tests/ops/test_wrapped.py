"""The float depthwise kernel that reads its image without a padded copy."""

from functools import partial

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.core.geometry import Geometry
from acl_jax.kernels import wrapped
from tests.support import oracles

# (size, kernel, stride, dilation, padding)
LAYERS = [
    ((9, 8), (3, 3), (1, 1), (1, 1), ((1, 1), (1, 1))),
    ((8, 9), (3, 3), (2, 2), (1, 1), ((0, 1), (1, 1))),
    ((7, 7), (7, 7), (1, 2), (1, 1), ((3, 3), (3, 3))),
    ((9, 11), (2, 5), (3, 1), (3, 2), ((2, 0), (4, 5))),
    ((1, 12), (1, 4), (1, 1), (1, 1), ((0, 0), (3, 0))),
    ((3, 2), (3, 2), (1, 2), (1, 1), ((8, 7), (5, 9))),  # Padding that is several times the image.
]


def operands(size, kernel, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(0)
    return rng.integers(-9, 10, (2, *size, 33)).astype(dtype), rng.integers(-9, 10, (*kernel, 1, 33)).astype(dtype)


@pytest.mark.parametrize("layer", LAYERS)
def test_it_equals_numpy_loops(layer):
    size, kernel, stride, dilation, padding = layer
    assert wrapped.is_worthwhile(Geometry(*layer), 33, 33)
    x, w = operands(size, kernel)
    ours = acl.depthwise_conv2d(x, w, stride=stride, dilation=dilation, padding=padding)
    np.testing.assert_array_equal(ours, oracles.conv2d(x, w, stride, padding, dilation, groups=33))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nothing_leaks_in_from_the_other_side(dtype):
    x, w = operands((9, 8), (3, 3), dtype)
    x[0, 0, 0], x[1, -1, -1] = np.nan, np.inf
    with jax.enable_x64(dtype == np.float64), np.errstate(invalid="ignore"):
        ours = acl.depthwise_conv2d(x, w, padding=1)
        np.testing.assert_array_equal(ours, oracles.conv2d(x, w, padding=((1, 1), (1, 1)), groups=33))


def test_no_copy_of_the_image_is_made():
    x, w = operands((28, 28), (7, 7))
    compiled = jax.jit(partial(acl.depthwise_conv2d, padding="SAME")).lower(x, w).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < x.nbytes / 2
