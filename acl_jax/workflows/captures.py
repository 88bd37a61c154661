"""A device's files, matched by their names to a model's tensors."""

import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from acl_jax.core.errors import ValidationError, require
from acl_jax.core.limits import MAX_ARRAY_BYTES
from acl_jax.graph.ir import Graph
from acl_jax.workflows.dump import MANIFEST, read_manifest
from acl_jax.workflows.entries import Entry
from acl_jax.workflows.tensor_files import SUFFIXES, StoredTensor, open_tensor

_SYNONYMS = {"layer": "op", "node": "op", "tensor": "t", "in": "input", "out": "output", "accumulator": "acc"}
# A key that claims to be a tensor of the model. If it is none, the files are probably another model's.
_NUMBERED = re.compile(r"op \d+ t \d+( [a-z]+( \d+)?)?|(op|t|input|state|output) \d+")
_OWN_FORM = ("multiplier", "shift")


class Capture(NamedTuple):
    stem: str  # Of our entry.
    file: str
    stored: StoredTensor


def is_model_file(path: Path) -> bool:
    if not path.is_file():
        return not path.is_dir()  # `load` takes what it can of pipes and devices, and explains the rest.
    try:
        with path.open("rb") as file:
            return path.suffix.lower() == ".tflite" or file.read(8)[4:] == b"TFL3"
    except OSError as error:
        raise ValidationError(f"cannot read {path}: {error.strerror}") from None


def find_captures(
    path: Path, graph: Graph, outline: Mapping[str, Entry], scratch: Path
) -> tuple[list[Capture], dict[str, str]]:
    """The tensors in a folder, an .npz or one file; and why each file that is left out is."""
    names, skipped = _names(graph, outline), dict[str, str]()
    if path.is_dir() or path.suffix.lower() == ".npz":
        matches, skipped = _match_folder(path if path.is_dir() else _unpacked(path, scratch), path, names)
    else:
        matches = {path: _match_file(path, names, len(graph.own_outputs))}
    captures = []
    for file, entry in matches.items():
        if entry.part not in _OWN_FORM:
            captures.append(Capture(entry.stem, file.name, open_tensor(file, entry.values, scratch)))
        elif not _holds(file, entry.values, scratch):
            skipped[file.name] = "not equal to ours, but each runtime holds multipliers and shifts its own way"
    require(
        any(outline[capture.stem].part != "input" for capture in captures),
        f"no file in {path} matches a layer of this model; name them as `acl-jax dump` does, such as {_example(names)}",
    )
    return captures, skipped


def _match_folder(folder: Path, given: Path, names: Mapping[str, Entry]) -> tuple[dict[Path, Entry], dict[str, str]]:
    has_manifest = read_manifest(folder) is not None
    try:
        paths = sorted(path for path in folder.iterdir() if not (has_manifest and path.name == MANIFEST))
    except OSError as error:
        raise ValidationError(f"cannot read {given}: {error.strerror}") from None
    matches, skipped = {}, {}
    for path in paths:
        key = _file_key(path)
        if path.name.startswith("."):
            skipped[path.name] = "hidden"
        elif path.suffix.lower() not in SUFFIXES:
            skipped[path.name] = "a folder" if path.is_dir() else "not a tensor file's extension"
        elif key in names:
            matches[path] = names[key]
        else:
            stray = f"{given} has {path.name}, which matches no tensor of this model; {_example(names)} would"
            require(not _NUMBERED.fullmatch(key), stray)
            skipped[path.name] = "no tensor has such a name"
    return matches, skipped


def _match_file(path: Path, names: Mapping[str, Entry], outputs: int) -> Entry:
    """A file whose name says nothing else is the model's output."""
    key = _file_key(path)
    if key in names:
        return names[key]
    require(not re.match(r"op \d+ t \d+", key), f"{path} matches no tensor of this model; {_example(names)} would")
    require(
        "output" in names,
        f"{path} could be any of the model's {outputs} outputs; name it for its place, such as output_0{path.suffix}",
    )
    return names["output"]


def _unpacked(path: Path, scratch: Path) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            require(size <= MAX_ARRAY_BYTES, f"{path} unpacks to {size:,} bytes; the limit is {MAX_ARRAY_BYTES:,}")
            (scratch / path.name).mkdir()
            archive.extractall(scratch / path.name)
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValidationError(f"cannot unpack {path}: {error}") from None
    return scratch / path.name


def _holds(path: Path, values: np.ndarray, scratch: Path) -> bool:
    try:
        return np.array_equal(open_tensor(path, values, scratch).read(0, values.size), values)
    except ValidationError:
        return False


def _names(graph: Graph, outline: Mapping[str, Entry]) -> dict[str, Entry]:
    """Each entry under every key that can mean only it."""
    # Outputs go last, so that weights that a layer computes are known as its output.
    in_order = sorted(outline.values(), key=lambda entry: entry.part == "output")
    by_tensor = {entry.tensor: entry for entry in in_order if entry.tensor is not None}
    own = [(_key(graph.tensors[tensor].name or ""), entry) for tensor, entry in by_tensor.items()]
    numbered = [(f"t {tensor}", entry) for tensor, entry in by_tensor.items()]
    for entry in outline.values():
        numbered.append((_key(entry.stem), entry))
        if entry.part != "input":
            prefix, part = entry.stem.split(".")
            numbered.append((_key(f"op{entry.layer} {part}"), entry))
            numbered += [(_key(prefix), entry), (f"op {entry.layer}", entry)] if part == "output" else []
    for role, tensors in (("input", graph.own_inputs), ("output", graph.own_outputs)):
        for position, tensor in enumerate(tensors):
            keys = [f"{role} {position}"] * (role == "output") + [role] * (len(tensors) == 1)
            numbered += [(key, by_tensor[tensor]) for key in keys if tensor in by_tensor]
    return _unique(own) | _unique(numbered)


def _unique(pairs: list[tuple[str, Entry]]) -> dict[str, Entry]:
    counts = Counter(key for key, _ in pairs)
    return {key: entry for key, entry in pairs if key and counts[key] == 1}


def _file_key(path: Path) -> str:
    while path.suffix.lower() in SUFFIXES:  # As in output_0.bin.txt.
        path = Path(path.stem)
    return _key(path.name)


def _key(name: str) -> str:
    """One spelling for "op003_t25.output", "OP3-T25_out" and "layer_3_tensor_25_output"."""
    words = re.findall(r"[0-9]+|[^\W\d_]+", name.lower())
    return " ".join((word.lstrip("0") or "0") if word.isdigit() else _SYNONYMS.get(word, word) for word in words)


def _example(names: Mapping[str, Entry]) -> str:
    stems = sorted(entry.stem for entry in names.values() if entry.part == "output")
    return f"{stems[0]}.bin or output_0.bin" if stems else "output_0.bin"
