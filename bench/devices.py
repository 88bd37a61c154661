"""Compiled objects: their memory beside TFLite Micro's, their speed on the host, and their instructions on Arm.

python -m bench.devices          The MLPerf Tiny models.
python -m bench.devices --check  Every model that can be compiled, on every target, through its self-test.
"""

import argparse
import ctypes
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import acl_jax as acl
from acl_jax.codegen.devices import device_named
from acl_jax.codegen.schedule import aligned_empty
from acl_jax.graph.costs import multiply_accumulates
from acl_jax.model.device import DeviceModel, compile_for_device
from acl_jax.workflows.c_library import library_files, write_files
from acl_jax.workflows.timing import noise
from bench import micro
from bench.boards import BOARDS
from bench.timing import DATA, machine, print_table, race

ARM = ("cortex-a53", "cortex-a76", "cortex-m4", "cortex-m55")
TINY = sorted((DATA / "models").glob("mlperf_*_int8.tflite"))
CALLS = 20  # Timed together, since one takes little longer than reading the clock.


def checked(model: acl.Model, target: str, folder: Path) -> DeviceModel:
    """Leaves the object and its self-test, which has passed, in the folder."""
    compiled = compile_for_device(model.compiled, device_named(target), "model")
    write_files(folder, library_files(compiled, model))
    board = BOARDS[target]
    done = board.run(board.link(folder, "model_self_test.c", "model.o"))
    assert done.returncode == 0, f"{target}: {done.stdout}"
    return compiled


def memory(path: Path, folder: Path) -> list[Any]:
    compiled = checked(acl.load(path), "cortex-m4", folder)
    code, size = compiled.object, path.stat().st_size
    ends = sum(info.size * info.dtype.itemsize for info in (*compiled.inputs, *compiled.outputs))
    sizes = code.arena_bytes, code.arena_bytes + ends, micro.arena_bytes(path), len(code.code), size
    return [path.stem, *(f"{each:,}" for each in sizes), len(code.code) / size]


def host_speed(path: Path, folder: Path) -> list[Any]:
    model, library = acl.load(path, threads=1), folder / f"{path.stem}.so"
    arena = aligned_empty(checked(model, "host", folder).object.arena_bytes)
    subprocess.run(["gcc", "-shared", "-o", library, folder / "model.o"], check=True)
    (x,), run = noise(model.inputs, 1), ctypes.CDLL(str(library)).model_run
    y = np.empty_like(model(x))
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (arena, x, y)]
    rivals = {
        "object": lambda: [run(*pointers) for _ in range(CALLS)],
        "Python": lambda: [model(x) for _ in range(CALLS)],
    }
    ours, python = (1e6 * seconds / CALLS for seconds in race(rivals).values())
    np.testing.assert_array_equal(y, model(x))
    return [path.stem, ours, python, ours / python]


def instructions(path: Path, folder: Path) -> list[Any]:
    model, row = acl.load(path), [path.stem]
    products = sum(multiply_accumulates(node, model.graph) for node in model.graph.nodes)
    for target in ARM:
        checked(model, target, folder)
        row.append(BOARDS[target].count_instructions(folder / "program", "model_run").total() / products)
    return row


def everywhere(path: Path, folder: Path) -> list[Any]:
    model, row = acl.load(path), [path.stem]
    for target in ("host", "x86-64", "x86-64-v3", *ARM):
        try:
            row.append(f"{checked(model, target, folder).object.arena_bytes:,}")
        except acl.UnsupportedError:
            row.append("refused")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", nargs="*", type=Path, metavar="MODEL", help="by default, all the published ones")
    paths = parser.parse_args().check
    print(machine())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if paths is not None:
            paths = paths or sorted((DATA / "models").rglob("*.tflite"))
            print_table(["Arena", "host", "x86-64", "x86-64-v3", *ARM], (everywhere(path, folder) for path in paths))
            return
        header = ["Cortex-M4, bytes", "Arena", "With inputs and outputs", "Micro's arena", "Object", ".tflite", "Ratio"]
        print_table(header, (memory(path, folder) for path in TINY))
        print_table(["Host, µs", "Object", "Python, one thread", "Ratio"], (host_speed(path, folder) for path in TINY))
        print_table(["Emulated instructions a multiply-add", *ARM], (instructions(path, folder) for path in TINY))


if __name__ == "__main__":
    main()
