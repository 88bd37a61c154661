"""The rounding modes: how each runtime scales an int32 accumulator. `docs/rounding.md` compares them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from numpy.typing import ArrayLike, NDArray

from acl_jax.core.arguments import one_of


class Arithmetic(Enum):
    """How an accumulator is multiplied by its real ratio."""

    FIXED_TWICE = auto()  # High multiply with ties up, then a shift with ties away from zero.
    FIXED_ONCE = auto()  # The 64-bit product rounded once, ties up.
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


ROUNDINGS = {
    rounding.name: rounding
    for rounding in (
        Rounding("tflite", Arithmetic.FIXED_TWICE, Arithmetic.FLOAT64, np.float64),
        Rounding("tflite_micro", Arithmetic.FIXED_TWICE, Arithmetic.FIXED_TWICE, np.float64),
        Rounding("tflite_single", Arithmetic.FIXED_ONCE, Arithmetic.FIXED_ONCE, np.float64),
        Rounding("tflite_2_14", Arithmetic.FIXED_TWICE, Arithmetic.FIXED_TWICE, np.float64, np.float32),
        Rounding("acl", Arithmetic.FIXED_TWICE, Arithmetic.FIXED_TWICE, np.float32),
        Rounding("xnnpack", Arithmetic.FLOAT32, Arithmetic.FLOAT32, np.float32),
    )
}


def as_rounding(name: object) -> Rounding:
    return ROUNDINGS[one_of("rounding", name, ROUNDINGS)]
