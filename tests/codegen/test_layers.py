"""The dense and depthwise kernels of every instruction set, at their tiles' edges, between guard pages."""

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.codegen.host import host_target
from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.kernels.stage import Scaling
from acl_jax.ops.methods.native import NativeLayer
from acl_jax.ops.stages import describe
from tests.support import oracles
from tests.support.convolutions import Case
from tests.support.generated import run_guarded, target_for

KINDS = ["int8", "uint8", "float32"]  # Of the two 8-bit ones, only uint8's weights have a zero point.


@pytest.fixture(params=list(ISAS))
def target(request, monkeypatch):
    return target_for(request.param, monkeypatch)


def native(target, function, *operands, **options):
    return NativeLayer(describe(function, *operands, **options)[0], target)


def run(layer, x, w, bias):
    packed = layer.pack(np.asarray(w), bias)
    return run_guarded(layer.function, [np.asarray(x), *packed], len(np.asarray(x)))[0]


def check(target, case, kind):
    if kind == "float32":
        (operands, expected), options = case.floats(), {}
    else:
        operands, out_quant, _, expected = case.integers(np.dtype(kind), per_channel=kind == "int8")
        options = {"out_quant": out_quant}
    layer = native(target, case.function, *operands, **case.options, **options)
    # float32 sums of up to a few hundred products of standard normals.
    np.testing.assert_allclose(run(layer, *operands), expected, rtol=0, atol=1e-4, err_msg=str(case))
    return layer.parts[0]


@pytest.mark.parametrize("kind", KINDS)
def test_a_product_at_the_edges_of_its_tile(target, kind):
    gemm = check(target, Case((1, 1, 8, 8), (1, 1, 8, 8 * ISAS[target.isa].lanes)), kind).gemm
    for step in (-1, 0, 1):
        columns = 2 * gemm.width + step
        for rows, depth in ((gemm.tile_rows, 2 * gemm.dot.depth), (2 * gemm.tile_rows - 2 * step, 9 - 2 * step)):
            check(target, Case((1, 1, max(rows + step, 1), depth + step), (1, 1, depth + step, columns)), kind)
    check(target, Case((2, 1, 1, 5), (1, 1, 5, max(ISAS[target.isa].lanes - 1, 1))), kind)


@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_a_narrow_product_with_two_lanes_for_each_column(kind, monkeypatch):
    target = target_for("avx512vnni", monkeypatch)
    for columns, depth in ((1, 127), (8, 128), (9, 129), (16, 136), (17, 135), (24, 128)):
        for kernel, pixels in ((1, 1), (1, 9), (3, 7)):
            case = Case((1, 1, pixels, depth), (kernel, kernel, depth, columns), padding="SAME")
            assert check(target, case, kind).gemm.lanes_a_column == 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_depthwise_layer_at_the_edges_of_its_tile(target, kind):
    def case(width, channels):
        return Case((2, 3, width, channels), (3, 3, 1, channels), padding="SAME", depthwise=True)

    tile = check(target, case(8, 64), kind).tile
    check(target, case(tile.pixels - 1, max(tile.block - 1, 1)), kind)
    for step in (-1, 0, 1):
        check(target, case(tile.pixels + 1 + step, 2 * tile.block + step), kind)


WINDOWS = [
    Case((2, 7, 9, 3), (3, 3, 3, 16), stride=(2, 2), padding=((0, 1), (2, 1))),
    Case((1, 6, 5, 6), (2, 3, 3, 32), dilation=(2, 2), padding=((4, 0), (1, 6)), layout="NCHW"),
    Case((1, 40, 30, 70), (3, 1, 70, 16), padding="SAME"),  # Several bands, and several threads.
    Case((1, 9, 11, 8), (5, 5, 1, 16), stride=(1, 2), padding="SAME", depthwise=True),
    Case((2, 8, 9, 16), (6, 8, 1, 16), dilation=(2, 3), padding=((3, 9), (9, 8)), depthwise=True),
]


@pytest.mark.parametrize(("case", "kind"), list(zip(WINDOWS * 2, KINDS * 4, strict=False)))
def test_windows_that_stride_dilate_and_overhang(target, case, kind):
    check(target, case, kind)


def test_a_huge_stride_dilation_or_padding_stays_within_the_buffers():
    huge, target = 2**29, host_target()
    x, w = np.ones((1, 2, 2, 4), np.int8), np.ones((3, 3, 1, 4), np.int8)
    window = {"stride": huge, "dilation": huge, "padding": ((2 * huge, huge), (huge, 2 * huge))}
    layer = native(target, acl.depthwise_conv2d, x, w, **window)
    np.testing.assert_array_equal(run(layer, x, w, None), np.ones((1, 2, 2, 4)))
    dense = np.ones((1, 1, 4, 4), np.int8)
    np.testing.assert_array_equal(run(native(target, acl.conv2d, x, dense, stride=huge), x, dense, None), [[[[4] * 4]]])
    assert "mostly padding" in acl.validate(acl.conv2d, x, dense, method="native", platform="cpu", **window).reason


ROUNDED = {
    "tflite": lambda acc, ratio: oracles.rounded_twice(acc, *oracles.quantized_multiplier(ratio)),
    "tflite_single": lambda acc, ratio: oracles.rounded_once(acc, *oracles.quantized_multiplier(ratio)),
    "xnnpack": lambda acc, ratio: int(np.rint(np.float32(acc) * np.float32(ratio))),
    "float64": lambda acc, ratio: oracles.round_half_away(float(acc) * ratio),
}


