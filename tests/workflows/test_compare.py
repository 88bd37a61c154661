import json
import shutil
from functools import cache

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.workflows import entries
from acl_jax.workflows.captures import find_captures
from acl_jax.workflows.dump import write_dump
from acl_jax.workflows.tensor_files import write_tensor
from tests.support.commands import acl_jax
from tests.support.dumps import read_tensor, small_input, small_model
from tests.support.graphs import Sketch

X = small_input()


@cache
def rounded(rounding):
    return acl.Model(small_model().compiled.source, rounding=rounding)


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
            ours, theirs = first.first_values
            assert (ours ^ 4, theirs, first.file) == (theirs, read_tensor(*flip[:2])[position], file["file"])
            assert f"this model has {ours}, and {file['file']} has {theirs}" in str(report)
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
    int8_model = acl.quantize_model(float_model, [real], calibration="minmax")
    assert acl.compare(float_model, real).ok

    report = acl.compare(float_model, real, against=int8_model)
    assert [layer.index for layer in report.layers] == [2, 3, 4, 5]  # The first two were folded away.
    assert all(layer.in_real_units for layer in report.layers)
    theirs = int8_model.outputs[0].dequantize(int8_model(int8_model.inputs[0].quantize(real)))
    assert report.layers[-1].max_abs == pytest.approx(np.abs(theirs - float_model(real)).max(), abs=1e-6)
    # With the int8 model's own input, a mean is off by no more than its output's rounding.
    assert acl.compare(float_model, real, against=int8_model, isolate=True).layers[1].mismatches == 0


def zeros_like(path):
    return np.zeros_like(np.load(path)).tobytes()


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        *[(name, 0) for name in ("op000_t3.bin", "OP0-T3.RAW", "op000_t3_output.bin", "op0.out.bin", "layer_0.bin")],
        *[(name, 0) for name in ("t3.bin", "tensor_3.bin")],
        *[(name, 6) for name in ("output_0.bin", "output0.raw", "output.bin", "out.bin")],
    ],
)
def test_natural_names_are_matched(golden, name, layer):
    outline = entries.Batch(small_model(), [X]).outline
    captures, skipped = find_captures(golden, small_model().graph, outline, golden.parent)
    (golden / name).write_bytes(zeros_like(only(golden, f"op{layer:03}*.output.npy")))
    more, _ = find_captures(golden, small_model().graph, outline, golden.parent)
    (new,) = (outline[capture.stem] for capture in more if capture not in captures)
    assert (new.layer, new.part, skipped) == (layer, "output", {})


def test_a_tensor_s_own_name_is_matched(tmp_path):
    g = acl.GraphBuilder()
    y = g.activation(g.input(acl.TensorInfo((1, 2), np.float32)), "relu", name="block/Relu:0")
    model, x = acl.Model(g.build(y, g.softmax(y))), np.float32([[-1, 2]])
    (tmp_path / "block_relu_0.txt").write_text("0 3")
    assert acl.compare(model, x, against=tmp_path).first.first_values == (2, 3)
    (tmp_path / "uart.log").write_text("0 2")
    with pytest.raises(acl.ValidationError, match="any of the model's 2 outputs"):
        acl.compare(model, x, against=tmp_path / "uart.log")


def test_what_was_not_compared_is_said(golden):
    for path in golden.glob("op00[0345]*.output.npy"):
        path.unlink()
    np.save(golden / "op000_t3.shift.npy", np.zeros(8, np.int32))
    for name in ("device.log", "conv\x1b.bin", ".op000_t3.output.bin"):
        (golden / name).touch()
    (golden / "run 2").mkdir()
    report = acl.compare(small_model(), X, against=golden)
    assert (report.ok, report.not_compared) == (True, (0, 3, 4, 5))
    assert set(report.skipped) == {"device.log", "conv\x1b.bin", ".op000_t3.output.bin", "run 2", "op000_t3.shift.npy"}
    assert "Not compared: the output of 4 layers (0, 3-5)." in str(report)
    assert "Skipped (no tensor has such a name): conv\\x1b.bin" in str(report)


def test_a_good_copy_does_not_speak_for_a_bad_one(golden):
    (golden / "op000_t3.output.bin").write_bytes(zeros_like(golden / "op000_t3.output.npy"))
    report = acl.compare(small_model(), X, against=golden)
    assert (report.first.index, report.first.file, report.matching_roundings) == (0, "op000_t3.output.bin", ())


def test_one_file_is_the_output(tmp_path):
    y = np.asarray(small_model()(X))
    (tmp_path / "uart.log").write_text(y.tobytes().hex(" "))
    np.save(tmp_path / "result.npy", y)
    np.savez(tmp_path / "y.npz", output_0=y)
    for name in ("uart.log", "result.npy", "y.npz"):
        report = acl.compare(small_model(), X, against=tmp_path / name)
        assert (report.ok, [layer.index for layer in report.layers], len(report.not_compared)) == (True, [6], 6)


def test_a_batch_in_pieces_gives_the_same_report(tmp_path, monkeypatch):
    x = small_input(5)
    write_dump(small_model(), [x], tmp_path, "bin")
    for position in [(3, 1, 2, 3), (4, 0, 0, 0)]:  # Two pieces have sample 3.
        flip_a_bit(tmp_path / "op000_t3.acc.bin", np.zeros((5, 6, 10, 8), np.int32), position)

    def reports():
        return [acl.compare(small_model(), x, against=against) for against in (tmp_path, "litert")]

    whole = reports()
    assert (whole[0].first.mismatches, whole[0].first.first_position, whole[1].ok) == (2, (3, 1, 2, 3), True)
    monkeypatch.setattr(entries, "_VALUES_A_PIECE", 5000)
    assert reports() == whole


def test_the_float_tolerance_is_that_of_the_whole_batch(tmp_path, monkeypatch):
    g = acl.GraphBuilder()
    model = acl.Model(g.build(g.activation(g.input(acl.TensorInfo((1, 1), np.float32)), "relu")))
    monkeypatch.setattr(entries, "_VALUES_A_PIECE", 1)
    (tmp_path / "y.txt").write_text("1.001 100 2.5")
    first = acl.compare(model, np.float32([[1], [100], [2]]), against=tmp_path / "y.txt").first
    assert (first.mismatches, first.first_position, first.first_values) == (1, (2, 0), (2, 2.5))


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
        (lambda folder: (folder / "output_1.bin").touch(), "matches no tensor"),
        (lambda folder: (folder / "op000_t3.output.bin").write_bytes(bytes(7)), "wrong size: it has 7 values"),
        (lambda folder: (folder / "op000_t3.acc.bin").write_bytes(bytes(7)), "wrong size"),
        (lambda folder: (folder / "op000_t3.output.hex").write_text("00\nxx\n"), "does not hold int8"),
        (lambda folder: (folder / "op000_t3.output.hex").write_text("00\n100\n"), "does not hold int8"),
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
