"""x86-64 with VNNI, in its 512-bit and 256-bit forms: one instruction multiplies and adds, without saturating."""

from dataclasses import dataclass

import numpy as np

from acl_jax.codegen.ir import Value
from acl_jax.codegen.isa.avx2 import AVX2, AVX512, PAIRS, Avx2
from acl_jax.codegen.isa.portable import Dot


@dataclass(frozen=True)
class Vnni(Avx2):
    def dot(self, sums: Value, x: Value, w: Value) -> Value:
        if sums.dtype.kind == "f":
            return super().dot(sums, x, w)
        name = "vpdpbusd" if x.dtype == np.uint8 else "vpdpwssd"
        # As assembly, since LLVM would split `vpdpwssd` into the two instructions that it replaces.
        prefix, register = ("", "v") if "avx512vnni" in self.features else ("{vex} ", "x")
        text = f'asm "{prefix}{name} $3, $2, $0", "={register},0,{register},{register}"'
        return sums.builder.value(f"call {sums.type} {text}({sums}, {x}, {w}) memory(none)", sums.dtype, sums.lanes)


_QUADS = Dot.of(np.uint8, np.int8, 4)
AVX_VNNI = Vnni("avxvnni", "x86_64", (*AVX2.features, "avxvnni"), 32, 16, PAIRS, _QUADS)
AVX512_VNNI = Vnni("avx512vnni", "x86_64", (*AVX512.features, "avx512vnni"), 64, 32, PAIRS, _QUADS)
