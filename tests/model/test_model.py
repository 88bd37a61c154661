"""How a model is called: batches, transformations, sharding, export, threads and wrong inputs."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import chex
import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import acl_jax as acl
from acl_jax.model import cpu
from tests.support.litert import LiteRT
from tests.support.oracles import random_array

COLLECTIVES = re.compile("all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A small network with a residual, a table look-up, a gather, and an output whose axis 0 is no batch."""
    rng, g, q = np.random.default_rng(0), acl.GraphBuilder(), acl.Quantization(0.05, -3)

    def weights(*shape):
        return acl.Tensor(random_array(rng, shape, np.int8).clip(-127), quant=acl.Quantization(0.002))

    x = g.input(acl.TensorInfo((1, 6, 5, 8), np.int8, "NHWC", q, name="image"))
    y = g.conv2d(x, weights(3, 3, 8, 8), padding="SAME", activation="relu", out_quant=q)
    y = g.add(g.depthwise_conv2d(y, weights(3, 3, 1, 8), padding="SAME", out_quant=q), y, out_quant=q)
    scores = g.softmax(g.fully_connected(g.resize_bilinear(y, (3, 3)), weights(72, 4), out_quant=q))
    file = tmp_path_factory.mktemp("model") / "small.tflite"
    acl.save(acl.Model(g.build(scores, g.reshape(y, (30, 8)))), file)
    return file


@pytest.fixture(scope="module")
def model(path):
    return acl.load(path)


@pytest.fixture(scope="module")
def check(path):
    def same_as_litert(outputs, x):
        for ours, theirs in zip(outputs, LiteRT(path).each_sample(np.asarray(x)), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)

    return same_as_litert


def batch(size):
    return random_array(np.random.default_rng(size), (size, 6, 5, 8), np.int8)


@pytest.mark.parametrize("size", [1, 2, 17, 67])
def test_a_batch_is_its_samples_joined(model, check, size):
    outputs = model(batch(size))
    assert all(isinstance(output, jax.Array) for output in outputs)
    check(outputs, batch(size))


def test_an_empty_batch(model):
    assert [output.shape for output in model(batch(0))] == [(0, 4), (0, 8)]


@pytest.mark.parametrize(("backend", "programs"), [("cpu", range(1)), ("reference", range(1, 5))])
def test_many_batch_sizes_share_few_programs(path, monkeypatch, backend, programs):
    if jax.default_backend() != "cpu":
        pytest.skip("counts the CPU's programs")
    traces, outputs = [], cpu.Program.outputs
    monkeypatch.setattr(cpu.Program, "outputs", lambda *args: traces.append(1) or outputs(*args))
    model = acl.load(path, backends=[backend])
    for size in range(1, 51):
        model(batch(size))
    assert len(traces) in programs


@pytest.mark.parametrize("size", [1, 17])
@pytest.mark.parametrize(
    "setting",
    [
        lambda: jax.set_mesh(jax.make_mesh((jax.device_count(),), ("batch",))),
        lambda: jax.set_mesh(jax.make_mesh((jax.device_count(),), ("batch",), (AxisType.Auto,))),
        lambda: jax.default_device(jax.devices()[-1]),
        lambda: jax.transfer_guard_host_to_device("disallow"),
        jax.disable_jit,
    ],
    ids=["explicit_mesh", "auto_mesh", "default_device", "transfer_guard", "disable_jit"],
)
def test_under_a_setting_of_jax(model, check, setting, size):
    x = jax.device_put(batch(size))
    with setting():
        outputs = model(x)
    check(outputs, x)


def test_results_belong_to_jax_and_outlive_the_next_call(model, check):
    x = batch(1)
    outputs = model(x)
    assert all(output.devices() == {jax.devices()[0]} and not output.committed for output in outputs)
    model(~x)
    check(outputs, x)


def test_large_samples_at_any_address():
    g = acl.GraphBuilder()
    model = acl.Model(g.build(g.neg(g.input(acl.TensorInfo((1, 30_000), np.float32)))))
    for x in (np.arange(9 * 30_000 + 1, dtype=np.float32)[start:][:270_000].reshape(9, -1) for start in (0, 1)):
        for part in (x[:1], x, x[:, ::-1]):
            np.testing.assert_array_equal(model(part), -part, strict=True)


