"""From accumulators in registers to words of four activations: the output stage, and the residual add."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from acl_jax.quant.output_stage import OutputStage
from acl_jax.quant.rounding import Arithmetic

if TYPE_CHECKING:
    from acl_jax.kernels.mosaic.thread import Thread

LARGEST_RATIO = 2.0**30


@lru_cache(maxsize=4)
def _uses_high_word(stage: OutputStage) -> bool:
    """Whether every channel's result lies in the high word of its product, with room there for the zero point."""
    if stage.arithmetic not in (Arithmetic.FIXED_TWICE, Arithmetic.FIXED_ONCE):
        return False
    multiplier, shift = stage.fixed_point
    return bool(np.all((multiplier == 0) | ((shift < 0) & (shift >= -23))))


def stage_table(stage: OutputStage | None, channels: int) -> NDArray[np.int32]:
    """[channels, 4]: the constants that `requantize` needs for each channel.

    In fixed point they are the terms of `fixed_point.scale`: the nudge's two words, the multiplier and the shift.
    """
    table = np.zeros((channels, 4), np.int32)
    if stage is None:
        return table
    if stage.arithmetic is Arithmetic.FLOAT32:
        rows = stage.ratio.astype(np.float32).reshape(-1, 1).view(np.int32)
    elif stage.arithmetic is Arithmetic.FLOAT64:
        rows = stage.ratio.reshape(-1, 1).view(np.int32)
    else:
        multiplier, shift = (part.reshape(-1, 1) for part in stage.fixed_point)
        bits = np.where(multiplier == 0, 32, 31 - shift).astype(np.int64)
        nudge = (1 << bits - 1) + ((bits >= 32) & (stage.arithmetic is Arithmetic.FIXED_TWICE)) * 2**30
        if _uses_high_word(stage):
            nudge, bits = nudge + (stage.zero_point << bits), bits - 32
        rows = np.hstack([nudge.view(np.int32), multiplier, bits])
    table[: channels if len(rows) == 1 else len(rows), : rows.shape[1]] = rows
    return table


def requantize(thread: "Thread", stage: OutputStage, accumulators: Sequence, constants: Sequence[Sequence]) -> Any:
    """A word of four activations, from their accumulators and their rows of the `stage_table`."""
    values = [_activation(thread, stage, *pair) for pair in zip(accumulators, constants, strict=True)]
    return thread.pack(values, stage.dtype)


def _activation(thread: "Thread", stage: OutputStage, accumulator: Any, constants: Sequence) -> Any:
    *nudge, multiplier, bits = constants
    signed = stage.arithmetic is Arithmetic.FIXED_TWICE and stage.negatives_matter
    if _uses_high_word(stage):  # The usual case: two instructions.
        if signed:
            nudge = _less_sign_bit(nudge, accumulator)
        _, high = thread.multiply_add(accumulator, multiplier, nudge)
        return _clamp(thread, high >> bits, stage.clamp, stage.dtype)
    if stage.arithmetic is Arithmetic.FLOAT32:
        steps = thread.scale_float32(accumulator, constants[0])
    elif stage.arithmetic is Arithmetic.FLOAT64:
        steps = thread.scale_float64(accumulator, constants[:2])
    else:
        if signed:  # Only a channel that shifts by 32 or more rounds twice.
            nudge = _less_sign_bit(nudge, accumulator & (bits << 26))
        steps = thread.shift_wide(thread.multiply_add(accumulator, multiplier, nudge), bits)
    low, high = (bound - stage.zero_point for bound in stage.clamp)
    return thread.minimum(thread.maximum(steps, low), high) + stage.zero_point


def _less_sign_bit(value: Sequence, word: Any) -> list:
    """The 64-bit (low, high) `value`, less 2**31 if `word` is negative."""
    low, high = value
    return [low ^ (word & -(2**31)), high + ((word & (low ^ -1)) >> 31)]


def _clamp(thread: "Thread", value: Any, clamp: tuple[int, int], dtype: np.dtype) -> Any:
    """Apply the bounds that packing will not."""
    if clamp[0] > np.iinfo(dtype).min:
        value = thread.maximum(value, clamp[0])
    if clamp[1] < np.iinfo(dtype).max:
        value = thread.minimum(value, clamp[1])
    return value


@dataclass(frozen=True)
class Residual:
    """A layer's output combined with another tensor, as clamp((own*a + other*b + c) >> bits) in 32 bits.

    A quantized ADD rounds six times, at four times the cost. But it has only 65,536 pairs of inputs, so `fit` can
    look for constants that give the same result on every one of them.
    """

    a: int
    b: int
    c: int
    bits: int
    clamp: tuple[int, int]
    dtype: np.dtype

    @classmethod
    def fit(cls, table: NDArray, slopes: tuple[float, float]) -> Self | None:
        """The form that equals `table[own, other]` everywhere, if there is one with a and b near `slopes`.

        Both axes of the table run from the least value of its dtype to the greatest.
        """
        limits = np.iinfo(table.dtype)
        own, other = np.ogrid[limits.min : limits.max + 1, limits.min : limits.max + 1]
        low, high = int(table.min()), int(table.max())
        wanted = table.astype(np.int64)
        for bits, *errors in product((23, 22, 21, 20), _NEARBY, _NEARBY):
            a, b = (round(slope * 2**bits) + error for slope, error in zip(slopes, errors, strict=True))
            linear = own * a + other * b
            # Each entry bounds c on both sides, unless the clamp may have acted on it.
            gaps = (wanted << bits) - linear
            c = int(gaps[wanted > low].max(initial=-(2**40)))
            exact = c < gaps[wanted < high].min(initial=2**40) + 2**bits
            if exact and max(abs(a), abs(b), abs(c), np.abs(linear + c).max()) < 2**31:
                return cls(a, b, c, bits, (low, high), table.dtype)
        return None

    def on_arrays(self, own: Any, other: Any) -> Any:
        """The same function in plain JAX."""
        total = own.astype(np.int32) * self.a + other.astype(np.int32) * self.b + self.c
        return (total >> self.bits).clip(*self.clamp).astype(self.dtype)

    def __call__(self, thread: "Thread", own: Any, other: Any) -> Any:
        """Combine two words of four activations."""
        values = []
        for index in range(4):
            total = thread.byte(own, index, self.dtype) * self.a + self.c
            total += thread.byte(other, index, self.dtype) * self.b
            values.append(_clamp(thread, total >> self.bits, self.clamp, self.dtype))
        return thread.pack(values, self.dtype)


_NEARBY = (0, 1, -1, 2, -2)
