"""A labelled set of files: one subfolder a class, or a folder and a truth file."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from acl_jax.core.errors import ValidationError, require
from acl_jax.workflows import tables
from acl_jax.workflows.class_names import class_indices
from acl_jax.workflows.decoding import has_image_contents
from acl_jax.workflows.labels import Labels
from acl_jax.workflows.tables import Line, Pair
from acl_jax.workflows.text import reading_text

# A file with one of these is meant as a sample, so if it cannot be read that is reported as a fault.
_SAMPLE_SUFFIX = re.compile(
    r"\.(jpe?g|jfif|png|webp|bmp|gif|tiff?|p[pgbn]m|hei[cf]|avif|np[yz]|bin|raw|wave?|flac|ogg|opus|mp3|aiff?)\b", re.I
)
_HIDDEN_PREFIXES = (".", "__MACOSX", "@eaDir")
_NAME_TITLES = ("filename", "file", "filepath", "path", "image", "imagename", "imagepath", "name")
_INDEX_TITLES = ("label", "labelid", "classid", "classindex", "class", "target", "index")
_CLASS_TITLES = ("classname", "labelname", "category", "labels")
_FILE_FIRST = re.compile(rf"""(?P<file>.+{_SAMPLE_SUFFIX.pattern}["']?)[,;:|\s]+(?P<name>.+)""", re.I)
_FILE_LAST = re.compile(rf"""(?P<name>".*?"|[^,;|\t]+) *[,;|\t]+(?P<file>.+{_SAMPLE_SUFFIX.pattern}["']?)""", re.I)
_MANY_CLASSES = 100  # Using every class but the last is then no accident.


class Sample(NamedTuple):
    name: str  # Relative to the folder.
    label: int


@dataclass
class Dataset:
    folder: Path
    samples: list[Sample] = field(default_factory=list)
    class_map: dict[str, int] = field(default_factory=dict)  # From the names of folders, or those in a truth file.
    is_by_name: bool = False  # Whether labels gave those indices, rather than their order.
    ignored: list[str] = field(default_factory=list)  # What is in the folder but is no sample; not hidden files.
    unlisted: list[str] = field(default_factory=list)  # Samples beside those that the truth file lists.
    empty_classes: list[str] = field(default_factory=list)


def find_samples(
    folder: Path, truth: Path | None, classes: int, label_offset: int | None, labels: Labels | None = None
) -> Dataset:
    """The samples, in a fixed order. Classes that have names get their indices from `class_indices`."""
    require(folder.is_dir(), f"{folder} is not a folder" if folder.exists() else f"there is no folder {folder}")
    if truth is None:
        return _from_subfolders(folder, classes, label_offset, labels or {})
    with reading_text(truth) as text:
        if not (named := _named_truth(tables.lines_of(text))):
            return _from_truth(folder, parse_truth(text), classes, label_offset)
        names = sorted({name for _, _, name in named})
        indices, is_by_name = class_indices(
            names, labels or {}, classes, label_offset, f"it names {len(names)} classes"
        )
        dataset = _from_truth(folder, [Pair(line, file, indices[name]) for line, file, name in named], classes, 0)
        return replace(dataset, class_map=indices, is_by_name=is_by_name)


def _from_subfolders(folder: Path, classes: int, label_offset: int | None, labels: Labels) -> Dataset:
    dataset, names = Dataset(folder), list[str]()
    for entry in _visible_entries(folder):
        (names if entry.is_dir() else dataset.ignored).append(entry.name)
    require(names, f"{folder} has no subfolders; put each class in one, or list the classes with --truth")
    found = f"{folder} has {len(names)} class folders"
    dataset.class_map, dataset.is_by_name = class_indices(names, labels, classes, label_offset, found)
    for class_folder, label in dataset.class_map.items():
        count = len(dataset.samples)
        for path in files_below(folder / class_folder):
            name = str(path.relative_to(folder))
            if is_sample(path):
                dataset.samples.append(Sample(name, label))
            else:
                dataset.ignored.append(name)
        if len(dataset.samples) == count:
            dataset.empty_classes.append(class_folder)
    require(dataset.samples, f"the subfolders of {folder} have no images, audio or arrays")
    return dataset


def is_sample(path: Path) -> bool:
    return bool(_SAMPLE_SUFFIX.fullmatch(path.suffix)) or has_image_contents(path)


def _visible_entries(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(_HIDDEN_PREFIXES)]  # noqa: PTH208


def files_below(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links to folders are followed, except back to a folder that is being listed."""
    above = (*above, folder.resolve())
    for entry in _visible_entries(folder):
        if not entry.is_dir():
            yield entry
        elif not any(place.is_relative_to(entry.resolve()) for place in above):
            yield from files_below(entry, above)


def parse_truth(text: str) -> list[Pair]:
    """Each file's name and class index."""
    rows = tables.find_pairs(tables.lines_of(text), _NAME_TITLES, _INDEX_TITLES, usually_first=False)
    body = tables.after_header(rows)
    # A line that names a sample is no header, wherever it stands.
    strays = [row for row in rows if isinstance(row, Line) and _SAMPLE_SUFFIX.search(row.text)]
    strays += [row for row in body if isinstance(row, Line)]
    if strays:
        raise ValidationError(f"{strays[0]} must be a file's name and its class index, as in 'cat_01.jpg 3'")
    require(body, "it lists no files")
    return [row for row in body if isinstance(row, Pair)]


def _named_truth(lines: Sequence[Line]) -> list[tuple[Line, str, str]]:
    """Each line, its file and the name of its class; none if the file gives indices."""
    rows = tables.titled_columns(lines, _NAME_TITLES, (*_INDEX_TITLES, *_CLASS_TITLES), fewest=2)
    if rows is None:
        start = next((position for position, line in enumerate(lines[:5]) if _SAMPLE_SUFFIX.search(line.text)), 0)
        rows = [(line, *_file_and_class(line.text)) for line in lines[start:]]
    if 2 * sum(bool(name) and not tables.is_number(name) for _, _, name in rows) <= len(rows):
        return []
    for line, file, name in rows:
        require(file and name, f"{line} must be a file's name and its class, as in 'cat_01.jpg,cat'")
    return rows


def _file_and_class(text: str) -> tuple[str, str]:
    text = text.lstrip(",;|\t")
    match = len(text) <= tables.LONGEST_LINE and (_FILE_FIRST.fullmatch(text) or _FILE_LAST.fullmatch(text))
    return (tables.unquoted(match["file"]), tables.unquoted(match["name"])) if match else ("", "")


def _from_truth(folder: Path, pairs: list[Pair], classes: int, label_offset: int | None) -> Dataset:
    offset, labels = label_offset or 0, {pair.label for pair in pairs}
    if label_offset is None and classes > _MANY_CLASSES and labels == set(range(classes - 1)):
        raise ValidationError(
            f"it has {len(labels)} classes and the model has {classes}; "
            "give --label-offset 1 if the model's class 0 is background, or else --label-offset 0"
        )
    by_name: dict[str, Pair] = {}
    for pair in pairs:
        if not 0 <= pair.label + offset < classes:
            raise ValidationError(
                f"{pair.line} gives class {pair.label + offset}, but the model has classes 0 to {classes - 1}; "
                "--label-offset N adds N to every index"
            )
        first = by_name.setdefault(_as_on_disk(folder, pair.name), pair)
        if first is not pair:
            raise ValidationError(f"{first.line} and {pair.line} name the same file; remove one")
    samples = [Sample(name, pair.label + offset) for name, pair in by_name.items()]
    return Dataset(folder, samples, unlisted=_unlisted(folder, by_name))


def _unlisted(folder: Path, names: Iterable[str]) -> list[str]:
    """Only the folders that have a listed file are searched, since `folder` may hold far more than this set."""
    listed, found = set(map(os.path.normpath, names)), []
    for parent in sorted({os.path.dirname(name) for name in listed}):  # noqa: PTH120
        with suppress(OSError, ValueError):  # Its listed files will be reported as unreadable.
            paths = _visible_entries(folder / parent)
            found += [str(Path(parent, path.name)) for path in paths if _SAMPLE_SUFFIX.fullmatch(path.suffix)]
    return [name for name in found if name not in listed]


def _as_on_disk(folder: Path, name: str) -> str:
    """Windows writes backslashes, and macOS stores an accent apart from its letter."""
    forms = (unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD"))
    return next((form for form in (name, *forms) if os.path.lexists(folder / form)), name)
