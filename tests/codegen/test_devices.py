"""Models as object files, linked with C programs that run here or under qemu."""

import re
import subprocess
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.codegen import arena
from acl_jax.codegen.devices import DEVICE_NAMES, device_named
from acl_jax.codegen.kernels import blocks as chains
from acl_jax.model.device import compile_for_device
from acl_jax.workflows.c_library import library_files, write_files
from tests.support import data
from tests.support.generated import board_for, run_compiled, run_program
from tests.support.kernel_networks import Network, blocks, others, random_chain
from tests.support.litert import LiteRT, assert_matches
from tests.support.onnx_files import EXPORTED
from tests.support.oracles import random_array
from tests.support.recurrent_cases import NAMES_AND_KINDS, StreamFile, make_case

SMALL = ("cortex-m4", "cortex-m55")
ARM = ("cortex-a53", "cortex-a76", *SMALL)
# The arenas that TFLite Micro reports for them.
TINY_MODELS = {"ad": 3_984, "kws_dscnn": 24_272, "resnet8": 55_984, "vww": 103_680}


def check(model, target, folder, *, steps=1):
    """Against LiteRT, which keeps its state from one step to the next too."""
    rng = np.random.default_rng(1)
    inputs = [[random_array(rng, info.shape, info.dtype) for info in model.inputs] for _ in range(steps)]
    acl.save(model, folder / "model.tflite")
    oracle = LiteRT(folder / "model.tflite")
    for arrays, results in zip(inputs, run_compiled(model, target, inputs, folder), strict=True):
        for index, (result, expected) in enumerate(zip(results, oracle(*arrays), strict=True)):
            assert_matches(result, expected, f"output {index}")


def compiled(graph, target="cortex-m4"):
    return compile_for_device(acl.Model(graph).compiled, device_named(target), "model")


@pytest.mark.parametrize("target", DEVICE_NAMES)
def test_a_small_network_on_every_target(target, tmp_path):
    check(acl.Model(blocks(np.int8)), target, tmp_path)


@pytest.mark.parametrize(
    ("network", "dtype", "targets"),
    [
        (blocks, np.uint8, ("cortex-a53", *SMALL)),
        (blocks, np.float32, ("cortex-a53", *SMALL)),
        (others, np.int8, ("host", "cortex-a53", *SMALL)),
        (others, np.float32, SMALL),
    ],
)
def test_the_other_types_and_operators(network, dtype, targets, tmp_path):
    model = acl.Model(network(dtype))
    for target in targets:
        check(model, target, tmp_path)


@pytest.mark.parametrize("seed", range(4))
def test_layers_with_any_windows_can_be_joined_to_save_memory(seed, monkeypatch, tmp_path):
    monkeypatch.setattr(chains, "_smallest", lambda plan, layers, *_: [len(layers)])
    graph, oracle = random_chain(rng := np.random.default_rng(seed))
    x = random_array(rng, graph.tensors[graph.inputs[0]].shape, np.int8)
    ((result,),) = run_compiled(acl.Model(graph), SMALL[seed % 2], [[x]], tmp_path)
    np.testing.assert_array_equal(result, oracle(x))


def test_outputs_that_are_an_input_a_constant_each_other_or_positions(tmp_path):
    g, x = acl.GraphBuilder(), np.int8([[3, -7, 9, 9, 0]])
    source = g.input(acl.TensorInfo(x.shape, np.int8, quant=acl.Quantization(0.5)))
    g.input(acl.TensorInfo((1, 2), np.float32))
    flipped, best = g.flip(source, 1), g.argmax(source, 1, dtype=np.int64)
    model = acl.Model(g.build(source, flipped, best, g.constant(np.int16([1, 2])), flipped, best))
    (results,) = run_compiled(model, "cortex-m4", [[x, np.zeros((1, 2), np.float32)]], tmp_path)
    assert [y.tolist() for y in results] == [x.tolist(), [[0, 9, 9, -7, 3]], [2], [1, 2], [[0, 9, 9, -7, 3]], [2]]


def test_state_is_kept_in_the_arena(tmp_path):
    """One variable is a window of the stream, one a running sum, and two change places."""
    g, info = acl.GraphBuilder(), acl.TensorInfo((1, 3), np.float32)
    x, window, total, left, right = (g.input(acl.TensorInfo(info.shape, info.dtype, name=name)) for name in "xwtlr")
    joined = g.concatenate([window, x], axis=1)
    graph = g.build(
        g.mul(joined, g.concatenate([total, left], axis=1)),
        g.slice(joined, (0, 2), (1, 5)),
        g.add(total, x),
        right,
        left,
    )
    initial = tuple(np.float32([values]) for values in ([0, 0, 0], [1, 1, 1], [1, 2, 3], [-1, -2, -3]))
    model = acl.Model(type(graph)(**vars(graph) | {"initial_state": initial}))
    xs = np.arange(12, dtype=np.float32).reshape(4, 1, 3)
    window, total, left, right = initial
    for x, (result,) in zip(xs, run_compiled(model, "cortex-m55", [[x] for x in xs], tmp_path), strict=True):
        np.testing.assert_array_equal(result, np.c_[window, x] * np.c_[total, left])
        window, total, left, right = np.c_[window, x][:, 2:5], total + x, right, left


