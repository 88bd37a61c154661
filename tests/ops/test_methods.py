"""Every method against `lax` and NumPy loops, with garbage in all memory padding."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import acl_jax as acl
from tests.support import oracles
from tests.support.convolutions import Case, assert_written_into, cases, garbage_padded, unoptimized

WINOGRAD_KERNELS = [(3, 3), (5, 5), (1, 3), (1, 5), (1, 7), (3, 1), (5, 1), (7, 1)]
THREE_BY_THREE = {"depthwise": True, "kernel": (3, 3), "dilation": (1, 1)}
ONE = (1, 1)
# For each form of each method: its name, and the facts that it needs of a layer.
FORMS = {
    "gemm": ("gemm", {}),
    "xla": ("xla", {}),
    "direct_nhwc": ("direct", {"layout": "NHWC"}),
    "direct_nchw": ("direct", {"layout": "NCHW"}),
    "winograd": (
        "winograd",
        {"kernel": st.sampled_from(WINOGRAD_KERNELS), "stride": ONE, "dilation": ONE, "groups": 1},
    ),
    "shifted": ("shifted", {"depthwise": True}),
    "clamped": ("clamped", {"depthwise": True, "layout": "NHWC"}),
    "generic3x3": ("generic3x3", THREE_BY_THREE | {"layout": "NCHW"}),
    "optimized3x3": (
        "optimized3x3",
        THREE_BY_THREE
        | {"layout": "NHWC", "multiplier": 1, "groups": st.sampled_from([1, 5, 17, 128])}
        | {"stride": st.sampled_from([ONE, (2, 2)]), "padding": st.sampled_from(["SAME", "VALID"])},
    ),
}
INTEGER_FORMS = [form for form in FORMS if form != "winograd"]
SIDES = st.integers(0, 2)
SLACK = st.builds(acl.PaddingSize, top=SIDES, right=SIDES, bottom=SIDES, left=SIDES)
SAME_ON_ALL = ((1, 1), (1, 1))


def fixed_case(form, size=(5, 6), batch=2, groups=1):
    """A padded 3x3 layer that this form can run."""
    facts = FORMS[form][1]
    depthwise, layout = facts.get("depthwise", False), facts.get("layout", "NHWC")
    w_shape = (3, 3, 1 if depthwise else 4 // facts.get("groups", groups), 4)
    return Case((batch, *size, 4), w_shape, padding=SAME_ON_ALL, layout=layout, depthwise=depthwise)


def with_garbage(case, operands, options, slack):
    """(operands, out): each with the memory padding that the method needs and some more, all of it garbage."""
    plan = acl.configure(case.function, *operands, **options)
    x, w = (garbage_padded(operands[i], plan.inputs[i].memory_padding | slack[i]) for i in range(2))
    bias = garbage_padded(operands[2], acl.PaddingSize(left=1, right=2))
    out = garbage_padded(np.zeros(plan.output.shape, plan.output.dtype), plan.output.memory_padding | slack[2])
    return (x, w, bias), out


def by_lax(case, x, w, bias):
    numbers = (case.layout, case.weights_layout, case.layout)
    result = lax.conv_general_dilated(
        x, w, case.stride, case.padding, None, case.dilation, numbers, case.groups, precision="highest"
    )
    return result + (bias if case.layout == "NHWC" else bias[:, None, None])


def tolerance(form):
    """Sums of up to a few hundred float32 products of unit normals. Winograd's transforms cost another digit."""
    return {"rtol": 1e-5, "atol": 3e-4 if form == "winograd" else 3e-5}


