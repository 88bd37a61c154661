"""The choices that a caller of `quantize_model` makes, checked."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from jax.typing import DTypeLike

from acl_jax.core.errors import one_of, require

_WEIGHT_LIMITS = {"int8": (-127, 127), "int4": (-8, 7)}
_EDGE_TYPES = ("int8", "uint8", "int16", "float32")


@dataclass(frozen=True)
class Scheme:
    calibration: str
    percentile: float
    activations: np.dtype
    weights: str
    input_type: np.dtype
    output_type: np.dtype | None  # With None, each output stays as it is computed.

    @classmethod
    def of(
        cls, *, calibration: str, percentile: float, activations: DTypeLike, weights: DTypeLike,
        input_type: DTypeLike | None, output_type: DTypeLike | None,
    ) -> "Scheme":  # fmt: skip
        is_share = isinstance(percentile, Real) and 50 < percentile <= 100
        require(is_share, f"percentile must be above 50 and at most 100, got {percentile!r}")
        inner = np.dtype(_type_name("activations", activations, ("int8", "int16")))
        return cls(
            one_of("calibration", calibration, ("mse", "percentile", "minmax")),
            float(percentile),
            inner,
            _type_name("weights", weights, tuple(_WEIGHT_LIMITS)),
            inner if input_type is None else np.dtype(_type_name("input_type", input_type, _EDGE_TYPES)),
            None if output_type is None else np.dtype(_type_name("output_type", output_type, _EDGE_TYPES)),
        )

    @property
    def is_plain(self) -> bool:
        """Whether ranges are taken as they were seen, and each weight is rounded to the nearest step."""
        return self.calibration == "minmax"

    @property
    def steps(self) -> int:
        """From an activation's least stored value to its greatest."""
        return 2 ** (8 * self.activations.itemsize) - 1

    @property
    def bias_type(self) -> np.dtype:
        """With an int32 bias, LiteRT would add up 16-bit products in 32 bits."""
        return np.dtype(np.int64 if self.activations == np.int16 else np.int32)

    @property
    def weight_limits(self) -> tuple[int, int]:
        return _WEIGHT_LIMITS[self.weights]


def _type_name(name: str, value: object, choices: tuple[str, ...]) -> str:
    """A type may be given by its name, or as NumPy's or JAX's."""
    return one_of(name, value.name if isinstance(value, np.dtype) else getattr(value, "__name__", value), choices)
