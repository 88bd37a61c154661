"""Functions of one stored value, as LiteRT's reference kernels work them out.

Each takes NumPy steps from the input's zero point and gives steps from the output's, to fill a table on the host.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from acl_jax.core.quantization import round_half_away
from acl_jax.kernels.rescale import float32_ratio
from acl_jax.quant import elementary
from acl_jax.quant.fixed_point import INT32_MAX, rounding_shift, scale, scale_by, short_multiplier, split_multiplier
from acl_jax.quant.rounding import Rounding

Steps = NDArray[np.int32]
RealFunction = Callable[[np.ndarray], np.ndarray]  # Of NumPy float32 arrays.

_BEYOND_ANY_RANGE = 2**17


def _rounded_once(function: Callable[[np.ndarray], np.ndarray]) -> RealFunction:
    """The float32 nearest to the true result, which unlike NumPy's float32 functions is the same on every machine."""
    return lambda x: function(x.astype(np.float64)).astype(np.float32)


_exp, _tanh, _erfc = _rounded_once(np.exp), _rounded_once(np.tanh), _rounded_once(np.vectorize(math.erfc))

REAL_FUNCTIONS: dict[str, RealFunction] = {
    "ceil": np.ceil,
    "elu": lambda x: np.where(x < 0, _rounded_once(np.expm1)(x), x),
    "exp": _exp,
    "gelu": lambda x: 0.5 * x * _erfc(x * -math.sqrt(0.5)),
    "gelu_tanh": lambda x: 0.5 * x * (1 + _tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "log": lambda x: _rounded_once(np.log)(np.maximum(x, 0)),
    "logistic": lambda x: 1 / (1 + _exp(-x)),
    "sin": _rounded_once(np.sin),
    "sqrt": np.sqrt,
    "square": np.square,
    "tanh": _tanh,
}


def through_reals(function: RealFunction, x: Steps, in_scale: float, out_scale: float) -> Steps:
    """Dequantize, apply `function` and quantize, in float32. NaN becomes real zero."""
    real = np.asarray(function(x.astype(np.float32) * np.float32(in_scale)), np.float32)
    steps = np.nan_to_num(real * (1 / np.float32(out_scale))).clip(-_BEYOND_ANY_RANGE, _BEYOND_ANY_RANGE)
    return round_half_away(steps).astype(np.int32)


def leaky_relu(x: Steps, in_scale: float, out_scale: float, slope: float, *, rounding: Rounding) -> Steps:
    above = scale_by(x, rounding.quotient([in_scale], [out_scale]), twice=rounding.twice)
    steepness = abs(float32_ratio(slope, 1))  # A file holds the slope as a float32.
    below = scale_by(
        -x if slope < 0 else x, rounding.quotient([in_scale, steepness], [out_scale]), twice=rounding.twice
    )
    return np.where(x >= 0, above, below)


def sqrt(x: Steps, in_scale: float, out_scale: float) -> Steps:
    """Rounded down, unlike the other functions. Negative numbers, which LiteRT refuses, give real zero."""
    root = np.sqrt(np.maximum(x, 0).astype(np.float32) * np.float32(in_scale))
    return np.minimum(root / np.float32(out_scale), _BEYOND_ANY_RANGE).astype(np.int32)


def rsqrt(x: Steps, in_scale: float, out_scale: float, *, rounding: Rounding) -> Steps:
    """Zero gives the largest value, and so do negative numbers, which LiteRT refuses."""
    root_multiplier, root_shift = (part[np.maximum(x, 0)] for part in _inverse_roots(256 if x.max() < 256 else 2**16))
    fine = scale(np.ones_like(x), root_multiplier, root_shift + 20, twice=rounding.twice)
    multiplier, shift = split_multiplier(1 / rounding.quotient([math.sqrt(in_scale), out_scale], [1]))
    return np.where(x > 0, scale(fine, multiplier, shift - 20, twice=rounding.twice), _BEYOND_ANY_RANGE)


@cache
def _inverse_roots(count: int) -> list[Steps]:
    return [np.asarray(part) for part in elementary.inverse_sqrt(np.arange(count, dtype=np.int32))]


def hard_swish(x: Steps, in_scale: float, out_scale: float) -> Steps:
    """x times a gate that rises from 0 at -3 to 1 at 3, both held in 16 bits."""
    fine, fine_scale = x.astype(np.int64) << 7, in_scale / 128

    def times(values: np.ndarray, multiplier: NDArray[np.int32]) -> np.ndarray:
        return (values * short_multiplier(multiplier) + 2**14) >> 15

    multiplier, shift = split_multiplier(float32_ratio(fine_scale, 3 / 2**15))
    if shift > 0:
        gate = _int16(2 * times(_int16(fine << min(int(shift) - 1, 16)), multiplier))
    else:
        gate = rounding_shift(times(fine, multiplier), -shift)

    multiplier, shift = split_multiplier(float32_ratio(fine_scale, out_scale))
    gated = np.trunc(times(fine, multiplier) * ((gate + 2**15) >> 1) / 2**15).astype(np.int32)
    return gated << min(shift, 15) if shift > 0 else rounding_shift(gated, -shift)


def _int16(values: np.ndarray) -> np.ndarray:
    return values.clip(-(2**15), 2**15 - 1)


def logistic_as_micro(x: Steps, in_scale: float) -> Steps:
    """TFLite Micro's fixed-point logistic function, in 256ths."""
    argument, saturated = _micro_argument(x, in_scale)
    above = np.asarray(elementary.one_over_one_plus(elementary.exp_of_negative(-np.abs(argument), 27)), np.int64)
    above = np.minimum(2 * above, INT32_MAX)
    result = np.select([argument > 0, argument < 0], [above, INT32_MAX - above], 2**30)
    return np.where(saturated, 256 * (x > 0), rounding_shift(result.astype(np.int32), 23))


def tanh_as_micro(x: Steps, in_scale: float) -> Steps:
    """TFLite Micro's fixed-point tanh, in 128ths."""
    argument, saturated = _micro_argument(x, in_scale)
    # Read with one fraction bit fewer, the argument is doubled: tanh(x) = 2 / (1 + exp(-2x)) - 1.
    share = np.asarray(elementary.one_over_one_plus(elementary.exp_of_negative(-np.abs(argument), 26)), np.int64)
    result = np.sign(argument) * np.minimum(4 * (share - 2**29), INT32_MAX)
    return np.where(saturated, np.where(x > 0, 128, -128), rounding_shift(result.astype(np.int32), 24))


def _micro_argument(x: Steps, in_scale: float) -> tuple[Steps, NDArray[np.bool_]]:
    """(the real value with 27 fraction bits, whether it is too far out for that)."""
    multiplier, shift = split_multiplier(in_scale * 2**27)
    saturated = np.abs(x) >= np.floor(15 * 2.0 ** (27 - int(shift)))
    return scale(np.where(saturated, 0, x), multiplier, shift), saturated
