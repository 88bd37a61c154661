from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import acl_jax as acl
from acl_jax.core.target import Target
from acl_jax.ops.lax_call import LaxCall
from acl_jax.ops.routes import OnFastest, choose_route
from tests.support import oracles
from tests.support.lax_calls import FORMS, random_call

NHWC = ("NHWC", "HWIO", "NHWC")


def with_gradients(convolve, lhs, rhs, options):
    result, pullback = jax.vjp(partial(convolve, **options), lhs, rhs)
    if not jnp.issubdtype(result.dtype, jnp.inexact):
        return result
    return result, pullback((np.arange(result.size) % 3 - 1).reshape(result.shape).astype(result.dtype))


def on_lax(function, *arrays):
    """On the CPU, where `lax` runs every type."""
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(function)(*arrays)


def assert_same_as_lax(calls):
    """The operands are small integers, so that results are equal whatever the order of the sums."""

    def run(convolve, operands):
        return [with_gradients(convolve, *pair, call[2]) for pair, call in zip(operands, calls, strict=True)]

    operands = [call[:2] for call in calls]
    expected = on_lax(partial(run, lax.conv_general_dilated), operands)
    with jax.default_matmul_precision("highest"):
        results = jax.jit(partial(run, acl.conv_general_dilated))(operands)
    for call, result, wanted in zip(calls, results, expected, strict=True):
        jax.tree.map(partial(np.testing.assert_array_equal, strict=True, err_msg=str(call[2])), result, wanted)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("form", FORMS)
def test_values_and_gradients_are_laxs(form, rank):
    assert_same_as_lax([random_call(seed, form, rank, np.float32) for seed in range(1 if rank == 3 else 3)])


@pytest.mark.parametrize(
    ("dtype", "preferred"),
    [
        (jnp.bfloat16, None), (jnp.bfloat16, np.float32), (np.float16, None), (np.float64, None), (np.complex64, None),
        (np.int8, None), (np.int8, np.int16), (np.int8, np.int32), (np.int8, np.int64), (np.int8, np.float32),
        (np.uint8, None), (np.uint8, np.uint32), (np.int16, None), (np.int32, None), (np.bool_, None),
    ],
)  # fmt: skip
def test_every_type_is_laxs(dtype, preferred):
    calls = [random_call(4, "depthwise", 1, dtype), random_call(5, "grouped", 1, dtype)]
    with jax.enable_x64(np.float64 in (dtype, preferred) or preferred is np.int64):
        assert_same_as_lax([(*pair, options | {"preferred_element_type": preferred}) for *pair, options in calls])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("preferred", [None, np.int32])
def test_integers_of_the_whole_range_wrap_as_laxs(dtype, preferred):
    rng = np.random.default_rng(0)
    x, dense, depthwise = (rng.integers(256, size=s).astype(dtype) for s in [(2, 6, 5, 8), (3, 2, 8, 4), (3, 3, 1, 8)])
    options = {"window_strides": (2, 1), "padding": "SAME", "dimension_numbers": NHWC}
    options["preferred_element_type"] = preferred
    assert_same_as_lax([(x, dense, options), (x, depthwise, options | {"feature_group_count": 8})])


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_the_integer_routes_for_a_gpu_are_exact_on_any_device(rank):
    calls = [random_call(rank, form, rank, np.int8) for form in ("depthwise", "grouped", "batch_groups")]
    for lhs, rhs, options in calls:
        convolve = partial(lax.conv_general_dilated, **options, preferred_element_type=np.int32)
        (eqn,) = jax.make_jaxpr(convolve)(lhs, rhs).eqns
        route = choose_route(LaxCall.of(lhs, rhs, eqn.outvars[0].aval, eqn.params), Target("gpu"))
        if eqn.outvars[0].aval.size:
            np.testing.assert_array_equal(jax.jit(route.run)(lhs, rhs), on_lax(convolve, lhs, rhs))


def test_a_gpu_never_gets_upsampled_batch_groups():
    options = {"feature_group_count": 1, "batch_group_count": 2, "lhs_dilation": (2, 3), "padding": ((2, -1), (0, 2))}
    lhs, rhs, options = depthwise_call((4, 4, 5, 2), (3, 2, 2, 6), **options)
    convolve = partial(lax.conv_general_dilated, **options)
    (eqn,) = jax.make_jaxpr(convolve)(lhs, rhs).eqns
    for_gpu = jax.jit(partial(OnFastest().lower, "gpu", eqn.outvars[0].aval, **eqn.params))
    assert "lhs_dilation=(1, 1)" in str(jax.make_jaxpr(for_gpu)(lhs, rhs))
    np.testing.assert_array_equal(for_gpu(lhs, rhs), on_lax(convolve, lhs, rhs))


@pytest.mark.gpu
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_integers_run_on_a_gpu(dtype, rank):
    calls = [random_call(seed, form, rank, dtype) for seed, form in enumerate(FORMS)]
    assert_same_as_lax([(*pair, options | {"preferred_element_type": np.int32}) for *pair, options in calls])


