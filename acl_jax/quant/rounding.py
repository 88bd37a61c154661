"""How each runtime takes accumulators to 8 or 16 bits: its rounding, and the output stage that applies it.

`docs/rounding.md` compares them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from acl_jax.core import quantization
from acl_jax.core.errors import one_of
from acl_jax.core.primitives import wide
from acl_jax.core.quantization import Quantization
from acl_jax.quant import fixed_point


class Arithmetic(Enum):
    """How an accumulator is multiplied by its real ratio."""

    FIXED_TWICE = auto()  # High multiply with ties up, then a shift with ties away from zero.
    FIXED_ONCE = auto()  # The 64-bit product rounded once, ties up.
    FIXED_SHORT = auto()  # For 64-bit accumulators: the same, with only the top 16 bits of the multiplier.
    FLOAT32 = auto()  # A float32 product, ties to even.
    FLOAT64 = auto()  # A float64 product, ties away from zero.


@dataclass(frozen=True)
class Rounding:
    name: str
    convolution: Arithmetic
    fully_connected: Arithmetic
    ratio_type: type[np.floating]  # In which a layer's ratio of scales is worked out.
    scale_type: type[np.floating] = np.float64  # In which scales are multiplied elsewhere; see the two methods.

    @property
    def twice(self) -> bool:
        """Whether fixed-point multiplications in the other operators round twice."""
        return self.convolution is not Arithmetic.FIXED_ONCE

    @property
    def for_int16(self) -> "Rounding":
        """Only LiteRT's own kernels and TFLite Micro's take 16-bit values."""
        return self if self.name.startswith("tflite") else ROUNDINGS["tflite"]

    def ratio(
        self, x_scale: ArrayLike, w_scale: ArrayLike, out_scale: ArrayLike, *, one_multiplier: bool = False
    ) -> NDArray[np.float64]:
        """A layer's x_scale * w_scale / out_scale, in the precision that this runtime works it out in.

        `one_multiplier` is for LiteRT's kernels that have no multiplier for each channel, which round the product too.
        """
        x_scale, w_scale, out_scale = (np.asarray(scale, self.ratio_type) for scale in (x_scale, w_scale, out_scale))
        with np.errstate(over="ignore"):
            product = (x_scale * w_scale).astype(self.scale_type) if one_multiplier else x_scale * w_scale
            return np.asarray(np.nan_to_num(product.astype(self.ratio_type) / out_scale), np.float64)

    def quotient(self, factors: Sequence[float], divisors: Sequence[float]) -> float:
        """The product of some scales over that of others, for an operator that is not a layer. It is always finite."""
        with np.errstate(all="ignore"):
            above, below = (math.prod(map(self.scale_type, scales)) for scales in (factors, divisors))
            return float(np.nan_to_num(above / below))

    def fused_range(self, bounds: tuple[float, float] | None, quant: Quantization, dtype: np.dtype) -> tuple[int, int]:
        """`clamp_range` in an operator that XNNPACK takes. It adds the zero point first, and sends ties to even."""
        if self.name != "xnnpack" or dtype.itemsize > 1 or not bounds:
            return clamp_range(bounds, quant, dtype)
        with np.errstate(over="ignore"):
            ends = np.array(bounds, np.float32) / quant.scales + np.float32(quant.zero_point)
        low, high = ends.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).round()
        return int(low), int(high)


ROUNDINGS = {
    rounding.name: rounding
    for rounding in (
        Rounding("tflite", Arithmetic.FIXED_TWICE, Arithmetic.FLOAT64, np.float64),
        Rounding("tflite_micro", Arithmetic.FIXED_TWICE, Arithmetic.FIXED_TWICE, np.float64),
        Rounding("tflite_single", Arithmetic.FIXED_ONCE, Arithmetic.FIXED_ONCE, np.float64),
        Rounding("tflite_2_14", Arithmetic.FIXED_TWICE, Arithmetic.FIXED_TWICE, np.float64, np.float32),
        Rounding("acl", Arithmetic.FIXED_TWICE, Arithmetic.FIXED_TWICE, np.float32),
        Rounding("xnnpack", Arithmetic.FLOAT32, Arithmetic.FLOAT32, np.float32),
        Rounding("onnx", Arithmetic.FLOAT32, Arithmetic.FLOAT32, np.float32),
    )
}


def as_rounding(name: object) -> Rounding:
    return ROUNDINGS[one_of("rounding", name, ROUNDINGS)]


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
    def short_fixed_point(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The ratio as multiplier / 2**bits, for `FIXED_SHORT`. One of 2**15 or more only has to saturate."""
        multiplier, shift = self.fixed_point
        return fixed_point.short_multiplier(multiplier) << (shift > 15), (15 - shift.astype(np.int64)).clip(0)

    @property
    def negatives_matter(self) -> bool:
        """False under a ReLU, which clamps every negative accumulator to the same value however it was rounded."""
        return self.clamp[0] < self.zero_point

    def __call__(self, accumulators: Any, *, narrow: bool = False) -> Any:
        """`narrow` promises that each accumulator's magnitude is below `fixed_point.NARROW`.

        int64 accumulators need `FIXED_SHORT` or `FLOAT64`, and a call from inside `wide`.
        """
        low, high = (bound - self.zero_point for bound in self.clamp)
        match self.arithmetic:
            case Arithmetic.FLOAT32:
                product = accumulators.astype(np.float32) * self.ratio.astype(np.float32)
                steps = product.clip(low, high).round().astype(np.int32)
            case Arithmetic.FIXED_SHORT:
                multiplier, bits = self.short_fixed_point
                steps = ((accumulators * multiplier + (1 << bits >> 1)) >> bits).clip(low, high)
            case Arithmetic.FLOAT64 if self.dtype.itemsize > 1 or not _rounds_as_fixed_point(self.ratio, low, high):
                steps = wide(lambda acc: _round_float64(acc, self.ratio, low, high))(accumulators)
            case _:
                twice, signed = self.arithmetic is Arithmetic.FIXED_TWICE, self.negatives_matter
                scaled = fixed_point.scale(
                    accumulators, *self.fixed_point, twice=twice, negatives_matter=signed, narrow=narrow
                )
                steps = scaled.clip(low, high)
        return (steps + self.zero_point).astype(self.dtype)


def _round_float64(accumulators: Any, ratio: NDArray[np.float64], low: int, high: int) -> Any:
    return quantization.round_half_away((accumulators.astype(np.float64) * ratio).clip(low, high)).astype(np.int32)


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
    low, high = quantization.quantize(bounds or (-np.inf, np.inf), quant, dtype)
    return int(low), int(high)
