from itertools import permutations, product

import numpy as np
import pytest
from jax import lax

import acl_jax as acl
from acl_jax import layout

ORDERS = ["".join(letters) for letters in permutations("HWIO")]


def test_arrays_shapes_and_axes_convert_alike():
    array = np.arange(120).reshape(2, 3, 4, 5)
    for source, target in product(ORDERS, repeat=2):
        expected = np.einsum(f"{source}->{target}", array)
        assert np.array_equal(layout.convert(array, source, target), expected)
        assert layout.convert_shape(array.shape, source, target) == expected.shape
        assert tuple(expected.shape[layout.convert_axis(axis, source, target)] for axis in range(4)) == array.shape


def test_dimension_numbers_are_laxs():
    for images, weights in product(["NHWC", "NCHW"], ORDERS):
        numbers = layout.dimension_numbers(images, weights)
        assert "".join(weights[axis] for axis in numbers.rhs_spec) == "OIHW"
        if weights.index("H") < weights.index("W"):  # Otherwise lax would take strides as (width, height).
            assert numbers == lax.conv_dimension_numbers((1,) * 4, (1,) * 4, (images, weights, images))


def test_layouts_of_different_axes_do_not_convert():
    with pytest.raises(acl.ValidationError, match="orders of the same axes"):
        layout.convert_shape((1, 2, 3, 4), "NHWC", "OIHW")
    with pytest.raises(acl.ValidationError, match=r"has 4 axes, got \(2, 3\)"):
        layout.convert(np.zeros((2, 3)), "NHWC", "NCHW")
