"""Plain NumPy and Python versions of the layers. They share no code with acl_jax."""

import math
from fractions import Fraction

import numpy as np


def random_array(rng, shape, dtype):
    """Values over the whole range of an integer type, or standard normal floats."""
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype=dtype, endpoint=True)
    return rng.standard_normal(shape).astype(dtype)


def round_half_away(value):
    return int(math.copysign(math.floor(abs(Fraction(value)) + Fraction(1, 2)), value))


def quantized_multiplier(real):
    fraction, exponent = math.frexp(real)
    multiplier = round_half_away(fraction * 2**31)
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    return (0, 0) if exponent < -31 else (multiplier, exponent)


def high_multiply(a, b):
    return min((a * b + 2**30) >> 31, 2**31 - 1)


def rounding_shift(x, bits):
    return x if bits == 0 else (x + 2 ** (bits - 1) - (x < 0)) >> bits


def rounded_twice(x, multiplier, shift):
    return rounding_shift((x * 2 ** max(shift, 0) * multiplier + 2**30) >> 31, max(-shift, 0))


def rounded_once(x, multiplier, shift):
    return math.floor(Fraction(x * multiplier) * Fraction(2) ** (shift - 31) + Fraction(1, 2))


def requantize(accumulators, ratios, zero_point, low, high, *, in_float64=False):
    """LiteRT's reference output stage on Python integers, with channels last."""

    def one(accumulator, ratio):
        if in_float64:
            return round_half_away(float(accumulator) * ratio)
        return rounded_twice(int(accumulator), *quantized_multiplier(ratio))

    return np.clip(np.vectorize(one, otypes=[np.int64])(accumulators, ratios) + zero_point, low, high)


def conv2d(x, w, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    """NHWC by HWIO, in int64 or float64. Remove zero points first."""
    wide = np.int64 if x.dtype.kind in "iu" else np.float64
    x, w = np.pad(x.astype(wide), ((0, 0), *padding, (0, 0))), w.astype(wide)
    reach = [d * (k - 1) + 1 for d, k in zip(dilation, w.shape[:2], strict=True)]
    height, width = [(size - r) // s + 1 for size, r, s in zip(x.shape[1:3], reach, stride, strict=True)]
    result = np.zeros((len(x), height, width, w.shape[3]), wide)
    for row, col, channel in np.ndindex(result.shape[1:]):
        top, left = row * stride[0], col * stride[1]
        first = channel // (w.shape[3] // groups) * w.shape[2]
        patch = x[
            :, top : top + reach[0] : dilation[0], left : left + reach[1] : dilation[1], first : first + w.shape[2]
        ]
        result[:, row, col, channel] = (patch * w[..., channel]).sum(axis=(1, 2, 3))
    return result


def pool2d(x, kind, size, stride, padding, ceil_mode=False, exclude_padding=True):
    """NHWC, on real values, in float64. An empty window gives -inf for "max" and 0 otherwise."""
    whole = math.ceil if ceil_mode else math.floor
    outputs = [whole((n + sum(p) - k) / s) + 1 for n, p, k, s in zip(x.shape[1:3], padding, size, stride, strict=True)]
    result = np.zeros((len(x), *outputs, x.shape[3]))
    for position in np.ndindex(*outputs):
        starts = [o * s - p[0] for o, s, p in zip(position, stride, padding, strict=True)]
        rows, cols = (slice(max(t, 0), max(t + k, 0)) for t, k in zip(starts, size, strict=True))
        window = x[:, rows, cols].astype(np.float64)
        counted = [
            max(0, min(t + k, n + p[1]) - t) for t, k, n, p in zip(starts, size, x.shape[1:3], padding, strict=True)
        ]
        count = max(1, math.prod(window.shape[1:3] if exclude_padding else counted))
        if kind == "max":
            value = window.max(axis=(1, 2), initial=-np.inf)
        else:
            value = window.sum(axis=(1, 2)) / count if kind == "avg" else np.sqrt((window**2).sum(axis=(1, 2)) / count)
        result[:, position[0], position[1]] = value
    return result
