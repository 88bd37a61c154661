import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.tflite.reader import read
from acl_jax.tflite.writer import write
from tests.support import data
from tests.support.classifiers import image_classifier, passthrough, write_images
from tests.support.commands import acl_jax
from tests.support.litert import LiteRT

NAMES = ["ant", "[bold]bee[/]", "cat\x1b[2J", "dog", "eel", "fox", "gnu"]


@pytest.fixture(autouse=True)
def x(tmp_path, monkeypatch):
    """The inputs for three images, in a working folder that also has the model and its labels."""
    monkeypatch.chdir(tmp_path)
    acl.save(image_classifier(), "model.tflite")
    (tmp_path / "labels.txt").write_text("\n".join(NAMES))
    names, inputs, _ = write_images(tmp_path, 3)
    for index, name in enumerate(names):
        (tmp_path / name).rename(f"{index}.png")
    np.save("batch.npy", inputs)
    return inputs


def everything_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_cat_is_named():
    models = data.path("models")
    model, labels = models / "mobilenet_v1_0.25_128_uint8.tflite", models / "imagenet_labels.txt"
    outcome = acl_jax("run", model, models / "photos/chelsea.png", "--labels", labels)
    assert outcome.out.splitlines()[2].endswith("  Egyptian cat")
    assert outcome.err == "Image recipe: RGB, no crop, bilinear resize to 128x128, pixels 0..255, as uint8 NHWC\n"


def test_every_kind_of_input_gives_litert_s_rows(x):
    x[2].tofile("last.bin")
    inputs = ["1.png", "batch.npy", "last.bin"]
    report = acl_jax("run", "model.tflite", *inputs, "--out", "y.npz", "--top", 99, "--json").report
    [expected] = LiteRT("model.tflite").each_sample(x[[1, 0, 1, 2, 2]])
    with np.load("y.npz") as saved:
        assert list(saved) == ["output_0"]
        np.testing.assert_array_equal(saved["output_0"], expected, strict=True)
    sources = [(sample["input"], sample["row"]) for sample in report["samples"]]
    assert sources == [("1.png", 0), ("batch.npy", 0), ("batch.npy", 1), ("batch.npy", 2), ("last.bin", 0)]
    for sample, scores in zip(report["samples"], expected.tolist(), strict=True):
        best = sorted(enumerate(scores), key=lambda pair: -pair[1])
        assert sample["top"] == [{"index": i, "label": None, "score": 2 * (v - 3), "value": v} for i, v in best]


def test_many_files_keep_their_order(x):
    order = np.arange(130) % 3
    assert acl_jax("run", "model.tflite", *(f"{index}.png" for index in order), "--out", "y.npz").code == 0
    with np.load("y.npz") as saved:
        np.testing.assert_array_equal(saved["output_0"], LiteRT("model.tflite").each_sample(x[order])[0])


def test_labels_are_plain_text():
    out = acl_jax("run", "model.tflite", "0.png", "--labels", "labels.txt", "--top", 7).out
    assert {line.split()[-1] for line in out.splitlines()[2:]} == {*NAMES, "cat\\x1b[2J"} - {NAMES[2]}


def test_packed_labels_are_the_default():
    def labels(*options):
        [sample] = acl_jax("run", "model.tflite", "0.png", "--top", 7, "--json", *options).report["samples"]
        return [entry["label"] for entry in sorted(sample["top"], key=lambda entry: entry["index"])]

    with zipfile.ZipFile("model.tflite", "a") as archive:
        archive.writestr("labels that do not fit.txt", "a\nb")
        archive.writestr("labels.txt", "\n".join("abcdefg"))
    assert labels() == list("abcdefg")
    assert labels("--labels", "labels.txt") == NAMES


