"""Real models on a GPU, against LiteRT's reference kernels."""

import jax
import numpy as np
import pytest

import acl_jax as acl
from tests.support import data
from tests.support.litert import LiteRT, assert_matches
from tests.support.oracles import random_array

MODELS = data.files("models", "*.tflite")
DISTINCT = 7  # The reference is slow, so a large batch is a shuffle of this many samples.


def samples_for(info):
    """Noise, which saturates many activations, and smooth ramps, which do not."""
    rng = np.random.default_rng(0)
    shape = (DISTINCT, *info.shape[1:])
    codes = rng.integers(0, 256, shape)
    codes[::2] = np.cumsum(rng.integers(-3, 4, shape), axis=1)[::2] // 2 + codes[::2, :1] // 4 + 96
    codes = codes.clip(0, 255)
    if info.dtype.kind == "f":
        return (codes / 127.5 - 1).astype(info.dtype)
    return (codes + np.iinfo(info.dtype).min).astype(info.dtype)


def assert_outputs_match(ours, theirs, picks):
    for output, expected in zip(jax.tree.leaves(ours), theirs, strict=True):
        assert_matches(output, expected[picks])


@pytest.mark.gpu
@pytest.mark.parametrize("path", MODELS)
def test_every_activation(path):
    model, litert = acl.load(path), LiteRT(path)
    for sample in samples_for(model.inputs[0])[:2, None]:
        litert(sample)
        for tensor, value in model.activations(sample).items():
            assert_matches(value, litert.tensor(tensor), f"tensor {tensor}")


@pytest.mark.gpu
@pytest.mark.parametrize("batch", [1, 3, 5, 256])
@pytest.mark.parametrize("path", MODELS)
def test_outputs(path, batch):
    """Batch 3 is under the caller's jit, batch 5 has x64 on, and batch 256 is on the device."""
    model = acl.load(path)
    samples = samples_for(model.inputs[0])
    picks = np.random.default_rng(batch).integers(0, DISTINCT, batch)
    x = jax.device_put(samples[picks]) if batch == 256 else samples[picks]
    with jax.enable_x64(batch == 5):
        ours = jax.jit(lambda model, x: model(x))(model, x) if batch == 3 else model(x)
    assert_outputs_match(ours, LiteRT(path).each_sample(samples), picks)


@pytest.mark.parametrize("name", ["mlperf_kws_dscnn_int8", "mlperf_resnet8_int8"])
def test_fused_layers_keep_every_bit(device, name):
    path = data.path(f"models/{name}.tflite")
    model = acl.load(path, backends=["gpu"])
    assert "fused_layers" in [node.kind for node in model.graph.nodes]
    samples = samples_for(model.inputs[0])[:1]
    assert_outputs_match(model(samples), LiteRT(path).each_sample(samples), [0])


@pytest.mark.parametrize("name", ["dtln_dynamic_range", "kws_dynamic_range", "resnet8_int4", "wakeword_streaming_int8"])
def test_models_of_other_kinds(device, name):
    path = data.path(f"models/more/{name}.tflite")
    model, rng = acl.load(path, backends=["gpu"]), np.random.default_rng(0)
    inputs = [random_array(rng, info.shape, info.dtype) for info in model.inputs]
    for ours, theirs in zip(jax.tree.leaves(model(*inputs)), LiteRT(path)(*inputs), strict=True):
        assert_matches(ours, theirs)
