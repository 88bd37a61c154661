"""Traced programs, kept beside the compiled ones. JAX finds those by their text, so it has to trace on every run."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
from jax import export

import acl_jax
from acl_jax.cli.cache import PROGRAM_SUFFIX
from acl_jax.core.errors import ValidationError
from acl_jax.core.files import atomic_file
from acl_jax.core.host import cpu_flags
from acl_jax.model.model import Model, compiled_graph

_DIGEST_BYTES = hashlib.sha256().digest_size


def remember_traces(model: Model) -> None:
    """For a model that came from a file. An exported program has no GPU kernels, so this is for a CPU only."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    if not (folder and jax.config.values["jax_enable_compilation_cache"] and jax.default_backend() == "cpu"):
        return
    if "://" in folder:  # A bucket, which only JAX can reach.
        return
    compiled = compiled_graph(model)
    function = compiled.function

    def remembered(*inputs: Any) -> Any:
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
        settings = model.rounding, model.backends, types, jax.__version__, jax.enable_x64.value, cpu_flags()
        name = _digest(compiled.source.source.data, repr(settings).encode(), *_own_sources()).hex()
        return _exported(function, types, Path(folder, name + PROGRAM_SUFFIX)).call(*inputs)

    compiled.function = remembered


def _exported(function: Callable[..., Any], types: list[jax.ShapeDtypeStruct], path: Path) -> export.Exported:
    """A file that is missing, damaged or unwritable costs only time."""
    with suppress(OSError):
        stored = path.read_bytes()
        if _digest(stored[_DIGEST_BYTES:]) == stored[:_DIGEST_BYTES]:
            return export.deserialize(bytearray(stored[_DIGEST_BYTES:]))
    data = export.export(jax.jit(function))(*types).serialize()
    with suppress(OSError, ValidationError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as file:
            file.write(_digest(bytes(data)) + data)
    return export.deserialize(data)  # So that the first run compiles the very text that later ones look for.


def _own_sources() -> list[bytes]:
    return [path.read_bytes() for path in sorted(Path(acl_jax.__file__).parent.rglob("*.py"))]


def _digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()
