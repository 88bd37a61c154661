"""Files and folders are written completely or not at all."""

import itertools
import os
from pathlib import Path

import pytest

import acl_jax as acl
from acl_jax.core.cleanup import clean_up_now
from acl_jax.core.files import atomic_file, atomic_folder


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def write_file(path, error=None):
    with atomic_file(path) as file:
        file.write(b"new")
        if error:
            raise error


def write_folder(path, error=None, **options):
    with atomic_folder(path, **options) as folder:
        (folder / "b").write_text("new")
        if error:
            raise error


def test_a_file_is_replaced_through_a_link_and_keeps_its_mode(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "a").chmod(0o640)
    (tmp_path / "link").symlink_to("a")
    write_file(tmp_path / "link")
    assert contents(tmp_path) == {"a": "new", "link": "new"}
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("error", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space"), acl.ValidationError)]
)
def test_a_failed_write_changes_nothing(tmp_path, error, raised):
    (tmp_path / "a").write_text("old")
    with pytest.raises(raised):
        write_file(tmp_path / "a", error)
    with pytest.raises(raised):
        write_folder(tmp_path / "out", error)
    with pytest.raises(raised):
        write_folder(tmp_path, error, replace=True)
    assert contents(tmp_path) == {"a": "old"}


def test_a_folder_with_files_is_replaced_only_on_request(tmp_path):
    out = tmp_path / "deep" / "out"
    write_folder(out)
    (out / "b").rename(out / "a")
    with pytest.raises(acl.ValidationError, match="it is not empty"):
        write_folder(out)
    write_folder(out, replace=True)
    assert contents(tmp_path / "deep") == {"out": False, "out/b": "new"}


def test_a_wrong_destination_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, message in {
        tmp_path: "it is a folder",
        tmp_path / "pipe": "not a regular file",
        tmp_path / "absent" / "a": "absent/a: No such file",
        "a\0b": "NUL",
        3: "path must be a str or a Path, got int",
    }.items():
        with pytest.raises(acl.ValidationError, match=message):
            write_file(path)
    with pytest.raises(acl.ValidationError, match="it is a file"):
        write_folder(tmp_path / "pipe")


@pytest.mark.parametrize("is_working_folder", [False, True])
@pytest.mark.parametrize("after", [1, 2])
def test_a_stop_between_two_renames_puts_the_old_folder_back(tmp_path, monkeypatch, is_working_folder, after):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/b").write_text("old")
    monkeypatch.chdir(tmp_path / "out" if is_working_folder else tmp_path)
    rename, renames, left = Path.rename, itertools.count(1), []

    def rename_and_stop(source, destination):
        rename(source, destination)
        if next(renames) == after:
            clean_up_now()
            left.append(contents(tmp_path))
            raise SystemExit

    monkeypatch.setattr(Path, "rename", rename_and_stop)
    with pytest.raises(SystemExit):
        write_folder(tmp_path / "out", replace=True)
    assert left == [contents(tmp_path)] == [{"out": False, "out/b": "old"}]
