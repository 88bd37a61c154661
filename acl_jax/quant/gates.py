"""The logistic function and tanh of an integer LSTM, with the roundings of gemmlowp's 16-bit fixed point.

Values are 16-bit, held in int32. The functions use operators alone and never branch, so the same code tabulates them in
NumPy and emits them into a generated kernel.
"""

import math
from typing import Protocol, Self, TypeVar

ONE = 2**15 - 1  # With 15 fraction bits, as near as it can be had.


class Integers(Protocol):
    def __add__(self, other: Self | int, /) -> Self: ...
    def __sub__(self, other: Self | int, /) -> Self: ...
    def __mul__(self, other: Self | int, /) -> Self: ...
    def __and__(self, other: Self | int, /) -> Self: ...
    def __or__(self, other: Self | int, /) -> Self: ...
    def __xor__(self, other: Self | int, /) -> Self: ...
    def __lshift__(self, other: int, /) -> Self: ...
    def __rshift__(self, other: int, /) -> Self: ...
    def __neg__(self) -> Self: ...
    def clip(self, low: int, high: int, /) -> Self: ...


_T = TypeVar("_T", bound=Integers)


def logistic(x: _T) -> _T:
    """With 15 fraction bits, of an x with 12."""
    sign = x >> 31
    above_half = (_two_over_one_plus(_exp_of_minus((x ^ sign) - sign, 12)) << 1).clip(0, ONE)
    return (((above_half ^ (sign & ONE)) - 2**14) & _is_not_zero(x)) + 2**14


def tanh(x: _T, integer_bits: int) -> _T:
    """With 15 fraction bits, of an x with at most 6 integer bits."""
    sign = x >> 31
    size = ((_two_over_one_plus(_exp_of_minus((x ^ sign) - sign, 14 - integer_bits)) - 2**13) << 2).clip(-ONE - 1, ONE)
    return ((size ^ sign) - sign) & _is_not_zero(x)


def times(a: _T, b: _T | int) -> _T:
    """a*b / 2**15, with ties up."""
    return (a * b + 2**14) >> 15


def shifted_right(x: _T, bits: int) -> _T:
    """With ties away from zero."""
    return (x + (x >> 31) + (1 << bits - 1)) >> bits


def _is_not_zero(x: _T) -> _T:
    return (x | -x) >> 31


def _fixed(real: float, fraction_bits: int = 15) -> int:
    return round(real * 2**fraction_bits)


def _exp_of_minus(x: _T, fraction_bits: int) -> _T:
    """exp(-x) with 15 fraction bits, for x > 0."""
    quarter = 1 << (fraction_bits - 2)
    near_zero = (-x & (quarter - 1)) - quarter  # In [-1/4, 0); the rest of x is whole quarters.

    # Four terms of the Taylor series around -1/8.
    t = (near_zero << (15 - fraction_bits)) + _fixed(1 / 8)
    t2 = times(t, t)
    series = t + shifted_right(times(shifted_right(times(t2, t2), 2) + times(t2, t), _fixed(1 / 3)) + t2, 1)
    result = (times(series, _fixed(math.exp(-1 / 8))) + _fixed(math.exp(-1 / 8))).clip(0, ONE)

    for bit in range(min(17 - fraction_bits, 7)):
        is_set = ((near_zero + x) << (33 - fraction_bits - bit)) >> 31
        result = times(result, (is_set & (_fixed(math.exp(-(2**bit) / 4)) - 2**15)) + 2**15)
    return result & ((x - (32 << fraction_bits) - 1) >> 31) if fraction_bits < 10 else result


def _two_over_one_plus(x: _T) -> _T:
    """With 13 fraction bits, for 0 <= x < 1 with 15: three steps of Newton's method."""
    half_denominator = (x + 2**15) >> 1
    estimate = times(half_denominator, _fixed(-32 / 17, 13)) + _fixed(48 / 17, 13)
    for _ in range(3):
        estimate = estimate + (times(estimate, -times(half_denominator, estimate) + 2**13) << 2)
    return estimate
