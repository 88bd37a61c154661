"""Run generated code in ways that the product does not: between guard pages, for other CPUs, and under an emulator."""

import ctypes
import mmap
import os
import shutil
import subprocess

import numpy as np
import pytest

from acl_jax.codegen import machine_code
from acl_jax.codegen.host import host_target, is_supported
from acl_jax.codegen.ir import Builder
from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.runtime import kernel_address
from acl_jax.codegen.schedule import Memory, Planner
from acl_jax.core.target import Target

_libc = ctypes.CDLL(None)
_Kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)


def target_for(name, monkeypatch):
    """A target with this instruction set; or, where the CPU lacks it, with its tiles and portable twins."""
    if not is_supported(ISAS[name]):
        monkeypatch.setitem(ISAS, name, ISAS[name].twin(ISAS[host_target().isa]))
    return Target("cpu", name)


def _calls(function, arrays, samples, threads):
    """The calls in running order, each buffer's first contents, and the outputs' buffers."""
    plan = Planner(function.isa, samples, threads)
    arguments = [address.buffer for address in function.plan(plan)]
    outputs = arguments[len(arrays) :]
    calls = [call for phase in plan.phases for task in phase.tasks for call in task]
    contents = {buffer: np.ascontiguousarray(array).tobytes() for buffer, array in zip(arguments, arrays, strict=False)}
    contents |= {buffer: b"\xff" * (samples * buffer.size) for buffer in outputs}
    for buffer in (address.buffer for call in calls for address in call.addresses):
        contents.setdefault(buffer, buffer.contents if buffer.memory is Memory.CONSTANT else b"\xff" * buffer.size)
    return calls, contents, outputs


def _results(function, samples, outputs):
    pairs = zip(outputs, function.outputs, strict=True)
    return [np.frombuffer(data, dtype).reshape(samples, *shape) for data, (shape, dtype) in pairs]


def _guarded(data, *, at_the_end):
    """(memory, address) of a copy of `data` that touches a page which may be neither read nor written."""
    inner = -(-len(data) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, inner + 2 * mmap.PAGESIZE)
    start = np.frombuffer(memory, np.uint8).ctypes.data
    for page in (start, start + mmap.PAGESIZE + inner):
        assert _libc.mprotect(ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    address = start + mmap.PAGESIZE + (inner - len(data) if at_the_end else 0)
    ctypes.memmove(address, data, len(data))
    return memory, address


def run_guarded(function, arrays, samples, threads=3):
    """The outputs for these inputs and weights. A load or store one byte outside any buffer ends the process."""
    calls, contents, outputs = _calls(function, arrays, samples, threads)
    runs = []
    for at_the_end in (False, True):
        memory = {buffer: _guarded(data, at_the_end=at_the_end) for buffer, data in contents.items()}
        for kernel, addresses, sizes in calls:
            words = np.array([memory[at.buffer][1] + at.offset for at in addresses] + list(sizes), np.int64)
            _Kernel(kernel_address(kernel))(words.ctypes.data, words[len(addresses) :].ctypes.data)
        runs.append([ctypes.string_at(memory[buffer][1], len(contents[buffer])) for buffer in outputs])
    assert runs[0] == runs[1]
    return _results(function, samples, runs[0])


def run_on_aarch64(module, isa, main, folder, *, stdin=b""):
    """The output of a C program that is linked with a module, under qemu."""
    for tool in ("aarch64-linux-gnu-gcc", "qemu-aarch64"):
        if not shutil.which(tool) and not os.environ.get("ACL_JAX_REQUIRE_QEMU"):
            pytest.skip(f"needs {tool}")
    (folder / "module.o").write_bytes(machine_code.compile_module(module, isa, "aarch64-unknown-linux-gnu"))
    (folder / "main.c").write_text(f"#include <stdio.h>\n{main}")
    subprocess.run(
        ["aarch64-linux-gnu-gcc", "-static", "-w", "main.c", "module.o", "-o", "main"], cwd=folder, check=True
    )
    cpu = "cortex-a76" if "dotprod" in isa.features else "cortex-a53"
    return subprocess.run(["qemu-aarch64", "-cpu", cpu, folder / "main"], input=stdin, stdout=-1, check=True).stdout


def run_emulated(function, arrays, samples, folder):
    """`run_guarded`, but as AArch64 code."""
    calls, contents, outputs = _calls(function, arrays, samples, threads=1)
    starts = dict(zip(contents, np.cumsum([0, *map(len, contents.values())]).tolist(), strict=False))
    names = {kernel: f"kernel{index}" for index, kernel in enumerate(dict.fromkeys(call.kernel for call in calls))}
    module, memory = Builder(), b"".join(contents.values())
    for kernel, name in names.items():
        kernel.define(module, name)
    lines = [f"long {name}(char **, long *);" for name in names.values()]
    lines += [f"char m[{len(memory)}]; int main() {{ fread(m, 1, sizeof m, stdin);"]
    for kernel, addresses, sizes in calls:
        places = ", ".join(f"m + {starts[at.buffer] + at.offset}" for at in addresses)
        lines.append(f"{names[kernel]}((char *[]){{{places}}}, (long[]){{{', '.join(map(str, sizes))}}});")
    main = "\n".join([*lines, "fwrite(m, 1, sizeof m, stdout); }"])
    after = run_on_aarch64(module, function.isa, main, folder, stdin=memory)
    return _results(function, samples, [after[starts[buffer] :][: len(contents[buffer])] for buffer in outputs])
