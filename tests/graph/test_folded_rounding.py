import numpy as np
import pytest

import acl_jax as acl
from tests.support import oracles


@pytest.mark.parametrize("own_padding", [0, 1])
def test_folding_a_pad_keeps_acls_rounding_of_an_nchw_average(own_padding):
    g = acl.GraphBuilder()
    image = g.input(acl.TensorInfo((1, 4, 6, 6), np.uint8, "NCHW", acl.Quantization(0.5, 9)))
    padded = g.pad(image, ((0, 0), (0, 0), (1, 1), (1, 1)))
    graph = g.build(g.pool2d(padded, "avg", 3, stride=1, padding=own_padding, exclude_padding=False, layout="NCHW"))
    folded, plain = (acl.Model(graph, rounding="acl", optimize=optimize) for optimize in (True, False))
    assert [node.kind for node in folded.graph.nodes] == ["pool2d"]
    x = oracles.random_array(np.random.default_rng(0), (1, 4, 6, 6), np.uint8)
    np.testing.assert_array_equal(folded(x), plain(x))
