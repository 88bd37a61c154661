"""The other roundings, against the runtimes that they are named for."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.tflite.reader import read
from acl_jax.tflite.writer import write
from tests.support import data
from tests.support.litert import LiteRT
from tests.support.operator_cases import NAMES_AND_TYPES, case_at_ties, make_case
from tests.support.operator_differential import Differential
from tests.support.operator_draws import Draw
from tests.support.operator_files import SAMPLES, File, case, constant, difference, result, variable
from tests.support.operator_layers import layer_at_ties
from tests.support.operator_oracle import Oracle

# TFLite Micro refuses the others: they are uint8, or have float16 weights.
MICRO_MODELS = [
    "mcunet_detection_int8",
    "micro_speech_int8",
    "mlperf_ad_int8",
    "mlperf_kws_dscnn_int8",
    "mlperf_resnet8_float",
    "mlperf_resnet8_int8",
    "mlperf_vww_int8",
    "mobilenet_v2_1.0_224_int8",
    "mobilenet_v2_pytorch_int8",
]


def with_shapes(file):
    """The file with its outputs' shapes filled in, which TFLite Micro and XNNPACK do not work out."""
    reference, record = LiteRT(file.bytes), file.record
    reference(*file.inputs())
    shaped = tuple(replace(tensor, shape=reference.tensor(i).shape) for i, tensor in enumerate(record.tensors))
    return write(replace(record, tensors=shaped))


def run_micro(model, inputs, outputs):
    runtime = pytest.importorskip("tflite_micro", reason="tflite-micro has no wheel for this Python").runtime
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=2**25)
    for position, value in enumerate(inputs):
        interpreter.set_input(value, position)
    interpreter.invoke()
    return [np.array(interpreter.get_output(position)) for position in range(outputs)]


@pytest.mark.parametrize("name", MICRO_MODELS)
def test_tflite_micro_on_real_models(name):
    path = data.path(f"models/{name}.tflite")
    model = acl.load(path, rounding="tflite_micro")
    (info,) = model.inputs
    x = Draw(0, info.dtype).values(info.shape, **({"low": -1, "high": 1} if info.dtype == np.float32 else {}))
    theirs, ours = run_micro(path.read_bytes(), [x], len(model.outputs)), model(x)
    for pair in zip(ours if isinstance(ours, tuple) else [ours], theirs, strict=True):
        assert difference(*map(np.asarray, pair)) is None


def test_tflite_micro_on_operators():
    differing = ["FULLY_CONNECTED", "LOGISTIC", "TANH", "RELU6", "SPACE_TO_BATCH_ND"]
    alike = ["ADD", "MUL", "CONV_2D", "DEPTHWISE_CONV_2D", "HARD_SWISH", "LEAKY_RELU", "MEAN", "RELU", "SOFTMAX"]
    cases = [make_case(name, np.int8, seed) for name in differing for seed in range(6)]
    file = File(cases + [make_case(name, np.int8, 0) for name in alike])
    theirs = run_micro(with_shapes(file), file.inputs(), len(file.record.outputs))
    assert file.differences(file.run(rounding="tflite_micro"), theirs) == []


# The 8-bit operators that XNNPACK takes, and that do more than move values.
DELEGATED = """ADD CONV_2D DEPTHWISE_CONV_2D ELU FULLY_CONNECTED LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN MUL QUANTIZE
    RESIZE_BILINEAR SUB SUM TANH TRANSPOSE_CONV"""


def test_xnnpack():
    with Oracle("AUTO") as oracle:
        for name in DELEGATED.split():
            differential = Differential(oracle, "xnnpack")
            dtypes = [dtype for each, dtype in NAMES_AND_TYPES if each == name and dtype in (np.int8, np.uint8)]
            assert differential.faults(make_case(name, dtype, seed) for dtype in dtypes for seed in range(4)) == []
            assert differential.tally["compared"], name


def test_xnnpack_at_ties():
    """Round scales put results half way between steps, where the order of its float32 operations shows."""
    cases = []
    for draw in (Draw(0, np.int8), Draw(0, np.uint8)):
        zero = np.iinfo(draw.dtype).min
        for count, before, after in ((4, 0.01, 0.05), (6, 0.05, 0.3), (49, 0.07, 0.2), (10, 0.03, 0.1)):
            x, y = draw.input((1, count, 999), (before, zero + 140)), (after, zero + 61)
            cases += [case(name, [x, constant([1])], draw.output(y)) for name in ("MEAN", "SUM")]
        for dtype in (np.float32, np.float16):
            halves = np.broadcast_to(np.arange(-300, 300) * 0.015, (SAMPLES, 1, 600)).astype(dtype)
            cases.append(case("QUANTIZE", [variable(halves)], draw.output((0.03, zero + 101))))
        cases += [case_at_ties(name, draw.dtype, 1) for name in ("LEAKY_RELU", "MUL", "QUANTIZE")]
        cases += [layer_at_ties(name, draw) for name in ("CONV_2D", "FULLY_CONNECTED")]
    cases.append(case("ELU", [Draw(0, np.int8).every_value((0.03, 1))], result(np.int8, (0.1, 38))))
    file = File(cases)
    assert file.differences(file.run(rounding="xnnpack"), LiteRT(with_shapes(file), xnnpack=True)(*file.inputs())) == []


@pytest.mark.parametrize("backends", ["cpu", "reference"])
def test_xnnpack_multiplies_matrices_as_it_does_a_layer(backends):
    draw = Draw(0, np.int8)
    a, b = draw.input((1, 128, 128), (0.054812, -7)), draw.input((1, 128, 128), (0.05014, 0))
    file = File([case("BATCH_MATMUL", [a, b], draw.output((3.33, -8)))])
    theirs = LiteRT(with_shapes(file), xnnpack=True)(*file.inputs())
    assert file.differences(file.run(rounding="xnnpack", backends=backends), theirs) == []
    assert file.differences(file.run(backends=backends), theirs) != []


