"""Published networks against LiteRT's reference kernels. Where JAX has a GPU, these run on it."""

import jax
import numpy as np
import pytest
from PIL import Image

import acl_jax as acl
from tests.support import data
from tests.support.litert import LiteRT, assert_matches
from tests.support.oracles import random_array


def samples(info):
    """Noise and two photos, or only noise for a model that does not take images."""
    rng = np.random.default_rng(0)
    batch = random_array(rng, (3, *info.shape[1:]), info.dtype)
    channels_first = info.shape[1] == 3
    if info.ndim == 4 and (channels_first or info.shape[3] == 3):
        height, width = info.shape[2:] if channels_first else info.shape[1:3]
        for index, name in enumerate(["chelsea.png", "astronaut.png"]):
            with Image.open(data.path(f"models/photos/{name}")) as photo:
                pixels = np.asarray(photo.convert("RGB").resize((width, height)), np.float32)
            values = pixels / 127.5 - 1 if info.dtype.kind == "f" else pixels + np.iinfo(info.dtype).min
            batch[index] = values.transpose(2, 0, 1) if channels_first else values
    return batch


@pytest.mark.parametrize("path", data.files("models", "*.tflite"))
def test_every_tensor_is_litert_s(path):
    model, oracle = acl.load(path), LiteRT(path)
    for sample in samples(model.inputs[0]):
        oracle(sample[None])
        for index, value in model.activations(sample[None]).items():
            assert_matches(value, oracle.tensor(index), f"tensor {index}")


@pytest.mark.parametrize("path", data.files("models", "*.tflite"))
def test_a_batch_under_jit_with_x64_is_litert_s(path):
    model = acl.load(path)
    batch = samples(model.inputs[0])
    with jax.enable_x64(True):
        outputs = jax.tree.leaves(jax.jit(lambda model, x: model(x))(model, batch))
    for ours, theirs in zip(outputs, LiteRT(path).each_sample(batch), strict=True):
        assert ours.dtype == theirs.dtype
        assert_matches(ours, theirs)


@pytest.mark.parametrize("path", data.files("models", "m[il]*.tflite"))
def test_a_plain_call_on_a_batch_is_litert_s(path):
    model = acl.load(path)
    batch = samples(model.inputs[0])
    assert_matches(model(batch), LiteRT(path).each_sample(batch)[0])
