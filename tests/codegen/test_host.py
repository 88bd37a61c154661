"""The instruction sets, the choice among them, and the cache of object code."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.codegen import ffi, host, machine_code
from acl_jax.codegen.devices import DEVICE_NAMES, device_named
from acl_jax.codegen.ir import Builder
from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.isa.portable import Isa
from acl_jax.codegen.machine import cpu_quota, machine_name
from tests.support.commands import finish, start
from tests.support.generated import run_program

X, W = np.ones((1, 4, 4, 2), np.int8), np.ones((3, 3, 2, 2), np.int8)


@pytest.fixture
def _choosing_anew():
    def forget():
        host._best_isa.cache_clear()
        ffi.why_not_here.cache_clear()

    forget()
    yield
    forget()


@pytest.mark.parametrize("isa", ISAS.values(), ids=list(ISAS))
def test_each_instruction_is_its_portable_twin(isa, tmp_path):
    host.write_check(module := Builder(isa.word), isa, "check")
    if host.is_supported(isa):
        assert host.agrees_with_twin(isa)
    elif isa.machine in ("aarch64", "thumb"):
        device = next(device for device in map(device_named, DEVICE_NAMES) if device.isa == isa)
        (tmp_path / "check.o").write_bytes(machine_code.compile_module(module, isa, device.triple, device.cpu))
        trials = ", ".join(map(str, host.trial_operands(isa).ravel()))
        main = (
            f"long check(void *); int main(void) {{ _Alignas(16) unsigned char m[] = {{{trials}}}; return check(m); }}"
        )
        (tmp_path / "main.c").write_text(main)
        assert run_program(device.name, tmp_path, "main.c", "check.o").returncode == 0
    else:  # Debian's qemu has neither AVX-512 nor VNNI, so this checks only that the instructions are the ones used.
        assembly = machine_code.compile_module(module, isa, "x86_64-unknown-linux-gnu", assembly=True)
        assert all(name in assembly for name in (["vpdpbusd", "vpdpwssd"] if isa.byte_dot else ["vpmaddwd"]))


@pytest.mark.usefixtures("_choosing_anew")
def test_an_instruction_that_differs_from_its_twin_is_avoided(monkeypatch):
    @dataclass(frozen=True)
    class Faulty(Isa):
        def narrow(self, a, b, dtype):
            return super().narrow(b, a, dtype)

    best = host.host_target().isa
    host._best_isa.cache_clear()
    monkeypatch.setitem(ISAS, "faulty", Faulty("faulty"))
    with pytest.warns(UserWarning, match="faulty instructions give wrong results"):
        assert host.host_target().isa == best


def test_the_variable_caps_the_instruction_set(monkeypatch):
    for cap, isa in ISAS.items():
        monkeypatch.setenv("ACL_JAX_MAX_ISA", cap)
        chosen = host.host_target().isa
        assert chosen == cap if host.is_supported(isa) else list(ISAS).index(chosen) < list(ISAS).index(cap)
        assert ISAS[chosen].machine in ("", machine_name())
    monkeypatch.setenv("ACL_JAX_MAX_ISA", "none")
    assert acl.configure(acl.conv2d, X, W, platform="cpu").method == "gemm"
    assert "ACL_JAX_MAX_ISA" in acl.validate(acl.conv2d, X, W, method="native", platform="cpu").reason
    monkeypatch.setenv("ACL_JAX_MAX_ISA", "avx3")
    with pytest.raises(acl.ValidationError, match=r"ACL_JAX_MAX_ISA.*avx2.*avx3"):
        acl.configure(acl.conv2d, X, W, platform="cpu")


@pytest.mark.usefixtures("_choosing_anew")
def test_an_unknown_ffi_leaves_the_jax_forms_with_a_warning(monkeypatch):
    monkeypatch.setattr(ffi, "_MAJOR", 7)
    with pytest.warns(UserWarning, match="XLA's FFI"):
        assert (acl.conv2d(X, W) == 18).all()
    assert acl.configure(acl.conv2d, X, W, platform="cpu").method == "gemm"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, 1.5),
        ("0::/outside/the/container", {"cpu.max": "400000 100000\n"}, 4),
        ("4:memory:/a\n3:cpu,cpuacct:/a", {"cpu,cpuacct/a/cpu.cfs_quota_us": "200000\n"}, 2),
        ("3:cpu,cpuacct:/a", {"cpu,cpuacct/a/cpu.cfs_quota_us": "-1\n"}, np.inf),
    ],
)
def test_the_quota_is_the_least_of_the_cgroups(groups, files, cores, tmp_path):
    for name, text in {"groups": groups, "cpu,cpuacct/a/cpu.cfs_period_us": "100000\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path / "groups", tmp_path) == cores


def test_a_cached_object_is_used_unless_it_is_damaged_or_another_s(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(machine_code, "link", (linked := []).append)
    written = []

    def load(name, isa=ISAS["portable"]):
        def write(b):
            written.append(name)
            with b.function(name, 0):
                pass

        before = set(tmp_path.rglob("*.o"))
        machine_code.load(name, isa, write)
        return set(tmp_path.rglob("*.o")) - before

    (first,), (second,) = load("first"), load("second")
    assert not load("first")
    assert load("first", replace(ISAS["portable"], registers=8))
    assert written == ["first", "second", "first"]
    good = first.read_bytes()
    for damaged in (b"", good[:-9], good[:99] + bytes([good[99] ^ 1]) + good[100:], second.read_bytes()):
        first.write_bytes(damaged)
        load("first")
        assert (linked[-1], first.read_bytes()) == (linked[0], good)
    monkeypatch.setenv("XDG_CACHE_HOME", str(first))  # Nothing can be written under a file.
    load("first")
    assert linked[-1] == linked[0]


def test_a_program_from_another_process_s_cache_runs_or_says_why_not(tmp_path):
    script = """
