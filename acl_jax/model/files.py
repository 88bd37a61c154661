"""Models from `.tflite` and ONNX files, and to `.tflite` files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
from numpy.typing import ArrayLike

from acl_jax.core.errors import ModelError, require
from acl_jax.core.extras import import_extra
from acl_jax.core.files import atomic_file
from acl_jax.core.limits import MIB
from acl_jax.model.model import Model, require_model
from acl_jax.onnx import is_onnx
from acl_jax.tflite.checks import check_file_size
from acl_jax.tflite.exporter import to_record
from acl_jax.tflite.mistakes import HEAD_BYTES, check_identity
from acl_jax.tflite.source import to_module
from acl_jax.tflite.writer import write


def load(
    path_or_bytes: str | os.PathLike[str] | bytes,
    *,
    rounding: str | None = None,
    backends: Sequence[str] | None = None,
    optimize: bool = True,
    threads: int | None = None,
    signature: str | None = None,
) -> Model:
    """Read a `.tflite` or ONNX model. A bad file raises `ModelError`, and one that we cannot run `UnsupportedError`.

    `signature` is a key of `model.signatures`; by default the file's first graph runs. The rest are `Model`'s.

    >>> acl.load(b"version https://git-lfs.github.com/spec/v1")
    Traceback (most recent call last):
    acl_jax.core.errors.ModelError: this is not a .tflite model, but a Git LFS pointer; fetch the real file with `git lfs pull`
    """  # noqa: E501
    with opened(path_or_bytes) as file:
        if is_onnx(file):
            require(signature is None, f"an ONNX model has no signatures, got signature={signature!r}")
            folder = Path(path_or_bytes).parent if isinstance(path_or_bytes, str | os.PathLike) else None
            module = import_extra("acl_jax.onnx.importer", "onnx").to_module(file, folder)
            rounding = "onnx" if rounding is None else rounding
        else:
            module = to_module(file, signature)
    return Model(module, rounding=rounding, backends=backends, optimize=optimize, threads=threads)


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a `.tflite` that LiteRT runs. If anything goes wrong, `path` is left as it was.

    A loaded model keeps its operators, tensor indices, names, signatures, metadata and packed files. A built one keeps
    the shapes, types and names of its inputs and outputs; nodes that the format cannot express raise one
    `UnsupportedError`. A file does not record a rounding or backends.

    >>> import tempfile
    >>> g = acl.GraphBuilder()
    >>> model = acl.Model(g.build(g.softmax(g.input(acl.TensorInfo((1, 2), np.float32)))))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     acl.save(model, f"{folder}/softmax.tflite")
    ...     acl.load(f"{folder}/softmax.tflite")(np.zeros((1, 2), np.float32)).tolist()
    [[0.5, 0.5]]
    """
    data = saved_bytes(model)
    with atomic_file(path) as file:
        file.write(data)


def saved_bytes(model: Model) -> bytes:
    require_model(model)
    require(
        all(map(_same_values, jax.tree.leaves(model), model.compiled.leaves)),
        "the model's leaves were changed, and packed weights cannot be saved; change those of model.trainable()",
    )
    return write(to_record(model.compiled.module))


@contextmanager
def opened(path_or_bytes: str | os.PathLike[str] | bytes) -> Iterator[bytes]:
    """A model's bytes. An error in reading them or making sense of them names the path."""
    if isinstance(path_or_bytes, bytes | bytearray | memoryview):
        yield bytes(path_or_bytes)
        return
    require(
        isinstance(path_or_bytes, str | os.PathLike), f"load takes a path or bytes, got {type(path_or_bytes).__name__}"
    )
    try:
        yield _contents(Path(path_or_bytes))
    except OSError as error:
        raise ModelError(f"cannot read {path_or_bytes}: {error.strerror}") from error
    except ModelError as error:
        raise type(error)(f"{path_or_bytes}: {error}") from None


def _same_values(leaf: ArrayLike, original: ArrayLike) -> bool:
    return leaf is original or np.array_equal(leaf, original, equal_nan=True)


def _contents(path: Path) -> bytes:
    """A large file of another kind is refused by its first bytes, and a pipe when it passes the limit."""
    if "\0" in str(path):
        raise ModelError("a path cannot hold a NUL byte; pass a model's contents as bytes, not as str")
    if path.is_dir():
        raise ModelError("this is a folder, not a .tflite file; a SavedModel must be converted first")
    with path.open("rb") as file:
        chunks = [file.read(HEAD_BYTES)]
        if not is_onnx(chunks[0]):
            check_identity(chunks[0])
        check_file_size(os.fstat(file.fileno()).st_size)
        while chunk := file.read(16 * MIB):
            chunks.append(chunk)
            check_file_size(sum(map(len, chunks)))
    return b"".join(chunks)
