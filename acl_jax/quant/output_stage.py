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

    def __call__(self, accumulators: Any) -> Any:
        low, high = (bound - self.zero_point for bound in self.clamp)
        match self.arithmetic:
            case Arithmetic.FLOAT32:
                product = accumulators.astype(np.float32) * self.ratio.astype(np.float32)
                steps = product.clip(low, high).round().astype(np.int32)
            case Arithmetic.FLOAT64:
                steps = wide(lambda acc: _round_float64(acc, self.ratio, low, high))(accumulators)
            case _:
                twice = self.arithmetic is Arithmetic.FIXED_TWICE
                scaled = fixed_point.scale(
                    accumulators, *self.fixed_point, twice=twice, negatives_matter=self.negatives_matter
                )
                steps = scaled.clip(low, high)
        return (steps + self.zero_point).astype(self.dtype)


def _round_float64(accumulators: Any, ratio: NDArray[np.float64], low: int, high: int) -> Any:
    return affine.round_half_away((accumulators.astype(np.float64) * ratio).clip(low, high)).astype(np.int32)


def clamp_range(bounds: tuple[float, float] | None, quant: Quantization, dtype: np.dtype) -> tuple[int, int]:
    """The stored values that real `bounds` stand for; without bounds, the whole range of `dtype`."""
    low, high = affine.quantize(bounds or (-np.inf, np.inf), quant, dtype)
    return int(low), int(high)
