"""A cheaper form for sums of two 8-bit values, proved equal on all 65,536 pairs before it is used."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

Binary = Callable[[Any, Any], Any]


def as_plane(exact: Binary, slopes: tuple[float, float], dtype: np.dtype) -> Binary:
    """`exact` as clamp((x*A + y*B + C) >> bits) if some such form has its bits, and otherwise as it is.

    `exact` takes stored values, in NumPy too, and is close to a clamped plane with these `slopes`. LiteRT's ADD takes
    three fixed-point multiplications, which usually come to no more than this.
    """
    codes = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    middle = int(codes[128])
    table = exact(codes[:, None].astype(dtype), codes.astype(dtype)).astype(np.int64)
    low, high = int(table.min()), int(table.max())
    bits = int(np.log2(2**31 / (128 * sum(map(abs, slopes)) + 2)))  # As many as int32 has room for.
    if low == high or bits < 8:
        return exact

    for nudges in product((0, -1, 1), repeat=2):
        a, b = (round(slope * 2**bits) + nudge for slope, nudge in zip(slopes, nudges, strict=True))
        needed = (table << bits) - (a * (codes[:, None] - middle) + b * (codes - middle))
        least, most = needed[table > low].max(), needed[table < high].min() + 2**bits - 1
        if least <= most:
            break
    else:
        return exact
    whole, fraction = divmod(int(least), 2**bits)
    if abs(whole) >= 2**30:
        return exact

    def plane(x: Any, y: Any) -> Any:
        total = (x.astype(np.int32) - middle) * a + (y.astype(np.int32) - middle) * b + fraction
        return ((total >> bits) + whole).clip(low, high).astype(dtype)

    return plane
