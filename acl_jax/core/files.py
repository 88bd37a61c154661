"""Writing a file or a folder either completely or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from acl_jax.core.errors import ValidationError, require


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` when the block ends. After any error, `path` is as it was."""
    with _failing_clearly(path):
        target = _target(path)
        require(not target.is_dir(), f"cannot write {path}: it is a folder; give the name of a file")
        require(target.is_file() or not target.exists(), f"cannot write {path}: it is not a regular file")
        draft = _beside(target)
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _put_in_place(draft, target)
        finally:
            with suppress(OSError):
                draft.unlink()


@contextmanager
def atomic_folder(path: str | os.PathLike[str], *, replace: bool = False) -> Iterator[Path]:
    """An empty folder that becomes `path` when the block ends. After any error, `path` is as it was.

    A folder that has files in it is refused, unless `replace` says that they may all be deleted.
    """
    with _failing_clearly(path):
        target = _target(path)
        require(target.is_dir() or not target.exists(), f"cannot write {path}: it is a file; give the name of a folder")
        occupied = target.is_dir() and any(target.iterdir())
        require(replace or not occupied, f"cannot write {path}: it is not empty; give a new or empty folder")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = _beside(target)
        draft.mkdir()
        try:
            yield draft
            (_swap if occupied else _put_in_place)(draft, target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _swap(draft: Path, target: Path) -> None:
    """A folder with files in it cannot be renamed over, so it steps aside until the new one is there."""
    old = target.rename(_beside(target))
    try:
        draft.rename(target)
    except BaseException:
        old.rename(target)
        raise
    shutil.rmtree(old, ignore_errors=True)


def _put_in_place(draft: Path, target: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.copymode(target, draft)
    draft.replace(target)


def _target(path: str | os.PathLike[str]) -> Path:
    """Links are followed, so that it is what they point to that changes."""
    require(isinstance(path, str | os.PathLike), f"path must be a str or a Path, got {type(path).__name__}")
    require("\0" not in str(path), f"a path cannot hold a NUL byte, got {path!r}")
    return Path(os.path.realpath(path))


def _beside(target: Path) -> Path:
    """An unused name on the same file system, where renaming is atomic."""
    return target.parent / f".acl_jax-{secrets.token_hex(8)}.partial"


@contextmanager
def _failing_clearly(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValidationError(f"cannot write {path}: {error.strerror or error}") from error
