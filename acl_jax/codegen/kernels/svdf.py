"""One step of an SVDF layer. `kernels/svdf.py` defines the results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.kernels.cells import activate
from acl_jax.codegen.kernels.moves import BYTE, Run
from acl_jax.codegen.kernels.streams import (
    Matrix,
    Record,
    Row,
    fitting_lanes,
    fold,
    padded,
    rescale,
    saturate,
    schedule_streams,
)
from acl_jax.codegen.schedule import Address, Call, Microkernel, Planner
from acl_jax.core.recurrence import Svdf


@dataclass(frozen=True)
class SvdfStep(Microkernel):
    layer: Svdf
    tiled: bool = False

    @cached_property
    def matrix(self) -> Matrix:
        layer = self.layer
        dtype = np.dtype(np.int8 if layer.features or layer.scale else np.float32)
        return Matrix(self.isa, "w", (1, layer.filters, layer.inputs), dtype)

    @cached_property
    def record(self) -> Record:
        newest = padded(self.isa, self.layer.filters), self.layer.state_dtype
        return Record(self.isa, self.matrix.rows | {"newest": newest, "totals": (self.layer.units, self._sum_dtype)})

    @property
    def _sum_dtype(self) -> np.dtype:
        return np.dtype(np.int32 if self.layer.time else np.float32)

    def emit(
        self, b: Builder, x: Value, state: Value, w: Value, time_w: Value, bias: Value, y: Value, next_state: Value,
        scratch: Value, *, first: Value, count: Value,
    ) -> None:  # fmt: skip
        layer, size = self.layer, self.layer.filters * self.layer.memory
        zero_point = layer.features.zero_point if layer.features else 0
        with self.record.each(scratch, count) as (index, own):
            values = Row(x, layer.dtype) + (first + index) * layer.inputs
            self.matrix.take(own, values, zero_point=zero_point, asymmetric=layer.asymmetric)
        self.matrix.multiply(w, self.record, scratch, count, tiled=self.tiled)
        with self.record.each(scratch, count) as (index, own):
            before, history = (Row(at, layer.state_dtype) + (first + index) * size for at in (state, next_state))
            self._remember(b, own, before, history)
            self._sum(b, own["totals"], history, Row(time_w, layer.state_dtype))
            self._finish(
                b, own["totals"], Row(bias, self._sum_dtype), Row(y, layer.dtype) + (first + index) * layer.units
            )

    def _remember(self, b: Builder, own: Mapping[str, Row], before: Row, history: Row) -> None:
        """The whole state moves down by one, and each filter's last place then gets its new feature."""
        layer = self.layer
        if moved := (layer.filters * layer.memory - 1) * layer.state_dtype.itemsize:
            Run.of(self.isa, BYTE, BYTE, moved).copy(b, (before + 1).address, history.address, b.integer(moved))
        with b.loop(0, layer.filters, self.isa.lanes) as start:
            features = self.matrix.sums(own, 0, start, layer.scale)
            if layer.features and layer.time:
                features = (
                    saturate(rescale(features, *layer.features.ratios), layer.state_dtype) + layer.time.zero_point
                )
            own["newest"].store(start, features)
        with b.loop(0, layer.filters) as index:
            history.store(index * layer.memory + (layer.memory - 1), own["newest"].load(index, 0))

    def _sum(self, b: Builder, totals: Row, history: Row, time_w: Row) -> None:
        layer, length = self.layer, self.layer.rank * self.layer.memory
        lanes, zero_point = fitting_lanes(self.isa, length), layer.time.zero_point if layer.time else 0

        def products(start: Value) -> Value:
            return (history.load(start, lanes) - zero_point) * time_w.load(start, lanes)

        with b.loop(0, layer.units) as unit:
            sums = b.variable(b.constant(0, totals.dtype, lanes))
            with b.loop(0, length - length % lanes, lanes) as start:
                sums.add(products(unit * length + start))
            if rest := length % lanes:  # The last vector steps back, and leaves out the lanes that are counted already.
                sums.add(products(unit * length + (length - lanes)).shuffle(range(lanes - rest, 2 * lanes - rest)))
            totals.store(unit, fold(sums.get()))

    def _finish(self, b: Builder, totals: Row, bias: Row, y: Row) -> None:
        layer, lanes = self.layer, fitting_lanes(self.isa, self.layer.units)
        with b.blocks(layer.units, lanes) as start:
            total = totals.load(start, lanes) + bias.load(start, lanes)
            if layer.time:
                y.store(start, saturate(rescale(total, *layer.time.ratios) + layer.zero_point, layer.dtype))
            else:
                y.store(start, activate(layer.activation, total))


def svdf(plan: Planner, layer: Svdf, addresses: Sequence[Address]) -> None:
    """Add a phase. The addresses are of x, the state, the three packed weights, y and the next state."""
    kernel = SvdfStep(plan.isa, layer)

    def call(scratch: Address, streams: range, tiled: bool) -> Call:
        return SvdfStep(plan.isa, layer, tiled)(*addresses, scratch, first=streams.start, count=len(streams))

    cycles = kernel.matrix.cycles + layer.filters * (5 + layer.memory / plan.isa.lanes)
    schedule_streams(plan, plan.samples * layer.streams, cycles, kernel.record, call)