def check_floats(form, case, slack):
    operands, _ = case.floats()
    options = {"method": FORMS[form][0], "precision": "highest", **case.options}
    padded, out = with_garbage(case, operands, options, slack)
    cotangent = oracles.random_array(np.random.default_rng(1), out.shape, np.float32)

    def both(padded, out, operands):
        def ours(*given):
            result = case.function(*given, out=out, **options)
            return result.array, result

        _, pull_back, result = jax.vjp(ours, *padded, has_aux=True)
        expected, lax_pull_back = jax.vjp(lambda *given: by_lax(case, *given), *operands)
        return result, pull_back(cotangent), expected, lax_pull_back(cotangent)

    result, gradients, expected, lax_gradients = unoptimized(both, padded, out, operands)
    assert_written_into(result, out, expected, **tolerance(form))
    for gradient, wanted in zip(gradients, lax_gradients, strict=True):
        everywhere = np.pad(wanted, gradient.memory_padding.widths(wanted.ndim))
        np.testing.assert_allclose(gradient.buffer, everywhere, equal_nan=False, **tolerance(form))


def check_integers(form, case, slack, types):
    operands, out_quant, _, stored = case.integers(*types)
    options = {"method": FORMS[form][0], "out_quant": out_quant, **case.options}
    if form == "xla" and jax.default_backend() == "gpu":
        pytest.skip("XLA has no such convolution on a GPU")
    padded, out = with_garbage(case, operands, options, slack)
    result = unoptimized(lambda given, out: case.function(*given, out=out, **options), padded, out)
    assert_written_into(result, out, stored)


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=6)
@given(data=st.data(), slack=st.tuples(SLACK, SLACK, SLACK))
def test_floats_and_their_gradients_equal_laxs(form, data, slack):
    check_floats(form, data.draw(cases(**FORMS[form][1])), slack)


@pytest.mark.parametrize("form", INTEGER_FORMS)
@settings(max_examples=6)
@given(
    data=st.data(),
    slack=st.tuples(SLACK, SLACK, SLACK),
    types=st.tuples(st.sampled_from([np.int8, np.uint8]), st.booleans()),
)
def test_integers_equal_numpy_loops(form, data, slack, types):
    check_integers(form, data.draw(cases(**FORMS[form][1])), slack, types)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("size", [(1, 1), (1, 5), (5, 1)])
def test_one_element_one_row_and_one_column(form, size):
    case, slack = fixed_case(form, size, batch=1), [acl.PaddingSize(top=1, bottom=2)] * 3
    if form == "winograd":
        check_floats(form, case, slack)
    else:
        check_integers(form, case, slack, (np.uint8, False))


@pytest.mark.parametrize("method", ["auto", "xla"])
def test_the_gradient_where_whole_windows_lie_in_the_padding(method):
    """Before JAX 0.12, `lax` gets it wrong on a CPU."""
    case = Case((1, 5, 1, 2), (3, 3, 2, 3), padding=((3, 1), (3, 1)))
    (x, w, _), _ = case.floats()
    expected = [case.accumulators(unit.reshape(x.shape), w).sum() for unit in np.eye(x.size)]
    gradient = jax.grad(lambda x: acl.conv2d(x, w, method=method, precision="highest", **case.options).sum())(x)
    np.testing.assert_allclose(gradient.ravel(), expected, **tolerance(method))


@pytest.mark.parametrize("form", ["gemm", "direct_nhwc", "direct_nchw", "shifted", "clamped"])
def test_an_even_kernel_with_padding_wider_than_itself(form):
    facts = FORMS[form][1]
    depthwise, layout = facts.get("depthwise", False), facts.get("layout", "NHWC")
    case = Case((2, 3, 4, 2), (2, 2, 1, 4), (1, 2), ((4, 0), (3, 5)), layout=layout, depthwise=depthwise)
    check_integers(form, case, [acl.PaddingSize()] * 3, (np.int8, True))


@pytest.mark.parametrize("kernel", WINOGRAD_KERNELS)
def test_every_winograd_tile(kernel):
    case = Case((2, 9, 8, 3), (*kernel, 3, 2), padding=((2, 0), (1, 3)))
    operands, expected = case.floats()
    result = unoptimized(lambda *given: acl.conv2d(*given, method="winograd", **case.options), *operands)
    np.testing.assert_allclose(result, expected, **tolerance("winograd"))


