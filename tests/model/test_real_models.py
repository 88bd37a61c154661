"""Published networks against LiteRT's reference kernels. Where JAX has a GPU, these run on it."""

import jax
import numpy as np
import pytest
from PIL import Image

import acl_jax as acl
from acl_jax.codegen.host import is_supported
from acl_jax.codegen.isa import ISAS
from acl_jax.quant.rounding import ROUNDINGS
from tests.support import data
from tests.support.litert import LiteRT, assert_matches
from tests.support.oracles import random_array

CAPS = [name for name, isa in ISAS.items() if is_supported(isa)] if jax.default_backend() == "cpu" else [""]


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


@pytest.mark.parametrize("path", data.files("models", "*.tflite"))
def test_plain_calls_are_litert_s_at_every_cap(path, monkeypatch):
    batch = samples(acl.load(path).inputs[0])
    expected = LiteRT(path).each_sample(batch)
    for cap in CAPS:
        monkeypatch.setenv("ACL_JAX_MAX_ISA", cap)
        model = acl.load(path)
        for ours, first, theirs in zip(
            jax.tree.leaves(model(batch)), jax.tree.leaves(model(batch[:1])), expected, strict=True
        ):
            assert_matches(ours, theirs, cap)
            assert_matches(first, theirs[: len(first)], cap)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("path", data.files("models", "mlperf_resnet8_int8.tflite") + data.files("models", "*kws*"))
def test_every_rounding_is_the_jax_forms_at_every_cap(path, rounding, monkeypatch):
    plain = acl.load(path, rounding=rounding, backends=["reference"])
    x = samples(plain.inputs[0])[:1]
    expected = plain(x)
    for cap in CAPS:
        monkeypatch.setenv("ACL_JAX_MAX_ISA", cap)
        np.testing.assert_array_equal(acl.load(path, rounding=rounding)(x), expected, err_msg=cap, strict=True)
