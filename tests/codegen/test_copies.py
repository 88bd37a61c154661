"""The generated forms of operators that move values, between guard pages, against NumPy."""

import numpy as np
import pytest

import acl_jax as acl
from tests.support.generated import generated
from tests.support.oracles import random_array

WIDTHS = [(0, 0), (3, 1), (0, 2), (1, 5)]
ROWS = np.array([[5, 0, 5], [1, 9, -2]])


def in_blocks(x):
    padded = np.pad(x, [(0, 0), (3, 1), (2, 1), (0, 0)])
    return np.concatenate([padded[:, row::2, column::3] for row in range(2) for column in range(3)])


def deep(x):
    return np.concatenate([x[:, row::2, column::2] for row in range(2) for column in range(2)], axis=3)


CASES = [
    (lambda g, x: g.slice(x, (0, 1, None, 7), (2, 3, None, 0), (1, 1, -1, -3)), lambda x: x[:, 1:3, ::-1, 7:0:-3]),
    (lambda g, x: g.slice(x, (1, -1, 0, 0), (2, None, 6, 8), shape=(6, 8)), lambda x: x[1, -1]),
    (lambda g, x: g.flip(x, (0, -1)), lambda x: x[::-1, :, :, ::-1]),
    (lambda g, x: g.split(x, (1, -1, 2), axis=-2)[1], lambda x: x[:, :, 1:4]),
    (lambda g, x: g.stack(g.unstack(x, 1)[::-1], axis=-1), lambda x: np.moveaxis(x[:, ::-1], 1, -1)),
    (lambda g, x: g.concatenate([x, np.ones((1, 4, 6, 8), x.info.dtype)], axis=0), lambda x: np.r_[x, 0 * x[:1] + 1]),
    (lambda g, x: g.tile(x, (2, 1, 3, 2)), lambda x: np.tile(x, (2, 1, 3, 2))),
    (
        lambda g, x: g.broadcast_to(g.reshape(x, (48, 1, 8)), (2, 48, 3, 8)),
        lambda x: np.tile(x.reshape(48, 1, 8), (2, 1, 3, 1)),
    ),
    (lambda g, x: g.transpose(x, (3, 1, 0, 2)), lambda x: x.transpose(3, 1, 0, 2)),
    (lambda g, x: g.pad(x, WIDTHS, 7), lambda x: np.pad(x, WIDTHS, constant_values=7)),
    (lambda g, x: g.pad(x, WIDTHS, mode="reflect"), lambda x: np.pad(x, WIDTHS, "reflect")),
    (lambda g, x: g.pad(x, WIDTHS, mode="symmetric"), lambda x: np.pad(x, WIDTHS, "symmetric")),
    (lambda g, x: g.space_to_depth(x, 2), deep),
    (lambda g, x: g.depth_to_space(g.space_to_depth(x, 2), 2), lambda x: x),
    (lambda g, x: g.space_to_batch(x, (2, 3), [(3, 1), (2, 1)]), in_blocks),
    (
        lambda g, x: g.batch_to_space(g.space_to_batch(x, (2, 3), [(3, 1), (2, 1)]), (2, 3), [(4, 1), (2, 3)]),
        lambda x: x[:, 1:, :4],
    ),
    (lambda g, x: g.gather(x, ROWS, axis=2), lambda x: x.take(ROWS, 2, mode="clip")),
    (lambda g, x: g.gather(x, ROWS.astype(np.int32), axis=-1), lambda x: x.take(ROWS, 3, mode="clip")),
]


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.float32])
def test_moves(dtype):
    g, x = acl.GraphBuilder(), random_array(np.random.default_rng(0), (3, 2, 4, 6, 8), dtype)
    source = g.input(acl.TensorInfo(x.shape[1:], dtype))
    results = generated(g.build(*(build(g, source) for build, _ in CASES)), x)
    for index, (result, (_, oracle)) in enumerate(zip(results, CASES, strict=True)):
        np.testing.assert_array_equal(result, np.stack([*map(oracle, x)]), f"case {index}", strict=True)


def test_indices_from_an_input_stay_inside_the_table():
    g, table = acl.GraphBuilder(), np.arange(15, dtype=np.float32).reshape(5, 3)
    rows = np.int32([[[4, 0, 2]], [[5, -1, 2**31 - 1]]])
    (result,) = generated(g.build(g.gather(table, g.input(acl.TensorInfo((1, 3), np.int32)))), rows)
    np.testing.assert_array_equal(result, table[rows.clip(0, 4)])


def test_a_concatenation_brings_its_parts_to_one_scale():
    g, codes = acl.GraphBuilder(), np.arange(256, dtype=np.uint8).reshape(2, 1, 128)
    quants = acl.Quantization(0.25, 100), acl.Quantization(0.75, 20)
    parts = [g.input(acl.TensorInfo((1, 128), np.uint8, quant=quant)) for quant in quants]
    (result,) = generated(g.build(g.concatenate(parts, axis=1, out_quant=quants[0])), codes, codes)
    np.testing.assert_array_equal(result, np.concatenate([codes, ((codes - 20.0) * 3 + 100).clip(0, 255)], axis=2))
