"""What an LSTM or an RNN does with its sums, a vector of cells at a time, as `kernels/recurrent.py` defines it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.isa.portable import Isa
from acl_jax.codegen.kernels.floats import logistic, tanh
from acl_jax.codegen.kernels.streams import Matrix, Row, fold, padded, rescale, saturate
from acl_jax.core.activation import Activation
from acl_jax.core.recurrence import CELL, FORGET, OUTPUT, IntegerLstm, Ratio, Recurrence
from acl_jax.quant import gates
from acl_jax.quant.fixed_point import INT32_MAX, INT32_MIN
from acl_jax.quant.interpolation import SIGMOID_TABLE

Vectors = Callable[[Value], Value]  # From the first of a vector's cells to its values.


@dataclass(frozen=True)
class Cells(ABC):
    """One stream's. `own` is its record, and `weights` has the rows [gates, padded cells] by role."""

    b: Builder
    isa: Isa
    layer: Recurrence
    matrices: Mapping[str, Matrix]
    weights: Mapping[str, Row]
    own: Mapping[str, Row]

    def advance(self) -> None:
        """From the sums to the new c, and to h or, if there is a projection, the hidden values."""
        own, lanes = self.own, self.isa.lanes
        early = [self._gate(gate) for gate in range(-self.layer.gates, OUTPUT)]
        with self._vectors() as start:
            own["c"].store(start, self._cell(own["c"].load(start, lanes), *(gate(start) for gate in early)))
        output = self._gate(OUTPUT)
        with self._vectors() as start:
            own.get("hidden", own["h"]).store(start, self._hidden(own["c"].load(start, lanes), output(start)))

    def project(self) -> None:
        with self._vectors(self.layer.outputs) as start:
            self.own["h"].store(start, self._projected(start))

    def _gate(self, gate: int) -> Vectors:
        """Before its activation."""

        def total(start: Value) -> Value:
            sums = self._sums(gate, start)
            if "peephole" not in self.weights or gate == CELL:
                return sums
            own = self.layer.gates - 1 + (gate if gate == OUTPUT else gate + 1)
            return self._peep(sums, self._weight("peephole", own, start) * self.own["c"].load(start, sums.lanes), own)

        if "norm" not in self.weights:
            return total
        row = self.own["gates"] + gate % self.layer.gates * padded(self.isa, self.layer.cells)
        with self._vectors() as start:
            row.store(start, total(start))
        return self._normalized(gate, lambda start: row.load(start, self.isa.lanes))

    def _vectors(self, length: int = 0) -> AbstractContextManager[Value]:
        return self.b.loop(0, length or self.layer.cells, self.isa.lanes)

    def _weight(self, role: str, gate: int, start: Value) -> Value:
        first = gate % self.layer.gates * padded(self.isa, self.layer.cells)
        return self.weights[role].load(start + first, self.isa.lanes)

    def _total(self, values: Vectors, dtype: type) -> Value:
        """Over the cells that exist."""
        lanes = self.isa.lanes
        sums, order = (
            self.b.variable(self.b.constant(0, dtype, lanes)),
            self.b.constant([*range(lanes)], np.int32, lanes),
        )
        with self._vectors() as start:
            sums.add((order + start.astype(np.int32) < self.layer.cells).choose(values(start).astype(dtype), 0))
        return fold(sums.get())

    @abstractmethod
    def _sums(self, gate: int, start: Value) -> Value: ...

    @abstractmethod
    def _peep(self, sums: Value, products: Value, peephole: int) -> Value: ...

    @abstractmethod
    def _normalized(self, gate: int, values: Vectors) -> Vectors: ...

    @abstractmethod
    def _cell(self, c: Value, *early_gates: Value) -> Value: ...

    @abstractmethod
    def _hidden(self, c: Value, output_gate: Value) -> Value: ...

    @abstractmethod
    def _projected(self, start: Value) -> Value: ...


