"""Operators at the edges of the format, against LiteRT. `python -m fuzz.operators` goes on where this stops."""

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.graph.ir import Module
from acl_jax.tflite.exporter import to_record
from acl_jax.tflite.importer import to_graph
from acl_jax.tflite.writer import write
from tests.support.litert import LiteRT
from tests.support.operator_cases import MAKERS
from tests.support.operator_differential import Differential
from tests.support.operator_extremes import extreme_case
from tests.support.operator_files import SAMPLES, File, case, constant, result, variable
from tests.support.operator_limits import known_limit
from tests.support.operator_oracle import Oracle

UNIT_STEPS = {"stride_h": 1, "stride_w": 1}
NAN, INF = np.nan, np.inf


def given(values, dtype=np.float32, quant=None):
    """An input with a batch of 1."""
    return variable(np.array([[values]] * SAMPLES, dtype), quant)


def agreed(*cases):
    """Our outputs, once they are known to be LiteRT's."""
    file = File(cases)
    ours = file.run()
    assert file.differences(ours, LiteRT(file.bytes)(*file.inputs())) == []
    return [output.ravel().tolist() for output in ours]


def test_random_extremes():
    with Oracle() as oracle:
        differential = Differential(oracle)
        assert differential.faults(extreme_case(name, seed) for name in MAKERS for seed in range(3)) == []
    assert differential.tally["compared"] > 0.75 * differential.tally.total()


def test_a_wrong_result_is_found():
    x = given(np.arange(-128, 128), np.int8, (1.0, 0))
    with Oracle() as oracle:
        assert Differential(oracle, "tflite_single").faults([case("QUANTIZE", [x], result(np.int8, (4.0, 0)))])


def layer(code, x, weights, w_quant, scale):
    w = constant(weights, np.int8, w_quant)
    bias = constant(np.zeros(w.value.size), quant=(np.float32(w_quant[0]) * np.float32(scale), 0))
    operands, options = [given([[[x]]], np.int8, (scale, 0)), w, bias], UNIT_STEPS
    if code == "FULLY_CONNECTED":
        options = {}
    if code == "TRANSPOSE_CONV":
        operands = [constant([1, 1, 1, w.value.size]), w, operands[0], bias]
    return case(code, operands, result(np.int8, (scale, 0)), **options)


def test_a_dead_filter_has_a_scale_of_zero():
    shapes = {"CONV_2D": (2, 1, 1, 1), "DEPTHWISE_CONV_2D": (1, 1, 1, 2), "FULLY_CONNECTED": (2, 1)}
    cases = [
        layer(code, 100, np.reshape([127, 9], shape), ([0.004, 0], 0, shape.index(2)), 0.05)
        for code, shape in shapes.items()
    ]
    assert agreed(*cases) == [[51, 0]] * 3


def test_a_dead_filter_stays_dead_in_training_and_in_a_rebuilt_file():
    file = File([layer("CONV_2D", 100, [[[[127]]], [[[0]]]], ([0.004, 0], 0, 0), 0.05)])
    trainable, (x,) = file.load().trainable(), file.inputs()
    gradients = jax.grad(lambda model: model(x).sum())(trainable)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    rebuilt = write(to_record(Module(to_graph(file.record))))
    assert LiteRT(rebuilt)(x)[0].ravel().tolist() == [51, 0]


