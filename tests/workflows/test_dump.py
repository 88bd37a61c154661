import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.workflows import dump, entries
from acl_jax.workflows.demo import MODEL_PATH, draw_digits
from acl_jax.workflows.images import ImageRecipe
from acl_jax.workflows.inputs import InputReader
from acl_jax.workflows.tensor_files import FORMATS, write_tensor
from tests.support.commands import acl_jax
from tests.support.dumps import AWKWARD_NAME, load, read_tensor, recompute, small_input, small_model

# Written by the first release. Every later one must read it, so it is never made again.
VERSION_1 = Path(__file__).parents[1] / "first_release/dumps"

EDGES = {
    "int8": [-128, -1, 127],
    "uint8": [0, 128, 255],
    "int32": [-(2**31), -1, 2**31 - 1],
    "int64": [-(2**62), 0, 2**63 - 1],
    "float32": [-0.0, 1e-45, 0.1, 3.4e38, -np.inf, np.inf, np.nan],
    "float16": [-0.1, 65504],
    "bool": [True, False],
    "int16": [],
}


def version_1_model():
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo((1, 3, 3, 1), np.int8, quant=acl.Quantization(0.5, -3)))
    w = acl.Tensor(np.int8(np.arange(8) * 31 - 100).reshape(2, 2, 1, 2), quant=acl.Quantization([0.01, 0.02], axis=-1))
    y = g.conv2d(x, w, np.int32([-70000, 900]), activation="relu", out_quant=acl.Quantization(2.0, -100))
    return acl.Model(g.build(g.reshape(y, (1, 8)))), np.int8(np.arange(9) * 29 - 120).reshape(1, 3, 3, 1)


def dumped(folder, extension="npy"):
    return dump.write_dump(small_model(), [small_input()], folder, extension)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("extension", ["npy", "bin", "hex"])
def test_each_layer_can_be_recomputed_from_the_files_alone(tmp_path, extension):
    dumped(tmp_path, extension)
    assert recompute(tmp_path) == [node.kind for node in small_model().graph.nodes]


def test_the_command_dumps_a_file_that_can_be_recomputed(tmp_path):
    np.save(tmp_path / "x.npy", draw_digits(1)[0])
    report = acl_jax("dump", MODEL_PATH, tmp_path / "x.npy", "--out-dir", tmp_path / "new/golden", "--json").report
    assert len(recompute(tmp_path / "new/golden")) == report["layers"] == 14
    assert len(contents(tmp_path / "new/golden")) == report["files"] + 1