@pytest.mark.gpu
@pytest.mark.parametrize("groups", [1, 64])
def test_half_layers_reach_cudnn_as_halves(groups):
    x, w = jnp.ones((8, 16, 16, 64), jnp.bfloat16), jnp.ones((3, 3, 64 // groups, 64), jnp.bfloat16)
    loss = jax.value_and_grad(lambda x, w: (acl.conv2d(x, w, groups=groups) ** 2).sum(), (0, 1))
    calls = [line for line in jax.jit(loss).lower(x, w).compile().as_text().splitlines() if "__cudnn" in line]
    assert calls
    assert not any("f32[" in line.split("custom-call(")[0] for line in calls)


def depthwise_call(x_shape, w_shape, **options):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-2, 3, shape).astype(np.float32) for shape in (x_shape, w_shape))
    defaults = {"window_strides": (1, 1), "padding": "VALID", "dimension_numbers": NHWC}
    return x, w, defaults | {"feature_group_count": x_shape[3]} | options


def test_empty_operands_and_results():
    cropped = depthwise_call((1, 4, 4, 2), (1, 1, 1, 2), padding=((-2, -2), (0, 0)))
    only_padding = depthwise_call((1, 3, 4, 2), (2, 2, 1, 2), padding=((-3, 4), (0, 0)))
    no_batch, too_small = depthwise_call((0, 4, 4, 2), (3, 3, 1, 2)), depthwise_call((1, 2, 4, 2), (3, 3, 1, 2))
    assert_same_as_lax([cropped, only_padding, no_batch, too_small])


def test_negative_padding_crops():
    lhs, rhs, options = depthwise_call((2, 6, 7, 5), (4, 3, 5, 2), padding=((-1, 1), (-1, 1)), feature_group_count=1)
    expected = oracles.conv2d(lhs[:, 1:, 1:], rhs, (1, 1), ((0, 1), (0, 1)), (1, 1), 1)
    np.testing.assert_array_equal(acl.conv_general_dilated(lhs, rhs, **options), expected)


def test_sums_over_many_taps_or_pixels_with_a_remainder():
    image = depthwise_call((2, 13, 12, 3), (3, 2, 1, 6))
    causal = depthwise_call((2, 1, 67, 2), (1, 4, 1, 2), padding=((0, 0), (6, 0)), rhs_dilation=(1, 2))
    assert_same_as_lax([image, causal])


def test_weight_gradients_of_pointwise_and_transposed_layers():
    dense = {"feature_group_count": 1, "padding": ((2, 1), (0, 2))}
    pointwise = depthwise_call((2, 6, 5, 3), (1, 1, 3, 4), window_strides=(2, 1), **dense)
    transposed = depthwise_call((2, 4, 5, 3), (3, 2, 3, 4), lhs_dilation=(2, 3), rhs_dilation=(1, 2), **dense)
    grouped = depthwise_call((2, 4, 5, 4), (3, 2, 2, 6), lhs_dilation=(2, 2), **dense | {"feature_group_count": 2})
    channels_first = depthwise_call((2, 3, 16, 17), (4, 3, 1, 1), dimension_numbers=None, feature_group_count=1)
    assert_same_as_lax([pointwise, transposed, grouped, channels_first])


@pytest.mark.parametrize(
    "change",
    [
        {"window_strides": (1,)},
        {"window_strides": (1.0, 1.0)},
        {"padding": "FULL"},
        {"padding": (1, 1)},
        {"padding": "SAME", "lhs_dilation": (2, 2)},
        {"feature_group_count": 3},
        {"feature_group_count": 0},
        {"batch_group_count": 2},
        {"dimension_numbers": ("NHWC", "HWIO", "NHW")},
        {"precision": "exact"},
        {"preferred_element_type": np.float16},
        {"rhs": np.zeros((3, 3, 1, 4), np.int8)},
        {"lhs": np.zeros((5, 5, 4), np.float32)},
    ],
    ids=lambda change: "-".join(change),
)
def test_errors_are_laxs(change):
    lhs, rhs, options = depthwise_call((2, 5, 5, 4), (3, 3, 1, 4))
    arguments = {"lhs": lhs, "rhs": rhs} | options | change
    with pytest.raises((TypeError, ValueError, RuntimeError)) as expected:
        lax.conv_general_dilated(**arguments)
    with pytest.raises(expected.type):
        acl.conv_general_dilated(**arguments)


def test_a_depthwise_gradient_step_has_no_convolution_and_small_temporaries():
    x, w, options = depthwise_call((2, 28, 28, 32), (7, 7, 1, 32), padding="SAME")
    step = jax.jit(jax.value_and_grad(lambda x, w: (acl.conv_general_dilated(x, w, **options) ** 2).sum(), (0, 1)))
    assert "stablehlo.convolution" in step.trace(x, w).lower(lowering_platforms=("cuda",)).as_text()
    with jax.default_device(jax.devices("cpu")[0]):
        lowered = step.lower(x, w)
    assert "stablehlo.convolution" not in lowered.as_text()
    # Differentiating the slices themselves keeps a copy of the image for each of the 49 taps.
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 7 * x.nbytes
