"""Scores are the files' own values, so every count can be worked out by eye."""

import numpy as np
import pytest
from PIL import Image

import acl_jax as acl
from tests.support.classifiers import passthrough
from tests.support.commands import acl_jax

LABELS = ["zebra", "Tabby, tabby cat", "sea lion"]
FILES = {
    "zebra/1.npy": [9, 0, 0],
    "zebra/2.npy": [1, 0, 8],
    "zebra/3.npy": [4, 4, 0],
    "tabby_cat/4.npy": [0, 7, 0],
    "Sea-Lion/5.npy": [0, 3, 2],
    "Sea-Lion/6.npy": [0, 0, 1],
}
EVAL = ("eval", "model.tflite", "set", "--labels", "labels.txt")


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    acl.save(passthrough((1, 1, 3), np.int8, acl.Quantization(0.5, 1)), "model.tflite")
    (tmp_path / "labels.txt").write_text("\n".join(LABELS))
    for name, scores in FILES.items():
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"set/{name}", np.int8([scores]))


def test_classes_confusions_and_mistakes():
    report = acl_jax(*EVAL, "--batch", 4, "--json").report
    assert (report["class_map"], report["classes_by_name"]) == ({"Sea-Lion": 2, "tabby_cat": 1, "zebra": 0}, True)
    assert [(c["name"], c["top1_count"], c["count"]) for c in report["per_class"]] == [
        *zip(LABELS, [2, 1, 1], [3, 1, 2], strict=True)
    ]
    assert [tuple(cell.values()) for cell in report["confusion"]] == [
        (0, 0, 2),
        (0, 2, 1),
        (1, 1, 1),
        (2, 1, 1),
        (2, 2, 1),
    ]
    assert report["mistakes"] == [
        {"file": "zebra/2.npy", "true": 0, "predicted": 2, "true_score": 0, "predicted_score": 3.5},
        {"file": "Sea-Lion/5.npy", "true": 2, "predicted": 1, "true_score": 0.5, "predicted_score": 1},
    ]


def test_the_text():
    assert acl_jax(*EVAL, "--mistakes", 1).out.split("\n\n")[1:] == [
        "Class indices, by the labels: Sea-Lion = 2, tabby_cat = 1, zebra = 0",
        "class    top-1  right  of  name\n"
        "    0   66.67%      2   3  zebra\n"
        "    1  100.00%      1   1  Tabby, tabby cat\n"
        "    2   50.00%      1   2  sea lion",
        "Confusion: a row for each true class, and a column for each predicted one\n"
        "   0  1  2\n"
        "0  2  .  1  zebra\n"
        "1  .  1  .  Tabby, tabby cat\n"
        "2  .  1  1  sea lion",
        "Worst mistakes  true    score  predicted   score\nzebra/2.npy     zebra  0.0000  sea lion   3.5000\n",
    ]


def test_without_labels_or_with_an_offset_folders_count_in_order():
    for arguments in (EVAL[:3], (*EVAL, "--label-offset", 0)):
        assert "in sorted order: Sea-Lion = 0, tabby_cat = 1, zebra = 2" in acl_jax(*arguments).out


def test_some_of_the_classes_will_do_but_a_name_that_fits_none_or_two_is_refused(tmp_path):
    (tmp_path / "set/Sea-Lion").rename("set/seal")
    acl_jax(*EVAL).assert_fails("'seal' is not among the labels")
    (tmp_path / "set/seal").rename("elsewhere")
    assert acl_jax(*EVAL, "--json").report["top1_count"] == 3
    (tmp_path / "labels.txt").write_text("zebra\ntabby cat\nzebra")
    acl_jax(*EVAL).assert_fails("'zebra' is the label of classes [0, 2]")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{file},{name}"),
        ("Datei;Klasse\n", '"{file}";"{name}";'),
        ("", "{file} {name}"),
        ("", "{name}\t{file}"),
        ("Results\nlabel,file\n", "{name},{file}"),
        (",filename,class_name,note\n", "7,{file},{name},ok"),
    ],
)
def test_a_truth_file_may_name_the_classes(tmp_path, header, row):
    rows = (row.format(file=file, name=file.split("/")[0].replace("_", " ")) for file in FILES)
    (tmp_path / "truth.csv").write_text(header + "\r\n".join(rows), "utf-8-sig")
    report = acl_jax(*EVAL, "--truth", "truth.csv", "--json").report
    assert (report["top1_count"], report["count"], report["class_map"]["tabby cat"]) == (4, 6, 1)


def test_agreement_with_a_second_model():
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo((1, 1, 3), np.int8, quant=acl.Quantization(1.0)))
    acl.save(acl.Model(g.build(g.add(g.dequantize(g.reshape(x, (1, 3))), np.float32([0, 0.5, 2])))), "other.tflite")
    against = acl_jax(*EVAL, "--against", "other.tflite", "--json").report["against"]
    counts = {"count": 6, "same": 4, "top1_count": 4, "only_model_right": 1, "only_other_right": 1}
    assert against == {"model": "other.tflite", "agreement": 4 / 6, "top1": 4 / 6, **counts}
    assert "Same class        66.67%  4 of 6" in acl_jax(*EVAL, "--against", "other.tflite").out
    acl.save(passthrough((1, 1, 4)), "four.tflite")
    acl_jax(*EVAL, "--against", "four.tflite").assert_fails("3 classes, and four.tflite has 4")


@pytest.mark.parametrize(("minimum", "code"), [(0, 0), (4 / 6, 0), (0.67, 4), (67, 2), ("nan", 2)])
def test_the_minimum_has_its_own_exit_code(minimum, code):
    outcome = acl_jax(*EVAL, "--min-top1", minimum)
    assert (outcome.code, outcome.out.startswith("Top-1")) == (code, code != 2)


def test_the_picture_has_a_red_cell_for_each_confusion(tmp_path):
    from scipy.ndimage import binary_opening, label

    assert acl_jax(*EVAL, "--draw", "matrix.png").code == 0
    red, _, blue = np.asarray(Image.open("matrix.png")).astype(int).transpose(2, 0, 1)
    assert label(binary_opening(red > blue + 50, iterations=3))[1] == 2
    acl_jax(*EVAL, "--draw", "labels.txt").assert_fails("overwrite")
    acl_jax("eval", "model.tflite", "absent", "--draw", "other.png").assert_fails("no folder")
    assert not (tmp_path / "other.png").exists()


def test_many_classes_are_cut_short_and_nan_is_no_class(tmp_path):
    acl.save(passthrough((1, 1, 50)), "model.tflite")
    for index in range(50):
        np.save(f"{index}.npy", np.eye(50, dtype=np.float32)[[index // 2 * 2]] * (1 if index else np.nan))
    (tmp_path / "truth.txt").write_text("".join(f"{index}.npy {index}\n" for index in range(50)))
    out = acl_jax("eval", "model.tflite", ".", "--truth", "truth.txt", "--draw", "matrix.png").out
    assert "24 of 50" in out
    assert "The worst 10 of 50 classes" in out
    assert "1 class 0 NaN" in " ".join(out.split())
    assert len(out.splitlines()) < 45
