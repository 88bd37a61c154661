"""The residual add, as a `Plane` of a layer's output and another tensor, fused into that layer's kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from acl_jax.codegen.gpu.kernels.epilogue import clamped
from acl_jax.codegen.gpu.thread import Pointer, Thread, Word
from acl_jax.quant.plane import Plane

TERMS_BYTES = 16


class ResidualForm(NamedTuple):
    """The part of a residual that is code."""

    clamp: tuple[int, int]
    dtype: np.dtype


def residual_terms(plane: Plane) -> NDArray[np.int32]:
    """A kernel reads these as it runs, so that layers of the same shape share one compilation."""
    return np.array([plane.a, plane.b, plane.c, plane.bits], np.int32)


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
    a, b, c, bits = thread.load(addend.terms, 4)
    clamp, dtype = addend.form

    def byte(word: Word, index: int) -> Word:
        # The units that multiply have less to do here than those that shift.
        return thread.dot([(word, 1 << 8 * index)], 0, (dtype, dtype))

    def combine(own: Word, other: Word) -> Word:
        totals = [byte(other, i) * b + (byte(own, i) * a + c) for i in range(4)]
        return thread.pack([clamped(thread, total >> bits, clamp, dtype) for total in totals], dtype)

    return lambda owns, others: [combine(*pair) for pair in zip(owns, others, strict=True)]