import pickle, sys, jax, numpy as np, acl_jax as acl
from jax.experimental import serialize_executable as s
x, path = np.ones((1, 4, 4, 2), np.int8), sys.argv[2]
if sys.argv[1] == "save":
    pickle.dump(s.serialize(jax.jit(lambda x: acl.conv2d(x, np.ones((3, 3, 2, 2), np.int8))).lower(x).compile()), open(path, "wb"))
    sys.exit()
acl.conv2d(x.astype(np.float32), np.ones((1, 1, 2, 2), np.float32))
try:
    s.deserialize_and_load(*pickle.load(open(path, "rb")))(x).block_until_ready()
except Exception as error:
    print(error)
acl.conv2d(x, np.ones((3, 3, 2, 2), np.int8))
print(s.deserialize_and_load(*pickle.load(open(path, "rb")))(x).sum())
"""  # noqa: E501
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    for step in ("save", "load"):
        command = [sys.executable, "-c", script, step, tmp_path / "program"]
        output = subprocess.run(command, env=environment, stdout=-1, text=True, check=True).stdout
    assert "compiled in another process" in output
    assert output.split()[-1] == "144"


def test_code_reaches_its_data_however_much_memory_was_mapped_since_the_last_was_linked(tmp_path):
    script = """
import ctypes, mmap
from acl_jax.codegen import machine_code
from acl_jax.codegen.isa.portable import PORTABLE
def write(b):
    with b.function(name, 0):
        b.leave(b.load(b.shared_word(f"word_of_{name}")) + 7)
reserved, to_fill_the_gaps = [], [2**32, *[mmap.PAGESIZE] * 4000, *sorted([2**n for n in range(12, 31)] * 40)[::-1]]
for name in "abcd":
    machine_code.load(name, PORTABLE, write)
    print(ctypes.CFUNCTYPE(ctypes.c_int64)(machine_code.address_of(name))(), end="")
    reserved += [mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0) for size in to_fill_the_gaps]
"""
    assert finish(start(cache_home=tmp_path, python=("-c", script))) == (0, "7777", "")
