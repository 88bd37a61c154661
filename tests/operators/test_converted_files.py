"""Files as converters write them, and files that cannot be run."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.tflite.importer import to_graph
from acl_jax.tflite.writer import write
from tests.support.litert import LiteRT
from tests.support.operator_draws import Draw
from tests.support.operator_files import SAMPLES, Case, File, case, constant, result
from tests.support.operator_layers import detection_case

UNIT_STEPS = {"stride_h": 1, "stride_w": 1}


def assert_runs_as_litert(file):
    assert file.differences(file.run(SAMPLES), LiteRT(file.bytes).each_sample(*file.inputs(SAMPLES))) == []


def test_float16_weights():
    draw, half = Draw(0, np.float32), Draw(1, np.float16)
    w, bias = draw.output(), draw.output()
    assert_runs_as_litert(
        File(
            [
                case("DEQUANTIZE", [half.constant((4, 3, 3, 2))], w),
                case("DEQUANTIZE", [half.constant((4,))], bias),
                case("CONV_2D", [draw.input((1, 5, 5, 2)), w, bias], draw.output(), **UNIT_STEPS),
            ]
        )
    )


def test_old_dynamic_range_weights_are_signed_bytes_labelled_uint8():
    draw = Draw(0, np.float32)
    x, signed = draw.input((1, 16)), Draw(0, np.int8).values((4, 16), low=-127)
    file = File([case("FULLY_CONNECTED", [x, constant(signed.view(np.uint8), np.uint8, (0.01, 0))], draw.output())])
    assert_runs_as_litert(file)


def test_a_fused_tanh_of_a_fully_connected_layer_is_applied():
    draw = Draw(0, np.float32)
    x, w = draw.input((1, 6), low=-1, high=1), draw.constant((4, 6), low=-1, high=1)
    file = File([case("FULLY_CONNECTED", [x, w], draw.output(), fused_activation_function=4)])
    assert file.differences(file.run(), [np.tanh(x.samples[0] @ w.value.T)]) == []


def test_shapes_computed_from_shape():
    draw, index = Draw(0, np.int8), Draw(0, np.int32)
    x = draw.input((1, 3, 4, 2))
    shape, batch, size, doubled, count, target = (index.output() for _ in range(6))
    file = File(
        [
            case("SHAPE", [x], shape, out_type=2),
            case("STRIDED_SLICE", [shape, constant([0]), constant([1]), constant([1])], batch, shrink_axis_mask=1),
            case("SLICE", [shape, constant([1]), constant([2])], size),
            case("MUL", [size, constant(2)], doubled),
            case("RESIZE_NEAREST_NEIGHBOR", [x, doubled], draw.output(x.quant)),
            case("REDUCE_PROD", [size, constant([0])], count),
            case("PACK", [batch, count, constant(-1)], target, values_count=3),
            case("RESHAPE", [x, target], draw.output(x.quant)),
        ]
    )
    assert_runs_as_litert(file)


@pytest.mark.parametrize("in_shape_too", [False, True])
def test_a_batch_of_minus_one(in_shape_too):
    draw = Draw(0, np.float32)
    x = draw.input((1, 4))
    record = File([case("RELU", [x], result(np.float32, shape=(1, 4)))]).record
    changes = {"shape_signature": (-1, 4), "shape": (-1 if in_shape_too else 1, 4)}
    model = acl.load(write(replace(record, tensors=tuple(replace(tensor, **changes) for tensor in record.tensors))))
    np.testing.assert_array_equal(model(x.samples[:, 0]), np.maximum(x.samples[:, 0], 0))


def test_vectors_with_the_quantized_dimension_of_their_weights():
    def file(axis):
        draw, scales = Draw(0, np.int8), [0.01, 0.02, 0.03]
        x, w = draw.input((1, 4, 4, 3), (0.1, 0)), draw.constant((1, 2, 2, 3), (scales, 0, 3), low=-127)
        bias = constant([100, -200, 300], quant=(np.float32(scales) * np.float32(0.1), 0, axis))
        return File(
            [
                case("DEPTHWISE_CONV_2D", [x, w, bias], draw.output((0.5, 0)), **UNIT_STEPS),
                case("DEQUANTIZE", [draw.constant((3,), (scales, 0, axis))], result(np.float32)),
            ]
        )

    old, mended = file(3), file(0)
    assert old.differences(old.run(), LiteRT(mended.bytes)(*mended.inputs())) == []


def test_a_bias_with_two_axes():
    draw = Draw(0, np.float32)
    operands = [draw.input((1, 6)), draw.constant((4, 6)), draw.constant((1, 4))]
    assert_runs_as_litert(File([case("FULLY_CONNECTED", operands, draw.output())]))


def test_places_that_no_detection_fills_are_zero():
    options = {"max_detections": 70, "use_regular_nms": False, "max_classes_per_detection": 1}
    file = File([detection_case(Draw(0, np.float32), **options, nms_score_threshold=0.9)])
    (*ours, count), (*theirs, their_count) = file.run(), LiteRT(file.bytes)(*file.inputs())
    assert 0 < count == their_count < 70
    for output in theirs:
        output[:, int(count[0]) :] = 0  # LiteRT leaves these as it found them.
    assert file.differences([*ours, count], [*theirs, their_count]) == []


def test_one_error_lists_all_that_cannot_be_run():
    draw = Draw(0, np.float32)
    x, index = draw.input((1, 4)), Draw(0, np.int32).input((1, 2))
    record = File(
        [
            case("RELU", [x], draw.output()),
            case("UNIQUE", [x], draw.output()),
            case("UNIQUE", [x], draw.output()),
            Case("FlexErf", [x], [draw.output()]),
            case("SIN", [index], result(np.int32)),
            case("TILE", [x, index], draw.output()),
            case("FULLY_CONNECTED", [x, draw.constant((4, 4))], draw.output(), weights_format=1),
        ]
    ).record
    with pytest.raises(acl.UnsupportedError) as error:
        acl.load(write(record))
    listed, *advice = str(error.value).splitlines()
    assert listed.removeprefix("unsupported ").split(", ") == [
        "operator UNIQUE (x2)",
        "custom operator FlexErf (x1)",
        "operator SIN on INT32 (x1)",
        "operator TILE with an input 1 that depends on the model's inputs (x1)",
        "operator FULLY_CONNECTED with shuffled weights (x1)",
    ]
    assert any("Flex" in line for line in advice)


def test_a_long_chain_of_computed_shapes_needs_no_recursion():
    x, shapes = Draw(0, np.float32).input((1, 4)), [result(np.int32) for _ in range(1500)]
    chain = [case("RESHAPE", [before, constant([2])], after) for before, after in pairwise(shapes)]
    file = File([case("SHAPE", [x], shapes[0]), *chain, case("TILE", [x, shapes[-1]], result(np.float32))])
    graph = to_graph(file.record)
    assert graph.tensors[graph.outputs[-1]].shape == (1, 16)
