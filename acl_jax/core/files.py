"""Writing a file or a folder either completely or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from acl_jax.core.cleanup import cleaning_up
from acl_jax.core.errors import ValidationError, require

_DRAFT = ".acl_jax-{}.partial"


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` when the block ends. After any error, `path` is as it was."""
    with _failing_clearly(path):
        target = _target(path)
        require(not target.is_dir(), f"cannot write {path}: it is a folder; give the name of a file")
        require(target.is_file() or not target.exists(), f"cannot write {path}: it is not a regular file")
        draft = _unused_name(target.parent)
        with cleaning_up(partial(_remove_file, draft)):
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _copy_mode(target, draft)
            draft.replace(target)


@contextmanager
def atomic_folder(path: str | os.PathLike[str], *, replace: bool = False) -> Iterator[Path]:
    """An empty folder that becomes `path` when the block ends. After any error, `path` is as it was.

    A folder that has files in it is refused, unless `replace` says that they may all be deleted.
    """
    with _failing_clearly(path):
        target = _target(path)
        require(target.is_dir() or not target.exists(), f"cannot write {path}: it is a file; give the name of a folder")
        require(replace or not contents(target), f"cannot write {path}: it is not empty; give a new or empty folder")
        target.parent.mkdir(parents=True, exist_ok=True)
        # A shell would be left in the deleted folder, and a mount point cannot be renamed, so those are refilled.
        stays = target.is_dir() and (target.samefile(os.curdir) or os.path.ismount(target))
        work, moves = _unused_name(target if stays else target.parent), list[tuple[Path, Path]]()
        new, old = work / "new", work / "old"
        with cleaning_up(partial(_undo, moves, work)):
            new.mkdir(parents=True)
            yield new
            require(replace or not contents(target), f"cannot write {path}: files have appeared in it meanwhile")
            if stays:
                old.mkdir()
                moves += [(file, old / file.name) for file in contents(target)]
                moves += [(file, target / file.name) for file in contents(new)]
            else:
                _copy_mode(target, new)
                moves += [(target, old)] * target.exists() + [(new, target)]
            for source, destination in moves:
                source.rename(destination)
            moves.clear()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private, empty folder that is deleted when the block ends."""
    folder = Path(tempfile.mkdtemp(prefix="acl_jax-"))
    with cleaning_up(partial(shutil.rmtree, folder, ignore_errors=True)):
        yield folder


def contents(folder: Path) -> list[Path]:
    """What is in a folder, if there is one, other than our own drafts."""
    return [path for path in folder.iterdir() if not path.match(_DRAFT.format("*"))] if folder.is_dir() else []


def _undo(moves: list[tuple[Path, Path]], work: Path) -> None:
    """Take back those of the moves that were made. If that fails, `work` is kept, since it has the old files."""
    while moves:
        source, destination = moves[-1]
        if not os.path.lexists(source):
            destination.rename(source)
        moves.pop()
    shutil.rmtree(work, ignore_errors=True)


def _remove_file(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _copy_mode(target: Path, draft: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.copymode(target, draft)


def _target(path: str | os.PathLike[str]) -> Path:
    """Links are followed, so that it is what they point to that changes."""
    require(isinstance(path, str | os.PathLike), f"path must be a str or a Path, got {type(path).__name__}")
    require("\0" not in str(path), f"a path cannot hold a NUL byte, got {path!r}")
    return Path(os.path.realpath(path))


def _unused_name(folder: Path) -> Path:
    """A draft is on its target's file system, where renaming is atomic."""
    return folder / _DRAFT.format(os.urandom(8).hex())


@contextmanager
def _failing_clearly(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValidationError(f"cannot write {path}: {error.strerror or error}") from error
