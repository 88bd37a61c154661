"""Published streaming, recurrent, 16-bit, dynamic-range and sparse networks. Where JAX has a GPU, these run on it."""

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.workflows.dump import write_dump
from tests.support import data
from tests.support.commands import acl_jax
from tests.support.litert import LiteRT, assert_matches
from tests.support.oracles import random_array

STEPS = 50
# These have other oracles, in the tests of their operators.
NOT_FOR_LITERT = ("keyword_svdf_int8", "selfie_segmentation")
each_model = pytest.mark.parametrize("path", data.files("models/more", "*.tflite"))


def samples(model, count):
    """For each input, [count, *its shape]."""
    rng = np.random.default_rng(0)
    return [random_array(rng, (count, *info.shape), info.dtype) for info in model.inputs]


@each_model
def test_every_tensor_of_every_step_is_litert_s(path):
    if path.stem in NOT_FOR_LITERT:
        pytest.skip("LiteRT's reference kernels cannot run it")
    model, oracle = acl.load(path), LiteRT(path)
    state = model.initial_state()
    for inputs in zip(*samples(model, STEPS if state else 1), strict=True):
        expected = oracle(*inputs)
        for index, value in model.activations(*inputs, state=state).items():
            assert_matches(value, oracle.tensor(index), f"tensor {index}")
        state, outputs = model.step(state, *inputs)
        for ours, theirs in zip(jax.tree.leaves(outputs), expected, strict=True):
            assert_matches(ours, theirs)


@each_model
def test_a_saved_copy_gives_a_batch_the_results_of_each_sample(path, tmp_path):
    model = acl.load(path)
    acl.save(model, tmp_path / "saved.tflite")
    saved, inputs = acl.load(tmp_path / "saved.tflite"), samples(model, 3)
    alone = [jax.tree.leaves(model(*sample)) for sample in zip(*inputs, strict=True)]
    takes_batches = all(info.shape[0] == 1 for info in model.inputs)
    together = saved(*(x[:, 0] for x in inputs)) if takes_batches else jax.vmap(saved)(*inputs)
    for ours, *theirs in zip(jax.tree.leaves(together), *alone, strict=True):
        assert_matches(ours.ravel(), np.ravel(theirs))


@each_model
def test_the_tools_take_it(path, tmp_path):
    model = acl.load(path)
    inputs = samples(model, 4) if model.initial_state() else [x[0] for x in samples(model, 1)]
    write_dump(model, inputs, tmp_path, "bin")
    report = acl.compare(model, *inputs, against=tmp_path)
    assert (report.ok, report.not_compared) == (True, ())
    assert path.stem in NOT_FOR_LITERT or acl.compare(model, *inputs).ok
    assert acl_jax("inspect", path, "--json").code == 0
