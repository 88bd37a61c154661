"""The residual add, fused into the kernel of the layer before it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from acl_jax.kernels.mosaic.epilogue import clamped

if TYPE_CHECKING:
    from acl_jax.kernels.mosaic.thread import Thread

_NEARBY = (0, 1, -1, 2, -2)


class ResidualForm(NamedTuple):
    """The part of a residual that is code."""

    clamp: tuple[int, int]
    dtype: np.dtype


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

    @property
    def form(self) -> ResidualForm:
        return ResidualForm(self.clamp, self.dtype)

    @property
    def terms(self) -> NDArray[np.int32]:
        """A kernel reads these as it runs, so that layers of the same shape share one compilation."""
        return np.array([self.a, self.b, self.c, self.bits], np.int32)


@dataclass(frozen=True)
class Addend:
    """A residual inside a kernel, with pointers to the other tensor and to its terms."""

    form: ResidualForm
    other: Any
    terms: Any

    def load(self, thread: "Thread", offset: Any, exists: Any, count: int) -> list:
        """`count` words of the other tensor; any words if the place does not exist."""
        return thread.load(self.other + thread.select(exists, offset, 0), count)

    def combiner(self, thread: "Thread") -> Callable[[Sequence, Sequence], list]:
        """A function from words of the layer's output and of the other tensor to words of the result."""
        a, b, c, bits = thread.load(self.terms, 4)
        clamp, dtype = self.form

        def byte(word: Any, index: int) -> Any:
            # The units that multiply have less to do here than those that shift.
            return thread.dot([(word, 1 << 8 * index)], 0, (dtype, dtype))

        def combine(own: Any, other: Any) -> Any:
            totals = [byte(other, i) * b + (byte(own, i) * a + c) for i in range(4)]
            return thread.pack([clamped(thread, total >> bits, clamp, dtype) for total in totals], dtype)

        return lambda owns, others: [combine(*pair) for pair in zip(owns, others, strict=True)]
