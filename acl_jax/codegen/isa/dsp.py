"""Cortex-M4 and its DSP instructions. It has no vectors, but `smlad` multiplies both halves of two registers."""

from dataclasses import dataclass

import numpy as np

from acl_jax.codegen.ir import Value
from acl_jax.codegen.isa.portable import Dot, Isa


@dataclass(frozen=True)
class Dsp(Isa):
    def dot(self, sums: Value, x: Value, w: Value) -> Value:
        if x.lanes != 4 or sums.lanes != 1:
            return super().dot(sums, x, w)
        total = sums.lane(0)
        for x_pair, w_pair in zip(_pairs(x), _pairs(w), strict=True):
            total = total.builder.intrinsic("arm.smlad", total, x_pair, w_pair, total)
        return total.splat(1)

    def total(self, sums: Value, x: Value) -> Value:
        total = sums.lane(0)
        for pair in _pairs(x):
            total = total.builder.intrinsic("arm.smlad", total, pair, pair.like(0x10001), total)
        return total.splat(1)

    def high_multiply(self, x: Value, multiplier: Value, *, rounds: bool) -> Value:
        """`smmlar` takes the high word, so it needs the multiplier doubled. Where that wraps, x is added back."""
        doubled = multiplier << 1
        product = x.astype(np.int64) * doubled.astype(np.int64) + 2**31 * rounds
        return (product >> 32).astype(np.int32) + (x & doubled >> 31)


def _pairs(four: Value) -> tuple[Value, Value]:
    """As 16-bit halves of two registers: the even elements, and the odd ones."""
    b, words = four.builder, four.view(np.uint32)
    if four.dtype.itemsize == 2:
        low, high = words.lane(0), words.lane(1)
        return low & 0xFFFF | high << 16, low >> 16 | high & -0x10000
    word = words.lane(0)
    return b.intrinsic("arm.sxtb16", word, word), b.intrinsic("arm.sxtb16", word, word >> 8 | word << 24)


DSP = Dsp(
    "dsp", "thumb", ("dsp",), vector_bytes=4, registers=12, word_dot=Dot.of(np.int16, np.int16, 4),
    byte_dot=Dot.of(np.int8, np.int8, 4), word=np.int32, is_small=True,
)  # fmt: skip
