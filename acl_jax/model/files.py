"""Models from and to `.tflite` files."""

import os
from collections.abc import Sequence
from pathlib import Path

from acl_jax.core.errors import ModelError, require
from acl_jax.model.model import Model
from acl_jax.tflite.importer import to_graph
from acl_jax.tflite.reader import read


def load(
    path_or_bytes: str | os.PathLike[str] | bytes,
    *,
    rounding: str | None = None,
    backends: Sequence[str] | None = None,
    optimize: bool = True,
) -> Model:
    """Read a `.tflite` model. A bad file raises `ModelError`, and one that we cannot run `UnsupportedError`.

    The other arguments are `Model`'s.
    """
    if isinstance(path_or_bytes, bytes | bytearray | memoryview):
        graph = to_graph(read(bytes(path_or_bytes)))
    else:
        require(
            isinstance(path_or_bytes, str | os.PathLike),
            f"load takes a path or bytes, got {type(path_or_bytes).__name__}",
        )
        try:
            graph = to_graph(read(Path(path_or_bytes).read_bytes()))
        except OSError as error:
            raise ModelError(f"cannot read {path_or_bytes}: {error.strerror}") from error
        except ModelError as error:
            raise type(error)(f"{path_or_bytes}: {error}") from None
    return Model(graph, rounding=rounding, backends=backends, optimize=optimize)
