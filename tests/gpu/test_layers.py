"""The method "native" against NumPy and against the plain forms, on a GPU or in the emulator."""

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.codegen.gpu import function
from acl_jax.codegen.gpu.kernels import tiles
from acl_jax.codegen.host import host_target
from acl_jax.ops.plan import Plan
from acl_jax.quant.rounding import ROUNDINGS
from tests.support import oracles
from tests.support.convolutions import Case
from tests.support.gpu_emulator import pretend_card

SAME = ((1, 1), (1, 1))

# Tiles have 16 to 256 pixels, 16 to 128 channels, and steps of 32 to 128 inputs that come in pieces of 4 to 16.
EDGES = [(16, 16, 16), (64, 32, 32), (128, 64, 64), (256, 128, 128), (32, 256, 320)]
POINTWISE = [
    Case((1, 1, pixels + step, inputs + step), (1, 1, inputs + step, outputs + step))
    for pixels, inputs, outputs in EDGES
    for step in (-1, 0, 1)
]
DENSE = [
    Case((2, 9, 7, 24), (3, 3, 24, 64), padding=SAME),
    Case((3, 8, 9, 80), (3, 2, 80, 40), stride=(2, 1), padding=((0, 2), (3, 0)), dilation=(1, 2)),
    Case((2, 7, 7, 16), (1, 1, 16, 8), stride=(2, 2), layout="NCHW", weights_layout="OIHW"),
    Case((1, 3, 3, 5), (1, 1, 5, 1), padding=SAME),
    # Images with few channels, whose widths do and do not let rows be read as words.
    Case((2, 9, 16, 3), (3, 3, 3, 32), stride=(2, 2), padding=((0, 1), (0, 1))),
    Case((2, 9, 16, 3), (7, 7, 3, 10), stride=(2, 2), padding=((3, 3), (3, 3))),
    Case((2, 6, 8, 1), (2, 3, 1, 6), padding=((0, 0), (2, 2)), dilation=(2, 2)),
    Case((2, 6, 7, 3), (3, 3, 3, 8), padding=SAME),
]
# Hopper's own kernel has 16 to 128 pixels and 64 or 128 channels, and may take several tiles in turn.
WIDE = [
    Case((3, 9, 11, 64), (3, 3, 64, 80), padding=SAME),
    Case((2, 12, 13, 256), (2, 3, 256, 128), padding=((2, 0), (1, 2)), dilation=(2, 1)),
    Case((2, 9, 9, 192), (3, 3, 192, 144), stride=(2, 2), padding=SAME),
    Case((3, 31, 56, 3), (7, 7, 3, 64), stride=(2, 2), padding=((3, 3), (3, 3))),
    Case((1, 33, 37, 384), (1, 1, 384, 128)),
]
# Strips have up to 8 by 14 outputs, and groups 16 channels.
DEPTHWISE = [
    *(Case((2, 8 + step, 14 + step, 16 + step), (3, 3, 1, 16 + step), padding=SAME) for step in (-1, 0, 1)),
    *(Case((1, 8 + step, 16 + step, 128 + step), (3, 3, 1, 128 + step), (2, 2), SAME) for step in (-1, 0, 1)),
    Case((5, 7, 7, 24), (5, 5, 1, 24), padding=((2, 2), (2, 2))),
    Case((1, 12, 13, 8), (3, 3, 1, 8), padding=((4, 4), (4, 4)), dilation=(4, 4)),
    Case((2, 9, 11, 3), (2, 4, 1, 9), stride=(1, 3), padding=((1, 0), (0, 2)), layout="NCHW"),
    Case((1, 12, 12, 2), (10, 8, 1, 2)),
    Case((3, 1, 1, 6), (1, 1, 1, 6)),
]
CASES = POINTWISE + DENSE + WIDE + DEPTHWISE


def run(function, x, w, bias, method="native", **options):
    plan = Plan.of(acl.configure(function, x, w, bias, **options).layer, method, host_target("gpu"))
    packed = plan.pack(np.asarray(w), np.asarray(bias))
    return jax.jit(lambda x, packed: plan.deliver(plan.run_steps(x, packed).last, x, None).array)(x, packed)


def assert_same(ours, expected):
    np.testing.assert_array_equal(ours, expected, strict=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.x_shape}-{case.w_shape}".replace(" ", ""))
def test_sizes_around_every_tile_edge(device, case, monkeypatch):
    # With one multiprocessor to fill, even a small layer gets the largest tiles.
    variants = [(1, np.int8), (132, np.uint8), (1, np.uint8), (132, np.int8)]
    if device == "emulator" and case not in WIDE and CASES.index(case) % 3 == 0:
        monkeypatch.setenv("ACL_JAX_MAX_ISA", "sm_80")
    for multiprocessors, dtype in variants if device == "gpu" else [variants[CASES.index(case) % 4]]:
        monkeypatch.setattr(tiles, "count_multiprocessors", lambda count=multiprocessors: count)
        operands, out_quant, _, stored = case.integers(dtype, per_channel=dtype == np.int8)
        ours = run(acl.conv2d, *operands, out_quant=out_quant, **case.options)
        assert_same(ours, stored)
        if device == "gpu" and multiprocessors == 1:
            assert_same(ours, run(acl.conv2d, *operands, "gemm", out_quant=out_quant, **case.options))


