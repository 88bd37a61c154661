"""The output stage: from accumulators in registers to words of four activations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from acl_jax.codegen.gpu.thread import Thread, Word
from acl_jax.quant.rounding import Arithmetic, OutputStage

LARGEST_RATIO = 2.0**30


def _rounds_by_sign(stage: OutputStage) -> bool:
    return stage.arithmetic is Arithmetic.FIXED_TWICE and stage.negatives_matter


def _uses_high_word(stage: OutputStage) -> bool:
    """Whether every channel's result lies in the high word of its product, with room there for the zero point."""
    if stage.arithmetic not in (Arithmetic.FIXED_TWICE, Arithmetic.FIXED_ONCE):
        return False
    multiplier, shift = stage.fixed_point
    largest = -2 if _rounds_by_sign(stage) else -1  # Then the low word of every nudge is 2**30.
    return bool(np.all((multiplier == 0) | ((shift <= largest) & (shift >= -23))))


def stage_table(stage: OutputStage | None, channels: int) -> NDArray[np.int32]:
    """[channels, 4]: the constants that an `Epilogue` needs for each channel.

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
        bits = np.where(multiplier == 0, 33, 31 - shift).astype(np.int64)
        nudge = (1 << (bits - 1)) + ((bits >= 32) & (stage.arithmetic is Arithmetic.FIXED_TWICE)) * 2**30
        if _uses_high_word(stage):
            nudge, bits = nudge + (stage.zero_point << bits), bits - 32
        rows = np.hstack([nudge.view(np.int32), multiplier, bits])
    table[: channels if len(rows) == 1 else len(rows), : rows.shape[1]] = rows
    return table


@dataclass(frozen=True)
class Epilogue:
    """The part of an output stage that is code. The rest is its `stage_table`."""

    arithmetic: Arithmetic
    rounds_by_sign: bool
    zero_point: int | None  # None in the usual case, in which the table holds it and a result takes two instructions.
    clamp: tuple[int, int]
    dtype: np.dtype

    @classmethod
    def of(cls, stage: OutputStage) -> Self:
        zero_point = None if _uses_high_word(stage) else stage.zero_point
        return cls(stage.arithmetic, _rounds_by_sign(stage), zero_point, stage.clamp, stage.dtype)

    def __call__(self, thread: Thread, accumulators: Sequence[Word], constants: Sequence[Sequence[Word]]) -> Word:
        """A word of four activations, from their accumulators and their rows of the table."""
        values = [self._activation(thread, *pair) for pair in zip(accumulators, constants, strict=True)]
        return thread.pack(values, self.dtype)

    def _activation(self, thread: Thread, accumulator: Word, constants: Sequence[Word]) -> Word:
        *nudge, multiplier, bits = constants
        if self.zero_point is None:
            if self.rounds_by_sign:  # `_less_sign_bit`, knowing that it always borrows.
                nudge = [thread.flip_if_negative(nudge[0], accumulator), nudge[1] + (accumulator >> 31)]
            return _clamped(thread, thread.scale_high(accumulator, multiplier, nudge, bits), self.clamp, self.dtype)
        if self.arithmetic is Arithmetic.FLOAT32:
            steps = thread.scale_float32(accumulator, constants[0])
        elif self.arithmetic is Arithmetic.FLOAT64:
            steps = thread.scale_float64(accumulator, constants[:2])
        else:
            if self.rounds_by_sign:  # Only a channel that shifts by 32 or more rounds twice.
                nudge = _less_sign_bit(nudge, accumulator & (bits << 26))
            steps = thread.scale_wide(accumulator, multiplier, nudge, bits)
        low, high = (bound - self.zero_point for bound in self.clamp)
        return thread.minimum(thread.maximum(steps, low), high) + self.zero_point


def _less_sign_bit(value: Sequence[Word], word: Word) -> list[Word]:
    """The 64-bit (low, high) `value`, less 2**31 if `word` is negative."""
    low, high = value
    return [low ^ (word & -(2**31)), high + ((word & (low ^ -1)) >> 31)]


def _clamped(thread: Thread, value: Word, clamp: tuple[int, int], dtype: np.dtype) -> Word:
    """Apply the bounds that packing will not."""
    if clamp[0] > np.iinfo(dtype).min:
        value = thread.maximum(value, clamp[0])
    if clamp[1] < np.iinfo(dtype).max:
        value = thread.minimum(value, clamp[1])
    return value
