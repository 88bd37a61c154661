"""What is compiled for a GPU, checked without one."""

import shutil
import subprocess
from dataclasses import replace
from itertools import product

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import acl_jax as acl
from acl_jax.cli import inspect
from acl_jax.codegen.gpu import handler, hardware, ptx
from acl_jax.codegen.gpu.kernels.chain import Chain
from acl_jax.codegen.gpu.kernels.pool import MaxPool, Mean
from acl_jax.codegen.host import host_target
from acl_jax.core.geometry import Geometry
from acl_jax.ops.methods.native_gpu import Fusion
from acl_jax.quant.plane import Plane
from acl_jax.quant.rounding import ROUNDINGS
from tests.support.convolutions import Case
from tests.support.gpu_emulator import pretend_card

SAME = ((1, 1), (1, 1))
DENSE = Case((4, 6, 6, 20), (3, 3, 20, 40), padding=SAME)
EXPAND, PROJECT = Case((4, 6, 6, 20), (1, 1, 20, 40)), Case((4, 6, 6, 40), (1, 1, 40, 20))
WIDE, STEM = Case((4, 6, 6, 64), (3, 3, 64, 64)), Case((4, 6, 16, 3), (3, 3, 3, 32), (2, 2), SAME)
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
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text().count(f"@{handler.name()}")


@pytest.mark.parametrize("case", [DENSE, DEPTHWISE])
@pytest.mark.parametrize("options", [{}, {"dtype": np.uint8, "rounding": "xnnpack"}, {"quantized": False}])
def test_each_layer_is_one_kernel(case, options):
    layer, x, _ = prepared(case, **options)
    assert count_kernels(layer, x) == 1


def fused(*cases, **options):
    """The layers and an add, and their packed weights."""
    plans, operands, _ = zip(*(configured(case, **options) for case in cases), strict=True)
    add = Plane(3, 2, 1, 2, (-100, 100), plans[0].output.dtype)
    fusion = Fusion(host_target("gpu"), tuple(plan.layer for plan in plans), add)
    return fusion, fusion.pack(*(np.asarray(operand) for layer in operands for operand in layer[1:]))


def test_a_whole_block_is_one_kernel():
    fusion, packed = fused(EXPAND, DEPTHWISE, PROJECT)
    assert count_kernels(lambda x: fusion([x, x], packed), np.zeros(EXPAND.x_shape, np.int8)) == 1


