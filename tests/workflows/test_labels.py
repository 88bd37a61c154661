import json

import pytest

import acl_jax as acl
from acl_jax.workflows import text
from acl_jax.workflows.labels import parse_labels, read_labels

NAMES = ["tench, Tinca tinca", "crème brûlée", "Boeing 747", "jack-o'-lantern"]


def table(row, header=""):
    rows = (row.format(name=name, i=i, one=i + 1, synset=f"n0144076{i}") for i, name in enumerate(NAMES))
    return header + "".join(f"{row}\n" for row in rows)


FORMS = {
    "plain": table("{name}"),
    "no last newline": table("{name}").rstrip(),
    "blank lines": "\n" + table("{name}\n \t"),
    "spaces": table("  {name}  "),
    "header": table("{name}", "Class name\n"),
    "comment": table("{name}", "# Made by the trainer\n"),
    "quoted": table('"{name}"'),
    "index": table("{i} {name}"),
    "index and colon": table("{i}:{name}"),
    "index and dot": table("{one}. {name}"),
    "from one": table("{one} {name}"),
    "shuffled": "\n".join(table("{i}  {name}").splitlines()[::-1]),
    "synset": table("{synset} {name}"),
    "synset table": table("{synset}\t{name}", "wnid\tname\n"),
    "index and synset": table("{i} {synset} {name}"),
    "commas": table('{i},"{name}"', "index,label\n"),
    "semicolons": table("{i};{name};;", "My classes;;;\n;;;\nNummer;Klasse;;\n"),
    "tabs": table("{i}\t{name}"),
    "index last": table('"{name}",{i}', "label,id\n"),
    "three columns": table('{i},/m/0{i},"{name}"', "index,mid,display_name\n"),
    "one line": ",".join(f'"{name}"' for name in NAMES),
    "json list": json.dumps(NAMES),
    "json object": json.dumps({i: [f"n0144076{i}", name] for i, name in enumerate(NAMES)}, indent=1),
    "python dict": repr(dict(enumerate(NAMES))).replace('", ', '",\n ').replace("', ", "',\n "),
    "python dict on one line": repr(dict(enumerate(NAMES))),
    "python list": repr(NAMES),
    "json object from name to index": json.dumps({name: i for i, name in enumerate(NAMES)}),
    "object with a last comma": table('"{i}": "{name}",', "{\n") + "}",
    "dictionary without quotes": table("{i}: {name},", "{") + "}",
    "background first": table("{name}", "background\n"),
    "unknown first": table("{name}", "???\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(form):
    assert parse_labels(FORMS[form], 4) == dict(enumerate(NAMES))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings_and_line_ends(tmp_path, encoding, newline):
    (tmp_path / "labels.txt").write_text(FORMS["index"], encoding=encoding, newline=newline)
    assert read_labels(tmp_path / "labels.txt", 4) == dict(enumerate(NAMES))


@pytest.mark.parametrize(
    "names",
    [
        ["0", "1", "2"],
        ["2", "10", "1"],
        ["30 km/h", "50 km/h", "70 km/h"],
        ["class 1", "class 0", "class 2"],
        ["stop", "30 km/h", "50 mph"],
        ["1 euro", "2 euros", "5 cents"],
        ["kite", "Airbus, type 320", "Boeing 747"],
        ["name", "address", "date"],
        ["[UNK]", "[PAD]", "a"],
        ["[", "a", "]"],
        ["background", "crane", "crane"],
    ],
)
def test_names_that_look_like_something_else(names):
    assert parse_labels("\n".join(names), 3) == dict(enumerate(names))


def test_indices_may_have_gaps():
    assert parse_labels("0 person\n2 car\n7 boat", 8) == {0: "person", 2: "car", 7: "boat"}


@pytest.mark.parametrize("header", ["", "label\n"])
def test_1000_labels_against_1001(header):
    names = [f"thing_{index}" for index in range(1000)]
    without, with_background = header + "\n".join(names), header + "\n".join(["background", *names])
    for labels in (without, with_background):
        assert parse_labels(labels, 1000) == dict(enumerate(names))
        assert parse_labels(labels, 1001) == dict(enumerate(["background", *names]))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"\n\n", "no labels"),
        (b"a\nb", "2 labels, but the model has 3 classes"),
        (b"Animals\na\nb\nc", "if the first, 'Animals', is not a class, remove it"),
        (b"0 a\n1 b\n1 c", r"line 2 \('1 b'\) and line 3 \('1 c'\) both name class 1"),
        (b"0,a\n1,b\n9,c", "line 3 .* names class 9, but the model has 3"),
        (b"0 a\nb\n2 c", r"line 2 \('b'\) has no class index"),
        ("a\ncafé\nb".encode("cp1252"), "line 2 is not Unicode text; save the file as UTF-8"),
        (b"TFL3 \0\0\0", "not a text file"),
        (b'{"labels": {"a": 1}}', "as JSON it must be"),
        (b'["a", "b", "c",]', "not valid JSON: .*line 1, column 1[56]"),
        (b'[\n"a",\n"b",\n"c",\n]', "not valid JSON"),
        (b'["a", "b" "c"]', "not valid JSON: Expecting ',' delimiter"),
        (b'{"0": "a", "1": "b", "2": "c', "not valid JSON: Unterminated string"),
        (b'{"0": "a", "1": "b", "1": "c"}', "both name class 1"),
        (b"a\n" * 100, "limit of 100 bytes"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, monkeypatch, contents, message):
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 100)
    (tmp_path / "labels.txt").write_bytes(contents)
    with pytest.raises(acl.ValidationError, match=f"labels.txt: .*{message}"):
        read_labels(tmp_path / "labels.txt", 3)
