"""Cortex-M55 and Helium (MVE). `vmlava` adds all the products of two vectors to one general register."""

from dataclasses import dataclass

import numpy as np

from acl_jax.codegen.ir import Value
from acl_jax.codegen.isa.portable import Dot, Isa


@dataclass(frozen=True)
class Helium(Isa):
    def dot(self, sums: Value, x: Value, w: Value) -> Value:
        if sums.lanes != 1:
            return super().dot(sums, x, w)
        total, no = sums.lane(0), sums.builder.constant(0, np.int32)  # Not unsigned, subtracted or exchanged.
        factors = [factor.astype(f"i{16 // x.lanes}") for factor in (x, w)]  # A load widens them to fill a vector.
        name = f"arm.mve.vmldava.v{x.lanes}i{128 // x.lanes}"
        return total.builder.intrinsic(name, total, no, no, no, total, *factors).splat(1)

    def high_multiply(self, x: Value, multiplier: Value, *, rounds: bool) -> Value:
        return x.builder.intrinsic(f"arm.mve.vq{'r' * rounds}dmulh.v4i32", x, x, multiplier)

    def look_up(self, table: Value, indices: Value) -> Value:
        gather = f"@llvm.arm.mve.vldr.gather.offset.v16i8.p0.v16i8({table.builder.pointer(table)}, {indices}"
        return table.builder.value(f"call {indices.type} {gather}, i32 8, i32 0, i32 1)", np.uint8, 16)


HELIUM = Helium(
    "helium", "thumb", ("mve.fp",), registers=8, word_dot=Dot.of(np.int16, np.int16, 8),
    byte_dot=Dot.of(np.int8, np.int8, 16), word=np.int32, is_small=True,
)  # fmt: skip
