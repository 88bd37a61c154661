"""Maxima and averages of windows. A reduction over neighbouring axes is a pool with one window."""

from dataclasses import dataclass
from enum import Enum, auto
from math import prod

import numpy as np

from acl_jax.codegen.ir import Builder, Value, block_slots
from acl_jax.codegen.kernels.stage import Stage, StageCode
from acl_jax.codegen.schedule import Address, Microkernel, Planner
from acl_jax.core.geometry import Geometry

_VECTORS = 4  # Of sums, in a block of channels.


class Pooled(Enum):
    MAXIMUM = auto()  # NaN never wins.
    MAXIMUM_OR_NAN = auto()
    AVERAGE = auto()  # Of stored values. An integer one rounds ties away from zero.
    SUM = auto()  # Of integers, less the zero point, and then through the stage.


_MAXIMA = (Pooled.MAXIMUM, Pooled.MAXIMUM_OR_NAN)


@dataclass(frozen=True)
class Pool(Microkernel):
    kind: Pooled
    dtype: np.dtype
    width: int
    stage: StageCode | None

    def emit(
        self, b: Builder, x: Value, table: Value, out: Value, *, first_row: Value, end_row: Value, channels: Value,
        zero_point: Value, height: Value, width: Value, out_height: Value, out_width: Value, stride_y: Value,
        stride_x: Value, kernel_y: Value, kernel_x: Value, top: Value, left: Value, counted_top: Value,
        counted_left: Value, counted_bottom: Value, counted_right: Value,
    ) -> None:  # fmt: skip
        """The `counted` sides bound the area whose pixels an average divides by."""
        pixel_bytes, is_float = channels * self.dtype.itemsize, self.dtype.kind == "f"
        total_type = self.dtype if is_float or self.kind is Pooled.MAXIMUM else np.dtype(np.int32)
        lowest = -np.inf if is_float else np.iinfo(self.dtype).min
        bounds = [b.load(table, self.dtype, at=index * self.dtype.itemsize) for index in range(2)]

        def overlap(start: Value, size: Value, low: Value | int, high: Value) -> tuple[Value, Value]:
            first = start.at_least(low)
            return first, (start + size).at_most(high).at_least(first)

        with b.loop(first_row, end_row) as row:
            image, y0 = x + row / out_height * height * width * pixel_bytes, row % out_height * stride_y - top
            with b.loop(0, out_width) as column:
                x0 = column * stride_x - left
                (y1, y2), (x1, x2) = overlap(y0, kernel_y, 0, height), overlap(x0, kernel_x, 0, width)
                (y3, y4) = overlap(y0, kernel_y, counted_top, counted_bottom)
                (x3, x4) = overlap(x0, kernel_x, counted_left, counted_right)
                inside, divisor = (y2 - y1) * (x2 - x1), ((y4 - y3) * (x4 - x3)).at_least(1)
                with b.blocks(channels, self.width) as channel:
                    total = b.variable(b.constant(lowest if self.kind in _MAXIMA else 0, total_type, self.width))
                    with b.loop(y1, y2, may_be_empty=True) as y:
                        line = image + y * width * pixel_bytes + channel * self.dtype.itemsize
                        with b.loop(x1 * pixel_bytes, x2 * pixel_bytes, pixel_bytes, may_be_empty=True) as offset:
                            total.set(self._join(total.get(), b.load(line, self.dtype, self.width, at=offset)))
                    target = out + (row * out_width + column) * pixel_bytes + channel * self.dtype.itemsize
                    if self.stage:
                        sums = total.get() - (inside * zero_point).astype(np.int32)
                        self.stage.store_alike(b, self.isa, sums, table, target)
                    else:
                        result = self._result(total.get(), divisor, (divisor - inside) * zero_point)
                        b.store(target, result.clip(*bounds))

    def _join(self, total: Value, pixel: Value) -> Value:
        if self.kind is Pooled.MAXIMUM_OR_NAN:
            return pixel.differs(pixel).choose(pixel, total.at_least(pixel))
        return total.at_least(pixel) if self.kind is Pooled.MAXIMUM else total + pixel.astype(total.dtype)

    def _result(self, total: Value, divisor: Value, padding: Value) -> Value:
        if self.kind is not Pooled.AVERAGE:
            return total
        if self.dtype.kind == "f":
            return total / divisor.astype(self.dtype)
        total += padding.astype(np.int32)
        half = total.like((divisor >> 1).astype(np.int32))
        # Vector units divide only floats. A float64 quotient of int32 values truncates to the right integer.
        kind = np.int32 if self.isa.is_small else np.float64
        quotient = (total + (total < 0).choose(-half, half)).astype(kind) / divisor.astype(kind)
        return quotient.astype(np.int32).astype(self.dtype)


def pool(
    plan: Planner, x: Address, out: Address, *, kind: Pooled, geometry: Geometry, channels: int,
    dtype: np.dtype, zero_point: int = 0, counts_padding: bool = False, ending: Stage | tuple[float, float],
) -> None:  # fmt: skip
    """Add a phase, for NHWC images. An integer sum's `ending` is its stage, and another's its bounds."""
    isa, (rows, columns) = plan.isa, geometry.spans
    most = 2 * isa.vector_bytes // dtype.itemsize if kind is Pooled.MAXIMUM else _VECTORS * isa.lanes
    width = min(1 << channels.bit_length() - 1, most)
    if isinstance(ending, Stage):
        kernel, table = Pool(isa, kind, dtype, width, ending.code), ending.table(isa, block_slots(width, isa.lanes))
    else:
        kernel, table = Pool(isa, kind, dtype, width, None), np.array(ending, dtype)
    sizes = {
        "channels": channels, "zero_point": zero_point, "height": rows.size, "width": columns.size,
        "out_height": rows.output, "out_width": columns.output, "stride_y": rows.stride, "stride_x": columns.stride,
        "kernel_y": rows.kernel, "kernel_x": columns.kernel, "top": rows.before, "left": columns.before,
        "counted_top": -rows.before * counts_padding, "counted_bottom": rows.size + rows.after * counts_padding,
        "counted_left": -columns.before * counts_padding,
        "counted_right": columns.size + columns.after * counts_padding,
    }  # fmt: skip
    total_rows = plan.samples * rows.output
    cycles = total_rows * columns.output * channels / width * (2 * prod(geometry.kernel) + 20)
    constants = plan.constant(table)
    plan.share(
        total_rows, cycles, lambda part: [kernel(x, constants, out, first_row=part.start, end_row=part.stop, **sizes)]
    )
