"""A cheaper form for sums of two 8-bit values, proved equal on all 65,536 pairs before it is used."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

_NEARBY = (0, 1, -1, 2, -2)


@dataclass(frozen=True)
class Plane:
    """clamp((x*a + y*b + c) >> bits) of stored values, in 32 bits.

    LiteRT's ADD takes three fixed-point multiplications, which usually come to no more than this.
    """

    a: int
    b: int
    c: int
    bits: int
    clamp: tuple[int, int]
    dtype: np.dtype

    @classmethod
    def fit(cls, exact: Callable[[Any, Any], Any], slopes: tuple[float, float], dtype: np.dtype) -> Self | None:
        """The plane that equals `exact` everywhere, if there is one near these `slopes`. `exact` gets NumPy arrays."""
        limits = np.iinfo(dtype)
        x, y = np.ogrid[limits.min : limits.max + 1, limits.min : limits.max + 1]
        table = np.asarray(exact(x.astype(dtype), y.astype(dtype)), np.int64)
        low, high = int(table.min()), int(table.max())
        for bits in (23, 22, 21, 20):
            if (sum(map(abs, slopes)) * limits.max + 256) * 2**bits >= 2**33:
                continue  # Far beyond int32, whatever c is.
            for errors in product(_NEARBY, repeat=2):
                a, b = (round(slope * 2**bits) + error for slope, error in zip(slopes, errors, strict=True))
                linear = x * a + y * b
                # Each entry bounds c on both sides, unless the clamp may have acted on it.
                gaps = (table << bits) - linear
                c = int(gaps[table > low].max(initial=-(2**40)))
                fits = c < gaps[table < high].min(initial=2**40) + 2**bits
                if fits and max(abs(a), abs(b), abs(c), np.abs(linear + c).max()) < 2**31:
                    return cls(a, b, c, bits, (low, high), dtype)
        return None

    def __call__(self, x: Any, y: Any) -> Any:
        total = x.astype(np.int32) * self.a + y.astype(np.int32) * self.b + self.c
        return (total >> self.bits).clip(*self.clamp).astype(self.dtype)