class FloatCells(Cells):
    def advance(self) -> None:
        if self.layer.gates > 1:
            super().advance()
            return
        with self._vectors() as start:
            self.own["h"].store(start, activate(self.layer.activation, self._sums(0, start)))

    def _product(self, role: str, gate: int, start: Value) -> Value:
        scales = dict(self.layer.scales).get(role)
        return self.matrices[role].sums(self.own, gate, start, scales[gate] if scales else None)

    def _sums(self, gate: int, start: Value) -> Value:
        total = self._product("w", gate, start)
        if "norm" not in self.weights:
            total += self._weight("bias", gate, start)
        if "aux_w" in self.matrices:
            total += self._product("aux_w", gate, start)
        if self.layer.is_diagonal:
            return total + self._weight("r", gate, start) * self.own["h"].load(start, total.lanes)
        return total + self._product("r", gate, start)

    def _peep(self, sums: Value, products: Value, peephole: int) -> Value:
        return sums + products

    def _normalized(self, gate: int, values: Vectors) -> Vectors:
        mean = self._total(values, np.float32) / self.layer.cells
        variance = self._total(lambda at: (values(at) - mean) * (values(at) - mean), np.float32) / self.layer.cells
        inverse = mean.like(1) / self.b.generic("sqrt", variance + 1e-8)
        return lambda at: (
            (values(at) - mean) * inverse * self._weight("norm", gate, at) + self._weight("bias", gate, at)
        )

    def _cell(self, c: Value, *early_gates: Value) -> Value:
        *switches, candidate = early_gates
        forget, *admit = map(logistic, reversed(switches))
        added = (admit[0] if admit else -forget + 1) * activate(self.layer.activation, candidate)
        return _clip(forget * c + added, self.layer.cell_clip)

    def _hidden(self, c: Value, output_gate: Value) -> Value:
        return logistic(output_gate) * activate(self.layer.activation, c)

    def _projected(self, start: Value) -> Value:
        total = self._product("projection", 0, start)
        if "projection_bias" in self.weights:
            total += self._weight("projection_bias", 0, start)
        return _clip(total, self.layer.projection_clip)


def can_activate(function: Activation) -> bool:
    return bool(function.bounds) or function in (Activation("tanh"), Activation("logistic"))


def activate(function: Activation, x: Value) -> Value:
    if function.bounds:
        return x.clip(*function.bounds)
    return logistic(x) if function.name == "logistic" else tanh(x)


def _clip(x: Value, limit: float) -> Value:
    return x.clip(-limit, limit) if limit else x


