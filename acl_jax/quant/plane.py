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
            a, b = (round(slope * 2**bits) for slope in slopes)
            # Each entry bounds c on both sides, unless the clamp may have acted on it.
            gaps = (table << bits) - (x * a + y * b)
            floors, ceilings = _near_the_top(gaps, table > low, limits), _near_the_top(-gaps, table < high, limits)
            for a_error, b_error in product(_NEARBY, repeat=2):
                c = int((floors @ [1, -a_error, -b_error]).max(initial=-(2**40)))
                fits = c < 2**bits - (ceilings @ [1, a_error, b_error]).max(initial=-(2**40))
                plane = cls(a + a_error, b + b_error, c, bits, (low, high), dtype)
                corners = (plane.a * p + plane.b * q + c for p, q in product((limits.min, limits.max), repeat=2))
                if fits and max(map(abs, (plane.a, plane.b, c, *corners))) < 2**31:
                    return plane
        return None

    def __call__(self, x: Any, y: Any) -> Any:
        total = x.astype(np.int32) * self.a + y.astype(np.int32) * self.b + self.c
        return (total >> self.bits).clip(*self.clamp).astype(self.dtype)


def _near_the_top(values: np.ndarray, counts: np.ndarray, limits: np.iinfo) -> np.ndarray:
    """Rows of (value, x, y) for those that count, and could be the largest once the slopes have moved a little."""
    reach = 4 * max(_NEARBY) * (limits.max + 1)
    places = np.flatnonzero(counts & (values >= values[counts].max(initial=-(2**62)) - reach))
    x, y = np.divmod(places, len(values))
    return np.stack([values.ravel()[places], x + limits.min, y + limits.min], axis=1)
