"""A model inside a larger program, which reuses buffers, forks, and copies its objects."""

import copy
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.codegen.schedule import aligned_copy
from tests.codegen.test_networks import blocks
from tests.support.classifiers import image_classifier
from tests.support.oracles import random_array

W = random_array(np.random.default_rng(0), (5, 5, 3, 64), np.int8)
CALLS = {
    "generated": acl.Model,
    "in JAX": lambda graph: acl.Model(graph, backends=["reference"]),
    "other leaves": lambda graph: jax.tree.map(np.copy, acl.Model(graph)),
    "activations": lambda graph: acl.Model(graph).activations,
    "a layer": lambda _: lambda x: acl.conv2d(x, W, method="gemm"),
}


@pytest.mark.parametrize("way", CALLS)
def test_a_call_is_done_with_its_numpy_inputs_when_it_returns(way):
    call, x = CALLS[way](blocks(np.int8)), random_array(np.random.default_rng(0), (1, 45, 37, 3), np.int8)
    expected, buffer = jax.device_get(jax.tree.leaves(call(x))), aligned_copy(x)  # JAX adopts an aligned buffer.
    for _ in range(20):
        buffer[...] = x
        results = call(buffer)
        buffer[...] = 0
        assert all(map(np.array_equal, jax.tree.leaves(results), expected))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_loaded_model_and_its_trainable_form_can_be_copied(duplicate, tmp_path):
    acl.save(image_classifier(), tmp_path / "model.tflite")
    model = acl.load(tmp_path / "model.tflite", rounding="xnnpack", threads=3)
    x = random_array(np.random.default_rng(0), (2, 8, 8, 3), np.int8)
    changed, trained = jax.tree.map(np.zeros_like, model), jax.tree.map(lambda w: w / 2, model.trainable())
    for original in (model, changed, trained):
        expected = original(x)
        np.testing.assert_array_equal(duplicate(original)(x), expected, strict=True)
    np.testing.assert_array_equal(duplicate(trained).freeze()(x), trained.freeze()(x))
    acl.save(duplicate(model), tmp_path / "copy.tflite")
    acl.save(model, tmp_path / "original.tflite")
    assert (tmp_path / "copy.tflite").read_bytes() == (tmp_path / "original.tflite").read_bytes()


def test_a_forked_worker_is_told_to_use_spawn():
    script = """
import multiprocessing, acl_jax as acl
model, images, _ = acl.load_demo(1)
model(images)
def call(_): return model(images)
def load(_): return acl.load_demo(1)
with multiprocessing.get_context("fork").Pool(1) as pool:
    for job in (call, load):
        try:
            pool.apply_async(job, [0]).get(60)
        except RuntimeError as error:
            print(error)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.count('get_context("spawn")') == 2


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2"])
def test_threads_must_be_a_count(threads):
    with pytest.raises(acl.ValidationError, match="threads must be an integer of at least 1"):
        acl.Model(blocks(np.int8), threads=threads)