@pytest.mark.parametrize(
    ("rounding", "largest", "activation", "scaling"),
    [
        ("tflite", 0.25, "relu", Scaling.FIXED),
        ("tflite", 0.25, None, Scaling.FIXED_SIGNED),
        ("tflite", 2.0**40, None, Scaling.FIXED_WIDE),
        ("tflite_single", 0.25, None, Scaling.FIXED),
        ("xnnpack", 4, None, Scaling.FLOAT32),
        ("float64", 4, None, Scaling.FLOAT64),
    ],
)
@pytest.mark.parametrize("least", [0, 2**-15])
def test_each_output_stage_on_ties_and_extremes(target, rounding, largest, activation, scaling, least):
    ratios = np.float32([largest, 0.25, 0.125, 2**-7, 0.0123, 0.3, 1e-7, 2**-31, 2**-32, 1e-12] * 2).clip(least)
    bias = np.int32([0] * 10 + [-40, 2**31 - 200, -(2**31) + 200, 5000, -4000, 99, 2**30, 2**30, -(2**31) + 200, 7])
    x, unit = np.arange(-128, 128, dtype=np.int8)[:, None], acl.Quantization(1.0)
    w = acl.Tensor(np.ones((1, 20), np.int8), quant=acl.Quantization(ratios, axis=1))
    options = {"out_quant": acl.Quantization(1.0, -7), "activation": activation}
    if rounding == "float64":
        layer = native(target, acl.fully_connected, acl.Tensor(x, quant=unit), w, bias, **options)
    else:
        w = acl.Tensor(np.ones((1, 1, 1, 20), np.int8), quant=w.quant.along(3))
        image = acl.Tensor(x[:, None, None], quant=unit)
        layer = native(target, acl.conv2d, image, w, bias, rounding=rounding, **options)
    assert layer.parts[0].stage.code.scaling is scaling
    steps = [[ROUNDED[rounding](int(v) + int(b), float(r)) for b, r in zip(bias, ratios, strict=True)] for v in x[:, 0]]
    expected = (np.array(steps, object) - 7).clip(-7 if activation else -128, 127).astype(np.int8)
    np.testing.assert_array_equal(run(layer, x, w, bias).reshape(256, 20), expected)


@pytest.mark.parametrize("rounding", ["tflite", "tflite_single"])
@pytest.mark.parametrize("zero_point", [-128, 0, 127])
def test_sums_that_all_but_reach_the_next_step(target, rounding, zero_point):
    """Of many ratios and steps, those whose threshold is nearest to a whole sum, where any rounding error shows."""
    rng, x_scale, near = np.random.default_rng(0), np.float32(0.7331), []
    for exponent in range(-15, -1):
        scales = np.float32(rng.uniform(1.001, 1.999, 50_000) * 2.0**exponent / x_scale)
        steps = rng.integers(-127, 128, scales.size) - zero_point
        first_rounding = np.sign(steps - 0.5) * 2.0**exponent * (rounding == "tflite")
        sums = (steps - 0.5 - first_rounding) / (np.float64(x_scale) * scales)
        nearest = np.argsort(np.abs(sums - np.rint(sums)))[:8]
        near += zip(scales[nearest], np.rint(sums[nearest]), strict=True)
    scales, bias = np.float32([scale for scale, _ in near]), np.int32([total for _, total in near])
    x = acl.Tensor(np.int8([-1, 0, 1]).reshape(3, 1, 1, 1), quant=acl.Quantization(x_scale))
    w = acl.Tensor(np.ones((1, 1, 1, len(near)), np.int8), quant=acl.Quantization(scales, axis=3))
    layer = native(target, acl.conv2d, x, w, bias, rounding=rounding, out_quant=acl.Quantization(1.0, zero_point))
    assert layer.parts[0].stage.code.fits_floats
    steps = [[ROUNDED[rounding](int(s) + v, float(x_scale) * float(r)) for r, s in near] for v in (-1, 0, 1)]
    assert (np.subtract(steps[2], steps[0]) == 1).all()
    np.testing.assert_array_equal(run(layer, x, w, bias).reshape(3, -1), np.add(steps, zero_point))


def test_the_largest_products_do_not_saturate(target):
    for value, weight in ((127, -128), (-128, -128), (127, 127)):
        x, w = np.full((1, 1, 8, 64), value, np.int8), np.full((1, 1, 64, 16), weight, np.int8)
        assert (run(native(target, acl.conv2d, x, w), x, w, None) == 64 * value * weight).all()


@pytest.mark.parametrize(("weight", "zero_point"), [(255, 0), (0, 255), (0, 129)])
def test_weights_that_need_nine_bits_still_use_the_8_bit_instruction(target, weight, zero_point):
    x = acl.Tensor(np.full((1, 1, 9, 63), 255, np.uint8), quant=acl.Quantization(1.0, 3))
    w = acl.Tensor(np.full((1, 1, 63, 17), weight, np.uint8), quant=acl.Quantization(1.0, zero_point))
    layer, isa = native(target, acl.conv2d, x, w), ISAS[target.isa]
    assert (run(layer, x, w, None) == 63 * 252 * (weight - zero_point)).all()
    assert layer.parts[0].dot.operand == (isa.byte_dot or isa.word_dot).operand
