import numpy as np
import pytest
from hypothesis import given, settings

import acl_jax as acl
from tests.support.convolutions import arranged, cases, garbage_padded


@settings(max_examples=8)
@given(case=cases(groups=1))
def test_im2col_a_product_and_col2im_make_a_convolution(case):
    (x, w, bias), _, accumulators, _ = case.integers(per_channel=True)
    geometry = {name: case.options[name] for name in ("stride", "padding", "dilation", "layout")}
    columns = acl.im2col(garbage_padded(x, acl.PaddingSize.all(1)), case.w_shape[:2], **geometry)
    assert columns.quant == x.quant

    order = {"NHWC": "HWIO", "NCHW": "IHWO"}[case.layout]
    matrix = arranged(np.asarray(w), case.weights_layout, order).reshape(-1, len(bias))
    product = (np.asarray(columns, np.int32) - x.quant.zero_point) @ matrix + bias
    size = arranged(accumulators, case.layout, "NHWC").shape[1:3]
    np.testing.assert_array_equal(acl.col2im(product, size, layout=case.layout), accumulators, strict=True)


def test_col2im_moves_scales_with_their_channels():
    columns = acl.Tensor(np.zeros((1, 6, 2), np.int32), quant=acl.Quantization([1, 2], axis=-1))
    image = acl.col2im(columns, (2, 3), layout="NCHW")
    assert (image.layout, image.quant) == ("NCHW", acl.Quantization([1, 2], axis=1))


def test_refusals():
    with pytest.raises(acl.ValidationError, match=r"columns must have shape \(N, 4, O\).*got \(1, 6, 2\)"):
        acl.col2im(np.zeros((1, 6, 2), np.float32), 2)
    with pytest.raises(acl.ValidationError, match="kernel must be an integer of at least 1"):
        acl.im2col(np.zeros((1, 3, 3, 1), np.float32), 0)