@pytest.mark.parametrize("extension", ["npy", "hex", "c"])
def test_a_dump_of_version_1_is_still_read_and_written(tmp_path, extension):
    (model, x), folder = version_1_model(), VERSION_1 / extension
    report = acl.compare(model, x, against=folder)
    assert (report.ok, len(report.layers), report.skipped) == (True, 2, {})
    np.testing.assert_array_equal(*InputReader(model.inputs, ImageRecipe())(folder).arrays, x, strict=True)
    assert extension == "c" or recompute(folder) == ["conv2d", "reshape"]
    dump.write_dump(model, [x], tmp_path, extension)
    assert contents(tmp_path) | {"manifest.json": None} == contents(folder) | {"manifest.json": None}


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_c_form_compiles_to_the_same_bytes(tmp_path):
    manifest, binary = dumped(tmp_path / "c", "c"), dumped(tmp_path / "bin", "bin")
    files = [file for layer in binary["layers"] for file in layer["files"]]
    arrays = {Path(file["file"]).stem: load(tmp_path / "bin", file) for file in files}
    for dtype, values in EDGES.items():
        arrays[f"edges.{dtype}"] = np.array(values, dtype)
        write_tensor(tmp_path / f"c/edges.{dtype}.c", arrays[f"edges.{dtype}"])
    includes = "".join(f'#include "c/{stem}.c"\n' for stem in arrays)
    writes = "".join(f"fwrite({stem.replace('.', '_')}, 1, {x.nbytes}, stdout);\n" for stem, x in arrays.items())
    (tmp_path / "main.c").write_text(f"{includes}#include <stdio.h>\nint main(void) {{\n{writes}return 0;\n}}\n")
    strict = ["gcc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([*strict, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    subprocess.run([*strict, "-c", f"c/{manifest['layers'][0]['files'][1]['file']}"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "main") == b"".join(x.tobytes() for x in arrays.values())


@pytest.mark.parametrize("extension", FORMATS)
def test_every_type_survives_every_format(tmp_path, extension):
    for dtype, values in EDGES.items():
        array, path = np.array(values, dtype), tmp_path / f"{dtype}.{extension}"
        write_tensor(path, array)
        assert read_tensor(path, array).tobytes() == array.tobytes()


def test_hex_is_twos_complement_with_one_value_a_line(tmp_path):
    write_tensor(tmp_path / "x.hex", np.int32([[-2, 1], [256, 0]]).T)
    assert (tmp_path / "x.hex").read_text() == "fffffffe\n00000100\n00000001\n00000000\n"


def test_names_stay_in_the_manifest(tmp_path):
    dumped(tmp_path / "c", "c")
    files = contents(tmp_path / "c")
    assert json.loads(files.pop("manifest.json"))["tensors"]["0"]["name"] == AWKWARD_NAME
    assert all(re.fullmatch(r"(input_0|op00\d_t\d+\.[a-z]+)\.c", name) for name in files)
    assert not any(b"nnn" in text for text in files.values())
    assert [path.name for path in tmp_path.iterdir()] == ["c"]


def test_only_an_earlier_dump_is_replaced(tmp_path):
    dumped(tmp_path / "out", "hex")
    dumped(tmp_path / "out", "bin")
    assert {path.suffix for path in (tmp_path / "out").iterdir()} == {".bin", ".json"}
    (tmp_path / "out/notes.txt").write_text("mine")
    before = contents(tmp_path / "out")
    with pytest.raises(acl.ValidationError, match="not empty"):
        dumped(tmp_path / "out")
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failure_leaves_nothing_half_written(tmp_path, monkeypatch, failure):
    dumped(tmp_path / "old", "hex")
    before = contents(tmp_path / "old")

    def fail_late(path, *arguments):
        if path.name.startswith("op005"):
            raise failure
        write_tensor(path, *arguments)

    monkeypatch.setattr(dump, "write_tensor", fail_late)
    for name in ("old", "new"):
        with pytest.raises((KeyboardInterrupt, acl.ValidationError)):
            dumped(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["old"]
    assert contents(tmp_path / "old") == before


def test_the_command_keeps_its_inputs_and_checks_the_format(tmp_path):
    dumped(tmp_path)
    before = contents(tmp_path)
    acl_jax("dump", MODEL_PATH, tmp_path / "input_0.npy", "--out-dir", tmp_path).assert_fails("overwrite the input")
    assert acl_jax("dump", MODEL_PATH, "x.npy", "--out-dir", tmp_path / "out", "--format", "csv").code == 2
    assert contents(tmp_path) == before


@pytest.mark.parametrize("extension", FORMATS)
def test_a_batch_in_pieces_gives_the_same_files(tmp_path, monkeypatch, extension):
    x = small_input(5)
    whole = dump.write_dump(small_model(), [x], tmp_path / "whole", extension)
    monkeypatch.setattr(entries, "_VALUES_A_PIECE", 5000)
    assert [(piece.first, piece.repeated) for piece in entries.Batch(small_model(), [x]).pieces()] == [
        (0, 0),
        (2, 0),
        (3, 1),
    ]
    assert dump.write_dump(small_model(), [x], tmp_path / "pieces", extension) == whole
    for name, data in contents(tmp_path / "whole").items():
        assert (tmp_path / "pieces" / name).read_bytes().split() == data.split()  # C's lines may break elsewhere.


def test_the_working_folder_is_filled_and_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for extension in ("hex", "bin"):
        dumped(Path(), extension)
        assert {path.suffix for path in Path().iterdir()} == {f".{extension}", ".json"}
    assert len(recompute(Path())) == 7


@pytest.mark.parametrize("extension", FORMATS)
def test_run_reads_what_dump_wrote(tmp_path, extension):
    acl.save(small_model(), tmp_path / "model.tflite")
    dumped(tmp_path / "golden", extension)
    inputs = tmp_path / "golden", tmp_path / f"golden/input_0.{extension}"
    assert acl_jax("run", tmp_path / "model.tflite", *inputs, "--out", tmp_path / "y.npz").code == 0
    with np.load(tmp_path / "y.npz") as saved:
        np.testing.assert_array_equal(saved["output_0"], np.tile(small_model()(small_input()), (2, 1)))
