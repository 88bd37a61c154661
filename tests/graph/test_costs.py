import numpy as np
import pytest

from acl_jax.graph import costs
from tests.support.graphs import sketched

F32 = np.float32


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda g: g.conv(g.image(), outputs=5), 5 * 5 * 5 * (3 * 2 * 3)),
        (lambda g: g.conv(g.image(), depthwise=True, padding="SAME"), 7 * 6 * 6 * (3 * 2)),
        (lambda g: g.conv2d_transpose(g.image(F32), np.ones((2, 2, 5, 3), F32), stride=2), 7 * 6 * 3 * (2 * 2 * 5)),
        (lambda g: g.conv3d(g.image(F32, (1, 2, 3, 3, 4)), np.ones((2, 1, 1, 4, 5), F32)), 3 * 3 * 5 * (2 * 4)),
        (lambda g: g.dense(g.image()), 42 * 4 * 3),
        (lambda g: g.matmul(g.image(F32), np.ones((6, 2), F32), transpose_a=True), 7 * 3 * 2 * 6),
        (lambda g: g.pool2d(g.image(), "avg", 2), 0),
    ],
)
def test_multiply_accumulates(draw, expected):
    graph = sketched(draw)
    assert costs.multiply_accumulates(graph.nodes[0], graph) == expected


def test_a_tensor_is_alive_until_its_last_reader():
    def residual(g):
        x = g.image(F32, (1, 10))
        return g.neg(g.add(x, g.neg(g.neg(x))))

    assert costs.peak_activation_bytes(sketched(residual)) == 3 * 40
    assert costs.peak_activation_bytes(sketched(lambda g: g.neg(g.neg(g.image(F32, (1, 10)))))) == 2 * 40
