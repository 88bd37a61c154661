"""The CPUs that a model can be compiled for, by the names that compilers give them."""

from dataclasses import dataclass

from acl_jax.codegen import machine_code
from acl_jax.codegen.host import host_target
from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.isa.portable import Isa
from acl_jax.core.errors import one_of

HOST = "host"

_X86_64, _AARCH64 = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_INSTRUCTION_SETS_AND_TRIPLES = {
    "x86-64": ("portable", _X86_64),
    "x86-64-v2": ("portable", _X86_64),
    "x86-64-v3": ("avx2", _X86_64),
    "x86-64-v4": ("avx512", _X86_64),
    "cortex-a53": ("neon", _AARCH64),
    "cortex-a55": ("neondot", _AARCH64),
    "cortex-a72": ("neon", _AARCH64),
    "cortex-a76": ("neondot", _AARCH64),
    "cortex-m4": ("dsp", "thumbv7em-none-unknown-eabihf"),
    "cortex-m55": ("helium", "thumbv8.1m.main-none-unknown-eabihf"),
}
DEVICE_NAMES = (HOST, *_INSTRUCTION_SETS_AND_TRIPLES)


@dataclass(frozen=True)
class Device:
    name: str
    isa: Isa
    triple: str

    @property
    def cpu(self) -> str | None:
        """The host's code is that of a call from Python, which needs only its instruction set."""
        return None if self.name == HOST else self.name


def device_named(name: str) -> Device:
    if one_of("target", name, DEVICE_NAMES) == HOST:
        return Device(name, ISAS[host_target().isa or "portable"], machine_code.llvm().get_process_triple())
    isa, triple = _INSTRUCTION_SETS_AND_TRIPLES[name]
    return Device(name, ISAS[isa], triple)