@pytest.mark.parametrize("architecture", hardware.ARCHITECTURES.values(), ids=hardware.ARCHITECTURES)
def test_every_kernel_becomes_ptx(monkeypatch, tmp_path, architecture):
    """Where NVIDIA's assembler is installed, it must accept them."""
    monkeypatch.setattr(hardware, "architecture", lambda: architecture)
    int8 = np.dtype(np.int8)
    kernels = [
        MaxPool(architecture, Geometry((4, 4), (2, 2)), 8, int8).kernel(1),
        Mean(architecture, 4, 8, int8).kernel(1),
    ]
    kernels += [fused(*cases)[0].chain.kernel(4) for cases in ([EXPAND, DEPTHWISE, PROJECT], [DEPTHWISE], [DENSE])]
    kernels += [fused(case, dtype=np.uint8)[0].chain.kernel(9000) for case in (WIDE, STEM)]
    kernels += [fused(EXPAND, rounding=rounding)[0].chain.kernel(1) for rounding in ROUNDINGS]
    assert any(kernel.name == "acl_wgmma" for kernel in kernels) == architecture.is_hopper
    for kernel in dict.fromkeys(kernels):
        text = ptx.ptx_of(kernel)
        assert f".target {architecture.processor}".encode() in text
        assert f".entry {kernel.name}(".encode() in text
        if shutil.which("ptxas"):
            (tmp_path / "kernel.ptx").write_bytes(text)
            subprocess.run(["ptxas", "-O0", "-arch", architecture.processor, "kernel.ptx"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("architecture", hardware.ARCHITECTURES.values(), ids=hardware.ARCHITECTURES)
@pytest.mark.parametrize("weight_range", [(-128, 127), (-200, 55), (-255, 255)])
def test_dense_tiles_fit_in_shared_memory(architecture, weight_range):
    [layer] = fused(EXPAND)[0].chain.layers
    layer = replace(layer, architecture=architecture, weight_range=weight_range)
    for inputs, outputs, batch in product((20, 64, 384, 2048), (8, 32, 64, 128, 1000), (1, 50, 5000)):
        kernel = Chain((replace(layer, inputs=inputs, outputs=outputs),)).kernel(batch)
        assert kernel.shared_bytes <= architecture.shared_bytes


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


def two_layers():
    g, half = acl.GraphBuilder(), acl.Quantization(0.5)
    x = g.input(acl.TensorInfo((1, 4, 4, 8), np.int8, quant=half))
    w = acl.Tensor(np.ones((3, 3, 8, 8), np.int8), quant=half)
    return acl.Model(
        g.build(g.conv2d(g.conv2d(x, w, padding="SAME", out_quant=half), w, out_quant=half)), backends=["gpu"]
    )


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_model_keeps_its_one_schedule_on_a_sharded_batch(monkeypatch, axis_type):
    pretend_card(monkeypatch)
    mesh = jax.make_mesh((4,), ("batch",), (axis_type,), devices=jax.devices("cpu"))
    x = jax.device_put(np.zeros((8, 4, 4, 8), np.int8), NamedSharding(mesh, PartitionSpec("batch")))
    function, _ = two_layers()._standalone([x], portable=False)
    assert count_kernels(function, x) == 1


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_layer_that_the_compiler_divides_gets_the_plain_form(axis_type):
    layer, x, stored = prepared(DEPTHWISE)
    mesh = jax.make_mesh((4,), ("batch",), (axis_type,), devices=jax.devices("cpu"))
    sharded = jax.device_put(x, NamedSharding(mesh, PartitionSpec("batch")))
    assert count_kernels(layer, sharded) == 0
    np.testing.assert_array_equal(layer(sharded), stored)


@pytest.mark.parametrize("platforms", [["cuda"], ["cpu", "cuda"]])
def test_an_export_gets_the_plain_form(platforms):
    layer, x, stored = prepared(DEPTHWISE)
    exported = jax.export.export(jax.jit(layer), platforms=platforms)(x)
    assert handler.name() not in exported.mlir_module()
    if "cpu" in platforms:
        np.testing.assert_array_equal(exported.call(x), stored)


@pytest.mark.parametrize(
    ("capability", "cuda", "cap", "kernels"),
    [
        ("9.0", (13, 0), "", "sm_90"),
        ("9.0", (13, 0), "avx2", "sm_90"),
        ("9.0", (13, 0), "sm_80", "sm_80"),
        ("9.0", (12, 2), "", "sm_80"),
        ("8.6", (13, 0), "", "sm_80"),
        ("10.0", (13, 0), "sm_90", "sm_80"),
        ("9.0", (13, 0), "none", "none: ACL_JAX_MAX_ISA"),
        ("7.5", (13, 0), "", "none: it needs an NVIDIA GPU of compute capability 8.0"),
        ("gfx942", (), "", "none: it needs an NVIDIA GPU"),
        ("8.0", (11, 8), "", "none: it needs a driver for CUDA 12.0 or later, got 11.8"),
    ],
)
def test_each_card_gets_what_it_can_run_and_inspect_says_so(monkeypatch, capability, cuda, cap, kernels):
    pretend_card(monkeypatch, capability, cuda)
    monkeypatch.setenv("ACL_JAX_MAX_ISA", cap)
    report = inspect._report(two_layers())
    assert report["gpu_kernels"].startswith(kernels)
    assert [layer["method"] for layer in report["layers"]] == ["gemm" if "none" in kernels else "native"] * 2


def test_a_cap_for_the_gpu_leaves_the_cpu_alone(monkeypatch):
    monkeypatch.delenv("ACL_JAX_MAX_ISA", raising=False)
    uncapped = host_target()
    monkeypatch.setenv("ACL_JAX_MAX_ISA", "sm_80")
    assert host_target() == uncapped
