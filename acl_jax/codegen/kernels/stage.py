"""The output stage, which every kernel that sums ends with: from sums in registers to values in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.isa.portable import Isa, narrowed_order
from acl_jax.core.errors import Pair
from acl_jax.quant.rounding import Arithmetic, OutputStage, _rounds_as_fixed_point

_BOUNDS_VECTORS = 3  # A table starts with the low bound, the high bound and the zero point.
_BEYOND_ANY_CLAMP = 2**17
_LEAST_RATIO_IN_FLOATS = 2**-15  # From here, any sum beyond 2**23 is clamped in an 8-bit result.


class Scaling(Enum):
    """The fixed-point forms are all `(sum * multiplier + nudge) >> (31 - shift)`, as in `fixed_point.scale`."""

    NONE = auto()  # Floats, and accumulators.
    FIXED = auto()  # A ratio below 1/2, so the result is in the product's high word.
    FIXED_SIGNED = auto()  # The same, with a smaller nudge for negative sums.
    FIXED_WIDE = auto()  # Any ratio, in 64-bit lanes.
    FLOAT32 = auto()
    FLOAT64 = auto()


_HIGH_WORD_SCALINGS = (Scaling.FIXED, Scaling.FIXED_SIGNED)
_ENTRY_VECTORS = {
    Scaling.NONE: 0,
    Scaling.FIXED: 5,
    Scaling.FIXED_SIGNED: 5,
    Scaling.FIXED_WIDE: 8,
    Scaling.FLOAT32: 1,
    Scaling.FLOAT64: 2,
}


@dataclass(frozen=True)
class StageCode:
    """The part of a stage that selects code."""

    scaling: Scaling
    dtype: np.dtype
    wide_sums: bool = False  # Whether the sums are int64, and the bias is its low words and then its high ones.
    packed_for: Scaling | None = None  # Whose order of channels the weights have, if another stage shares them.
    rounds_twice: bool = False
    spans_its_type: bool = False  # Whether the clamp is no more than saturation.
    fits_floats: bool = False  # Whether `Isa.floor_of_line` is exact for every sum that escapes the clamp.

    def is_in_floats(self, isa: Isa) -> bool:
        return self.fits_floats and isa.has_fast_floor

    def entry_vectors(self, isa: Isa) -> int:
        """Of constants, for each vector of channels."""
        if self.is_in_floats(isa):
            return 3
        return 2 if isa.is_small and self.scaling in _HIGH_WORD_SCALINGS else _ENTRY_VECTORS[self.scaling]

    def entries(self, isa: Isa, table: Value, first_vector: Value) -> Value:
        """The address of the constants for this vector of channels, and those after it."""
        return table + (first_vector * self.entry_vectors(isa) + _BOUNDS_VECTORS) * isa.vector_bytes

    def scale(self, b: Builder, isa: Isa, sums: Value, table: Value, entries: Value, vector: int) -> Value:
        """Steps from the zero point, which only the form in floats has added. Any far out of range may saturate."""

        def constant(index: int, dtype: type, lanes: int = isa.lanes) -> Value:
            at = (vector * self.entry_vectors(isa) + index) * isa.vector_bytes
            return b.load(entries, dtype, lanes, at=at, anew=isa.registers < 32)

        match self.scaling:
            case Scaling.NONE:
                return sums
            case Scaling.FIXED | Scaling.FIXED_SIGNED if self.is_in_floats(isa):
                high, low, nudge = (constant(index, np.float32) for index in range(3))
                if self.scaling is Scaling.FIXED_SIGNED:
                    nudge = (nudge.view(np.int32) | sums & -(2**31)).view(np.float32)
                return isa.floor_of_line(
                    sums, high, low, nudge, b.load(table, np.float32, isa.lanes, at=2 * isa.vector_bytes)
                )
            case Scaling.FIXED | Scaling.FIXED_SIGNED:
                # Vector units multiply the low halves of 64-bit lanes: first the even sums, then the odd ones.
                halves = []
                for odd in range(2):
                    words = (sums.shuffle(np.arange(isa.lanes) | 1) if odd else sums).view(np.int64)
                    multiplier, nudge = (constant(2 * odd + index, np.int64, words.lanes) for index in range(2))
                    total = (words << 32 >> 32) * (multiplier << 32 >> 32) + nudge
                    if self.scaling is Scaling.FIXED_SIGNED:
                        total -= words & 2**31
                    halves.append(total.view(np.int32))
                return halves[0].shuffle(_high_words(isa.lanes), halves[1]) >> constant(4, np.int32)
            case Scaling.FIXED_WIDE:
                wide = sums.astype(np.int64)
                multiplier, nudge, if_negative, bits = (constant(2 * index, np.int64) for index in range(4))
                steps = (wide * multiplier + nudge - (wide >> 63 & if_negative)) >> bits
                return steps.clip(-_BEYOND_ANY_CLAMP, _BEYOND_ANY_CLAMP).astype(np.int32)
            case Scaling.FLOAT32:
                product = sums.astype(np.float32) * constant(0, np.float32)
                # With this added, the last place is 1, so the addition itself rounds to even.
                magic = product.like(1.5 * 2**23)
                return (product.clip(-_BEYOND_ANY_CLAMP, _BEYOND_ANY_CLAMP) + magic).view(np.int32) - magic.view(
                    np.int32
                )
            case Scaling.FLOAT64:
                product = sums.astype(np.float64) * constant(0, np.float64)
                return round_half_away(product.clip(-_BEYOND_ANY_CLAMP, _BEYOND_ANY_CLAMP))

    def lane_order(self, isa: Isa) -> np.ndarray:
        """Which lane of the sums each lane of `scale`'s result comes from."""
        if self.scaling in _HIGH_WORD_SCALINGS and not (isa.is_small or self.is_in_floats(isa)):
            picked = _high_words(isa.lanes)
            return picked % isa.lanes - 1 + picked // isa.lanes
        return np.arange(isa.lanes)

    def best_channels(self, isa: Isa, vectors: int) -> np.ndarray:
        """[vectors, lanes]: the order of a block's channels that leaves `store` the least to sort."""
        lane_order = replace(self, scaling=self.packed_for or self.scaling).lane_order(isa)
        order = (np.arange(vectors)[:, None] * isa.lanes + lane_order).ravel()
        if vectors % 2 == 0 and self.dtype.itemsize < 4 and not isa.is_small:
            order = order.reshape(-1, 2 * isa.lanes)[:, narrowed_order(isa.lanes, 4)].ravel()
        return np.argsort(order).reshape(vectors, isa.lanes)

    def store(
        self,
        b: Builder,
        isa: Isa,
        sums: Sequence[Sequence[Value]],
        *,
        table: Value,
        entries: Value,
        rows: Sequence[Value],
        width: int,
        channels: np.ndarray | None = None,
    ) -> None:
        """Finish each row's vectors of `sums`, and write its first `width` channels to its address in `rows`.

        `channels` [vectors, lanes] says which channel each lane has, if they are not in order.
        """
        if isa.is_small:
            self._store_narrowing(b, isa, sums, table, entries, rows, width)
            return
        vectors = len(sums[0])
        block = vectors * isa.lanes
        channels = np.arange(block).reshape(vectors, -1) if channels is None else channels
        pending = [(row, vector) for row in range(len(sums)) for vector in range(vectors)]
        group = 4 // self.dtype.itemsize  # Narrowing takes this many vectors to fill one.

        def bound(index: int, like: Value) -> Value:
            return b.load(table, like.dtype, like.lanes, at=index * isa.vector_bytes, anew=isa.registers < 32)

        for first in range(0, len(pending), group):
            members = pending[first : first + group]
            values = [self.scale(b, isa, sums[row][vector], table, entries, vector) for row, vector in members]
            # Each lane's place in the tile. Narrowing shuffles the lanes, and one shuffle at the end sorts them.
            places = [row * block + channels[vector][self.lane_order(isa)] for row, vector in members]
            values += values[-1:] * (group - len(members))
            places += [np.full(isa.lanes, len(sums) * block)] * (group - len(members))
            if group > 1:
                values, places = _narrowed(isa, values, places, np.dtype(np.int16))
            if group > 1 and not self.is_in_floats(isa):
                values = [b.generic("sadd.sat", value, bound(2, value)) for value in values]
            if group > 2:
                values, places = _narrowed(isa, values, places, self.dtype)
            (value,), (place,) = values, places
            if not self.spans_its_type:
                value = value.clip(bound(0, value), bound(1, value))
            # Unpinned, LLVM can merge these shuffles with the stores' and part them again without end.
            value = isa.pin(isa.pin(value).shuffle(np.argsort(place, kind="stable")))
            row_of, channel_of = np.divmod(np.sort(place), block)
            kept = np.flatnonzero((row_of < len(rows)) & (channel_of < width))
            gaps = (np.diff(row_of[kept]) != 0) | (np.diff(channel_of[kept]) != 1)
            for lanes in filter(len, np.split(kept, np.flatnonzero(gaps) + 1)):
                b.store(
                    rows[row_of[lanes[0]]], value.shuffle(lanes), at=int(channel_of[lanes[0]]) * self.dtype.itemsize
                )

    def _store_narrowing(
        self, b: Builder, isa: Isa, sums: Sequence[Sequence[Value]], table: Value, entries: Value,
        rows: Sequence[Value], width: int,
    ) -> None:  # fmt: skip
        """`store` on a microcontroller, which works in 32-bit lanes to the end. Its zero point is doubled, plus 1."""

        def constants(address: Value, count: int) -> list[Value]:
            kind = np.float32 if self.dtype.kind == "f" else np.int32
            return [b.load(address, kind, isa.lanes, at=i * isa.vector_bytes, aligned=True) for i in range(count)]

        low, high, zero_point = constants(table, _BOUNDS_VECTORS)
        if self.spans_its_type:
            low, high = low.like(np.iinfo(self.dtype).min), high.like(np.iinfo(self.dtype).max)
        for vector, first in enumerate(range(0, width, isa.lanes)):
            values = [row_sums[vector] for row_sums in sums]
            if self.scaling in _HIGH_WORD_SCALINGS:
                multiplier, bits = constants(entries + 2 * vector * isa.vector_bytes, 2)
            for row, value in zip(rows, values, strict=True):
                if self.scaling in _HIGH_WORD_SCALINGS:
                    product = isa.high_multiply(value, multiplier, rounds=self.rounds_twice)
                    product = product + (value >> 31) if self.scaling is Scaling.FIXED_SIGNED else product
                    value = b.generic("sadd.sat", product >> bits, zero_point) >> 1  # The added 1 rounds.
                elif self.scaling is not Scaling.NONE:
                    value = self.scale(b, isa, value, table, entries, vector) + (zero_point >> 1)
                is_float = self.dtype.kind == "f"
                value = value.clip(low, high) if is_float else b.generic("smin", b.generic("smax", value, low), high)
                b.store(
                    row, value.astype(self.dtype).resized(min(width - first, isa.lanes)), at=first * self.dtype.itemsize
                )

    def store_alike(self, b: Builder, isa: Isa, sums: Value, table: Value, target: Value) -> None:
        """`store` for a vector of any length, whose lanes all have the same constants."""
        starts = range(0, sums.lanes, isa.lanes)
        vectors = [sums.shuffle(np.arange(start, start + isa.lanes).clip(max=sums.lanes)) for start in starts]
        entries = self.entries(isa, table, b.integer(0))
        self.store(b, isa, [vectors], table=table, entries=entries, rows=[target], width=sums.lanes)


