"""What the dense and the depthwise kernels have in common: a convolution that can be computed a band at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple, Self, TypeVar

import jax
import numpy as np

from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.isa.portable import FLOAT_DOT, Dot, Isa
from acl_jax.codegen.kernels.stage import Stage, operand_shift
from acl_jax.codegen.schedule import Address, Call, Planner, aligned_copy
from acl_jax.core.geometry import Geometry

Array = TypeVar("Array", np.ndarray, jax.Array)

# Of a band of rows between two kernels. With its neighbours and the weights, it must stay in the level 2 cache.
BAND_BYTES = 96 * 1024


class Weights(NamedTuple):
    matrix: Address
    bias: Address


@dataclass(frozen=True, eq=False)
class Layer(ABC):
    """Images are NHWC. The rows of all the samples are numbered in one sequence."""

    isa: Isa
    geometry: Geometry  # Its padding may be negative.
    inputs: int
    outputs: int
    groups: int
    dtype: np.dtype  # Of x.
    zero_point: int
    has_byte_weights: bool  # Whether every weight, less its zero point, fits in int8.
    stage: Stage
    weight_zero_point: int | None = None  # As that of int8 weights, if all the channels have the same.

    @cached_property
    def dot(self) -> Dot:
        if self.dtype.kind == "f":
            return FLOAT_DOT
        has_bytes = self.has_byte_weights or bool(self.weight_shift)
        dot = self.isa.byte_dot if self.isa.byte_dot and has_bytes and self.dtype.itemsize == 1 else self.isa.word_dot
        return self.fitted_dot(dot._replace(weight=np.dtype(np.int8)) if has_bytes and self.isa.is_small else dot)

    @abstractmethod
    def fitted_dot(self, dot: Dot) -> Dot:
        """The form of the instruction set's multiply-add that suits this layer."""

    @property
    def weight_shift(self) -> int:
        """What is added to the packed weights so that they fit in int8. The kernel takes it off again."""
        return (self.weight_zero_point or 0) * self.isa.is_small

    def unshifted(self, w: Array) -> Array:
        return w.astype(np.int16) - self.weight_shift if self.weight_shift else w

    @property
    def operand_zero_point(self) -> int:
        """That of x as it is multiplied. The bias must have its products with the weights taken off."""
        return self.zero_point + operand_shift(self.dtype, self.dot.operand)

    @property
    def input_row_bytes(self) -> int:
        return self.geometry.size[1] * self.inputs * self.dtype.itemsize

    @property
    def output_row_bytes(self) -> int:
        return self.geometry.output[1] * self.outputs * self.stage.code.dtype.itemsize

    @property
    def copied_bytes(self) -> int:
        """About how much of x it holds a copy of, in a plan that saves memory."""
        return 0

    @property
    def row_cycles(self) -> float:
        """A rough cost of a row of the output, for dividing work. A lane sums at most four products at once."""
        depth = prod(self.geometry.kernel) * self.inputs / self.groups / min(self.dot.depth, 4)
        return self.geometry.output[1] * self.outputs / self.isa.lanes * (depth / 2 + 3)

    def feeds(self, other: "Layer") -> bool:
        """Whether the other reads this one's result as the same image. A fully connected layer may flatten it."""
        return (*self.geometry.output, self.outputs) == (*other.geometry.size, other.inputs)

    def reading_operands(self) -> Self:
        """The same layer, with the same packed weights, for an x that is already in the type that it multiplies."""
        return replace(self, dtype=self.dot.operand, zero_point=self.operand_zero_point)

    def writing(self, dtype: np.dtype) -> Self:
        return replace(self, stage=self.stage.stored_as(dtype))

    def input_rows(self, rows: range) -> range:
        """Those that a band of the output reads."""
        span, _ = self.geometry.spans
        (first_sample, first), (last_sample, last) = (divmod(row, span.output) for row in (rows[0], rows[-1]))
        start = min(max(first * span.stride - span.before, 0), span.size)
        stop = min(max(last * span.stride - span.before + span.reach, 0), span.size)
        return range(first_sample * span.size + start, last_sample * span.size + stop)

    def zeros(self, plan: Planner, pixels: int) -> Address:
        """At least this many pixels of real zeros. Rounding that up lets layers share them."""
        return plan.constant(np.full(1 << (pixels * self.inputs - 1).bit_length(), self.zero_point, self.dtype))

    @abstractmethod
    def pack(self, w: Array, bias: Array) -> tuple[Array, Array]:
        """From w [KH, KW, inputs / groups, outputs], less its zero point, and bias [outputs] or its two words."""

    @abstractmethod
    def unpack(self, matrix: Array, bias: Array) -> tuple[Array, Array]:
        """The inverse of `pack`."""

    @abstractmethod
    def band(self, plan: Planner, x: Address, out: Address, weights: Weights, rows: range) -> Iterable[Call]:
        """The calls that compute these rows of the output. `x` and `out` are where row 0 is, or would be."""

    def schedule(self, plan: Planner, x: Address, out: Address, weights: Weights) -> None:
        rows = plan.samples * self.geometry.output[0]
        plan.share(rows, rows * self.row_cycles, lambda band: self.band(plan, x, out, weights, band))


def least_pixels(isa: Isa) -> int:
    """In a band, for a matrix product to repay the fetching of its weights; or, with no cache, its call."""
    return 16 if isa.is_small else 42


def safe_terms(has_byte_weights: bool) -> int:
    """How many products of int16 values and weights can be summed in int32."""
    return (2**31 - 1) // (2**15 * (128 if has_byte_weights else 255))


def wide_bias(b: Builder, low: Value, high: Value, lanes: int, at: int) -> Value:
    """An int64 vector from the addresses of its words."""
    upper, lower = b.load(high, np.int32, lanes, at=at), b.load(low, np.uint32, lanes, at=at)
    return upper.astype(np.int64) << 32 | lower.astype(np.int64)


def unpacked_bias(bias: Array, slots: np.ndarray) -> Array:
    """The inverse of `bias[..., slots]`."""
    return bias.reshape(*bias.shape[: -slots.ndim], -1)[..., deciding_slots(slots)]


def pad_axis(array: Array, axis: int, size: int) -> Array:
    """With zeros at the end of an axis, up to `size`."""
    widths = [(0, size - length if index == axis else 0) for index, length in enumerate(array.shape)]
    return array if size == array.shape[axis] else array.__array_namespace__().pad(array, widths)


def laid_out(array: Array, dtype: np.dtype) -> Array:
    """In memory as its axes read."""
    return aligned_copy(array, dtype) if isinstance(array, np.ndarray) else array.astype(dtype)


def deciding_slots(slots: np.ndarray) -> np.ndarray:
    """For each channel, its place in the flattened `slots` [..., block] of the last block that writes it."""
    places = np.arange(slots.size, dtype=np.int32).reshape(-1, slots.shape[-1])[::-1].ravel()
    return places[np.unique(slots.ravel()[places], return_index=True)[1]]
