"""Label files: the name of each of a model's classes."""

import ast
import json
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress

from acl_jax.core.errors import ModelError, ValidationError, require
from acl_jax.model.model import Model
from acl_jax.tflite.packed import packed_files
from acl_jax.workflows import tables
from acl_jax.workflows.tables import Line, Pair
from acl_jax.workflows.text import decode, reading_text

_NAME_TITLES = ("displayname", "classname", "labelname", "name", "names", "description", "label", "labels", "class")
_INDEX_TITLES = ("index", "idx", "classindex", "classid", "labelid", "id")
_TITLES = (*_NAME_TITLES, "classes", "classnames", "category", "categories")
_BACKGROUND = ("background", "dummy", "unlabeled", "none", "")  # The last is "???".
_IMAGENET_CLASSES = 1000
_SYNSET = re.compile(r"""^["']?n[0-9]{8}["']?[,;:\s]+""")
_JSON_START = re.compile(r"""\s*(\[\s*(\[\s*)?".|\{\s*("|'|[0-9]+\s*:).)""")  # Not a name such as "[UNK]".

Labels = Mapping[int, str]


def read_labels(path: str | os.PathLike[str], classes: int | None) -> Labels:
    """Names by class index. `classes` is the model's count, where it is known; a file that does not fit is refused."""
    with reading_text(path) as text:
        return parse_labels(text, classes)


def packed_labels(model: Model, classes: int | None) -> tuple[str, Labels] | None:
    """The first label file that is packed in the model and fits it, with its name."""
    with suppress(ModelError):  # A model runs without its labels.
        files = packed_files(model.compiled.module.file)
        for name in sorted(files, key=lambda name: "label" not in name.lower()):
            if "label" in name.lower() or (classes and name.lower().endswith(".txt")):
                with suppress(ValidationError):
                    return name, parse_labels(decode(files[name]), classes)
    return None


def is_background(name: str) -> bool:
    return tables.title_key(name) in _BACKGROUND


def parse_labels(text: str, classes: int | None) -> Labels:
    lines = _structured_lines(text) or _plain_lines(text)
    require(lines, "it has no labels")
    if len(lines) == 1 and classes != 1:
        return _fitted(max((tables.cells(lines[0].text, delimiter) for delimiter in ",;\t"), key=len), classes)
    rows = tables.after_header(tables.find_pairs(lines, _NAME_TITLES, _INDEX_TITLES, usually_first=True))
    pairs = [row for row in rows if isinstance(row, Pair)]
    if pairs and len(pairs) == len(rows) and not _are_names_with_numbers(pairs, len(lines), classes):
        return _numbered(pairs, classes)
    if 2 * len(pairs) > len(rows) > len(pairs) and _count_up(pairs):
        stray = next(row for row in rows if isinstance(row, Line))
        raise ValidationError(f"{stray} has no class index, but most lines do; give every line one, or none")
    return _fitted([line.text for line in lines], classes)


def _plain_lines(text: str) -> list[Line]:
    return tables.lines_of(text.strip("{}\r\n ") if text.startswith("{") else text)


def _structured_lines(text: str) -> list[Line]:
    """A list of names, or an object from index to name or to [synset, name], as the lines that say the same."""
    try:
        value = json.loads(text, object_pairs_hook=tuple)  # Pairs, since a dict would hide a repeated index.
    except json.JSONDecodeError as error:
        if not (value := _python_pairs(text)) and _JSON_START.match(text):
            _refuse_unless_numbered(text, error)
    except (ValueError, RecursionError):
        return []
    pairs = enumerate(value) if isinstance(value, list) else value if isinstance(value, tuple) else ()
    lines = []
    for number, (key, name) in enumerate(pairs, start=1):
        name = name[-1] if isinstance(name, list) and name else name
        require(isinstance(name, str | int), "as JSON it must be a list of names, or an object from index to name")
        lines.append(Line(number, f"{key}\t{name}"))
    return lines


