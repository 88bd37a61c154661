"""Where a sliding kernel lands. Tap k of output o reads input `o*stride - before + k*dilation`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self, TypeAlias

from acl_jax.core.errors import Pair, ValidationError, int_pair, is_integer, is_sequence

Padding: TypeAlias = tuple[Pair, Pair]
PaddingLike: TypeAlias = str | int | Sequence[Sequence[int]]

NO_PADDING: Padding = ((0, 0), (0, 0))


@dataclass(frozen=True, slots=True)
class Span:
    """The geometry along one axis."""

    size: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    ceil_mode: bool = False

    @property
    def reach(self) -> int:
        """Input elements from a kernel's first tap to its last."""
        return self.dilation * (self.kernel - 1) + 1

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    @property
    def output(self) -> int:
        """The number of outputs; below 1 if the kernel does not fit."""
        slack = self.padded - self.reach
        return (slack + (self.stride - 1 if self.ceil_mode else 0)) // self.stride + 1

    @property
    def overhang(self) -> int:
        """How far the last kernel position reaches past the input; negative if it stops short."""
        return (self.output - 1) * self.stride + self.reach - self.before - self.size

    def same_padding(self) -> Pair:
        """The padding that gives ceil(size / stride) outputs, with any odd element after."""
        outputs = -(-self.size // self.stride)
        total = max(0, (outputs - 1) * self.stride + self.reach - self.size)
        return total // 2, total - total // 2


@dataclass(frozen=True, slots=True)
class Geometry:
    """A kernel's path over an image. Every pair is (height, width)."""

    size: Pair
    kernel: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = NO_PADDING
    ceil_mode: bool = False

    @classmethod
    def of(
        cls,
        size: Pair,
        kernel: Pair,
        *,
        stride: object = 1,
        dilation: object = 1,
        padding: object = "VALID",
        ceil_mode: bool = False,
    ) -> Self:
        """Check a layer's arguments, and turn named paddings into numbers."""
        steps = int_pair("stride", stride), int_pair("dilation", dilation)
        geometry = cls(size, kernel, *steps, resolve_padding(padding, cls(size, kernel, *steps)), ceil_mode)
        if min(geometry.output) < 1:
            rows, cols = geometry.spans
            raise ValidationError(
                f"the kernel spans {rows.reach}x{cols.reach} elements, which does not fit the padded "
                f"{rows.padded}x{cols.padded} input; use a smaller kernel or dilation, or more padding"
            )
        return geometry

    @property
    def spans(self) -> tuple[Span, Span]:
        rows, cols = (
            Span(self.size[i], self.kernel[i], self.stride[i], self.dilation[i], *self.padding[i], self.ceil_mode)
            for i in range(2)
        )
        return rows, cols

    @property
    def output(self) -> Pair:
        rows, cols = self.spans
        return rows.output, cols.output

    @property
    def is_padded(self) -> bool:
        return self.padding != NO_PADDING

    def taps(self) -> Iterator[Pair]:
        """Each (row, column) of the kernel, row by row."""
        return product(range(self.kernel[0]), range(self.kernel[1]))


def resolve_padding(padding: object, unpadded: Geometry) -> Padding:
    """((top, bottom), (left, right)) from any form that the layers accept."""
    if isinstance(padding, str) and padding.upper() == "VALID":
        return NO_PADDING
    if isinstance(padding, str) and padding.upper() == "SAME":
        rows, cols = unpadded.spans
        return rows.same_padding(), cols.same_padding()
    sides = ((padding, padding),) * 2 if is_integer(padding) else padding
    if is_sequence(sides, 2) and all(is_sequence(pair, 2) for pair in sides):
        return int_pair("padding", sides[0], minimum=0), int_pair("padding", sides[1], minimum=0)
    ambiguous = ", which is ambiguous" if is_sequence(padding, 2) and all(map(is_integer, padding)) else ""
    raise ValidationError(
        f"padding must be 'SAME', 'VALID', an integer or ((top, bottom), (left, right)), got {padding!r}{ambiguous}"
    )
