"""The "cpu" backend's exact Winograd form of 8-bit 3x3 layers."""

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.core.geometry import Geometry
from acl_jax.kernels import integer_winograd
from acl_jax.ops import auto
from tests.support import oracles
from tests.support.graphs import sketched
from tests.support.litert import LiteRT


@pytest.fixture(autouse=True)
def _on_any_cpu(monkeypatch):
    monkeypatch.setattr(auto, "has_slow_int8", lambda: True)


def multiplies_floats(model, x):
    return "precision = [HIGHEST" in model.lower(x).as_text()


def test_sums_at_the_ends_of_every_range_are_exact():
    """Tiles of one value, and stripes, make the transformed inputs as large as they can be."""
    rng, channels, padding = np.random.default_rng(0), 200, ((1, 1), (0, 2))
    x = np.stack([np.full((5, 6, channels), -128), rng.choice([-128, 127], (5, 6, 1)).repeat(channels, -1)])
    x = (x + rng.integers(0, 2, x.shape) * -np.sign(x)).astype(np.int8)
    w = rng.integers(250, 256, (3, 3, channels, 3), np.int32) * np.int32([1, -1, 1])
    transformed = integer_winograd.transform_weights(w)
    assert len(transformed[1][1]) > len(transformed[0][0]) > 1
    geometry = Geometry((5, 6), (3, 3), padding=padding)
    ours = jax.jit(lambda x: integer_winograd.convolve(x, transformed, geometry, 0))(x)
    np.testing.assert_array_equal(ours, oracles.conv2d(x, w, padding=padding).astype(np.int32), strict=True)


@pytest.mark.parametrize(("dtype", "size", "padding"), [(np.int8, (13, 16), "SAME"), (np.uint8, (16, 17), "VALID")])
def test_a_model_keeps_litert_s_bits(dtype, size, padding, tmp_path):
    def draw(g):
        x = g.image(dtype, (1, *size, 65))
        zero_point = 0 if dtype == np.int8 else 99
        w = oracles.random_array(g.rng, (3, 3, 65, 70), dtype).clip(-127 if dtype == np.int8 else 0)
        bias = g.rng.integers(-99999, 99999, 70, np.int32)
        weights = acl.Tensor(w, quant=acl.Quantization(0.01, zero_point))
        return g.conv2d(x, weights, bias, padding=padding, out_quant=acl.Quantization(4.0, 100))

    model = acl.Model(sketched(draw), backends=["cpu"])
    acl.save(model, tmp_path / "model.tflite")
    x = oracles.random_array(np.random.default_rng(1), (5, *size, 65), dtype)
    (expected,) = LiteRT(tmp_path / "model.tflite").each_sample(x)
    assert multiplies_floats(model, x)
    assert not multiplies_floats(model, x[:1])
    np.testing.assert_array_equal(model.lower(x).compile()(x), expected, strict=True)
    np.testing.assert_array_equal(model(x[:1]), expected[:1], strict=True)


@pytest.mark.parametrize("options", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"method": "gemm"}])
def test_a_near_miss_is_left_alone(options):
    graph = sketched(lambda g: g.conv(g.image(shape=(1, 32, 32, 64)), (3, 3), padding="SAME", **options))
    assert not multiplies_floats(acl.Model(graph, backends=["cpu"]), np.zeros((4, 32, 32, 64), np.int8))