def test_image_options_and_the_recipe():
    model = passthrough((1, 3, 2, 2))
    acl.save(model, "float.tflite")
    options = ["--mean", "1,2,3", "--std", "4", "--crop", "0.5", "--resize", "nearest"]
    report = acl_jax("run", "float.tflite", "0.png", *options, "--out", "y.npz", "--json").report
    assert report["recipe"] == "RGB, central 50.0%, nearest resize to 2x2, (pixel - [1, 2, 3]) / 4, as float32 NCHW"
    expected = acl.read_image("0.png", model.inputs[0], mean=[1, 2, 3], std=4, crop=0.5, resize="nearest")
    with np.load("y.npz") as saved:
        np.testing.assert_array_equal(saved["output_0"], expected.reshape(1, -1))


def test_rounding_and_backends():
    arguments = ["run", "model.tflite", "0.png", "--json"]
    assert acl_jax(*arguments, "--rounding", "xnnpack").report["rounding"] == "xnnpack"
    assert acl_jax(*arguments, "--backends", "neon, reference").report["rounding"] == "acl"


def test_several_inputs_and_outputs_that_are_not_scores():
    g = acl.GraphBuilder()
    total = g.add(*(g.input(acl.TensorInfo((1, 4, 7), np.float32)) for _ in range(2)))
    acl.save(acl.Model(g.build(g.reshape(total, (2, 14)), g.argmax(total, -1, dtype=np.int64))), "maps.tflite")
    first = np.eye(7, dtype=np.float32)[[[3, 3, 3, 6], [0, 0, 0, 0]]]
    np.savez("pair.npz", input_0=first, input_1=np.ones_like(first))
    lines = acl_jax("run", "maps.tflite", "pair.npz", "--labels", "labels.txt", "--out", "y.npz").out.splitlines()
    assert lines[0] == "pair.npz[0]"
    assert lines[1].endswith("float32[2, 14], min 1, max 2, mean 1.143")
    assert lines[2].endswith("int64[4], 3, 3, 3, 6")
    assert lines[3:5] == ["    75.0%  class 3  dog", "    25.0%  class 6  gnu"]
    with np.load("y.npz") as saved:
        np.testing.assert_array_equal(saved["output_0"], (first + 1).reshape(2, 2, 14), strict=True)
        np.testing.assert_array_equal(saved["output_1"], first.argmax(-1), strict=True)


def test_a_fixed_batch_and_values_that_json_lacks():
    acl.save(passthrough((2, 1, 2)), "pairs.tflite")
    np.save("pairs.npy", np.array([[[np.nan, -1]], [[0, np.inf]]], np.float32))
    samples = acl_jax("run", "pairs.tflite", "pairs.npy", "--json").report["samples"]
    ranked = [[(entry["index"], entry["score"]) for entry in sample["top"]] for sample in samples]
    assert ranked == [[(1, -1), (0, None)], [(1, None), (0, 0)]]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["absent.tflite", "0.png"], "absent.tflite: No such file"),
        (["0.png", "model.tflite"], "0.png: "),
        (["model.tflite", "0.png", "absent.png"], "absent.png: No such file"),
        (["model.tflite", "labels.txt"], "not a JPEG"),
        (["model.tflite", "class 0"], "the directory class 0 has no images"),
        (["model.tflite", "0.png", "--labels", "absent.txt"], "absent.txt: No such file"),
        (["model.tflite", "0.png", "--mean", "1,2"], "3 channels"),
    ],
)
def test_an_error_is_one_message_and_writes_nothing(tmp_path, arguments, phrase):
    np.savez("y.npz", earlier=1)
    before = everything_in(tmp_path)
    acl_jax("run", *arguments, "--out", "y.npz").assert_fails(phrase)
    assert everything_in(tmp_path) == before


def test_no_input_is_overwritten(tmp_path, x):
    np.savez("x.npz", input_0=x)
    (tmp_path / "link.npz").symlink_to("model.tflite")
    before = everything_in(tmp_path)
    for out in ("x.npz", tmp_path / "x.npz", "link.npz", "labels.txt"):
        acl_jax("run", "model.tflite", "x.npz", "--labels", "labels.txt", "--out", out).assert_fails("overwrite")
    assert acl_jax("run", "model.tflite", "--out", "0.png", "1.png").code == 2
    acl_jax("run", "model.tflite", "x.npz", "--out", "absent/y.npz").assert_fails("cannot write absent/y.npz")
    assert everything_in(tmp_path) == before


