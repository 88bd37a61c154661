"""What is compiled for a GPU, checked without one."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import acl_jax as acl
from acl_jax.kernels.mosaic import hardware
from acl_jax.ops.methods.mosaic import Fusion
from acl_jax.ops.plan import routine_of
from acl_jax.quant.plane import Plane
from tests.support.convolutions import Case

SAME = ((1, 1), (1, 1))
DENSE = Case((4, 6, 6, 20), (3, 3, 20, 40), padding=SAME)
EXPAND, PROJECT = Case((4, 6, 6, 20), (1, 1, 20, 40)), Case((4, 6, 6, 40), (1, 1, 40, 20))
DEPTHWISE = Case((4, 6, 6, 40), (3, 3, 1, 40), padding=SAME)

pytestmark = pytest.mark.skipif(bool(hardware.why_not_here()), reason="this GPU cannot run the kernels")


def configured(case, dtype=np.int8, *, quantized=True, **options):
    operands, out_quant, _, stored = case.integers(dtype)
    options = {"method": "mosaic", "platform": "gpu", "out_quant": out_quant if quantized else None} | options
    return acl.configure(acl.conv2d, *operands, **options, **case.options), operands, stored


def prepared(case, *arguments, **options):
    plan, (x, w, bias), stored = configured(case, *arguments, **options)
    return plan.prepare(w, bias), np.asarray(x), stored


def count_kernels(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text().count("@mosaic_gpu")


@pytest.mark.parametrize("case", [DENSE, DEPTHWISE])
@pytest.mark.parametrize("options", [{}, {"dtype": np.uint8, "rounding": "xnnpack"}, {"quantized": False}])
def test_each_layer_is_one_kernel(case, options):
    layer, x, _ = prepared(case, **options)
    assert count_kernels(layer, x) == 1


def test_a_whole_block_is_one_kernel():
    plans, operands, _ = zip(*map(configured, (EXPAND, DEPTHWISE, PROJECT)), strict=True)
    fusion = Fusion(tuple(routine_of(plan).layer for plan in plans), Plane(3, 2, 1, 2, (-100, 100), np.dtype(np.int8)))
    packed = fusion.pack(*(np.asarray(operand) for layer in operands for operand in layer[1:]))
    assert count_kernels(lambda x: fusion([x, x], packed), np.asarray(operands[0][0])) == 1


def test_the_plain_product_is_aligned_for_a_gpu():
    """Unaligned, XLA gives wrong sums there."""
    layer, x, _ = prepared(Case((1, 7, 10, 5), (1, 1, 5, 66)), method="gemm")
    text = jax.jit(layer).trace(x).lower(lowering_platforms=("cuda",)).as_text()
    [product] = [line for line in text.splitlines() if "dot_general" in line]
    assert "tensor<70x32xi8>, tensor<96x32xi8>" in product


def test_kernels_survive_vmap_x64_and_shard_map():
    layer, x, _ = prepared(DENSE)
    assert count_kernels(jax.vmap(layer), x[:, None]) == 1
    with jax.enable_x64(True):
        assert count_kernels(layer, x) == 1
    mesh, rows = jax.make_mesh((jax.device_count(),), ("batch",), (AxisType.Auto,)), PartitionSpec("batch")
    batch = np.concatenate([x] * mesh.size)
    assert count_kernels(jax.shard_map(layer, mesh=mesh, in_specs=rows, out_specs=rows), batch) == 1


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_batch_that_the_compiler_divides_gets_the_plain_form(axis_type):
    layer, x, stored = prepared(DEPTHWISE)
    mesh = jax.make_mesh((4,), ("batch",), (axis_type,), devices=jax.devices("cpu"))
    sharded = jax.device_put(x, NamedSharding(mesh, PartitionSpec("batch")))
    assert count_kernels(layer, sharded) == 0
    np.testing.assert_array_equal(layer(sharded), stored)


@pytest.mark.parametrize("platforms", [["cuda"], ["cpu", "cuda"]])
def test_an_export_gets_the_plain_form(platforms):
    layer, x, stored = prepared(DEPTHWISE)
    exported = jax.export.export(jax.jit(layer), platforms=platforms)(x)
    assert "mosaic" not in exported.mlir_module().split("#loc")[0]
    if "cpu" in platforms:
        np.testing.assert_array_equal(exported.call(x), stored)


@pytest.mark.parametrize(
    ("capability", "release", "method"),
    [("9.0", (0, 11, 2), "mosaic"), ("8.0", (0, 11, 2), "gemm"), ("10.0", (0, 11, 2), "gemm"), ("9.0", (9, 0), "gemm")],
)
def test_auto_takes_a_kernel_only_where_it_is_proven(monkeypatch, capability, release, method):
    monkeypatch.setattr(hardware, "_gpus", lambda: [SimpleNamespace(compute_capability=capability, device_kind="X")])
    monkeypatch.setattr(hardware, "jax", SimpleNamespace(__version_info__=release))
    assert configured(DENSE, method="auto")[0].method == method