@pytest.mark.parametrize("backends", ["cpu", "reference"])
@pytest.mark.parametrize(("fused", "alone", "quant"), [(2, "RELU_N1_TO_1", (0.4, 0)), (3, "RELU6", (0.8, 1))])
def test_xnnpack_rounds_the_bounds_of_a_fused_relu_to_even(fused, alone, quant, backends):
    x, linear = Draw(0, np.int8).input((1, 16, 16, 1), quant), result(np.int8, quant)
    w, bias = constant([[[[1]]]], np.int8, (1.0, 0)), constant([0], quant=(quant[0], 0))
    steps, size = {"stride_h": 1, "stride_w": 1}, {"filter_height": 2, "filter_width": 2}
    operators = [
        ("CONV_2D", [x, w, bias], steps),
        *((code, [x, w], {}) for code in ("ADD", "SUB", "MUL")),
        ("ADD", [x, replace(w, quant=(1e-5, 0))], {}),  # XNNPACK does not take it.
        *((code, [x], steps | size) for code in ("MAX_POOL_2D", "AVERAGE_POOL_2D")),
    ]
    cases = [case(*head, replace(linear), fused_activation_function=fused, **options) for *head, options in operators]
    file = File([*cases, case("CONV_2D", [x, w, bias], linear, **steps), case(alone, [linear], replace(linear))])
    record = read(with_shapes(file))
    model = write(
        replace(record, outputs=record.outputs[:-2] + record.outputs[-1:])
    )  # So that the last two could fuse.
    ours = acl.load(model, rounding="xnnpack", backends=backends)(*file.inputs())
    np.testing.assert_array_equal(ours, LiteRT(model, xnnpack=True)(*file.inputs()))


def test_xnnpack_leaves_far_ratios_to_the_builtin_kernels():
    draw = Draw(0, np.int8)
    x, coarse = draw.every_value((0.003, 5)), (0.9, 3)
    file = File(
        [
            case("QUANTIZE", [x], draw.output(coarse)),
            case("LEAKY_RELU", [x], draw.output((0.007, 3)), alpha=0.008),
            case("MUL", [x, x], draw.output((0.6, 3))),
            case("SUB", [draw.every_value((0.0004, 5)), draw.every_value(coarse)], draw.output((0.7, 3))),
        ]
    )
    assert file.differences(file.run(rounding="xnnpack"), LiteRT(with_shapes(file), xnnpack=True)(*file.inputs())) == []


@pytest.mark.parametrize("name", ["mobilenet_v2_pytorch_int8", "deeplabv3_mnv2_dm05_uint8"])
def test_xnnpack_on_real_models(name):
    path = data.path(f"models/{name}.tflite")
    model = acl.load(path, rounding="xnnpack")
    x = Draw(0, model.inputs[0].dtype).values(model.inputs[0].shape)
    assert difference(np.asarray(model(x)), LiteRT(path, xnnpack=True)(x)[0]) is None


def test_xnnpack_adds_differently_from_the_reference():
    draw = Draw(0, np.int8)
    operands = [draw.input((1, 4096), (0.03, 5)), draw.input((1, 4096), (0.01, -20))]
    file = File([case("ADD", operands, draw.output((0.02, 3)))])
    theirs = LiteRT(with_shapes(file), xnnpack=True)(*file.inputs())
    assert file.differences(file.run(rounding="xnnpack"), theirs) == []
    assert file.differences(LiteRT(file.bytes)(*file.inputs()), theirs) != []


def test_the_default_delegate_normalizes_over_the_whole_window():
    file = File(make_case("LOCAL_RESPONSE_NORMALIZATION", np.float32, seed) for seed in range(4))
    assert file.differences(file.run(rounding="xnnpack"), LiteRT(with_shapes(file), xnnpack=True)(*file.inputs())) == []


def test_tflite_single_rounds_each_product_once():
    """No wheel is built so. With scales that are powers of two, one rounding is exact arithmetic with ties up."""
    draw = Draw(0, np.int8)
    a, b, quarter = draw.input((1, 64, 2), (1.0, 0), -20, 20), draw.input((1, 64, 2), (1.0, 0), -20, 20), (4.0, 0)
    file = File(
        [
            case("QUANTIZE", [a], draw.output(quarter)),
            case("RELU", [a], draw.output(quarter)),
            case("LEAKY_RELU", [a], draw.output(quarter), alpha=0.5),
            case("ADD", [a, b], draw.output(quarter)),
            case("SUB", [a, b], draw.output(quarter)),
            case("MUL", [a, b], draw.output(quarter)),
            case("SUM", [a, constant([2])], draw.output(quarter)),
            case("MEAN", [a, constant([2])], draw.output(quarter)),
            case("BATCH_MATMUL", [a, constant(np.eye(2), np.int8, (1.0, 0))], draw.output(quarter)),
        ]
    )
    x, y = (value.astype(object) * Fraction(1) for value in file.inputs())
    reals = [x, np.maximum(x, 0), np.maximum(x, x / 2), x + y, x - y, x * y, x.sum(2), x.sum(2) / 2, x]
    expected = [((real / 4 + Fraction(1, 2)) // 1).astype(np.int8) for real in reals]
    assert file.differences(file.run(rounding="tflite_single"), expected) == []
    assert len(file.differences(LiteRT(file.bytes)(*file.inputs()), expected)) == len(expected)
