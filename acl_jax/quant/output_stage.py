"""The output stage: from int32 accumulators to 8-bit activations."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from acl_jax.core import affine
from acl_jax.core.primitives import wide
from acl_jax.core.quantization import Quantization
from acl_jax.quant import fixed_point
from acl_jax.quant.rounding import Arithmetic


@dataclass(frozen=True, eq=False)
class OutputStage:
    """clamp(round(accumulator * ratio) + zero_point), as `dtype`.

    Everything in it follows from quantization parameters, so it is a constant of the compiled program.
    """

    ratio: NDArray[np.float64]  # Shape (), or one for each channel, shaped to broadcast against the accumulators.
    arithmetic: Arithmetic
    zero_point: int
    clamp: tuple[int, int]  # Stored values, both included.
    dtype: np.dtype

    @property
    def fixed_point(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """The ratio as (multiplier, shift)."""
        return fixed_point.split_multiplier(self.ratio)

    @property
    def negatives_matter(self) -> bool:
        """False under a ReLU, which clamps every negative accumulator to the same value however it was rounded."""
        return self.clamp[0] < self.zero_point

    def __call__(self, accumulators: Any, *, narrow: bool = False) -> Any:
        """`narrow` promises that each accumulator's magnitude is below `fixed_point.NARROW`."""
        low, high = (bound - self.zero_point for bound in self.clamp)
        match self.arithmetic:
            case Arithmetic.FLOAT32:
                product = accumulators.astype(np.float32) * self.ratio.astype(np.float32)
                steps = product.clip(low, high).round().astype(np.int32)
            case Arithmetic.FLOAT64 if not _rounds_as_fixed_point(self.ratio, low, high):
                steps = wide(lambda acc: _round_float64(acc, self.ratio, low, high))(accumulators)
            case _:
                twice, signed = self.arithmetic is Arithmetic.FIXED_TWICE, self.negatives_matter
                scaled = fixed_point.scale(
                    accumulators, *self.fixed_point, twice=twice, negatives_matter=signed, narrow=narrow
                )
                steps = scaled.clip(low, high)
        return (steps + self.zero_point).astype(self.dtype)


def _round_float64(accumulators: Any, ratio: NDArray[np.float64], low: int, high: int) -> Any:
    return affine.round_half_away((accumulators.astype(np.float64) * ratio).clip(low, high)).astype(np.int32)


def _rounds_as_fixed_point(ratio: NDArray[np.float64], low: int, high: int) -> bool:
    """Whether one fixed-point rounding, which is much cheaper, equals the float64 product for every accumulator.

    Neither result ever falls as the accumulator rises, so it is enough that they agree on both sides of each step.
    With many ratios some step would nearly always differ.
    """
    if ratio.size > 1 or not 2**-20 < ratio < 0.5:
        return False
    halfway = (np.arange(low, high) + 0.5) / ratio.item()
    near = (np.floor(halfway)[:, None] + np.arange(-1, 3)).astype(np.int32).ravel()
    fixed = fixed_point.scale_by(near, ratio.item(), twice=False).clip(low, high)
    return np.array_equal(fixed, _round_float64(near, ratio.ravel(), low, high))


def clamp_range(bounds: tuple[float, float] | None, quant: Quantization, dtype: np.dtype) -> tuple[int, int]:
    """The stored values that real `bounds` stand for; without bounds, the whole range of `dtype`."""
    low, high = affine.quantize(bounds or (-np.inf, np.inf), quant, dtype)
    return int(low), int(high)
