from itertools import product

import pytest
from jax import lax

import acl_jax as acl
from acl_jax.core.geometry import Geometry
from tests.support import golden


def test_output_sizes_are_acls_where_the_kernel_fits():
    for facts, expected, _ in golden.facts("scaled_dimensions"):
        sizes = facts["input_hw"], facts["kernel_hw"]
        options = {"stride": facts["stride_hw"], "dilation": facts["dilation_hw"]}
        options |= {"padding": golden.padding_of(facts["pad"]), "ceil_mode": facts["rounding_type"] == "CEIL"}
        output = Geometry(*sizes, **options).output
        assert [max(1, size) for size in output] == expected["output_hw"], facts
        if min(output) < 1:  # ACL calls that 1.
            with pytest.raises(acl.ValidationError, match="does not fit"):
                Geometry.of(*sizes, **options)


def test_same_padding_is_laxs():
    for size, kernel, stride, dilation in product(range(1, 9), range(1, 6), range(1, 5), range(1, 3)):
        geometry = Geometry.of((size, 1), (kernel, 1), stride=stride, dilation=dilation, padding="same")
        assert [geometry.padding[0]] == lax.padtype_to_pads([size], [dilation * (kernel - 1) + 1], [stride], "SAME")
