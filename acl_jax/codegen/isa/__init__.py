"""The instruction sets. `portable.py` has the table of instructions, and the other files what each set overrides."""

from acl_jax.codegen.isa.avx2 import AVX2, AVX512
from acl_jax.codegen.isa.dsp import DSP
from acl_jax.codegen.isa.helium import HELIUM
from acl_jax.codegen.isa.neon import NEON, NEON_DOT
from acl_jax.codegen.isa.portable import PORTABLE, Isa
from acl_jax.codegen.isa.vnni import AVX512_VNNI, AVX_VNNI

# From the slowest to the fastest, for each machine.
ISAS: dict[str, Isa] = {
    isa.name: isa for isa in (PORTABLE, AVX2, AVX_VNNI, AVX512, AVX512_VNNI, NEON, NEON_DOT, DSP, HELIUM)
}
