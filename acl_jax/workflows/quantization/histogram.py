"""How a tensor's values are spread, in memory that does not depend on how many there are."""

from typing import NamedTuple

import numpy as np

Range = tuple[float, float]

# A value's bin is the top of its float32: the sign, the exponent and 5 bits. So the bins are 2 to 3% wide at any
# magnitude, and need no range to be known beforehand.
_DROPPED_BITS = 18
_BINS = 2 ** (32 - _DROPPED_BITS)
_EDGES = (np.arange((255 << 23 - _DROPPED_BITS) + 1, dtype=np.uint32) << _DROPPED_BITS).view(np.float32).astype(float)
_CANDIDATES = 256  # For each end of a range: they reach down to 1/256 of it.
_CLIPPING_WEIGHT = 4  # Clipping errors all have one sign, so they do not average out in later layers as rounding does.
_FEWEST_SAMPLES = 16  # To tell how their extremes vary.
_LEAST_GAIN = 0.9  # Other inputs will have other extremes, so a range is not narrowed for a small gain.


class _Side(NamedTuple):
    """The magnitudes of one sign, in rising order."""

    values: np.ndarray
    counts: np.ndarray
    limits: np.ndarray  # The largest that each bin can hold.

    def clipping_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """(where the range might end, the sum of the squared errors beyond each)."""
        largest = self.limits.max(initial=0)
        ends = np.append(_EDGES[largest > _EDGES][-_CANDIDATES:], largest)
        return ends, np.maximum(self.values - ends[:, None], 0) ** 2 @ self.counts

    def end_after(self, dropped: float) -> float:
        return float(self.limits[self.counts[::-1].cumsum()[::-1] > dropped].max(initial=0))


class Histogram:
    """`low` and `high` hold zero, which padding needs, and leave out infinities."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self._counts = np.zeros(_BINS, np.int64)
        self._samples, self._moments = 0, np.zeros((2, 2))  # The sums of each sample's extremes, and of their squares.

    def add(self, values: np.ndarray) -> None:
        """One sample's. After a NaN, `low` is NaN."""
        low, high = values.min(initial=0), values.max(initial=0)
        if np.isinf(low) or np.isinf(high):
            return self.add(values[~np.isinf(values)])
        self.low, self.high = float(np.minimum(self.low, low)), float(np.maximum(self.high, high))
        self._samples += 1
        self._moments += np.array([low, high], float) ** [[1], [2]]
        bins = np.right_shift(values.reshape(-1).view(np.uint32), _DROPPED_BITS, dtype=np.intp)
        self._counts += np.bincount(bins, minlength=_BINS)
        return None

    def extremes(self, within: Range) -> Range:
        return max(self.low, min(within[0], 0)), min(self.high, max(within[1], 0))

    def expected_extremes(self, within: Range) -> Range:
        """Other inputs will go further than the samples did, by about as much as the samples' extremes vary."""
        means, squares = self._moments / max(self._samples, 1)
        below, above = np.sqrt(np.maximum(squares - means**2, 0)) * (self._samples >= _FEWEST_SAMPLES)
        return max(self.low - below, min(within[0], 0)), min(self.high + above, max(within[1], 0))

    def percentiles(self, within: Range, percentile: float) -> Range:
        """The range that leaves out, at each end, at most 100 - percentile in a hundred of the values."""
        below, above = (side.end_after(self._counts.sum() * (1 - percentile / 100)) for side in self._sides(within))
        return -below, above

    def least_error(self, within: Range, steps: int) -> Range:
        """The range whose clipping and rounding together have the least squared error."""
        below, above = self._sides(within)
        (lows, low_errors), (highs, high_errors) = below.clipping_errors(), above.clipping_errors()
        rounding = ((lows[:, None] + highs) / steps) ** 2 / 12
        # A value that is small beside the step is wrong by no more than itself. ReLUs give many such.
        squares, counts = np.append(below.values, above.values) ** 2, np.append(below.counts, above.counts)
        order = squares.argsort()
        small = np.searchsorted(squares[order], rounding)
        count, energy = (np.append(0, each[order].cumsum()) for each in (counts, counts * squares))
        clipping = _CLIPPING_WEIGHT * (low_errors[:, None] + high_errors)
        errors = clipping + energy[small] + (count[-1] - count[small]) * rounding
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return (-lows[low], highs[high]) if errors.min() < _LEAST_GAIN * errors[-1, -1] else self.extremes(within)

    def _sides(self, within: Range) -> tuple[_Side, _Side]:
        """(the negative values, the positive ones), of which those outside `within` count as being at its ends."""
        (low, high), (positive, negative) = self.extremes(within), np.split(self._counts, 2)
        return _side(negative, -low), _side(positive, high)


def _side(counts: np.ndarray, largest: float) -> _Side:
    bins = np.flatnonzero(counts[1:]) + 1
    limits = np.minimum(_EDGES[bins + 1], largest)
    return _Side(np.minimum((_EDGES[bins] + _EDGES[bins + 1]) / 2, largest), counts[bins].astype(float), limits)
