"""Functions of a tensor's last axis: softmax, and the position of the maximum."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.kernels.elementwise import exp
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


class ArgMax(RowKernel):
    """For 8-bit values. The result is the first of the largest, as int32."""

    def emit_row(self, b: Builder, x: Value, constants: Value, out: Value, row: Value, length: Value) -> None:
        def key(values: Value, start: Value) -> Value:
            positions = b.constant(list(range(self.width)), np.int32, self.width) + start.astype(np.int32)
            return values.astype(np.int32) * LONGEST_ARGMAX - positions

        b.store(out, -self.maximum(b, x, length, key) & (LONGEST_ARGMAX - 1), at=row * 4)


class FloatSoftmax(RowKernel):
    """With a beta of 1."""

    def emit_row(self, b: Builder, x: Value, constants: Value, out: Value, row: Value, length: Value) -> None:
        target = out + row * length * 4
        largest = self.maximum(b, x, length, lambda values, _: values)

        def powers(start: Value) -> Value:
            return exp(b.load(x, np.float32, self.width, at=start * 4) - largest)

        totals, counted = b.variable(b.constant(0, np.float32, self.width)), b.variable(0)
        with b.blocks(length, self.width) as start:
            is_new = b.constant(list(range(self.width)), np.int32, self.width) >= (counted.get() - start).astype(
                np.int32
            )
            totals.add(is_new.choose(powers(start), 0))
            counted.add(self.width)
        lanes = [totals.get().lane(lane) for lane in range(self.width)]
        total = sum(lanes[1:], lanes[0])
        with b.blocks(length, self.width) as start:
            b.store(target, powers(start) / total, at=start * 4)


class FixedPointSoftmax(RowKernel):
    """`kernels.softmax.quantized_softmax`. Its constants are the exponential of each distance below the maximum."""

    def emit_row(self, b: Builder, x: Value, constants: Value, out: Value, row: Value, length: Value) -> None:
        largest = self.maximum(b, x, length, lambda values, _: values).astype(np.int64)

        def exponential(position: Value) -> Value:
            distance = largest - b.load(x, self.dtype, at=position).astype(np.int64)
            return b.load(constants, np.int32, at=(distance & 255) * 4).astype(np.int64)

        total = b.variable(0)
        with b.loop(0, length) as position:
            total.add((exponential(position) + 2**11) >> 12)
        word = total.get().astype(np.int32)
        headroom = b.generic("ctlz", word, b.constant(0, np.bool_))
        fraction = ((word << (headroom & 31)) ^ INT32_MIN).astype(np.int64)
        inverse, bits = (
            _saturated(_one_over_one_plus(fraction) << 1),
            b.integer(12 + 31 - 8) - headroom.astype(np.int64),
        )
        with b.loop(0, length) as position:
            share = (_high_multiply(inverse, exponential(position)) + (b.integer(1) << bits >> 1)) >> bits
            stored = (bits > 31).choose(b.integer(0), share).at_most(255) + np.iinfo(self.dtype).min
            b.store(out + row * length, stored.astype(self.dtype), at=position)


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