def _high_words(lanes: int) -> np.ndarray:
    """Of two vectors of 64-bit products, in the order that one instruction gives: two of each from every segment."""
    return narrowed_order(lanes // 2, 8) * 2 + 1


def _narrowed(
    isa: Isa, values: Sequence[Value], places: Sequence[np.ndarray], dtype: np.dtype
) -> tuple[list[Value], list[np.ndarray]]:
    order = narrowed_order(values[0].lanes, 2 * dtype.itemsize)
    pairs = range(0, len(values), 2)
    return (
        [isa.narrow(values[first], values[first + 1], dtype) for first in pairs],
        [np.concatenate(places[first : first + 2])[order] for first in pairs],
    )


def round_half_away(real: Value) -> Value:
    """To int32, which it must fit."""
    whole = real.astype(np.int32)
    fraction = real - whole.astype(real.dtype)
    return whole + (fraction >= 0.5).astype(np.int32) - (fraction <= -0.5).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Stage:
    """A stage with its constants. `factors` each have one value, or one for every channel.

    Values are narrowed to int16 before the zero point is added, so int16 results must have a zero point of 0.
    """

    code: StageCode
    clamp: tuple[float, float]
    zero_point: int = 0
    factors: tuple[np.ndarray, ...] = ()

    @classmethod
    def unscaled(cls, dtype: np.dtype, bounds: tuple[float, float]) -> Self:
        if dtype.kind == "i":
            bounds = max(bounds[0], np.iinfo(dtype).min), min(bounds[1], np.iinfo(dtype).max)
        return cls(StageCode(Scaling.NONE, dtype), bounds)

    @classmethod
    def of(cls, stage: OutputStage, *, wide_sums: bool = False) -> Self:
        if stage.arithmetic is Arithmetic.FIXED_SHORT:
            multiplier, bits = map(np.ravel, stage.short_fixed_point)
            narrow = cls.fixed(
                multiplier << 16, 15 - bits, twice=False, dtype=stage.dtype, clamp=stage.clamp,
                zero_point=stage.zero_point,
            )  # fmt: skip
            if not wide_sums:
                return narrow
            code = StageCode(Scaling.FIXED_WIDE, stage.dtype, wide_sums, packed_for=narrow.code.scaling)
            return replace(narrow, code=code, factors=(multiplier, 1 << bits >> 1, 0 * bits, bits))
        if (
            stage.arithmetic is Arithmetic.FLOAT64
            and not wide_sums
            and _rounds_as_fixed_point(stage.ratio, *np.subtract(stage.clamp, stage.zero_point))
        ):
            stage = replace(stage, arithmetic=Arithmetic.FIXED_ONCE)
        if stage.arithmetic in (Arithmetic.FLOAT32, Arithmetic.FLOAT64):
            packed_for = cls.of(stage).code.scaling if wide_sums else None
            code = StageCode(Scaling[stage.arithmetic.name], stage.dtype, wide_sums, packed_for)
            return cls(code, stage.clamp, stage.zero_point, (stage.ratio.ravel(),))
        twice = stage.arithmetic is Arithmetic.FIXED_TWICE
        return cls.fixed(
            *stage.fixed_point, twice=twice, dtype=stage.dtype, clamp=stage.clamp, zero_point=stage.zero_point
        )

    @classmethod
    def fixed(
        cls, multiplier: ArrayLike, shift: ArrayLike, *, twice: bool, dtype: np.dtype, clamp: Pair, zero_point: int
    ) -> Self:
        multiplier = np.asarray(multiplier, np.int64).ravel()
        shift = np.where(multiplier == 0, -1, np.ravel(shift)).astype(np.int64)
        bits = (31 - shift).clip(0)
        first_half = np.where((shift < 0) & twice, 2**30, 0)
        is_signed = twice and clamp[0] < zero_point  # A ReLU clamps negative results however they were rounded.
        scaling = Scaling.FIXED_WIDE if shift.max() >= 0 else Scaling.FIXED_SIGNED if is_signed else Scaling.FIXED
        factors = multiplier, (1 << bits >> 1) + first_half, 2 * first_half, bits
        spans_its_type = dtype.itemsize < 4 and tuple(clamp) == (np.iinfo(dtype).min, np.iinfo(dtype).max)
        is_large_enough = (multiplier == 0) | (multiplier * 2.0**-bits >= _LEAST_RATIO_IN_FLOATS)
        fits_floats = dtype.itemsize == 1 and scaling in _HIGH_WORD_SCALINGS and bool(is_large_enough.all())
        code = StageCode(scaling, dtype, rounds_twice=twice, spans_its_type=spans_its_type, fits_floats=fits_floats)
        return cls(code, clamp, zero_point, factors)

    def stored_as(self, dtype: np.dtype) -> Self:
        """The stage that writes what `as_operand` would make of this one's results."""
        shift = operand_shift(self.code.dtype, dtype)
        low, high = self.clamp
        spans_its_type = self.code.spans_its_type and dtype.itemsize == self.code.dtype.itemsize
        code = replace(self.code, dtype=dtype, spans_its_type=spans_its_type)
        return replace(self, code=code, clamp=(low + shift, high + shift), zero_point=self.zero_point + shift)

    def table(self, isa: Isa, channels: np.ndarray) -> np.ndarray:
        """The bytes that the code reads, where `channels` names the channel of each lane of each vector."""
        slots = channels.reshape(-1, isa.lanes)
        factors = [
            np.broadcast_to(factor, slots.shape) if factor.size == 1 else factor[slots] for factor in self.factors
        ]
        with np.errstate(over="ignore"):
            match self.code.scaling:
                case Scaling.FIXED | Scaling.FIXED_SIGNED if isa.is_small:
                    factors = [factors[0].astype(np.int32), (factors[3] - 32).astype(np.int32)]
                case Scaling.FIXED | Scaling.FIXED_SIGNED if self.code.is_in_floats(isa):
                    multiplier, _, if_negative, bits = factors
                    parts = multiplier & -128, multiplier & 127, if_negative // 2
                    factors = [(part * 2.0**-bits).astype(np.float32) for part in parts]
                case Scaling.FIXED | Scaling.FIXED_SIGNED:
                    multiplier, nudge, _, bits = factors
                    shift = (bits - 32).astype(np.int32)[:, self.code.lane_order(isa)]
                    factors = [multiplier[:, ::2], nudge[:, ::2], multiplier[:, 1::2], nudge[:, 1::2], shift]
                case Scaling.FLOAT32:
                    factors = [factors[0].astype(np.float32)]
            bounds = [np.full(isa.vector_bytes // value.itemsize, value).view(np.uint8) for value in self._bounds(isa)]
        entries = (
            [np.hstack([np.array(factor, order="C").view(np.uint8) for factor in factors]).ravel()] if factors else []
        )
        return np.concatenate(bounds + entries)

    def _bounds(self, isa: Isa) -> list[np.generic]:
        """The clamp and the zero point, as the code reads them."""
        if isa.is_small:
            kind = np.float32 if self.code.dtype.kind == "f" else np.int32
            return list(np.array([*self.clamp, 2 * self.zero_point + 1]).astype(kind))
        zero_point = np.float32(self.zero_point + 0.5) if self.code.is_in_floats(isa) else np.int16(self.zero_point)
        return [*np.array(self.clamp).astype(self.code.dtype), zero_point]


def operand_shift(stored: np.dtype, operand: np.dtype) -> int:
    """What `as_operand` adds to each value."""
    return np.iinfo(operand).min - np.iinfo(stored).min if stored.itemsize == operand.itemsize == 1 else 0


def as_operand(value: Value, operand: np.dtype) -> Value:
    """Stored values in the type that an instruction multiplies. Between int8 and uint8, all move by 128."""
    return (value ^ 0x80).view(operand) if operand_shift(value.dtype, operand) else value.astype(operand)