@pytest.mark.parametrize("kernel", [(3, 3), (5, 5)])
def test_winograd_is_nearly_as_accurate_as_a_plain_sum(kernel):
    """Summed in float32 one by one, these products are off by 3e-7 to 5e-7 of the result's size."""
    operands, expected = Case((2, 24, 24, 32), (*kernel, 32, 16), padding="VALID").floats()
    error = acl.conv2d(*operands, padding="VALID", method="winograd") - expected
    assert np.linalg.norm(error) < 8e-7 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("size", "dtype", "tiles", "points"), [(8, np.float32, 4, 36), (4, np.float32, 4, 16), (4, np.float16, 1, 36)]
)
def test_small_float32_images_get_the_small_winograd_tile(size, dtype, tiles, points):
    x, w = acl.TensorInfo((1, size, size, 3), dtype), acl.TensorInfo((3, 3, 3, 5), dtype)
    plan = acl.configure(acl.conv2d, x, w, padding="SAME", method="winograd")
    assert plan.workspace_bytes == tiles * points * (3 + 5) * 4


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_types_round_once(form, dtype):
    case = fixed_case(form)
    operands, _ = case.floats(dtype)
    options = {"method": FORMS[form][0], "precision": "highest", **case.options}

    def with_gradients(function, operands):
        result, pull_back = jax.vjp(function, *operands)
        return result, *pull_back(jnp.ones_like(result))

    ours = unoptimized(lambda given: with_gradients(lambda *args: case.function(*args, **options), given), operands)
    exact = with_gradients(lambda *args: by_lax(case, *args), [array.astype(np.float32) for array in operands])
    for found, wanted in zip(ours, exact, strict=True):
        assert found.dtype == dtype
        half_a_step = float(jnp.finfo(dtype).eps) / 2
        np.testing.assert_allclose(np.float32(found), wanted, rtol=half_a_step, atol=tolerance(form)["atol"])


@pytest.mark.parametrize("form", FORMS)
def test_a_prepared_layer_takes_any_batch_sharded_or_mapped(form):
    case = fixed_case(form, batch=4, groups=2)
    (x, w, bias), expected = case.floats()
    options = {"method": FORMS[form][0], "precision": "highest", **case.options}
    layer = acl.configure(case.function, x[:1], w, bias, **options).prepare(w, bias)
    mesh = jax.make_mesh((2,), ("batch",), (AxisType.Explicit,), devices=jax.devices("cpu")[:2])
    with jax.set_mesh(mesh):
        sharded = jax.jit(layer)(jax.device_put(x, NamedSharding(mesh, PartitionSpec("batch"))))
    assert sharded.sharding.spec[0] == "batch"
    np.testing.assert_allclose(sharded, expected, **tolerance(form))
    np.testing.assert_allclose(unoptimized(jax.vmap(layer), x[:, None])[:, 0], expected, **tolerance(form))
    assert jax.eval_shape(layer, x[:0]).shape == expected[:0].shape


@pytest.mark.parametrize("form", ["direct_nhwc", "direct_nchw", "clamped", "generic3x3", "optimized3x3"])
def test_x64_changes_nothing(form):
    with jax.enable_x64(True):
        check_integers(form, fixed_case(form), [acl.PaddingSize.all(1)] * 3, (np.uint8, True))


@pytest.mark.parametrize("form", FORMS)
def test_only_xla_calls_laxs_convolution(form):
    case = fixed_case(form)
    program = jax.jit(lambda *given: case.function(*given, method=FORMS[form][0], **case.options))
    text = program.lower(*case.floats()[0]).as_text()  # A jaxpr would hide what is inside our own primitives.
    assert ("stablehlo.convolution" in text) == (form == "xla")
    assert form != "direct_nhwc" or "stablehlo.pad" not in text
