"""Elementwise formulas for 16-bit values, which have too many to tabulate. They use only integers.

Each takes its operands and then its constants, as those of `elementwise.py` do.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from acl_jax.codegen.ir import Value


def gather(table: Value, dtype: type, indices: Value, offset: int = 0) -> Value:
    """As int32, the entries `offset` after these int32 indices: a scalar or a vector."""
    b, size = table.builder, np.dtype(dtype).itemsize

    def entry(index: Value) -> Value:
        return b.load(table + offset * size, dtype, at=index * size).astype(np.int32)

    if not indices.lanes:
        return entry(indices)
    found = indices
    for lane in range(indices.lanes):
        found = b.value(f"insertelement {found}, {entry(indices.lane(lane))}, i32 {lane}", np.int32, indices.lanes)
    return found


def interpolate(x: Value, table: Value) -> Value:
    """`quant.interpolation.interpolate`, from a table of int16."""
    x = x.astype(np.int32)
    start, end = (gather(table, np.int16, x >> 7, 256 + side) for side in range(2))
    slope = (end - start).astype(np.int16).astype(np.int32)
    return (start + (slope * (x & 127) + 64 >> 7)).astype(np.int16).astype(np.int32)


def _sigmoid(x: Value, multiplier: Value, shift: Value, table: Value, *, bits: int, beyond: int) -> tuple[Value, Value]:
    """(all ones where the argument is negative, the table of uint16 at its magnitude)."""
    argument = x.astype(np.int32) * multiplier + (shift.like(2**30) >> shift.like(31) - shift) >> shift
    magnitude = argument.at_least(-argument)
    start, end = (gather(table, np.uint16, (magnitude >> bits).at_most(254), side) for side in range(2))
    inside = (start << bits) + (end - start) * (magnitude & (1 << bits) - 1)
    return argument >> 31, (magnitude < 255 << bits).choose(inside, beyond)


def _logistic(*arguments: Value) -> Value:
    sign, above = _sigmoid(*arguments, bits=9, beyond=0x7FFF << 10)
    return (above ^ sign) + (sign & 2**25) + 2**9 >> 10


def _tanh(*arguments: Value) -> Value:
    sign, above = _sigmoid(*arguments, bits=8, beyond=0xFFFF << 8)
    return (above - 2**23 ^ sign) + 2**7 >> 8


def _by_sign(x: Value, factor: Value, zero_point: Value, *constants: Value) -> Value:
    """x at one ratio, or where it is negative x * factor at another. Each has the four factors of a fixed stage."""
    *ratios, out_zero_point, low, high = constants
    steps = (x.astype(np.int32) - zero_point.astype(np.int32)).astype(np.int64)
    is_negative = steps < 0
    multiplier, nudge, if_negative, bits = map(is_negative.choose, ratios[4:], ratios[:4])
    steps = is_negative.choose(steps * factor, steps)
    return ((steps * multiplier + nudge - (steps >> 63 & if_negative) >> bits) + out_zero_point).clip(low, high)


def _refined(x: Value, upper: Value, lower: Value, first_half: Value, half: Value, away: Value, bits: Value) -> Value:
    """x * 2**15 at a ratio of at most 1/2, whose multiplier is in two halves so that 32 bits hold each product."""
    x = x.astype(np.int32)
    product = x * upper + (x * lower + first_half >> 16)
    return product + half + (product >> 31 & away) >> bits


def _sum(combine: Callable[[Value, Value], Value], x: Value, y: Value, *constants: Value) -> Value:
    return combine(_refined(x, *constants[:6]), _refined(y, *constants[6:]))


FORMULAS: dict[str, Callable[..., Value]] = {
    "rescale": _by_sign,
    "prelu16": lambda x, slope, zero_point, *constants: _by_sign(x, slope.astype(np.int64) - zero_point, *constants),
    "add16": partial(_sum, Value.__add__),
    "sub16": partial(_sum, Value.__sub__),
    "interpolate": interpolate,
    "logistic16": _logistic,
    "tanh16": _tanh,
}
