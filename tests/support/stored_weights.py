"""Sparse and 4-bit constants, for the files of `programs.py`."""

import itertools

import numpy as np

from acl_jax.tflite.records import LevelRecord, SparsityRecord


def compressed(dense, rng, blocks, order=None, is_sparse=None):
    """(the values that are kept, their record), by walking the tree. `blocks` is {axis: its size}."""
    rank = dense.ndim
    order = (*(rng.permutation(rank).tolist() if order is None else order), *range(rank, rank + len(blocks)))
    is_sparse = [*(rng.integers(2, size=rank) if is_sparse is None else is_sparse), *[False] * len(blocks)]
    sizes = [*(size // blocks.get(axis, 1) for axis, size in enumerate(dense.shape)), *blocks.values()]
    tree = np.zeros(sizes, dense.dtype)
    for place in np.ndindex(*sizes):
        inner = dict(zip(blocks, place[rank:], strict=True))
        tree[place] = dense[tuple(place[axis] * blocks.get(axis, 1) + inner.get(axis, 0) for axis in range(rank))]
    branches, levels = [tree.transpose(order)], []
    for sparse, number in zip(is_sparse, order, strict=True):
        kept = [[i for i, child in enumerate(branch) if child.any() or not sparse] for branch in branches]
        segments, dtype = [0, *itertools.accumulate(map(len, kept))], rng.choice([np.int32, np.uint16, np.uint8])
        lists = np.array(segments, dtype), np.array([i for each in kept for i in each], dtype)
        levels.append(LevelRecord(0, *lists) if sparse else LevelRecord(sizes[number]))
        branches = [branch[i] for branch, each in zip(branches, kept, strict=True) for i in each]
    return np.array(branches, dense.dtype), SparsityRecord(order, tuple(blocks), tuple(levels))


def sparse(g, dense, *arguments, **fields):
    values, record = compressed(dense, *arguments)
    return g.stored(values.tobytes(), dense.shape, dense.dtype.name.upper(), sparsity=record, **fields)


def densified(g, count=24):
    rng, outputs = np.random.default_rng(0), [g.op("NEG", g.input((1, 1)))]
    for dtype in (np.float32, np.float16, np.int8) * (count // 3):
        shape = rng.choice([2, 4], rng.integers(1, 4))
        dense = (rng.integers(-99, 99, shape) * (rng.random(shape) < 0.3)).astype(dtype)
        dense.flat[0] = 1
        blocks = {axis: 2 for axis in range(len(shape)) if rng.random() < 0.4}
        outputs.append(g.op("DENSIFY", sparse(g, dense, rng, blocks)))
    return outputs


def four_bit_layers(g):
    rng, x = np.random.default_rng(0), g.input((1, 5, 5, 3), "INT8", scale=0.1)

    def layer(code, shape, axis, **options):
        data = rng.bytes(-(-np.prod(shape) // 2))  # Odd counts leave half a byte.
        weights = g.stored(data, shape, "INT4", scale=[0.01] * shape[axis], axis=axis)
        bias = g.constant(rng.integers(-99, 99, shape[axis]), scale=[0.001] * shape[axis])
        return g.op(code, x, weights, bias, out=g.tensor((), "INT8", scale=0.05), **options)

    return [
        layer("CONV_2D", (5, 3, 3, 3), 0, stride_h=1, stride_w=1),
        layer("DEPTHWISE_CONV_2D", (1, 3, 3, 3), 3, stride_h=1, stride_w=2, depth_multiplier=1),
        layer("FULLY_CONNECTED", (7, 75), 0),
    ]
