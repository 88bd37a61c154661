"""The two ends of a dynamic-range layer: rows of floats to steps, each at its own scale, and sums back to floats.

They follow `kernels/dynamic_range.py` operation for operation.
"""

from dataclasses import dataclass

import numpy as np

from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.kernels.stage import round_half_away
from acl_jax.codegen.schedule import Address, Microkernel, Planner

_BELOW_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))
_MAGIC = 1.5 * 2**23  # With this added, the last place is 1, so the addition itself rounds to even.


@dataclass(frozen=True)
class QuantizeRows(Microkernel):
    scheme: str  # "SYMMETRIC", "ASYMMETRIC" or "XNNPACK".
    dtype: np.dtype
    width: int

    def emit(
        self, b: Builder, x: Value, steps: Value, scales: Value, *, first: Value, end: Value, length: Value
    ) -> None:
        with b.loop(first, end) as row:
            source, target = x + row * length * 4, steps + row * length * self.dtype.itemsize
            low, high, flaws = (b.variable(b.constant(0, np.float32, self.width)) for _ in range(3))
            with b.blocks(length, self.width) as start:
                values = b.load(source, np.float32, self.width, at=start * 4)
                low.set(low.get().at_most(values))
                high.set(high.get().at_least(values))
                flaws.set(values.differs(values).choose(values, flaws.get()))
            ends = -b.reduce("fmax", -low.get()), b.reduce("fmax", high.get())
            scale, inverse, least, most = getattr(self, f"_{self.scheme.lower()}")(*ends)
            b.store(scales, scale + b.reduce("fmaximum", flaws.get()), at=row * 4)  # A NaN reaches every result.
            with b.blocks(length, self.width) as start:
                real = b.load(source, np.float32, self.width, at=start * 4) * inverse
                real = (real > least).choose(real, real.like(least)).at_most(most)
                half = b.generic("copysign", real.like(_BELOW_HALF), real)
                rounded = real + _MAGIC - _MAGIC if self.scheme == "XNNPACK" else real + half
                b.store(target, rounded.astype(np.int32).astype(self.dtype), at=start * self.dtype.itemsize)

    # Each gives the scale, its inverse, and the least and the most steps.

    def _symmetric(self, low: Value, high: Value) -> tuple[Value, ...]:
        most = low.like(127)
        reach = low.equals(high).choose(most, high.at_least(-low))
        return reach / most, most / reach, -most, most

    def _asymmetric(self, low: Value, high: Value) -> tuple[Value, ...]:
        step = low.equals(high).choose(low.like(255), high - low).astype(np.float64) / 255
        below, above = -low.astype(np.float64) / step, high.astype(np.float64) / step
        exact = (below + 128 < above + 127).choose(below - 128, -above + 127)
        zero_point = round_half_away((exact > -128).choose(exact, -128).at_most(127)).astype(np.float32)
        scale = step.astype(np.float32)
        return scale, scale.like(1) / scale, -zero_point - 128, -zero_point + 127

    def _xnnpack(self, low: Value, high: Value) -> tuple[Value, ...]:
        inverse = low.like(255) / low.equals(high).choose(low.like(255), high - low)
        below, above = low * inverse, high * inverse
        exact = ((below - 128) + (above + 127) > 0).choose(-below - 128, -above + 127)
        zero_point = (exact > -128).choose(exact, -128).at_most(127) + _MAGIC - _MAGIC
        return inverse.like(1) / inverse, inverse, -zero_point - 128, -zero_point + 127


@dataclass(frozen=True)
class DequantizeSums(Microkernel):
    """Its constants are the bounds of the results, and then the weights' scale for each channel."""

    order: str  # "SCALES_FIRST", "WEIGHTS_FIRST" or "ROW_FIRST".
    width: int

    def emit(
        self, b: Builder, sums: Value, scales: Value, constants: Value, bias: Value, out: Value, *, first: Value,
        end: Value, pixels: Value, channels: Value,
    ) -> None:  # fmt: skip
        """`pixels` share each of the `scales`."""
        low, high = (b.load(constants, np.float32, at=at).splat(self.width) for at in (0, 4))
        with b.loop(first / pixels, (end - 1) / pixels + 1) as row:
            scale = b.load(scales, np.float32, at=row * 4).splat(self.width)
            start, stop = (row * pixels).at_least(first), ((row + 1) * pixels).at_most(end)
            with b.loop(start, stop) as pixel, b.blocks(channels, self.width) as channel:
                at = (pixel * channels + channel) * 4
                real = b.load(sums, np.int32, self.width, at=at).astype(np.float32)
                w_scale, own_bias = (b.load(t, np.float32, self.width, at=channel * 4) for t in (constants + 8, bias))
                if self.order == "SCALES_FIRST":
                    real *= scale * w_scale
                else:
                    real = real * scale * w_scale if self.order == "ROW_FIRST" else real * w_scale * scale
                b.store(out, (real + own_bias).clip(low, high), at=at)


def _width(plan: Planner, length: int, vectors: int) -> int:
    return min(1 << length.bit_length() - 1, vectors * plan.isa.lanes)


def quantize_rows(plan: Planner, x: Address, length: int, scheme: str, dtype: np.dtype) -> tuple[Address, Address]:
    """Add a phase, in which each sample is a row. It gives where the steps and the scales are."""
    steps, scales = plan.tensor(length * dtype.itemsize), plan.tensor(4)
    kernel = QuantizeRows(plan.isa, scheme, dtype, _width(plan, length, 2))
    plan.share(
        plan.samples,
        plan.samples * (length * 6 / plan.isa.lanes + 50),
        lambda part: [kernel(x, steps, scales, first=part.start, end=part.stop, length=length)],
    )
    return steps, scales


def dequantize_sums(
    plan: Planner, sums: Address, scales: Address, bias: Address, out: Address, *, pixels: int, w_scales: np.ndarray,
    order: str, bounds: tuple[float, float],
) -> None:  # fmt: skip
    """Add a phase, in which each sample has one of the `scales`."""
    channels, total = len(w_scales), plan.samples * pixels
    kernel = DequantizeSums(plan.isa, order, _width(plan, channels, 2))
    addresses = sums, scales, plan.constant(np.array([*bounds, *w_scales], np.float32)), bias, out
    plan.share(
        total,
        total * channels * 3 / plan.isa.lanes,
        lambda part: [kernel(*addresses, first=part.start, end=part.stop, pixels=pixels, channels=channels)],
    )
