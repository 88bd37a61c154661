"""Sparse and 4-bit weights, against LiteRT."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.graph.ir import Module
from acl_jax.tflite.exporter import to_record
from acl_jax.tflite.reader import read
from acl_jax.tflite.records import LevelRecord, SparsityRecord
from acl_jax.tflite.writer import write
from tests.support.litert import LiteRT, assert_matches
from tests.support.programs import file_of
from tests.support.stored_weights import densified, four_bit_layers, sparse


def test_every_sparse_format_is_litert_s_and_is_saved_again(tmp_path):
    file, x = file_of(densified), np.ones((1, 1), np.float32)
    acl.save(model := acl.load(file), tmp_path / "saved.tflite")
    for oracle in (LiteRT(file), LiteRT(tmp_path / "saved.tflite")):
        np.testing.assert_equal(jax.device_get(list(model(x))), oracle(x))


@pytest.mark.parametrize("blocks", [{}, {1: 4}])
def test_a_layer_reads_sparse_weights_itself(blocks):
    rng = np.random.default_rng(0)
    dense = (rng.normal(size=(5, 8)) * np.repeat(rng.random((5, 2)) < 0.5, 4, axis=1)).astype(np.float32)

    def make(g):
        return [g.op("FULLY_CONNECTED", g.input((1, 8)), sparse(g, dense, rng, blocks, (0, 1), (False, True)), -1)]

    x = rng.normal(size=(1, 8)).astype(np.float32)
    assert_matches(acl.load(file_of(make))(x), x @ dense.T)


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ([LevelRecord(2), LevelRecord(0, np.int32([0, 1, 2]), np.int32([0, 2]))], "index outside its shape"),
        ([LevelRecord(2), LevelRecord(0, np.int32([0, 2, 1]), np.int32([0]))], "do not match their indices"),
        ([LevelRecord(2), LevelRecord(0, np.int32([0, 1, 1]), np.int32([0]))], "takes 4 bytes, got 8"),
        ([LevelRecord(2**30), LevelRecord(2**30)], "more values than it has"),
    ],
)
def test_a_damaged_sparse_tensor_is_refused(levels, message):
    sparsity = SparsityRecord((0, 1), (), tuple(levels))
    with pytest.raises(acl.ModelError, match=message):
        acl.load(file_of(lambda g: [g.op("DENSIFY", g.stored(bytes(8), (2, 2), "FLOAT32", sparsity=sparsity))]))


def test_four_bit_weights_are_litert_s_and_stay_four_bits():
    file, x = file_of(four_bit_layers), np.random.default_rng(1).integers(-128, 128, (1, 5, 5, 3), np.int8)
    model = acl.load(file)
    np.testing.assert_equal(jax.device_get(list(model(x))), LiteRT(file)(x))

    graph = model.compiled.source
    changed = replace(graph, constants={**graph.constants, **{t: ~graph.constants[t] for t in graph.four_bit}})
    for module in (replace(model.compiled.module, main=changed), Module(changed)):  # In its file, and in a new one.
        saved = write(to_record(module))
        assert sum(tensor.type == "INT4" for tensor in read(saved).tensors) == 3
        np.testing.assert_equal(jax.device_get(list(acl.Model(module)(x))), LiteRT(saved)(x))
