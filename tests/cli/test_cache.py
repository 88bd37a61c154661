import os
import shutil
import sys

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.cli import cache
from acl_jax.codegen.machine import cache_folder
from tests.support.commands import acl_jax, finish, start

# Past this size no file can grow, which is how a full disk looks to the process.
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); import acl_jax.cli as c; c.main()"


@pytest.fixture(scope="module")
def run_quietly(tmp_path_factory):
    """Runs a model in a process of its own, and checks that it says what it does without a cache and no more."""
    folder = tmp_path_factory.mktemp("job")
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo((1, 8, 8, 3), np.int8, "NHWC", acl.Quantization(1 / 128)))
    acl.save(acl.Model(g.build(g.min(g.add(x, x), (1, 2)))), folder / "model.tflite")  # One generated, and one in JAX.
    np.save(folder / "x.npy", np.random.default_rng(0).integers(-128, 128, (65, 8, 8, 3), dtype=np.int8))
    np.save(folder / "one.npy", np.zeros((8, 8, 3), np.int8))  # After a full batch, so it has a program of its own.
    arguments = ["run", folder / "model.tflite", folder / "x.npy", folder / "one.npy"]
    expected = acl_jax(*arguments).out

    def run(cache_home, **more):
        process = start(*arguments, cache_home=cache_home, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0", **more)
        assert finish(process) == (0, expected, "")

    return run


@pytest.fixture(scope="module")
def warm(run_quietly, tmp_path_factory):
    cache_home, packages = tmp_path_factory.mktemp("cache"), tmp_path_factory.mktemp("packages")
    (packages / "zstandard.py").write_text("raise SystemExit('its entries would have no checksum')")
    run_quietly(cache_home, PYTHONPATH=os.pathsep.join([str(packages), *sys.path]))
    return cache_home


def entries(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_second_run_finds_its_programs(run_quietly, warm):
    before = entries(warm / "acl-jax")
    run_quietly(warm)
    assert entries(warm / "acl-jax") == before != {}


def test_damaged_entries_are_dropped(run_quietly, warm, tmp_path):
    shutil.copytree(warm, tmp_path, dirs_exist_ok=True)
    for name, contents in entries(tmp_path).items():
        middle = len(contents) // 2
        (tmp_path / name).write_bytes(contents[:middle] + b"damage" + contents[middle + 6 :])
    run_quietly(tmp_path)
    assert not any(b"damage" in contents for contents in entries(tmp_path).values())


def test_a_full_disk_leaves_no_half_entries(run_quietly, tmp_path):
    run_quietly(tmp_path, python=("-B", "-c", FULL_DISK))
    assert entries(tmp_path) == {}


def test_a_folder_that_cannot_be_written(run_quietly, tmp_path):
    (tmp_path / "file").touch()  # Unlike a read-only folder, this stops root as well.
    run_quietly(tmp_path / "file")


def test_jax_s_own_folder_is_respected(run_quietly, tmp_path):
    run_quietly(tmp_path / "ours", JAX_COMPILATION_CACHE_DIR=str(tmp_path / "theirs"))
    assert entries(tmp_path / "theirs")
    assert all(path.suffix == ".o" for path in entries(tmp_path / "ours"))


def test_where_the_folder_is(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for cache_home, folder in [("", ".cache"), ("relative", ".cache"), (str(tmp_path / "xdg"), "xdg")]:
        monkeypatch.setenv("XDG_CACHE_HOME", cache_home)
        assert cache_folder() == tmp_path / folder / "acl-jax"


def test_the_entries_used_longest_ago_go_first(tmp_path):
    for age, name in enumerate(["new-cache", "middle-cache", "old-cache", "not ours"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (1000 - age, 0))
    cache.trim(tmp_path, 25)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["middle-cache", "new-cache", "not ours"]