def test_ctrl_c_leaves_nothing_behind(tmp_path, monkeypatch):
    def interrupted(file, **arrays):
        file.write(b"half")
        raise KeyboardInterrupt

    before = everything_in(tmp_path)
    monkeypatch.setattr(np, "savez", interrupted)
    outcome = acl_jax("run", "model.tflite", "batch.npy", "--out", "y.npz")
    assert (outcome.code, outcome.out, outcome.err.strip()) == (130, "", "")
    assert everything_in(tmp_path) == before


def test_a_folder_is_its_files_in_order_less_those_that_cannot_be_read(tmp_path, x):
    for index, name in enumerate(["b.png", "a/c", "input_0.png"]):
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{index}.png").rename(f"set/{name}")
    for name in ("empty.jpg", "notes.txt", ".hidden.png"):
        (tmp_path / "set" / name).touch()
    outcome = acl_jax("run", "model.tflite", "set", "--out", "y.npz", "--json")
    assert [sample["input"] for sample in outcome.report["samples"]] == ["set/a/c", "set/b.png", "set/input_0.png"]
    assert [file["file"] for file in outcome.report["unreadable"]] == ["set/empty.jpg"]
    assert "Skipped: set/empty.jpg: it is empty" in outcome.err
    with np.load("y.npz") as saved:
        np.testing.assert_array_equal(saved["output_0"], LiteRT("model.tflite").each_sample(x[[1, 0, 2]])[0])


def test_more_numbered_inputs_than_the_model_has_are_no_dump(tmp_path, x):
    for count in (1, 2):
        np.save(f"class 0/input_{count - 1}.npy", x[0])
        assert len(acl_jax("run", "model.tflite", "class 0", "--json").report["samples"]) == count


def test_other_sizes():
    def shapes(*arguments):
        samples = acl_jax("run", *arguments, "--json").report["samples"]
        return [sample["outputs"][0]["shape"] for sample in samples]

    g = acl.GraphBuilder()
    acl.save(acl.Model(g.build(g.abs(g.input(acl.TensorInfo((1, 1, 1, 3), np.float32))))), "fixed.tflite")
    record = read(Path("fixed.tflite").read_bytes())
    tensors = tuple(replace(tensor, shape_signature=(-1, -1, -1, 3)) for tensor in record.tensors)
    Path("free.tflite").write_bytes(write(replace(record, tensors=tensors)))
    np.save("wide.npy", np.zeros((2, 4, 5, 3), np.float32))
    assert shapes("free.tflite", "0.png", "wide.npy") == [[8, 8, 3], [4, 5, 3], [4, 5, 3]]
    assert shapes("fixed.tflite", "0.png", "--size", "6x2") == [[2, 6, 3]]
    acl_jax("run", "fixed.tflite", "wide.npy").assert_fails("must have shape (1, 1, 3) or (N, 1, 1, 3)")
    acl_jax("run", "free.tflite", "0.png", "wide.npy", "--out", "y.npz").assert_fails("outputs of one size")
    assert acl_jax("run", "free.tflite", "0.png", "--size", "0x2").code == 2


def test_a_signature_is_chosen():
    path = data.path("models/more/two_signatures_int8.tflite")
    np.save("x.npy", np.int8([50]))
    for key in acl.load(path).signatures:
        [sample] = acl_jax("run", path, "x.npy", "--signature", key, "--json").report["samples"]
        model = acl.load(path, signature=key)
        assert sample["outputs"][0]["values"] == model.outputs[0].dequantize(model(np.int8([50]))).tolist()
    acl_jax("run", path, "x.npy", "--signature", "absent").assert_fails("absent", "add")