class IntegerCells(Cells):
    @property
    def integer(self) -> IntegerLstm:
        assert self.layer.integer
        return self.layer.integer

    def _sums(self, gate: int, start: Value) -> Value:
        integer = self.integer
        driven, recurrent = (self.matrices[role].sums(self.own, gate, start) for role in ("w", "r"))
        if self.layer.dtype == np.int16:
            highs = self.layer.gates * padded(self.isa, self.layer.cells)
            low, high = (self._weight("bias", gate, start + first) for first in (0, highs))
            driven = driven.astype(np.int64) + (high.astype(np.int64) << 32 | low.view(np.uint32).astype(np.int64))
        elif not integer.norm:
            driven += self._weight("bias", gate, start)
        recurrent = rescale(recurrent, integer.h.ratios[gate])
        driven = saturate(rescale(driven, integer.x.ratios[gate]))
        return saturate(driven + (saturate(recurrent) if integer.as_micro else recurrent))

    def _peep(self, sums: Value, products: Value, peephole: int) -> Value:
        return saturate(sums + rescale(products, self.integer.peephole[peephole]))

    def _normalized(self, gate: int, values: Vectors) -> Vectors:
        cells = self.layer.cells
        total, squares = self._total(values, np.int32), self._total(lambda at: values(at) * values(at), np.int64)
        mean = (total / cells << 10) + (total % cells << 10) / cells  # Without a 64-bit division.
        variance = ((squares * (2**20 // cells) - mean.astype(np.int64) * mean.astype(np.int64)) >> 20).astype(np.int32)
        multiplier, bits = inverse_sqrt((variance >= 1).choose(variance, self.integer.least_variance[gate]))

        def normalized(start: Value) -> Value:
            steps = _high_multiply((values(start) << 10) - mean, multiplier)
            steps = (steps + ((steps >> 31) & -bits.at_most(1)) + (bits.like(1) << bits >> 1)) >> bits
            scaled = steps * self._weight("norm", gate, start) + self._weight("bias", gate, start)
            rounded = gates.shifted_right(scaled.astype(np.int64), 10).astype(np.int32)
            return saturate(rescale(rounded, self.integer.norm[gate]))

        return normalized

    def _cell(self, c: Value, *early_gates: Value) -> Value:
        def scaled(product: Value, ratio: Ratio) -> Value:
            only_shifts = ratio.multiplier == INT32_MAX and ratio.twice and ratio.shift < 0
            return gates.shifted_right(product, -ratio.shift) if only_shifts else rescale(product, ratio)

        integer, forget = self.integer, self._logistic(early_gates[FORGET + 1])
        admit = self._logistic(early_gates[0]) if self.layer.gates == 4 else -forget + gates.ONE
        added = saturate(scaled(admit * self._tanh(early_gates[CELL + 1], 3), integer.added))
        return _clip(saturate(scaled(forget * c, integer.kept) + added), integer.cell_clip)

    def _hidden(self, c: Value, output_gate: Value) -> Value:
        steps = rescale(self._logistic(output_gate) * self._tanh(c, self.integer.cell_bits), self.integer.hidden)
        return saturate(steps + self.integer.hidden_zero_point, self.layer.dtype)

    def _projected(self, start: Value) -> Value:
        integer, total = self.integer, self.matrices["projection"].sums(self.own, 0, start)
        assert integer.projection
        if "projection_bias" in self.weights:
            total += self._weight("projection_bias", 0, start)
        steps = rescale(total, *integer.projection.ratios)
        return _clip(saturate(steps + integer.h.zero_point, self.layer.dtype), integer.projection_clip)

    def _logistic(self, x: Value) -> Value:
        if not self.integer.as_micro:
            return gates.logistic(x)
        above_half = self._interpolate(x * 3, 9)
        return (x >= 0).choose(above_half + 2**9, -above_half + (2**25 + 2**9 - 1)) >> 10

    def _tanh(self, x: Value, integer_bits: int) -> Value:
        if not self.integer.as_micro:
            return gates.tanh(x, integer_bits)
        right = max(3 - integer_bits, 0)
        x = (x * (3 << max(integer_bits - 3, 0)) + (1 << right >> 1)) >> right
        size = (x.at_least(-x) < 255 << 8).choose(self._interpolate(x, 8), 0xFFFF << 8) - 2**23
        return (x >= 0).choose(size + 2**7, -size + (2**7 - 1)) >> 8

    def _interpolate(self, x: Value, bits: int) -> Value:
        """Between the table's entries on either side of |x| / 2**bits, with that many more fraction bits."""
        size, table = x.at_least(-x), self.b.read_only("sigmoid", SIGMOID_TABLE.astype(np.uint16).tobytes(), 4)
        pairs = places = (size >> bits).at_most(254) * 2
        for lane in range(x.lanes):
            pair = self.b.load(table, np.int32, at=places.lane(lane))
            pairs = self.b.value(f"insertelement {pairs}, {pair}, i32 {lane}", np.int32, x.lanes)
        below, above = pairs & 0xFFFF, pairs >> 16 & 0xFFFF
        return (below << bits) + (size & (1 << bits) - 1) * (above - below)


def _high_multiply(a: Value, b: Value | int) -> Value:
    return ((a.astype(np.int64) * (b if isinstance(b, int) else b.astype(np.int64)) + 2**30) >> 31).astype(np.int32)


def inverse_sqrt(x: Value) -> tuple[Value, Value]:
    """`quant.elementary.inverse_sqrt` of a scalar, as (multiplier, bits to the right)."""

    def times_power(value: Value, bits: int) -> Value:
        return (value.astype(np.int64) << bits).clip(INT32_MIN, INT32_MAX).astype(np.int32)

    b = x.builder
    pairs = (b.generic("ctlz", x, b.constant(0, np.bool_)) - 1 >> 1) - 1
    half = gates.shifted_right((pairs < 0).choose(x >> 2, x << pairs.at_least(0) * 2) >> 1, 1)
    root = b.variable(x.like(1 << 28))
    with b.loop(0, 5):
        cube = times_power(_high_multiply(_high_multiply(root.get(), root.get()), root.get()), 6)
        root.set(times_power(_high_multiply(root.get(), 3 << 27) - _high_multiply(half, cube), 3))
    multiplier = _high_multiply(root.get(), round(2**30.5)) << (pairs - 11).at_least(0)
    return (x > 1).choose(multiplier, INT32_MAX), (x > 1).choose((-pairs + 11).at_least(0), 0)