@pytest.mark.parametrize("case", [DENSE[1], DENSE[4], DEPTHWISE[0]])
def test_accumulators_with_weights_packed_on_the_device(device, case):
    operands, _, accumulators, _ = case.integers(np.uint8)
    plan = acl.configure(acl.conv2d, *operands, method="native", platform="gpu", activation="relu", **case.options)
    ours = jax.jit(lambda x, w, bias: plan.run_steps(x, plan.pack(w, bias)).last)(*operands)
    assert_same(ours, np.maximum(accumulators, 0))


def dense_layer(scales, weight_zero_points=0, dtype=np.int8):
    """Operands whose accumulators are small, so that ties are common, and in some channels near the ends of int32."""
    rng = np.random.default_rng(0)
    x, w = oracles.random_array(rng, (70, 5), np.int8), rng.integers(0, 3, (5, len(scales))).astype(dtype)
    bias = np.resize(np.int32([0, -7, 0, 2**31 - 2**20, 11, -(2**31) + 2**20, 0]), len(scales))
    quant = acl.Quantization(scales, weight_zero_points, axis=1)
    return acl.Tensor(x, quant=acl.Quantization(1.0, 3)), acl.Tensor(w, quant=quant), bias


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("exponents", [(-23, -3), (-40, 3)], ids=["usual", "extreme"])
def test_every_rounding_at_ties(device, rounding, exponents):
    scales = np.outer(2.0 ** np.arange(exponents[0], exponents[1] + 1), [1, 1.5, 1.37]).reshape(-1)
    options = {"out_quant": acl.Quantization(1.0, -5), "rounding": rounding}
    operands = dense_layer(scales)
    assert_same(run(acl.fully_connected, *operands, **options), run(acl.fully_connected, *operands, "gemm", **options))


@pytest.mark.parametrize(
    ("activation", "zero_points"), [("relu6", 0), ("relu", 128), ("hard_swish", 255), (None, [0, 255, 7, 128])]
)
def test_activations_and_weight_zero_points(device, activation, zero_points):
    operands = dense_layer([0.0001, 0.0003, 0.01, 0.02], zero_points, np.uint8)
    options = {"out_quant": acl.Quantization(0.1, -5), "activation": activation, "rounding": "acl"}
    assert_same(run(acl.fully_connected, *operands, **options), run(acl.fully_connected, *operands, "gemm", **options))


def test_batches_that_are_empty_mapped_or_too_large_for_one_launch(device, monkeypatch):
    case = DEPTHWISE[6]
    (x, w, bias), out_quant, _, stored = case.integers()
    plan = acl.configure(acl.conv2d, x, w, bias, method="native", platform="gpu", out_quant=out_quant, **case.options)
    layer = plan.prepare(w, bias)
    assert_same(layer(x.array[:0]), stored[:0])
    assert_same(jax.vmap(layer)(x.array[:4].reshape(2, 2, 7, 7, 24)), stored[:4].reshape(2, 2, 7, 7, 24))
    monkeypatch.setattr(function, "MOST_BYTES", 2 * stored[0].size)
    with jax.enable_x64(True):
        assert_same(layer(x.array), stored)


def test_weights_can_be_mapped(device):
    x, w, bias = dense_layer([0.1, 0.2, 0.3])
    plan = Plan.of(acl.configure(acl.fully_connected, x, w, bias).layer, "native", host_target("gpu"))
    weights = np.stack([w.array, w.array[::-1]])
    ours = jax.jit(jax.vmap(lambda w: plan.run_steps(x, plan.pack(w, bias)).last))(weights)
    assert_same(ours, (np.asarray(x, np.int32) - 3) @ weights.astype(np.int32) + bias)


@pytest.mark.gpu
def test_the_layer_function_chooses_a_kernel(card):
    case = DENSE[0]
    operands, out_quant, _, stored = case.integers()
    convolve = jax.jit(lambda *operands: acl.conv2d(*operands, out_quant=out_quant, **case.options).array)
    assert_same(convolve(*operands), stored)
    assert "acl_jax_gpu" in convolve.lower(*operands).as_text()


@pytest.mark.parametrize(
    ("x", "w", "options", "reason"),
    [
        (np.int8, (1, 1, 4, 4), {"platform": "cpu"}, "platform 'gpu'"),
        (np.float32, (1, 1, 4, 4), {}, "int8 or uint8"),
        (np.int8, (1, 1, 2, 4), {"groups": 2}, "groups=1 or groups=4"),
        (np.int8, (40, 40, 1, 4), {"groups": 4}, "does not fit"),
    ],
)
def test_refusals_say_why_and_auto_avoids_them(monkeypatch, x, w, options, reason):
    pretend_card(monkeypatch)
    operands, options = (acl.TensorInfo((1, 40, 40, 4), x), acl.TensorInfo(w, x)), {"platform": "gpu"} | options
    assert reason in acl.validate(acl.conv2d, *operands, method="mosaic", **options).reason
    if options["platform"] == "gpu":
        assert reason in acl.validate(acl.conv2d, *operands, method="native", **options).reason
        assert acl.configure(acl.conv2d, *operands, **options).method != "native"
