"""AArch64. LLVM finds `smlal` and `sqxtn` in the portable instructions, so only `sdot` and `tbx` have to be named."""

from dataclasses import dataclass

import numpy as np

from acl_jax.codegen.ir import Value
from acl_jax.codegen.isa.portable import Dot, Isa


@dataclass(frozen=True)
class Neon(Isa):
    def dot(self, sums: Value, x: Value, w: Value) -> Value:
        if x.dtype != np.int8:
            return super().dot(sums, x, w)
        return sums.builder.intrinsic("aarch64.neon.sdot.v4i32.v16i8", sums, sums, w, x)

    def look_up(self, table: Value, indices: Value) -> Value:
        """`tbx` looks in 64 bytes, and keeps the lanes whose index is beyond them."""
        b, found = indices.builder, indices
        for start in range(0, 256, 64):
            entries = (b.load(table, np.uint8, 16, at=start + 16 * part) for part in range(4))
            found = b.intrinsic("aarch64.neon.tbx4.v16i8", found, found, *entries, indices - start)
        return found


NEON = Neon("neon", "aarch64", ("neon",), registers=32)
NEON_DOT = Neon("neondot", "aarch64", ("neon", "dotprod"), registers=32, byte_dot=Dot.of(np.int8, np.int8, 4))
