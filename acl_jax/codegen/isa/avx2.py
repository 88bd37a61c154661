"""x86-64 with AVX2, and AVX-512 without VNNI. `vpmaddubsw` saturates, so 8-bit values are multiplied as 16-bit ones."""

from dataclasses import dataclass

import numpy as np

from acl_jax.codegen.ir import Value
from acl_jax.codegen.isa.portable import Dot, Isa

_PACKS = {"int16": "packssdw", "int8": "packsswb", "uint8": "packuswb"}
_PACK_NAMES = {16: "sse2.{}.128", 32: "avx2.{}", 64: "avx512.{}.512"}
_SHUFFLE_NAMES = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}
_MULTIPLY_NAMES = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}
_ROUND_DOWN = 9  # With exceptions suppressed.


@dataclass(frozen=True)
class Avx2(Isa):
    def dot(self, sums: Value, x: Value, w: Value) -> Value:
        if x.dtype != np.int16:
            return super().dot(sums, x, w)
        return sums + sums.builder.intrinsic(f"x86.{_MULTIPLY_NAMES[self.vector_bytes]}", sums, x, w)

    def load_first(self, address: Value, dtype: np.dtype, count: int, lanes: int, at: Value) -> Value:
        """With AVX-512 it is one load under a mask, where LLVM would piece it together."""
        if count.bit_count() == 1 or "avx512bw" not in self.features:
            return super().load_first(address, dtype, count, lanes, at)
        b = address.builder
        mask, zeros = b.constant([lane < count for lane in range(lanes)], np.bool_, lanes), b.constant(0, dtype, lanes)
        name = f"@llvm.masked.load.v{lanes}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}.p0"
        return b.value(f"call {zeros.type} {name}({b.pointer(address, at)}, i32 1, {mask}, {zeros})", dtype, lanes)

    def look_up(self, table: Value, indices: Value) -> Value:
        """`vpshufb` looks in 16 bytes, and gives 0 for an index from 128. Three more bits choose among its results."""
        if self.vector_bytes == 64:
            return _look_up_in_pairs(table, indices)

        def sixteen(start: int, index: Value) -> Value:
            entries = table.builder.load(table, np.uint8, 16, at=start)
            return _pick_bytes(entries.shuffle(np.arange(indices.lanes) % 16), index)

        def among(start: int, size: int) -> Value:
            if size == 16:
                return sixteen(start, indices) | sixteen(start + 128, indices ^ 128)
            is_upper = (indices.view(np.int16) << 8 - (size // 2).bit_length()).view(np.int8) < 0
            return is_upper.choose(among(start + size // 2, size // 2), among(start, size // 2))

        return among(0, 128)

    def floor_of_line(self, x: Value, high: Value, low: Value, nudge: Value, offset: Value) -> Value:
        """Each step rounds down, and passes no multiple of u, or no threshold of the result, on its way."""
        b, real, down = x.builder, x.astype(np.float32), x.builder.constant(_ROUND_DOWN, np.int32)
        total = b.intrinsic("x86.avx512.vfmadd.ps.512", real, real, low, nudge, down)
        total = b.intrinsic("x86.avx512.vfmadd.ps.512", real, real, high, total, down)
        total = b.intrinsic("x86.avx512.add.ps.512", real, total, offset, down)
        return b.intrinsic("x86.avx512.mask.cvtps2dq.512", x, total, x, b.constant(-1, np.int16), down)

    def pin(self, value: Value) -> Value:
        return value.builder.value(f'call {value.type} asm sideeffect "", "=v,0"({value})', value.dtype, value.lanes)

    def narrow(self, a: Value, b: Value, dtype: np.dtype) -> Value:
        name = _PACK_NAMES[self.vector_bytes].format(_PACKS[dtype.name])
        return a.builder.intrinsic(f"x86.{name}", a.view(dtype), a, b)


def _pick_bytes(entries: Value, index: Value) -> Value:
    return index.builder.intrinsic(f"x86.{_SHUFFLE_NAMES[index.lanes]}", index, entries, index)


def _look_up_in_pairs(table: Value, indices: Value) -> Value:
    """AVX-512's `vpermi2w` looks in 64 pairs of bytes. It serves the even lanes and then the odd ones."""
    b, lanes = indices.builder, np.arange(64)
    quarters = [b.load(table, np.uint16, 32, at=start) for start in range(0, 256, 64)]
    place_in_pair = indices & 1 | b.constant(list(lanes & 14), np.uint8, 64)

    def entries(pair: Value) -> Value:
        low, high = (
            b.intrinsic("x86.avx512.vpermi2var.hi.512", pair, quarters[i], pair, quarters[i + 1]) for i in (0, 2)
        )
        return _pick_bytes((pair & 64).differs(0).choose(high, low).view(np.uint8), place_in_pair)

    even, odd = (entries(indices.view(np.uint16) >> bits) for bits in (1, 9))
    return even.shuffle(lanes + lanes % 2 * 64, odd)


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
