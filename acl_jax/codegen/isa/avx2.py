"""x86-64 with AVX2, and AVX-512 without VNNI. `vpmaddubsw` saturates, so 8-bit values are multiplied as 16-bit ones."""

from dataclasses import dataclass

import numpy as np

from acl_jax.codegen.ir import Value
from acl_jax.codegen.isa.portable import Dot, Isa

_PACKS = {"int16": "packssdw", "int8": "packsswb", "uint8": "packuswb"}
_PACK_NAMES = {16: "sse2.{}.128", 32: "avx2.{}", 64: "avx512.{}.512"}
_MULTIPLY_NAMES = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}


@dataclass(frozen=True)
class Avx2(Isa):
    def dot(self, sums: Value, x: Value, w: Value) -> Value:
        if x.dtype != np.int16:
            return super().dot(sums, x, w)
        return sums + sums.builder.intrinsic(f"x86.{_MULTIPLY_NAMES[self.vector_bytes]}", sums, x, w)

    def pin(self, value: Value) -> Value:
        return value.builder.value(f'call {value.type} asm sideeffect "", "=v,0"({value})', value.dtype, value.lanes)

    def narrow(self, a: Value, b: Value, dtype: np.dtype) -> Value:
        name = _PACK_NAMES[self.vector_bytes].format(_PACKS[dtype.name])
        return a.builder.intrinsic(f"x86.{name}", a.view(dtype), a, b)


PAIRS = Dot.of(np.int16, np.int16, 2)
AVX2 = Avx2("avx2", "x86_64", ("avx2", "fma", "bmi", "bmi2"), vector_bytes=32, registers=16, word_dot=PAIRS)
AVX512 = Avx2(
    "avx512",
    "x86_64",
    (*AVX2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl"),
    vector_bytes=64,
    registers=32,
    word_dot=PAIRS,
)