def test_under_jit_as_an_argument_without_retracing(model, check):
    chex.clear_trace_counter()
    run = jax.jit(chex.assert_max_traces(lambda model, x: model(x), n=1))
    for x in (batch(3), batch(3)[::-1]):
        check(run(model, x), x)


def test_under_jit_with_a_closed_over_input(model, check):
    x = batch(2)
    check(jax.jit(lambda: model(x))(), x)


def test_tiles_under_jit(path, check, monkeypatch):
    monkeypatch.setattr(cpu, "tile_size", lambda program: 2)
    check(jax.jit(acl.load(path))(batch(24)), batch(24))


def test_under_vmap(model, check):
    outputs = jax.vmap(model)(batch(6).reshape(3, 2, 6, 5, 8))
    check([jax.lax.collapse(output, 0, 2) for output in outputs], batch(6))


@pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("jitted", [False, True], ids=["called", "jitted"])
def test_a_sharded_batch_stays_sharded_with_no_collectives(path, check, monkeypatch, axis_type, jitted):
    monkeypatch.setattr(cpu, "tile_size", lambda program: 2)
    model = acl.load(path)
    sharding = NamedSharding(jax.make_mesh((4,), ("batch",), axis_types=(axis_type,)), PartitionSpec("batch"))
    x = jax.device_put(batch(16), sharding)
    compiled = (jax.jit(model) if jitted else model).lower(x).compile()
    assert not COLLECTIVES.search(compiled.as_text())
    outputs = compiled(x) if jitted else model(x)
    assert all(output.sharding.is_equivalent_to(sharding, output.ndim) for output in outputs)
    check(outputs, x)


def test_an_export_runs_without_acl_jax(model, check, tmp_path):
    x = batch(3)
    (tmp_path / "model.bin").write_bytes(model.export(x).serialize())
    np.save(tmp_path / "x.npy", x)
    script = (
        "import sys; sys.modules['acl_jax'] = None; import jax, numpy as np;"
        "exported = jax.export.deserialize(bytearray(open('model.bin', 'rb').read()));"
        "np.savez('y.npz', *exported.call(np.load('x.npy')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with np.load(tmp_path / "y.npz") as outputs:
        check(outputs.values(), x)


def test_an_export_for_any_batch_size_and_platform(model, check):
    shape = jax.export.symbolic_shape("n, 6, 5, 8")
    exported = model.export(jax.ShapeDtypeStruct(shape, np.int8), platforms=["cpu", "cuda"])
    check(exported.call(batch(5)), batch(5))


def test_many_threads_share_one_model(path, check):
    model, sizes = acl.load(path), [1, 2, 3, 5, 7, 1, 2, 3] * 3
    with ThreadPoolExecutor(8) as threads:
        for size, outputs in zip(sizes, threads.map(lambda size: model(batch(size)), sizes), strict=True):
            check(outputs, batch(size))


def test_activations_by_index_and_name(model, path):
    x, oracle = batch(1), LiteRT(path)
    activations = model.activations(x)
    oracle(x)
    np.testing.assert_array_equal(activations["image"], x)
    for index, value in activations.items():
        np.testing.assert_array_equal(value, oracle.tensor(index), strict=True)
    assert "no such tensor" not in activations


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((), r"takes 1 input \(int8\[1, 6, 5, 8\]\), got 0"),
        ((batch(1).astype(np.float32),), r"must be int8, got float32.*model.inputs\[0\].quantize"),
        ((batch(1)[0],), r"must have shape \(N, 6, 5, 8\), got \(6, 5, 8\); add the batch axis"),
        ((batch(2).transpose(0, 3, 1, 2),), "it looks like NCHW"),
        ((batch(1).tolist(),), "must be an array"),
        ((jax.ShapeDtypeStruct((1, 6, 5, 8), np.int8),), "has no values, only a shape"),
        ((acl.TensorInfo((1, 6, 5, 8), np.int8),), "has no values, only a shape"),
        ((acl.Tensor(batch(1), quant=acl.Quantization(1.0)),), "must have Quantization"),
    ],
)
def test_a_wrong_input_is_named(model, inputs, message):
    with pytest.raises(acl.ValidationError, match=message):
        model(*inputs)
