import unicodedata

import pytest
from PIL import Image

import acl_jax as acl
from acl_jax.workflows.datasets import find_samples

TRUTH = [("a.jpg", 2), ("2024 été 1.png", 0), ("sub/b, c.JPEG", 1)]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def table(row, header=""):
    return header + "".join(row.format(name=name, label=label) + "\n" for name, label in TRUTH)


@pytest.fixture
def with_truth(tmp_path):
    def find(text, classes=3, offset=None, **options):
        touch(tmp_path, *dict(TRUTH))
        (tmp_path / "truth.txt").write_text(text, **{"encoding": "utf-8", **options})
        return find_samples(tmp_path, tmp_path / "truth.txt", classes, offset).samples

    return find


FORMS = {
    "spaces": table("{name} {label}"),
    "aligned": table("  {name:30}{label}  "),
    "tabs": table("{name}\t{label}"),
    "commas": table('"{name}",{label}'),
    "all quoted": table('"{name}", "{label}"', '"file", "label"\n'),
    "semicolons": table("{name};{label};", "Validation;;\n;;\nDatei;Klasse;\n"),
    "blank lines": table("\n{name} {label}\n"),
    "comment": table("{name} {label}", "# version 2\n"),
    "index first": table("{label}\t{name}"),
    "floats": table("{name};{label}.0"),
    "more columns": table('7,"{name}",{label},cat', ",File name,label,comment\n"),
    "backslashes": table("{name} {label}").replace("/", "\\"),
    "accents apart": unicodedata.normalize("NFD", table("{name} {label}")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(with_truth, form):
    assert with_truth(FORMS[form]) == TRUTH


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_files_from_windows(with_truth, encoding):
    assert with_truth(FORMS["tabs"], encoding=encoding, newline="\r\n") == TRUTH


def test_names_that_are_numbers(with_truth):
    assert with_truth("1001 2\n1002 0") == [("1001", 2), ("1002", 0)]


def test_offset_is_added_to_the_truth(with_truth):
    assert with_truth("a.jpg 3", offset=-1) == [("a.jpg", 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no files"),
        ("a.jpg cat\nb.jpg 1", r"line 1 \('a.jpg cat'\) must be a file's name and its class index"),
        ("a.jpg 1\n\nb", "line 3 "),
        ("a.jpg 1.5", "line 1 "),
        ("file;label\na.jpg;1.000", "line 2 "),
        ("65\n970", "line 1 "),
        ("a.jpg 3", "gives class 3, but the model has classes 0 to 2; --label-offset"),
        ("a.jpg -1", "gives class -1"),
        ("a.jpg 1\na.jpg 2", "line 1 .* and line 2 .* name the same file"),
    ],
)
def test_what_is_unclear_is_named(with_truth, text, message):
    with pytest.raises(acl.ValidationError, match=f"truth.txt: .*{message}"):
        with_truth(text)


def test_1000_classes_of_truth_against_1001(with_truth):
    text = "".join(f"{label}.jpg {label}\n" for label in range(1000))
    with pytest.raises(acl.ValidationError, match="1000 classes and the model has 1001; give --label-offset 1"):
        with_truth(text, classes=1001)
    assert with_truth(text, classes=1001, offset=1)[-1] == ("999.jpg", 1000)


def test_hidden_and_stray_files(tmp_path):
    touch(tmp_path, ".DS_Store", ".git/a.png", "__MACOSX/cat/a.png", "README.md", "loose.png")
    touch(tmp_path, "cat/._a.JPG", "cat/a.JPG", "cat/Thumbs.db", "cat/.ipynb_checkpoints/a.png", "zèbre/more/b.npy")
    Image.new("L", (1, 1)).save(tmp_path / "cat/download", "PNG")
    (tmp_path / "dog").mkdir()
    (tmp_path / "zèbre/loop").symlink_to(tmp_path)
    dataset = find_samples(tmp_path, None, 3, None)
    assert dataset.samples == [("cat/a.JPG", 0), ("cat/download", 0), ("zèbre/more/b.npy", 2)]
    assert dataset.ignored == ["README.md", "loose.png", "cat/Thumbs.db"]


def test_a_class_count_that_differs_needs_an_offset(tmp_path):
    touch(tmp_path, "a/1.png", "b/2.png")
    assert find_samples(tmp_path, None, 3, 1).samples == [("a/1.png", 1), ("b/2.png", 2)]
    assert find_samples(tmp_path, None, 3, 0).samples == [("a/1.png", 0), ("b/2.png", 1)]
    for classes, offset in [(3, None), (3, 2), (3, -1), (1, None), (1, 0)]:
        with pytest.raises(acl.ValidationError, match=f"2 class folders and the model has {classes} .*--label-offset"):
            find_samples(tmp_path, None, classes, offset)


def test_folders_without_samples(tmp_path):
    touch(tmp_path, "flat/a.png", "bare/a/notes.txt")
    problems = {"absent": "no folder", "flat/a.png": "not a folder", "flat": "--truth", "bare": "no images"}
    for name, message in problems.items():
        with pytest.raises(acl.ValidationError, match=message):
            find_samples(tmp_path / name, None, 1, None)
