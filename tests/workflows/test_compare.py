import json
import shutil
from functools import cache

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.model.model import compiled_graph
from acl_jax.workflows.dump import write_dump
from acl_jax.workflows.tensor_files import read_tensor, write_tensor
from tests.support.commands import acl_jax
from tests.support.dumps import small_input, small_model
from tests.support.graphs import Sketch

X = small_input()


@cache
def rounded(rounding):
    return acl.Model(compiled_graph(small_model()).source, rounding=rounding)


@pytest.fixture
def golden(tmp_path):
    write_dump(small_model(), [X], tmp_path / "golden", "npy")
    return tmp_path / "golden"


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def flip_a_bit(path, like, position):
    values = read_tensor(path, like).copy()
    values[position] ^= 4
    write_tensor(path, values)


@pytest.mark.parametrize("extension", ["npy", "bin", "hex", "c"])
def test_one_flipped_bit_in_any_tensor_is_found(tmp_path, extension):
    manifest, rng = write_dump(small_model(), [X], tmp_path, extension), np.random.default_rng(0)
    assert acl.compare(small_model(), X, against=tmp_path).ok
    for layer in manifest["layers"]:
        for file in layer["files"]:
            # A changed output sets off a search for a rounding, which compiles, so few of those are tried.
            if file["part"] in ("multiplier", "shift") or (file["part"] == "output" and layer["index"] not in (2, 4)):
                continue
            position = tuple(int(rng.integers(size)) for size in file["shape"])
            flip = tmp_path / file["file"], np.zeros(file["shape"], file["dtype"]), position
            flip_a_bit(*flip)
            report = acl.compare(small_model(), X, against=tmp_path)
            first = report.first
            assert (first.index, first.part, first.first_position) == (layer["index"], file["part"], position)
            assert (report.ok, first.mismatches, first.max_abs, report.matching_roundings) == (False, 1, 4, ())
            assert f"layer {layer['index']} " in str(report)
            assert str(position) in str(report)
            flip_a_bit(*flip)


@pytest.mark.parametrize("rounding", ["xnnpack", "tflite_single"])
def test_the_rounding_that_made_the_tensors_is_named(tmp_path, rounding):
    write_dump(rounded(rounding), [X], tmp_path, "bin")
    report = acl.compare(small_model(), X, against=tmp_path)
    assert (report.first.index, report.first.max_abs, report.matching_roundings) == (0, 1, (rounding,))
    assert repr(rounding) in str(report)
    assert acl.compare(rounded(rounding), X, against=tmp_path).ok


def test_a_rounding_is_named_from_one_late_tensor(tmp_path):
    tensor = small_model().graph.nodes[2].outputs[0]
    np.asarray(rounded("xnnpack").activations(X)[tensor]).tofile(tmp_path / f"op002_t{tensor}.output.bin")
    (tmp_path / "device.log").write_text("other files are passed over")
    report = acl.compare(small_model(), X, against=tmp_path)
    assert ([layer.index for layer in report.layers], report.matching_roundings) == ([2], ("xnnpack",))


def test_isolation_keeps_a_fault_from_spreading(tmp_path):
    params = small_model().trainable()
    params.biases[1] += 1
    write_dump(params.freeze(), [X], tmp_path, "npy")
    only(tmp_path, "op001*.bias.npy").unlink()

    def differing(**options):
        report = acl.compare(small_model(), X, against=tmp_path, **options)
        return [(layer.index, layer.part) for layer in report.layers if layer.mismatches]

    assert differing()[:3] == [(1, "acc"), (2, "output"), (3, "output")]
    assert differing(isolate=True) == [(1, "acc")]


def test_a_built_model_against_litert():
    report = acl.compare(small_model(), X)
    assert (report.ok, report.first, len(report.layers)) == (True, None, 7)
    assert "tflite" in acl.compare(rounded("xnnpack"), X).matching_roundings


def test_float_against_int8_is_in_real_units():
    g = Sketch()
    x = g.image(np.float32, (1, 3, 6, 5), "NCHW")
    y = g.activation(g.normalized(g.conv(x)), "relu")
    float_model = acl.Model(g.build(g.softmax(g.dense(g.mean(y, (2, 3))))))
    real = g.rng.standard_normal((8, 3, 6, 5), np.float32)
    int8_model = acl.quantize_model(float_model, [real])
    assert acl.compare(float_model, real).ok

    report = acl.compare(float_model, real, against=int8_model)
    assert [layer.index for layer in report.layers] == [2, 3, 4, 5]  # The first two were folded away.
    assert all(layer.in_real_units for layer in report.layers)
    theirs = int8_model.outputs[0].dequantize(int8_model(int8_model.inputs[0].quantize(real)))
    assert report.layers[-1].max_abs == pytest.approx(np.abs(theirs - float_model(real)).max(), abs=1e-6)
    # With the int8 model's own input, a mean is off by no more than its output's rounding.
    assert acl.compare(float_model, real, against=int8_model, isolate=True).layers[1].mismatches == 0


def write_version_2(folder):
    (folder / "manifest.json").write_text(json.dumps({"format_version": 2}))


def empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "against must be"),
        (empty, "no file in .* matches"),
        (write_version_2, "format_version 2.*upgrade"),
        (lambda folder: (folder / "op009_t3.output.bin").touch(), "matches no tensor"),
        (lambda folder: (folder / "op000_t3.output.bin").write_bytes(bytes(7)), "wrong size: it has 7 values"),
        (lambda folder: (folder / "op000_t3.acc.bin").write_bytes(bytes(7)), "wrong size"),
        (lambda folder: (folder / "op000_t3.output.hex").write_text("00\nxx\n"), "does not hold int8"),
        (lambda folder: (folder / "op000_t3.output.hex").write_text("100\n"), "does not hold int8"),
        (lambda folder: (folder / "op000_t3.output.npy").write_text("text"), "does not hold int8"),
        (lambda folder: (folder / "op000_t3.output.c").mkdir(), "not a regular file"),
        (lambda folder: np.save(folder / "op000_t3.output.npy", np.zeros(960)), "must be int8, got float64"),
        (lambda folder: np.save(folder / "op000_t3.output.npy", np.zeros((2, 8, 6, 10), np.int8)), "got shape"),
    ],
)
def test_a_bad_folder_is_an_error(golden, spoil, message):
    spoil(golden)
    with pytest.raises(acl.ValidationError, match=message):
        acl.compare(small_model(), X, against=golden)


def test_bad_arguments_are_errors():
    g = acl.GraphBuilder()
    other = acl.Model(g.build(g.softmax(g.input(acl.TensorInfo((1, 4), np.float32)))))
    for options, message in [({"against": other}, "inputs must have the shapes"), ({"against": 3}, "against must be")]:
        with pytest.raises(acl.ValidationError, match=message):
            acl.compare(small_model(), X, **options)
    with pytest.raises(acl.ValidationError, match="at least one sample"):
        acl.compare(small_model(), X[:0])


def test_the_command_exits_with_3_on_a_difference(tmp_path):
    acl.save(small_model(), tmp_path / "model.tflite")
    np.save(tmp_path / "x.npy", X)
    command = "compare", tmp_path / "model.tflite", tmp_path / "x.npy", "--against"
    report = acl_jax(*command, "litert", "--json").report
    assert (report["ok"], report["first"], len(report["layers"])) == (True, None, 7)
    outcome = acl_jax(*command, "xnnpack")
    assert outcome.code == 3
    assert "The first is layer 0 (conv2d)" in outcome.out
    assert "\x1b" not in outcome.out
    acl_jax(*command, tmp_path / "absent").assert_fails("against must be")
