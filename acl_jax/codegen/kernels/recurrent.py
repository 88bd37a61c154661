"""An LSTM or an RNN as one kernel, which takes a few streams through all their steps.

The layer's sizes and multipliers are constants of the code: a model has few such layers, and each runs many times.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.kernels.cells import FloatCells, IntegerCells
from acl_jax.codegen.kernels.layer import Array, laid_out, pad_axis
from acl_jax.codegen.kernels.streams import Matrix, Record, Row, padded, schedule_streams
from acl_jax.codegen.schedule import Address, Call, Microkernel, Planner
from acl_jax.core.recurrence import Recurrence

_ROLES = (
    *("x", "aux", "h", "c", "y", "last h", "last c"),
    *("w", "aux_w", "r", "projection", "bias", "peephole", "norm", "projection_bias"),
)
_VECTOR_CYCLES = 200  # Of the activations of a vector of cells.


@dataclass(frozen=True)
class Recur(Microkernel):
    layer: Recurrence
    tiled: bool = False

    @cached_property
    def matrices(self) -> dict[str, Matrix]:
        layer = self.layer
        dtype = np.dtype(np.int8 if layer.integer or layer.scales else np.float32)
        return {role: Matrix(self.isa, role, layer.shape(role), dtype) for role in layer.matrices}

    @cached_property
    def record(self) -> Record:
        layer, cells = self.layer, padded(self.isa, self.layer.cells)
        rows = {name: row for matrix in self.matrices.values() for name, row in matrix.rows.items()}
        rows |= {"h": (padded(self.isa, layer.outputs), layer.dtype), "c": (cells, self._cell_dtype)}
        if layer.shape("projection"):
            rows["hidden"] = cells, layer.dtype
        if layer.shape("norm"):
            rows["gates"] = layer.gates * cells, self._cell_dtype
        return Record(self.isa, rows)

    @property
    def _cell_dtype(self) -> np.dtype:
        return np.dtype(np.int16 if self.layer.integer else np.float32)

    def pack(self, role: str, weights: Array) -> Array:
        if role in self.matrices:
            return self.matrices[role].pack(weights)
        return laid_out(pad_axis(weights, weights.ndim - 1, padded(self.isa, weights.shape[-1])), weights.dtype)

    def unpack(self, role: str, packed: Array) -> Array:
        return (
            self.matrices[role].unpack(packed) if role in self.matrices else packed[..., : self.layer.shape(role)[-1]]
        )

    def emit(
        self, b: Builder, x: Value, aux: Value, h: Value, c: Value, y: Value, last_h: Value, last_c: Value, w: Value,
        aux_w: Value, r: Value, projection: Value, bias: Value, peephole: Value, norm: Value, projection_bias: Value,
        scratch: Value, *, first: Value, count: Value, y_stride: Value,
    ) -> None:  # fmt: skip
        """`y_stride` counts the elements from one step's outputs to the next."""
        isa, layer, integer, matrices = self.isa, self.layer, self.layer.integer, self.matrices
        addresses = {"w": w, "aux_w": aux_w, "r": r, "projection": projection, "bias": bias, "peephole": peephole}
        addresses |= {"norm": norm, "projection_bias": projection_bias}
        sum_dtype = np.dtype(np.int32 if integer else np.float32)
        weights = {
            role: Row(addresses[role], sum_dtype if "bias" in role else self._cell_dtype) for role, _ in layer.weights
        }
        state = [("h", h, last_h, layer.outputs), ("c", c, last_c, layer.cells)][: 1 + (layer.gates > 1)]
        rescalings = {"w": integer.x, "r": integer.h, "projection": integer.projection} if integer else {}

        def take(own: Mapping[str, Row], role: str, values: Row) -> None:
            zero_point = rescaling.zero_point if (rescaling := rescalings.get(role)) else 0
            matrices[role].take(own, values, zero_point=zero_point, asymmetric=layer.asymmetric)

        def multiply(*roles: str) -> None:
            for role in (role for role in roles if role in matrices):
                matrices[role].multiply(addresses[role], self.record, scratch, count, tiled=self.tiled)

        def cells(own: Mapping[str, Row]) -> FloatCells | IntegerCells:
            return (IntegerCells if integer else FloatCells)(b, isa, layer, matrices, weights, own)

        def position(index: Value, step: Value) -> Value:
            """Of a stream's step among the rows of x and y, in which the samples are joined."""
            stream, time = first + index, -step + (layer.steps - 1) if layer.reverse else step
            if not layer.time_major:
                return stream * layer.steps + time
            return (stream / layer.streams * layer.steps + time) * layer.streams + stream % layer.streams

        with self.record.each(scratch, count) as (index, own):
            for name, source, _, length in state:
                # Stale bytes in the padding could be subnormal floats, which are slow.
                own[name].store(padded(isa, length) - isa.lanes, b.constant(0, own[name].dtype, isa.lanes))
                (Row(source, own[name].dtype) + (first + index) * length).copy_to(own[name], length, isa)
        with b.loop(0, layer.repeats), b.loop(0, layer.steps) as step:
            with self.record.each(scratch, count) as (index, own):
                for role, source in (("w", x), ("aux_w", aux)):
                    if role in matrices:
                        take(own, role, Row(source, layer.dtype) + position(index, step) * layer.shape(role)[-1])
                if "r" in matrices:
                    take(own, "r", own["h"])
            multiply("w", "aux_w", "r")
            with self.record.each(scratch, count) as (index, own):
                cells(own).advance()
                if "projection" in matrices:
                    take(own, "projection", own["hidden"])
            multiply("projection")
            with self.record.each(scratch, count) as (index, own):
                if "projection" in matrices:
                    cells(own).project()
                own["h"].copy_to(Row(y, layer.dtype) + position(index, step) * y_stride, layer.outputs, isa)
        with self.record.each(scratch, count) as (index, own):
            for name, _, target, length in state:
                own[name].copy_to(Row(target, own[name].dtype) + (first + index) * length, length, isa)


def recur(plan: Planner, layer: Recurrence, places: Mapping[str, Address], y_stride: int) -> None:
    """Add a phase. `places` has, by role, the operands, the packed weights, "y", "last h" and "last c"."""
    isa, kernel = plan.isa, Recur(plan.isa, layer)
    cycles = sum(matrix.cycles for matrix in kernel.matrices.values()) + _VECTOR_CYCLES * layer.cells / isa.lanes

    def call(scratch: Address, streams: range, tiled: bool) -> Call:
        addresses = (places.get(role, scratch) for role in _ROLES)
        return Recur(isa, layer, tiled)(*addresses, scratch, first=streams.start, count=len(streams), y_stride=y_stride)

    schedule_streams(plan, plan.samples * layer.streams, layer.steps * cycles, kernel.record, call)
