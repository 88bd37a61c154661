"""Run generated code in ways that the product does not: between guard pages, for other CPUs, and under an emulator."""

import ctypes
import mmap
import os

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.codegen.devices import device_named
from acl_jax.codegen.host import host_target, is_supported
from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.machine import machine_name
from acl_jax.codegen.runtime import kernel_address
from acl_jax.codegen.schedule import Memory, Planner
from acl_jax.core.target import Target
from acl_jax.model.device import compile_for_device
from acl_jax.model.program import Program
from acl_jax.quant.rounding import ROUNDINGS
from acl_jax.workflows.c_library import library_files, write_files
from bench.boards import BOARDS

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


def generated(graph, *inputs, rounding="tflite"):
    """Each output of a graph that is all generated, from `run_guarded`, with an axis for the samples."""
    program = Program(acl.Model(graph, backends=["cpu"], optimize=False, rounding=rounding).graph, ROUNDINGS[rounding])
    assert [node.kind for at, node in enumerate(program.graph.nodes) if at not in program.forms] == []
    (segment,), given = program.segments, dict(zip(program.graph.inputs, inputs, strict=True))
    arrays = [
        *map(given.get, segment.inputs),
        *segment.weights(program.weights["constants"], program.weights["packed"]),
    ]
    results = dict(zip(segment.outputs, run_guarded(segment.function, arrays, len(inputs[0])), strict=True))
    return [results[tensor] for tensor in program.graph.outputs]


def board_for(target):
    """Skips the test if this machine cannot link or run programs for the target."""
    board = BOARDS[target]
    if board.missing_tools and not os.environ.get("ACL_JAX_REQUIRE_QEMU"):
        pytest.skip(f"needs {' and '.join(board.missing_tools)}")
    if target.startswith("x86") and machine_name() != "x86_64":
        pytest.skip("needs a compiler for x86-64")
    if not (board.emulator or is_supported(device_named(target).isa)):
        pytest.skip(f"neither this CPU nor qemu has the instructions of {target}")
    return board


def run_program(target, folder, *sources):
    board = board_for(target)
    return board.run(board.link(folder, *sources))


def run_compiled(model, target, steps, folder):
    """The outputs of each of these `steps`, which are lists of inputs, from a C program that is linked with the model.

    The program fails if the model writes past its arena or an output, or takes more stack than its header says.
    """
    board_for(target)
    write_files(folder, library_files(compile_for_device(model.compiled, device_named(target), "model")))
    inputs = [np.stack(arrays).reshape(len(steps), -1).view(np.uint8) for arrays in zip(*steps, strict=True)]
    outputs = range(len(model.outputs))
    lines = [_HARNESS, *(f"BUFFER(output{i}, MODEL_OUTPUT{i}_BYTES)" for i in outputs)]
    for i, array in enumerate(inputs):
        values = str(array.tolist()).replace("[", "{").replace("]", "}")
        lines.append(f"static const _Alignas(8) unsigned char input{i}[][{array.shape[1]}] = {values};")
    arguments = ["arena", *(f"input{i}[step]" for i in range(len(inputs))), *(f"output{i}" for i in outputs)]
    lines += [
        f"int main(void) {{ FILL(arena) model_reset(arena); for (int step = 0; step < {len(steps)}; step++) {{",
        *(f"FILL(output{i})" for i in outputs),
        f"PAINT_STACK model_run({', '.join(arguments)}); CHECK_STACK CHECK(arena, MODEL_ARENA_BYTES)",
        *(f"CHECK(output{i}, MODEL_OUTPUT{i}_BYTES) show(output{i}, MODEL_OUTPUT{i}_BYTES);" for i in outputs),
        "memset(arena + MODEL_STATE_BYTES, 0x3C, MODEL_ARENA_BYTES - MODEL_STATE_BYTES); } }",
    ]
    (folder / "main.c").write_text("\n".join(lines))
    done = run_program(target, folder, "main.c", "model.o")
    assert done.returncode == 0, {2: "it wrote past a buffer", 3: "it took more stack"}.get(done.returncode, done)
    printed = iter(done.stdout.splitlines())
    return [
        [np.frombuffer(bytes.fromhex(next(printed)), info.dtype).reshape(info.shape) for info in model.outputs]
        for _ in steps
    ]


_HARNESS = r"""
#include <stdio.h>
#include <string.h>
#include "model.h"
#define BUFFER(name, size) static _Alignas(64) unsigned char name[size + 64];
#define FILL(name) memset(name, 0xA5, sizeof name);
#define CHECK(name, size) for (int i = 0; i < 64; i++) if (name[size + i] != 0xA5) return 2;
#if defined(__x86_64__)
#define READ_STACK_POINTER "mov %%rsp, %0"
#else
#define READ_STACK_POINTER "mov %0, sp"
#endif
#define PAINT_STACK volatile unsigned char *top; __asm volatile(READ_STACK_POINTER : "=r"(top)); \
    for (int i = 1; i <= 256; i++) top[-MODEL_STACK_BYTES - i] = 0xA5;
#define CHECK_STACK for (int i = 1; i <= 256; i++) if (top[-MODEL_STACK_BYTES - i] != 0xA5) return 3;
BUFFER(arena, MODEL_ARENA_BYTES)
static void show(const unsigned char *bytes, int size) {
    for (int i = 0; i < size; i++) printf("%02x", bytes[i]);
    puts("");
}
"""
