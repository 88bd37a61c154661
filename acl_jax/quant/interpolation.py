"""Functions of one 16-bit value as LiteRT and TFLite Micro have them: straight lines between the entries of a table.

They take NumPy's integers or JAX's, and give int32.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from acl_jax.core.quantization import round_half_away
from acl_jax.core.tensor import Array
from acl_jax.quant.table import look_up

_INTERVALS = 512


def sample(
    function: Callable[[np.ndarray], np.ndarray], before: tuple[float, int], after: tuple[float, int],
    real: type[np.floating] = np.float32,
) -> NDArray[np.int32]:  # fmt: skip
    """The table for `interpolate`, from the input's and the output's (scale, zero point), worked out as `real`.

    Each entry is moved by half of the error that a straight line leaves in the middle of its interval.
    """
    (least, most), (lowest, highest) = (
        real(scale) * (np.array([-(2**15), 2**15 - 1]) - zero_point).astype(real)
        for scale, zero_point in (before, after)
    )
    step, steps_a_unit = (most - least) / _INTERVALS, 2**16 / (highest - lowest)
    places = least + np.arange(_INTERVALS + 1, dtype=real) * step
    with np.errstate(all="ignore"):
        ends, middles, last = (function(x) * steps_a_unit for x in (places, places[:-1] + step / 2, most[None]))
        starts = round_half_away(ends[:-1])
        errors = round_half_away((ends[1:] + starts) / 2) - round_half_away(middles)
        entries = np.append(starts - round_half_away(errors / 2), round_half_away(last))
    return np.nan_to_num(entries).clip(-(2**15), 2**15 - 1).astype(np.int32)


def interpolate(table: NDArray[np.int32], x: Array) -> Array:
    """For stored values in the range of int16. As in LiteRT, a slope that does not fit in 16 bits wraps."""
    x, slopes = x.astype(np.int32), np.diff(table).astype(np.int16).astype(np.int32)
    index = (x >> 7) + _INTERVALS // 2
    return (look_up(table, index) + (look_up(slopes, index) * (x & 127) + 64 >> 7)).astype(np.int16).astype(np.int32)


def _sigmoid_table() -> NDArray[np.int32]:
    """65,536ths, at each 24th from 0, moved as in `sample`."""
    start, middle, end = (2**16 / (1 + np.exp(-(np.arange(255) + offset) / 24)) for offset in (0, 0.5, 1))
    return np.append(np.round(start + (middle - (start + end) / 2) / 2), 2**16 - 1).astype(np.int32)


SIGMOID_TABLE = _sigmoid_table()


def sigmoid_scaling(scale: float, exact_powers: tuple[int, ...] = (-12,)) -> tuple[int, int]:
    """(multiplier, shift) from steps of `scale` to 12,288ths. LiteRT rounds it to any of these `exact_powers`."""
    if (power := power_of_two(scale)) is not None and power in exact_powers:
        return 3 << power + 12, 0
    multiplier, shift = scale * 4096 * 3, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    return min(int(multiplier), 2**16 - 1), shift


def power_of_two(scale: float) -> int | None:
    """The exponent, if LiteRT takes the scale for a power of 2."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def logistic16(x: Array, multiplier: int, shift: int) -> Array:
    """In 32,768ths."""
    is_negative, above = _sigmoid(x, multiplier, shift, 9, 0x7FFF << 10)
    return above + is_negative * (2**25 - 1 - 2 * above) + 2**9 >> 10


def tanh16(x: Array, multiplier: int, shift: int) -> Array:
    """In 32,768ths, as 2 * logistic(2 * x) - 1."""
    is_negative, above = _sigmoid(x, multiplier, shift, 8, 0xFFFF << 8)
    return ((above - 2**23) ^ -is_negative) + 2**7 >> 8


def _sigmoid(x: Array, multiplier: int, shift: int, bits: int, beyond: int) -> tuple[Array, Array]:
    """(1 where the argument is negative, the table at its magnitude), with `bits` bits between two entries."""
    argument = x.astype(np.int32) * multiplier + (1 << shift >> 1) >> shift
    magnitude = ((argument ^ argument >> 31) - (argument >> 31)).clip(max=255 << bits)
    starts, slopes = np.append(SIGMOID_TABLE[:-1] << bits, np.int32(beyond)), np.diff(SIGMOID_TABLE, append=np.int32(0))
    index = magnitude >> bits
    return -(argument >> 31), look_up(starts, index) + look_up(slopes, index) * (magnitude & (1 << bits) - 1)