def test_int8_weights_have_no_zero_point_except_in_a_fully_connected_layer():
    cases = [layer(code, 10, [[[[7]]]], (1.0, 5), 1.0) for code in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")]
    assert agreed(*cases, layer("FULLY_CONNECTED", 10, [[7]], (1.0, 5), 1.0)) == [[70], [70], [20]]


def test_quantize_with_a_scale_for_each_channel():
    y = result(np.int8, ([0.5, 0.25], [1, -1], 1), (1, 2))
    assert agreed(case("QUANTIZE", [given([3, 3])], y)) == [[7, 11]]


@pytest.mark.parametrize("beta", [1.0, 2.0])
def test_a_row_that_is_all_masked_has_a_softmax(beta):
    masked = result(np.float32)
    add = case("ADD", [given([1, 2, 3]), constant([-INF] * 3, np.float32)], masked)
    _, shares = agreed(add, case("SOFTMAX", [masked], result(np.float32), beta=beta))
    assert shares == [np.float32(1 / 3)] * 3


def test_nan_and_infinity():
    rows = given([[1, NAN, 3], [NAN, 1, 3], [3, 1, NAN], [NAN] * 3, [-INF] * 3, [INF, -INF, INF], [NAN, -INF, NAN]])
    other, image = given([2, INF, NAN]), given([[[NAN], [2], [-INF], [NAN], [INF]]])
    pool = {"filter_height": 1, "filter_width": 2, "padding": 1, **UNIT_STEPS}
    one = constant([[[[1]]]], np.float32)
    largest, *_ = agreed(
        *(case(code, [rows, constant(2)], result(np.int32), output_type=2) for code in ("ARG_MAX", "ARG_MIN")),
        *(case(code, [rows, other], result(np.float32)) for code in ("MAXIMUM", "MINIMUM", "FLOOR_DIV", "MUL", "DIV")),
        *(
            case(code, [rows, constant(axes)], result(np.float32))
            for code in ("REDUCE_MAX", "REDUCE_MIN")
            for axes in ([2], [0, 1, 2])
        ),
        *(case(code, [image], result(np.float32), **pool) for code in ("MAX_POOL_2D", "AVERAGE_POOL_2D")),
        case("CONV_2D", [image, one, constant([0], np.float32)], result(np.float32), **UNIT_STEPS),
    )
    assert largest == [2, 2, 0, 0, 0, 0, 1]


def test_each_partial_sum_of_add_n_is_finite():
    parts = [given([INF, INF, 3e38, NAN]), given([1, 1, 3e38, 1]), given([1, -INF, -3e38, 1])]
    [sums] = agreed(case("ADD_N", parts, result(np.float32)))
    assert np.isfinite(sums[:3]).all()


def test_fake_quant_keeps_zero_and_gives_nan_its_lowest_level():
    levels = {"min": -2.6916604, "max": 1.2235266, "num_bits": 4}
    [(zero, of_nan, lowest)] = agreed(case("FAKE_QUANT", [given([0, NAN, -9])], result(np.float32), **levels))
    assert (zero, of_nan) == (0, lowest)


def test_int16_functions_of_a_tiny_scale():
    x, y = given([0, 1, 2**15 - 1], np.int16, (1e-10, 0)), result(np.int16, (2.0**-15, 0))
    agreed(*(case(code, [x], y) for code in ("LOGISTIC", "SQRT", "TANH")))


@pytest.mark.parametrize("bias_type", [0, 2, 4])  # Not named, int32 and int64.
def test_an_int16_layer_may_name_the_type_of_a_bias_that_it_lacks(bias_type):
    rng, y = np.random.default_rng(0), result(np.int16, (0.00031, 0))
    x, w = given(rng.integers(-30000, 30000, (6, 6, 8)), np.int16, (0.0002, 0)), rng.integers(-127, 128, (8, 1, 1, 8))
    kernel, matrix = (constant(each, np.int8, (0.00421, 0)) for each in (w, w[:, 0, 0]))
    agreed(
        case("TRANSPOSE_CONV", [constant(x.shape), kernel, x], y, quantized_bias_type=bias_type, **UNIT_STEPS),
        case("FULLY_CONNECTED", [x, matrix], y, quantized_bias_type=bias_type),
    )


def test_the_least_integer_over_minus_one_is_the_largest():
    assert agreed(case("DIV", [given([-(2**31)], np.int32), constant([-1])], result(np.int32))) == [[2**31 - 1]]


def test_the_mean_of_large_integers_does_not_overflow():
    assert agreed(case("MEAN", [given([2**31 - 1] * 3, np.int32), constant([1])], result(np.int32))) == [[2**31 - 1]]


@pytest.mark.parametrize(
    ("code", "second", "reason"),
    [
        ("GATHER", [-1], "index -1 is out of range"),
        ("GATHER", [0, 1], "index 1 is out of range"),
        ("GATHER_ND", [[0, 2]], "index 2 is out of range"),
        ("DIV", [1, 0], "a divisor of 0"),
        ("FLOOR_DIV", [0], "a divisor of 0"),
        ("POW", [-1], "a negative exponent"),
    ],
)
def test_a_constant_on_which_litert_fails_is_refused(code, second, reason):
    file = File([case(code, [given([5, 6], np.int32), constant(second)], result(np.int32))])
    with pytest.raises(RuntimeError):
        LiteRT(file.bytes)(*file.inputs())
    with pytest.raises(acl.ModelError, match=reason):
        file.load()


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_an_update_is_moved_inside_along_each_axis(device):
    x, update = given(np.zeros((3, 4))), given([[1, 2]])
    starts = [[0, -1, 2], [0, 1, 3], [0, 3, -1], [1, 0, 1]]
    operands = [*map(constant, starts), *(constant(start, np.int64) for start in starts)]
    with jax.default_device(jax.devices(device)[0]):
        agreed(*(case("DYNAMIC_UPDATE_SLICE", [x, update, start], result(np.float32)) for start in operands))


def test_shapes_broadcast_even_if_no_tensor_could_have_them():
    vast = [2**31 - 1] * 3
    assert agreed(case("BROADCAST_ARGS", [constant(vast), constant([1])], result(np.int32))) == [vast]


def test_a_sound_file_that_cannot_be_run_is_not_called_damaged():
    x, channels = given([1, 2], np.int8, (0.5, 0)), given([1, 2], np.int8, ([0.5, 1], 0, 1))
    w = constant([[1, 2]], np.int8, x.quant)
    cases = {
        "an empty tensor": case("SUM", [given([]), constant([1])], result(np.float32)),
        "both int8 and uint8": case("FULLY_CONNECTED", [x, w], result(np.uint8, x.quant)),
        "without a scale": case("RELU", [given([1, 2], np.int8)], result(np.int8)),
        "a scale for each channel": case("MUL", [channels, x], result(np.int8, x.quant)),
        "shapes differ": case("STABLEHLO_SHIFT_LEFT", [constant(1), given([1, 2], np.int32)], result(np.int32)),
        "the limit is 8": case("RESHAPE", [x, constant([1] * 8 + [2])], result(np.int8, x.quant, (1,) * 8 + (2,))),
        "finite and positive": case("RESHAPE", [x, constant([2])], result(np.int8, (0.0, 0))),
    }
    for reason, each in cases.items():
        with pytest.raises(acl.UnsupportedError, match=reason):
            File([each]).load()


def test_a_far_resize_keeps_to_the_image_where_litert_reads_past_it():
    rows = np.broadcast_to(np.arange(8).reshape(8, 1, 1) * 10, (8, 8, 1))
    each = case("RESIZE_BILINEAR", [given(rows, np.int8, (1.0, 0)), constant([8, 224])], result(np.int8, (1.0, 0)))
    file = File([each])
    (ours,), (theirs,) = file.run(), LiteRT(file.bytes)(*file.inputs())
    assert known_limit(each, "tflite")
    assert (ours == rows[:, :1]).all()
    assert (theirs != ours).any()


def test_a_vast_ratio_saturates_where_litert_overflows():
    x = given([-128, -1, 0, 1, 127], np.int8, (1.0, 0))
    each = case("MUL", [x, constant([127], np.int8, (1.0, 0))], result(np.int8, (1e-6, 0)))
    assert known_limit(each, "tflite")
    assert File([each]).run()[0].tolist() == [[-128, -128, 0, 127, 127]]
