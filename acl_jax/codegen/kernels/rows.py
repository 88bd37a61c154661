"""Functions of a tensor's last axis: softmax, the sum, unit length, and the position of the maximum."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.kernels.cells import inverse_sqrt
from acl_jax.codegen.kernels.floats import exp
from acl_jax.codegen.kernels.int16 import interpolate
from acl_jax.codegen.kernels.streams import fold
from acl_jax.codegen.schedule import Address, Microkernel, Planner
from acl_jax.quant.fixed_point import INT32_MAX, INT32_MIN

LONGEST_ARGMAX = 2**22  # A value and its position share 32 bits.


@dataclass(frozen=True)
class RowKernel(Microkernel):
    dtype: np.dtype
    width: int

    def emit(
        self, b: Builder, x: Value, constants: Value, out: Value, *, first: Value, end: Value, length: Value
    ) -> None:
        with b.loop(first, end) as row:
            self.emit_row(b, x + row * length * self.dtype.itemsize, constants, out, row, length)

    def emit_row(self, b: Builder, x: Value, constants: Value, out: Value, row: Value, length: Value) -> None:
        raise NotImplementedError

    def maximum(self, b: Builder, x: Value, length: Value, key: Callable[[Value, Value], Value]) -> Value:
        """Of `key(a block of the row, its first position)`."""
        best = b.variable(key(b.load(x, self.dtype, self.width), b.integer(0)))
        with b.blocks(length, self.width) as start:
            best.set(best.get().at_least(key(b.load(x, self.dtype, self.width, at=start * self.dtype.itemsize), start)))
        return b.reduce({"f": "fmax", "i": "smax", "u": "umax"}[best.example.dtype.kind], best.get())

    def positions(self, b: Builder, start: Value) -> Value:
        return b.constant(list(range(self.width)), np.int32, self.width) + start.astype(np.int32)

    def total(self, b: Builder, length: Value, floats: Callable[[Value], Value]) -> Value:
        """Of `floats(a block's first position)`, over the row."""
        totals, counted = b.variable(b.constant(0, np.float32, self.width)), b.variable(b.constant(0, np.int32))
        with b.blocks(length, self.width) as start:
            totals.add((self.positions(b, start) >= counted.get()).choose(floats(start), 0))
            counted.add(self.width)
        return fold(totals.get())


class ArgMax(RowKernel):
    """For 8-bit values. The result is the first of the largest, as int32."""

    def emit_row(self, b: Builder, x: Value, constants: Value, out: Value, row: Value, length: Value) -> None:
        def key(values: Value, start: Value) -> Value:
            return values.astype(np.int32) * LONGEST_ARGMAX - self.positions(b, start)

        b.store(out, -self.maximum(b, x, length, key) & (LONGEST_ARGMAX - 1), at=row * 4)


class WideArgMax(RowKernel):
    """For int16, and for floats, among which NaN never wins."""

    def emit_row(self, b: Builder, x: Value, constants: Value, out: Value, row: Value, length: Value) -> None:
        is_float = self.dtype.kind == "f"
        largest = self.maximum(b, x, length, lambda v, _: v.equals(v).choose(v, -np.inf) if is_float else v)
        first = -self.maximum(b, x, length, lambda v, at: v.equals(largest).choose(-self.positions(b, at), -INT32_MAX))
        b.store(out, first.equals(INT32_MAX).choose(first.like(0), first), at=row * 4)


class FloatSum(RowKernel):
    """Its constant divides the sum."""

    def emit_row(self, b: Builder, x: Value, constants: Value, out: Value, row: Value, length: Value) -> None:
        total = self.total(b, length, lambda start: b.load(x, np.float32, self.width, at=start * 4))
        b.store(out, total / b.load(constants, np.float32), at=row * 4)


class FloatUnitLength(RowKernel):
    """Its constant is the least square of a length."""

    def emit_row(self, b: Builder, x: Value, constants: Value, out: Value, row: Value, length: Value) -> None:
        def values(start: Value) -> Value:
            return b.load(x, np.float32, self.width, at=start * 4)

        squares = self.total(b, length, lambda start: values(start) * values(start))
        size = b.generic("sqrt", squares.at_least(b.load(constants, np.float32)))
        with b.blocks(length, self.width) as start:
            b.store(out + row * length * 4, values(start) / size, at=start * 4)


class FixedPointUnitLength(RowKernel):
    """`kernels.rescale.unit_length_steps`. Its int32 constants are the zero point, and whether it rounds twice."""

    def emit_row(self, b: Builder, x: Value, constants: Value, out: Value, row: Value, length: Value) -> None:
        zero_point, twice = (b.load(constants, np.int32, at=at) for at in (0, 4))
        squares, early = b.variable(b.constant(0, np.int32)), 7 * (self.dtype == np.uint8)

        def steps(position: Value) -> Value:
            return b.load(x, self.dtype, at=position).astype(np.int32) - zero_point

        with b.loop(0, length) as position:
            squares.add(steps(position) * steps(position))
        multiplier, right = (part.astype(np.int64) for part in inverse_sqrt(squares.get()))
        bits = right + (24 + early)
        first_half = (bits > 31).choose(twice.astype(np.int64) << 30, 0)
        with b.loop(0, length) as position:
            value = steps(position).astype(np.int64) << early
            nudge = (value.like(1) << bits >> 1) + (value < 0).choose(-first_half, first_half)
            result = (value * multiplier + nudge >> bits).clip(-128, 127) + (np.iinfo(self.dtype).min + 128)
            b.store(out + row * length, result.astype(self.dtype), at=position)


class FloatSoftmax(RowKernel):
    """Its constant is beta, which is positive."""

    def emit_row(self, b: Builder, x: Value, constants: Value, out: Value, row: Value, length: Value) -> None:
        target, beta = out + row * length * 4, b.load(constants, np.float32)
        largest = self.maximum(b, x, length, lambda values, _: values)

        def stored_powers(start: Value) -> Value:
            powers = exp((b.load(x, np.float32, self.width, at=start * 4) - largest) * beta)
            b.store(target, powers, at=start * 4)
            return powers

        total, divided = self.total(b, length, stored_powers), b.variable(b.constant(0, np.int32))
        with b.blocks(length, self.width) as start:
            powers = b.load(target, np.float32, self.width, at=start * 4)
            b.store(target, (self.positions(b, start) >= divided.get()).choose(powers / total, powers), at=start * 4)
            divided.add(self.width)


class FixedPointSoftmax(RowKernel):
    """`kernels.softmax.quantized_softmax`. Its constants are the exponential of each distance below the maximum."""

    @property
    def result(self) -> np.dtype:
        return self.dtype

    def emit_row(self, b: Builder, x: Value, constants: Value, out: Value, row: Value, length: Value) -> None:
        largest = self.maximum(b, x, length, lambda values, _: values).astype(np.int64)
        limits, size = np.iinfo(self.result), self.result.itemsize

        def exponential(position: Value) -> Value:
            distance = largest - b.load(x, self.dtype, at=position).astype(np.int64)
            return b.load(constants, np.int32, at=(distance & 255) * 4).astype(np.int64)

        total = b.variable(b.constant(0, np.int64))
        with b.loop(0, length) as position:
            total.add((exponential(position) + 2**11) >> 12)
        word = total.get().astype(np.int32)
        headroom = b.generic("ctlz", word, b.constant(0, np.bool_))
        fraction = ((word << (headroom & 31)) ^ INT32_MIN).astype(np.int64)
        inverse, bits = (
            _saturated(_one_over_one_plus(fraction) << 1),
            b.integer(12 + 31 - limits.bits) - headroom.astype(np.int64),
        )
        with b.loop(0, length) as position:
            share = (_high_multiply(inverse, exponential(position)) + (b.integer(1) << bits >> 1)) >> bits
            stored = (bits > 31).choose(b.integer(0), share).at_most(limits.max - limits.min) + limits.min
            b.store(out + row * length * size, stored.astype(self.result), at=position * size)


class WideningSoftmax(FixedPointSoftmax):
    @property
    def result(self) -> np.dtype:
        return np.dtype(np.int16)


class Softmax16(RowKernel):
    """`kernels.softmax.softmax16`. Its constants are an int64 multiplier, nudge and shift, and then its two tables."""

    def emit_row(self, b: Builder, x: Value, constants: Value, out: Value, row: Value, length: Value) -> None:
        largest = self.maximum(b, x, length, lambda values, _: values).astype(np.int64)
        multiplier, nudge, bits = (b.load(constants, np.int64, at=8 * index) for index in range(3))
        powers, target, total = constants + 24, out + row * length * 2, b.variable(b.constant(0, np.int32))
        with b.loop(0, length * 2, 2) as at:
            difference = b.load(x, np.int16, at=at).astype(np.int64) - largest
            exponent = (difference * multiplier + nudge >> bits).clip(1 - 2**16, 0)
            exponential = interpolate(exponent + (2**15 - 1), powers)
            b.store(target, exponential.astype(np.int16), at=at)
            total.add(exponential)
        headroom = b.generic("ctlz", total.get(), b.constant(0, np.bool_)).clip(1, 30)
        fraction = ((total.get() << headroom - 1 >> 13) + 1 >> 1) - 3 * 2**15
        inverse = interpolate(fraction.clip(-(2**15), 2**15 - 1), powers + 2 * 513)
        with b.loop(0, length * 2, 2) as at:
            share = (b.load(target, np.int16, at=at).astype(np.int32) * inverse >> -headroom + 30) + 1 >> 1
            b.store(target, share.clip(0, 2**15 - 1).astype(np.int16), at=at)


def _high_multiply(a: Value, b: Value | int) -> Value:
    return ((a * b + 2**30) >> 31).at_most(INT32_MAX)


def _saturated(value: Value) -> Value:
    return value.clip(INT32_MIN, INT32_MAX)


def _one_over_one_plus(x: Value) -> Value:
    """`quant.elementary.one_over_one_plus`."""
    half_denominator = (x >> 1) + 2**30
    estimate = _high_multiply(half_denominator, round(-32 / 17 * 2**29)) + round(48 / 17 * 2**29)
    for _ in range(3):
        error = -_high_multiply(half_denominator, estimate) + 2**29
        estimate += _saturated(_high_multiply(estimate, error) << 2)
    return estimate


def by_rows(
    plan: Planner, kind: type[RowKernel], x: Address, out: Address, *, dtype: np.dtype, length: int,
    constants: np.ndarray,
) -> None:  # fmt: skip
    """Add a phase, in which each sample is a row."""
    kernel = kind(plan.isa, dtype, min(1 << length.bit_length() - 1, plan.isa.lanes))
    total, table = plan.samples, plan.constant(constants)
    plan.share(
        total,
        total * (length + 20),
        lambda part: [kernel(x, table, out, first=part.start, end=part.stop, length=length)],
    )
