"""From IR to functions in this process, by way of object code that is cached on disk."""

import ctypes
import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite

from acl_jax.codegen.ir import Builder
from acl_jax.codegen.isa.portable import Isa
from acl_jax.codegen.machine import cache_folder

MAX_CACHED_OBJECTS = 4096  # Of about 3 kB each.

_DIGEST_BYTES = hashlib.sha256().digest_size
_GENERIC_CPUS = {"x86_64": "x86-64"}
_AVX2_TUNING = ("fast-variable-perlane-shuffle", "fast-variable-crosslane-shuffle")
_T = TypeVar("_T")
_linking = threading.Lock()


@cache
def llvm() -> Any:
    """llvmlite's bindings, which are slow to import."""
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    return binding


def compile_module(
    module: Builder, isa: Isa, triple: str | None = None, cpu: str | None = None, *, assembly: bool = False
) -> Any:
    """Object code, or assembly text, for this process or for the system that `triple` names."""
    machine = _target_machine(isa, triple or llvm().get_process_triple(), cpu)
    parsed = llvm().parse_assembly(str(module))
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    # The IR is written as it should run, so it needs only its variables put in registers.
    passes = llvm().create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm().create_pass_builder(machine, llvm().create_pipeline_tuning_options()))
    return machine.emit_assembly(parsed) if assembly else machine.emit_object(parsed)


def load(description: str, isa: Isa, write: Callable[[Builder], None]) -> None:
    """Link the module that `write` makes into this process, for good. `description` must determine its contents."""

    def make() -> bytes:
        write(module := Builder())
        return compile_module(module, isa)

    link(cached(f"{isa} {description}", make))


def link(code: bytes) -> None:
    with _linking:
        _engine().add_object_file(llvm().ObjectFileRef.from_data(code))
        _engine().finalize_object()


def cached(description: str, make: Callable[[], bytes]) -> bytes:
    """The code that `make` gives, from the disk if it has been made before. `description` must determine it."""
    key = hashlib.sha256(f"{generator_version()} {description}".encode()).hexdigest()
    path = (folder := cache_folder()) and folder / "kernels" / f"{key}.o"
    code = _read(path, key) if path else None
    if code is None:
        code = make()
        if path:
            _write(path, key, code)
    return code


def address_of(symbol: str) -> int:
    """Of a function or a shared word that was loaded."""
    with _linking:
        return _engine().get_global_value_address(symbol)


@cache
def _engine() -> Any:
    machine = llvm().Target.from_triple(llvm().get_process_triple()).create_target_machine(jit=True)
    # LLVM's own memory manager may put a module's data farther from its code than the 2 GB that the code can reach.
    return immortal(llvm().create_mcjit_compiler(llvm().parse_assembly(""), machine, use_lmm=True))


def immortal(value: _T) -> _T:
    """Never free `value`: other threads may be using its memory while the interpreter exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


@cache
def _target_machine(isa: Isa, triple: str, cpu: str | None) -> Any:
    cpu = cpu or _GENERIC_CPUS.get(triple.split("-")[0], "generic")
    features = ",".join(f"+{feature}" for feature in (*isa.features, *(_AVX2_TUNING * ("avx2" in isa.features))))
    target = llvm().Target.from_triple(triple)
    relocation = "static" if "-none-" in triple else "pic"  # With no operating system, code stays where it was linked.
    return target.create_target_machine(cpu, features, opt=2, reloc=relocation, codemodel="small")


@cache
def generator_version() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return f"{hashlib.sha256(b''.join(sources)).hexdigest()} {llvmlite.__version__} {llvm().get_process_triple()}"


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _read(path: Path, key: str) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if _checksum(key, code := stored[_DIGEST_BYTES:]) == stored[:_DIGEST_BYTES]:
            return code
    return None


def _write(path: Path, key: str, code: bytes) -> None:
    """A folder that is full or read-only costs only time. A reader that meets half a file finds the wrong checksum."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _trim(path.parent)
        path.write_bytes(_checksum(key, code) + code)
    except OSError:
        with suppress(OSError):
            path.unlink()


@cache
def _trim(folder: Path) -> None:
    """Once in a process, remove the objects that were used longest ago."""
    with suppress(OSError):
        if len(objects := list(folder.glob("*.o"))) > MAX_CACHED_OBJECTS:
            for path in sorted(objects, key=lambda path: path.stat().st_atime)[: -MAX_CACHED_OBJECTS // 2]:
                path.unlink()
