"""What a plan says, and that it is what runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import acl_jax as acl
from acl_jax import PaddingSize
from acl_jax.kernels.generic3x3 import depthwise_generic3x3
from acl_jax.kernels.optimized3x3 import depthwise_optimized3x3
from tests.support.convolutions import Case, assert_written_into, garbage_padded, unoptimized

PADDED = ((1, 1), (1, 1))
DENSE = Case((2, 5, 4, 3), (3, 3, 3, 6), padding=PADDED)


def info(*shape, dtype=np.float32, **padding):
    return acl.TensorInfo(shape, dtype, memory_padding=PaddingSize(**padding), resizable=not padding)


@pytest.mark.parametrize(
    ("padding", "steps"),
    [
        (PaddingSize(), ("im2col", "gemm")),
        (PaddingSize(left=1, right=2), ("im2col", "gemm")),
        (PaddingSize(top=1), ("im2col", "gemm", "copy")),
        (PaddingSize(bottom=2, right=1), ("im2col", "gemm", "copy")),
    ],
)
def test_gemm_copies_only_past_top_or_bottom_padding(padding, steps):
    operands, out_quant, _, stored = DENSE.integers()
    out = garbage_padded(np.zeros_like(stored), padding)
    plan = acl.configure(acl.conv2d, *operands, method="gemm", out_quant=out_quant, out=out, **DENSE.options)
    trace = plan.trace(*operands, out=out)
    assert plan.steps == tuple(trace) == steps
    assert plan.workspace_bytes == 2 * 20 * 27 + stored.nbytes * ("copy" in steps)
    if "copy" in steps:
        np.testing.assert_array_equal(trace["gemm"], stored, strict=True)
    if padding:
        assert_written_into(trace[steps[-1]], out, stored)


@pytest.mark.parametrize("padding", [PaddingSize(), PaddingSize(left=1, right=2), PaddingSize.all(1)])
@pytest.mark.parametrize("method", ["gemm", "auto"])
def test_a_donated_out_is_reused(padding, method):
    operands, out_quant, _, stored = DENSE.integers()
    before = garbage_padded(np.zeros_like(stored), padding)
    out = jax.tree.map(jnp.copy, before)
    address = out.buffer.unsafe_buffer_pointer()
    options = {"method": method, "out_quant": out_quant, **DENSE.options}
    layer = jax.jit(lambda out, *given: acl.conv2d(*given, out=out, **options), donate_argnums=0)
    result = layer(out, *operands)
    assert result.buffer.unsafe_buffer_pointer() == address
    assert_written_into(result, before, stored)


@pytest.mark.parametrize(
    ("x", "w", "options", "steps"),
    [
        (info(1, 5, 5, 3), info(3, 3, 3, 2), {}, ("direct_flat_row",)),
        (info(1, 5, 5, 3, top=1, bottom=1), info(3, 3, 3, 2), {}, ("direct_flat_row",)),
        (info(1, 5, 5, 3, right=1), info(3, 3, 3, 2), {}, ("direct_per_pixel",)),
        (info(1, 5, 5, 3), info(3, 3, 3, 2, left=1), {}, ("direct_per_pixel",)),
        (info(1, 5, 5, 3), info(3, 3, 3, 2), {"bias": info(2)}, ("direct_flat_row", "output_stage")),
        (info(1, 3, 5, 5), info(2, 3, 3, 3), {"layout": "NCHW"}, ("fill_border", "direct")),
        (info(1, 3, 5, 5), info(2, 3, 3, 3), {"layout": "NCHW", "padding": 0}, ("direct",)),
    ],
)
def test_the_form_of_direct_follows_the_layout_and_the_channel_padding(x, w, options, steps):
    plan = acl.configure(acl.conv2d, x, w, method="direct", **{"padding": 1} | options)
    assert plan.steps == steps
    assert plan.inputs[0].memory_padding == (PaddingSize.all(1) if "fill_border" in steps else x.memory_padding)


def test_outside_taps_are_clamped_onto_a_border_of_zero_points():
    case = Case((1, 1, 2, 3), (3, 3, 1, 3), padding=PADDED, depthwise=True)
    (x, w, bias), _, accumulators, _ = case.integers(np.uint8)
    x = garbage_padded(x, PaddingSize(top=1, bottom=2, right=1))
    trace = acl.configure(acl.depthwise_conv2d, x, w, bias, method="clamped", **case.options).trace(x, w, bias)
    # Pixels are 4 elements apart, so the border begins at 8.
    assert trace["offsets"][0].tolist() == [[[8, 8, 8], [8, 0, 4], [8, 8, 8]], [[8, 8, 8], [0, 4, 8], [8, 8, 8]]]
    filled = np.pad(x, x.memory_padding.widths(4), constant_values=x.quant.zero_point)
    np.testing.assert_array_equal(trace["fill_border"].buffer, filled)
    np.testing.assert_array_equal(trace["clamped"], accumulators)


def test_generic3x3_needs_room_for_whole_vectors():
    options = {"padding": 1, "layout": "NCHW", "method": "generic3x3"}
    plan = acl.configure(acl.depthwise_conv2d, info(1, 2, 10, 10), info(2, 1, 3, 3), **options)
    assert plan.window == acl.window.Window((0, 16, 8), (0, 10, 1), (0, 2, 1))
    assert plan.inputs[0].memory_padding == PaddingSize(top=1, right=9, bottom=1, left=1)
    assert plan.output.memory_padding == PaddingSize(right=6)


@pytest.mark.parametrize(("channels", "right"), [(112, 0), (128, 4), (136, 0), (144, 4)])
def test_optimized3x3_pads_many_channels(channels, right):
    plan = acl.configure(acl.depthwise_conv2d, info(1, 5, 5, channels), info(3, 3, 1, channels), method="optimized3x3")
    assert {operand.memory_padding for operand in (*plan.inputs, plan.output)} == {PaddingSize(right=right)}
    assert plan.window.iterations == plan.window[0].end == -(-channels // 16)


@pytest.mark.parametrize(
    ("method", "layout", "name"),
    [
        ("generic3x3", "NCHW", "x"),
        ("generic3x3", "NCHW", "out"),
        ("clamped", "NHWC", "x"),
        ("optimized3x3", "NHWC", "w"),
    ],
)
def test_a_fixed_allocation_without_room_is_refused(method, layout, name):
    case = Case((1, 5, 5, 128), (3, 3, 1, 128), padding=PADDED, layout=layout, depthwise=True)
    x, w = np.zeros(acl.layout.convert_shape(case.x_shape, "NHWC", layout), "f4"), np.zeros(case.w_shape, "f4")
    plan = acl.configure(acl.depthwise_conv2d, x, w, method=method, **case.options)
    needed = {"x": plan.inputs[0], "w": plan.inputs[1], "out": plan.output}[name].memory_padding
    operands = {"x": x, "w": w} | {name: garbage_padded(w if name == "w" else x, PaddingSize())}
    for run in (
        lambda: acl.depthwise_conv2d(**operands, method=method, **case.options),
        lambda: plan.trace(**operands),
    ):
        with pytest.raises(acl.ValidationError, match=f"Insufficient Padding! {name} ") as raised:
            run()
        assert f"needs {needed}" in str(raised.value)
    assert acl.validate(acl.depthwise_conv2d, **operands, **case.options)


@pytest.mark.parametrize(("dimension", "axis"), [(0, 3), (1, 2), (2, 1), (3, 0)])
def test_splitting_the_generic_window_changes_nothing(dimension, axis):
    case = Case((2, 5, 19, 2), (3, 3, 1, 4), (1, 2), PADDED, layout="NCHW", depthwise=True)
    (x, w, bias), _, accumulators, _ = case.integers(per_channel=True)
    plan = acl.configure(acl.depthwise_conv2d, x, w, method="generic3x3", **case.options)
    filled = x.with_memory_padding(plan.inputs[0].memory_padding, x.quant.zero_point)
    parts = [plan.window.split(dimension, index, 3) for index in range(3)]
    blocks = unoptimized(
        lambda x: [depthwise_generic3x3(x, plan.pack(w).weights, plan.layer.geometry, part) for part in parts],
        filled,
    )
    np.testing.assert_array_equal(np.concatenate(blocks, axis)[..., :10] + bias[:, None, None], accumulators)


def test_splitting_the_work_blocks_changes_nothing():
    case = Case((1, 6, 5, 37), (3, 3, 1, 37), padding=PADDED, depthwise=True)
    (x, w, bias), expected = case.floats()
    plan = acl.configure(acl.depthwise_conv2d, x, w, method="optimized3x3", **case.options)
    parts = [plan.window.split(0, index, 2) for index in range(2)]
    blocks = unoptimized(
        lambda x: [depthwise_optimized3x3(x, w[:, :, 0], plan.layer.geometry, part) for part in parts], x
    )
    np.testing.assert_allclose(np.concatenate(blocks, -1) + bias, expected, atol=1e-5)  # Nine float32 products.


def test_a_trace_has_the_steps_that_were_configured():
    (x, w, _), _ = DENSE.floats()
    plan = acl.configure(acl.conv2d, info(*x.shape, right=1), w, method="direct")
    assert tuple(plan.trace(x, w)) == plan.steps == ("direct_per_pixel",)


def test_a_compiled_layer_takes_the_tensor_that_was_configured():
    (x, w, bias), out_quant, _, stored = DENSE.integers(per_channel=True)
    x = garbage_padded(x, PaddingSize.all(1))
    layer = acl.configure(acl.conv2d, x.info, w.info, bias, out_quant=out_quant, **DENSE.options).prepare(w, bias)
    np.testing.assert_array_equal(layer.lower().compile()(x), stored)


def test_a_prepared_fully_connected_layer_needs_whole_rows():
    w = np.ones((6, 2), np.float32)
    layer = acl.configure(acl.fully_connected, info(2, 3), w).prepare(w)
    assert layer(np.ones((4, 3), np.float32)).tolist() == [[6, 6]] * 2
    with pytest.raises(acl.ValidationError, match=r"whole rows of 6 elements, got shape \(3, 3\)"):
        layer(np.ones((3, 3), np.float32))


@pytest.mark.parametrize(
    ("options", "route"), [({}, "OPTIMIZED"), ({"padding": 3}, "GENERIC"), ({"layout": "NCHW"}, "GENERIC")]
)
def test_acls_depthwise_route(options, route):
    plan = acl.configure(acl.depthwise_conv2d, info(1, 4, 4, 4), info(3, 3, 1, 4), weights_layout="HWIO", **options)
    assert plan.acl_method == route