def _python_pairs(text: str) -> tuple[tuple[object, object], ...]:
    """The items of a dictionary or a list of names as Python prints them, which JSON's quotes would not allow."""
    with (
        suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        match ast.parse(text.strip(), mode="eval").body if re.match(r"\s*(\{|\[\s*')", text) else None:
            case ast.Dict(keys, values):
                return tuple(
                    (key and ast.literal_eval(key), ast.literal_eval(v)) for key, v in zip(keys, values, strict=True)
                )
            case ast.List() as names:
                return tuple(enumerate(ast.literal_eval(names)))
    return ()


def _refuse_unless_numbered(text: str, error: json.JSONDecodeError) -> None:
    """A dictionary that was typed by hand is still clear if each of its lines has an index."""
    rows = tables.find_pairs(_plain_lines(text), (), (), usually_first=True)
    if text.startswith("{") and len(rows) > 1 and all(isinstance(row, Pair) for row in rows):
        return
    hint = "; remove the comma before it" if re.search(r",\s*[]}]$", text[: error.pos + 1]) else ""
    raise ValidationError(f"it is not valid JSON: {error.msg} (line {error.lineno}, column {error.colno}){hint}")


def _count_up(pairs: Sequence[Pair]) -> bool:
    """Whether the numbers look like indices: different from each other, and from about 0 with few gaps."""
    indices = {pair.label for pair in pairs}
    return len(indices) == len(pairs) and min(indices) in (0, 1) and max(indices) < 2 * len(pairs)


def _are_names_with_numbers(pairs: Sequence[Pair], lines: int, classes: int | None) -> bool:
    """Such as "30 km/h", "Boeing 747" or "class 3", where a space sets the number apart, or only some have one."""
    if len(pairs) < lines == classes and not _count_up(pairs):
        return True
    if any(re.search(r"[,;:|\t]", pair.line.text) for pair in pairs):
        return False
    if len({pair.name for pair in pairs}) == 1:
        return True
    indices = [pair.label for pair in pairs]
    return lines == classes and min(indices) > 0 and (max(indices) > lines or not _count_up(pairs))


def _numbered(pairs: Sequence[Pair], classes: int | None) -> Labels:
    by_index: dict[int, Pair] = {}
    for pair in pairs:
        first = by_index.setdefault(pair.label, pair)
        require(first is pair, f"{first.line} and {pair.line} both name class {pair.label}")
    indices = sorted(by_index)
    from_zero = indices == list(range(len(pairs)))
    from_one = indices == list(range(1, len(pairs) + 1)) and len(pairs) == classes
    if from_zero or from_one:
        return _fitted([by_index[index].name for index in indices], classes, may_have_header=False)
    for pair in pairs:
        is_class = pair.label >= 0 and (classes is None or pair.label < classes)
        require(is_class, f"{pair.line} names class {pair.label}, but the model has {classes or 'no such'} classes")
    return {index: _name(by_index[index].name) for index in indices}


def _fitted(written: Sequence[str], classes: int | None, *, may_have_header: bool = True) -> Labels:
    """Names in order, less a header, and with or without the background class as the model needs."""
    names = [_name(name) for name in written]
    has_title = all(tables.title_key(title) in (*_TITLES, "synset", "wnid") for title in re.split("[,;\t]", names[0]))
    if may_have_header and has_title and (len(names) != classes or classes == _IMAGENET_CLASSES + 1):
        names = names[1:]
    if classes is not None and len(names) == classes + 1 and is_background(names[0]):
        names = names[1:]
    elif (len(names), classes) == (_IMAGENET_CLASSES, _IMAGENET_CLASSES + 1):
        require(not is_background(names[0]), "it has background and 999 labels; the model has 1000")
        names = ["background", *names]
    if classes is not None and len(names) != classes:
        cure = f"; if the first, {names[0][:80]!r}, is not a class, remove it" if len(names) > classes else ""
        raise ValidationError(f"it has {len(names)} labels, but the model has {classes} classes{cure}")
    return dict(enumerate(names))


def _name(written: str) -> str:
    return tables.unquoted(_SYNSET.sub("", written.lstrip(",;\t")))
