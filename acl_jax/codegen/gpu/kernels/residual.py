"""The residual add, as a `Plane` of a layer's output and another tensor, fused into that layer's kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from acl_jax.codegen.gpu.thread import Pointer, Thread, Word
from acl_jax.quant.plane import Plane

TERMS_BYTES = 16

_BITS, _LOW_BITS = 23, 15  # Of the terms' fractions, and of their low parts.


class ResidualForm(NamedTuple):
    """The part of a residual that is code."""

    clamp: tuple[int, int]
    dtype: np.dtype


def residual_terms(plane: Plane) -> NDArray[np.int32]:
    """The low parts of a and b, their high parts, and the two parts of c. The parts of a and b each fit in int16.

    A kernel reads these as it runs, so that layers of the same shape share one compilation.
    """
    high, low = np.divmod(np.array([plane.a, plane.b, plane.c], np.int64) << _BITS - plane.bits, 2**_LOW_BITS)
    return np.array([low[0] + (low[1] << 16), high[0] % 2**16 + (high[1] << 16), low[2], high[2]], np.int32)


@dataclass(frozen=True)
class Addend:
    """A residual inside a kernel, with pointers to the other tensor and to its terms."""

    form: ResidualForm
    other: Pointer
    terms: Pointer

    def load(self, thread: Thread, offset: Word, exists: Word, count: int) -> list[Word]:
        """`count` words of the other tensor; any words if the place does not exist."""
        return thread.load_input(self.other + thread.select(exists, offset, 0), count)


def combiner(thread: Thread, addend: Addend | None) -> Callable[[Sequence[Word], Sequence[Word]], list[Word]]:
    """A function from words of the layer's output and of the other tensor to words of the result."""
    if addend is None:
        return lambda owns, _: list(owns)
    low, high, low_constant, high_constant = thread.load(addend.terms, 4)
    (least, most), dtype = addend.form

    def total(pairs: Word, index: int) -> Word:
        """With eight bits of fraction."""
        carry = (thread.dot_pair(low, pairs, index, low_constant, dtype) >> _LOW_BITS) + high_constant
        value = thread.dot_pair(high, pairs, index, carry, dtype)
        value = thread.maximum(value, least << 8) if least > np.iinfo(dtype).min else value
        return thread.minimum(value, most << 8) if most < np.iinfo(dtype).max else value

    def combine(own: Word, other: Word) -> Word:
        pairs = [thread.permute(own, other, picks) for picks in ((0, 4, 1, 5), (2, 6, 3, 7))]
        first, second = (thread.pack_halves(total(word, 0), total(word, 1), dtype) for word in pairs)
        return thread.permute(first, second, (1, 3, 5, 7))

    return lambda owns, others: [combine(*pair) for pair in zip(owns, others, strict=True)]
