"""What the kinds do beyond a file's operators: batch norm, layouts, and values that LiteRT refuses."""

import jax.numpy as jnp
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.graph.kinds import OPS
from acl_jax.graph.opdef import Context

rng = np.random.default_rng(0)


def run(kind, *arrays, layout=None, quant=None, **options):
    infos = [acl.TensorInfo(array.shape, array.dtype, layout if array.ndim == 4 else None, quant) for array in arrays]
    kernel = OPS[kind](Context(), *infos, **options)
    result = np.asarray(kernel.run(*map(jnp.asarray, arrays)))
    assert (result.shape, result.dtype) == (kernel.outputs[0].shape, kernel.outputs[0].dtype)
    return result


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_batch_norm(layout):
    x = rng.normal(size=(2, 3, 4, 5)).astype(np.float32)
    mean, variance, gamma, beta = rng.uniform(0.5, 2, (4, 5)).astype(np.float32)
    expected = (x - mean) / np.sqrt(variance + 0.01) * gamma + beta
    ours = run(
        "batch_norm", acl.layout.convert(x, "NHWC", layout), mean, variance, gamma, beta, layout=layout, epsilon=0.01
    )
    np.testing.assert_allclose(acl.layout.convert(ours, layout, "NHWC"), expected, atol=1e-5)  # A few float32 steps.


def test_batch_norm_needs_a_value_for_each_channel():
    x, right, wrong = np.zeros((1, 2, 2, 3), np.float32), np.ones(3, np.float32), np.ones(2, np.float32)
    with pytest.raises(acl.ValidationError, match=r"gamma must be float32\[3\].*got float32\[2\]"):
        run("batch_norm", x, right, right, wrong, right)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("space_to_depth", {"block": 2}), ("depth_to_space", {"block": 2}), ("resize_bilinear", {"size": (5, 3)})],
)
def test_images_keep_their_layout(kind, options):
    x = rng.integers(-128, 128, (2, 4, 6, 8), np.int8)
    channels_first = run(kind, acl.layout.convert(x, "NHWC", "NCHW"), layout="NCHW", **options)
    np.testing.assert_array_equal(acl.layout.convert(channels_first, "NCHW", "NHWC"), run(kind, x, **options))


def test_indices_out_of_range_are_clamped():
    x, indices = np.arange(10, 14, dtype=np.int32), np.array([-1, 2, 9], np.int32)
    assert run("gather", x, indices).tolist() == [10, 12, 13]
    assert run("gather_nd", x, indices[:, None]).tolist() == [10, 12, 13]


def test_quantized_values_outside_the_domain():
    x, quant = np.array([-4, 0, 4], np.int8), acl.Quantization(0.25)
    assert run("div", x, np.zeros(3, np.int8), quant=quant).tolist() == [-128, 0, 127]
    assert run("rsqrt", x, quant=quant).tolist() == [127, 127, 4]
    assert run("sqrt", x, quant=quant).tolist() == [0, 0, 4]