@pytest.mark.parametrize("kind", ["float", "hybrid", "int8"])
@pytest.mark.parametrize("target", ["cortex-a53", *SMALL])
def test_recurrent_layers(target, kind, tmp_path):
    names = [name for name, each in NAMES_AND_KINDS if each == kind and name != "basic LSTM"]
    check(StreamFile(make_case(name, kind, 1) for name in names).load(), target, tmp_path, steps=3)


@pytest.mark.parametrize("target", SMALL)
def test_the_operators_of_a_transformer(target, tmp_path):
    float_model = acl.load(EXPORTED / "transformer.onnx")
    x = np.random.default_rng(0).standard_normal((4, *float_model.inputs[0].shape[1:]), np.float32)
    check(float_model, target, tmp_path)
    in_integers = acl.quantize_model(float_model, [x], calibration="minmax")
    ((result,),) = run_compiled(in_integers, target, [[stored := in_integers.inputs[0].quantize(x[:1])]], tmp_path)
    np.testing.assert_allclose(result, in_integers(stored), rtol=0, atol=2)  # Its norms divide floats.


def test_elementwise_operators_work_in_place(tmp_path):
    net = Network(np.int8, (31, 33, 1))
    x = net.g.transpose(net.x, (0, 2, 1, 3))
    for _ in range(3):
        x = net.g.activation(net.g.add(x, x, **net.ending(0.05)), "hard_swish", **net.ending())
    graph = net.g.build(net.g.transpose(x, (0, 2, 1, 3)))
    assert compiled(graph).object.arena_bytes == 1024
    for target in ("host", "cortex-m4"):
        check(acl.Model(graph), target, tmp_path)


def test_a_large_image_between_two_layers_is_never_whole():
    net = Network(np.int8, (64, 64, 1))
    small = net.conv(net.depthwise(net.conv(net.x, 3, 32), stride=2), 1, 2)
    result = compiled(net.g.build(net.g.pool2d(small, "max", 2)))
    assert result.object.arena_bytes < 64 * 64 * 32 / 8
    assert result.fullest_layer.startswith("conv2d")


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("target", SMALL)
def test_a_microcontroller_keeps_its_weights_in_bytes(target, dtype):
    net = Network(dtype, (8, 8, 128))
    assert compiled(net.g.build(net.conv(net.x, 3, 64)), target).object.constant_bytes < 1.1 * 9 * 128 * 64


@pytest.mark.parametrize("target", ["host", *ARM])
def test_an_object_has_two_functions_and_nothing_writable_and_needs_only_the_compiler_s_helpers(target, tmp_path):
    (tmp_path / "model.o").write_bytes(compiled(others(np.int8), target).object.code)
    nm = board_for(target).compiler[0].replace("gcc", "nm")
    listing = subprocess.run([nm, "-P", tmp_path / "model.o"], capture_output=True, text=True, check=True).stdout
    symbols = [line.split()[:2] for line in listing.splitlines()]
    assert [name for name, kind in symbols if kind not in "trU"] == ["model_reset", "model_run"]
    assert all(re.fullmatch("__aeabi_.*|memcpy|memset", name) for name, kind in symbols if kind == "U")


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_are_alive_together_do_not_overlap(seed):
    rng = np.random.default_rng(seed)
    items = [arena.Lifetime(int(rng.integers(1, 99)), *sorted(rng.integers(0, 12, 2))) for _ in range(15)]
    starts = arena.placed(items, ceiling=int(rng.integers(0, 900)))
    for a, b in combinations(items, 2):
        at_once = set(range(a.first, a.last + 1)) & set(range(b.first, b.last + 1))
        assert not at_once or starts[a] + a.size <= starts[b] or starts[b] + b.size <= starts[a]


@pytest.mark.parametrize("name", TINY_MODELS)
def test_the_tiny_benchmark_s_models_fit_where_tflite_micro_does(name, tmp_path):
    path = data.path(f"models/mlperf_{name}_int8.tflite")
    model = acl.load(path)
    on_m4, on_x86 = (
        compile_for_device(model.compiled, device_named(t), "m").object for t in ("cortex-m4", "x86-64-v3")
    )
    assert max(on_m4.arena_bytes, on_x86.arena_bytes) <= TINY_MODELS[name]
    assert len(on_m4.code) <= 1.3 * path.stat().st_size
    check(model, "cortex-m4", tmp_path)


def test_the_manual_s_program(tmp_path):
    board_for("host")
    page = (Path(__file__).parents[2] / "docs" / "devices.md").read_text("utf-8")
    (tmp_path / "main.c").write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    model = compile_for_device(acl.load_demo(1)[0].compiled, device_named("host"), "digits")
    write_files(tmp_path, library_files(model))
    printed = run_program("host", tmp_path, "main.c", "digits.o").stdout
    assert f"./digits\n{printed}```" in page
