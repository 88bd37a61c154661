"""Windows: the positions that a kernel visits. Dimensions are counted as ACL counts them, innermost first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

from acl_jax.core.errors import ValidationError, integer, is_integer, is_sequence, require
from acl_jax.core.tensor_info import NO_MEMORY_PADDING, PaddingSize, TensorInfo, check_padding_size

MAX_DIMENSIONS = 6


class Dimension(NamedTuple):
    """A half-open range. (0, 0, 0) stays in one place, for broadcasting.

    >>> Dimension(0, 16, 8).iterations
    2
    """

    start: int = 0
    end: int = 1
    step: int = 1

    @property
    def positions(self) -> range:
        """Where each iteration begins."""
        return range(self.start, self.end, self.step) if self.step else range(self.start, self.start + 1)

    @property
    def iterations(self) -> int:
        """The number of steps, a last partial one included."""
        return len(self.positions)


@dataclass(frozen=True, init=False, repr=False)
class Window:
    """Up to six (start, end, step) ranges, innermost first. Those left out are (0, 1, 1).

    >>> window = Window((0, 16, 8), (0, 10, 1))
    >>> window[0].step, window.iterations
    (8, 20)
    >>> window.split(1, 3, 4)
    Window((0, 16, 8), (8, 10, 1))
    """

    dimensions: tuple[Dimension, ...]

    def __init__(self, *dimensions: Sequence[int]) -> None:
        require(len(dimensions) <= MAX_DIMENSIONS, f"a Window has at most 6 dimensions, got {len(dimensions)}")
        unused = (Dimension(),) * (MAX_DIMENSIONS - len(dimensions))
        object.__setattr__(self, "dimensions", (*map(_checked_dimension, dimensions), *unused))

    def __getitem__(self, dimension: int) -> Dimension:
        return self.dimensions[dimension]

    def __iter__(self) -> Iterator[Dimension]:
        return iter(self.dimensions)

    @property
    def iterations(self) -> int:
        """The number of positions."""
        return math.prod(dimension.iterations for dimension in self)

    @property
    def is_valid(self) -> bool:
        """Whether each range is a whole number of steps."""
        return all(step == 0 or (end - start) % step == 0 for start, end, step in self)

    def positions(self) -> Iterator[tuple[int, ...]]:
        """The six coordinates of each iteration, with dimension 0 changing fastest."""
        for outermost_first in product(*(dimension.positions for dimension in reversed(self.dimensions))):
            yield outermost_first[::-1]

    def with_dimension(self, dimension: int, steps: Sequence[int]) -> "Window":
        """This window with another (start, end, step) in one dimension."""
        index = _dimension_index("dimension", dimension)
        return Window(*self.dimensions[:index], steps, *self.dimensions[index + 1 :])

    def split(self, dimension: int, index: int, total: int) -> "Window":
        """Part `index` of `total` along one dimension. The first parts share the remainder, one iteration each."""
        whole = self[_dimension_index("dimension", dimension)]
        total, index = integer("total", total, minimum=1), integer("index", index, minimum=0)
        require(index < total, f"index must be below total={total}, got {index}")
        each, remainder = divmod(whole.iterations, total)
        first, last = (part * each + min(part, remainder) for part in (index, index + 1))
        start, end = (min(whole.start + count * whole.step, whole.end) for count in (first, last))
        return self.with_dimension(dimension, (start, end, whole.step))

    def collapse(self, full: "Window", first: int, last: int = MAX_DIMENSIONS) -> "Window":
        """Merge dimensions `first` to `last - 1` into `first`. The caller must know that their memory is contiguous.

        Each of the later ones must cover all of the kernel's `full` window, from 0 and in steps of 1.
        """
        if (obstacle := self._obstacle(full, first, last)) is not None:
            raise ValidationError(
                f"cannot collapse dimension {obstacle}, {tuple(self[obstacle])}: it must run from 0 to the end of "
                f"the full window's {tuple(full[obstacle])} in steps of 1"
            )
        merged = self[first]._replace(end=math.prod(dimension.end for dimension in self.dimensions[first:last]))
        return Window(*self.dimensions[:first], merged, *(Dimension(),) * (last - first - 1), *self.dimensions[last:])

    def collapse_if_possible(self, full: "Window", first: int, last: int = MAX_DIMENSIONS) -> "Window":
        """`collapse`, or this window if its dimensions cannot be merged."""
        return self.collapse(full, first, last) if self._obstacle(full, first, last) is None else self

    def _obstacle(self, full: "Window", first: int, last: int) -> int | None:
        check_window("full", full)
        first = _dimension_index("first", first)
        require(is_integer(last) and first < last <= MAX_DIMENSIONS, f"last must be in {first + 1}..6, got {last!r}")
        for index in range(first + 1, last):
            if self[index].start or full[index].start or self[index].step > 1 or self[index].end != full[index].end:
                return index
        return None

    def __repr__(self) -> str:
        used = max((index + 1 for index, dimension in enumerate(self) if dimension != Dimension()), default=0)
        return f"Window({', '.join(str(tuple(dimension)) for dimension in self.dimensions[:used])})"


@dataclass(frozen=True)
class ValidRegion:
    """The box of a tensor's elements that mean something: its corner and its size, innermost first.

    >>> ValidRegion.of(acl.TensorInfo((1, 3, 8, 6), np.float32))
    ValidRegion(anchor=(0, 0, 0), shape=(6, 8, 3))
    """

    anchor: tuple[int, ...]
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        for name in ("anchor", "shape"):
            object.__setattr__(self, name, _integers(name, getattr(self, name), minimum=0))
        require(len(self.anchor) == len(self.shape), f"anchor {self.anchor} must be as long as shape {self.shape}")

    @classmethod
    def of(cls, info: TensorInfo) -> Self:
        """The whole tensor. As in ACL, outer axes of length 1 are not counted."""
        require(isinstance(info, TensorInfo), f"expected a TensorInfo or a ValidRegion, got {type(info).__name__}")
        shape = list(reversed(info.shape)) or [1]
        while len(shape) > 1 and shape[-1] == 1:
            shape.pop()
        return cls((0,) * len(shape), tuple(shape))


def calculate_max_window(
    region: TensorInfo | ValidRegion,
    steps: Sequence[int] = (),
    skip_border: bool = False,
    border: PaddingSize = NO_MEMORY_PADDING,
) -> Window:
    """The window that covers `region`, less `border` if `skip_border`, handling `steps` elements an iteration.

    The two innermost dimensions are rounded up to whole steps, so they can overshoot the tensor.

    >>> calculate_max_window(acl.TensorInfo((10, 10), np.float32), steps=(8,))
    Window((0, 16, 8), (0, 10, 1))
    """
    check_padding_size("border", border)
    return _covering(region, steps, border if skip_border else NO_MEMORY_PADDING, inwards=1)


def calculate_max_enlarged_window(
    region: TensorInfo | ValidRegion, steps: Sequence[int] = (), border: PaddingSize = NO_MEMORY_PADDING
) -> Window:
    """The window that covers `region` and the `border` around it.

    >>> calculate_max_enlarged_window(acl.TensorInfo((10, 10), np.float32), (8,), acl.PaddingSize.all(1))
    Window((-1, 15, 8), (-1, 11, 1))
    """
    check_padding_size("border", border)
    return _covering(region, steps, border, inwards=-1)


def check_window(name: str, value: object) -> None:
    require(isinstance(value, Window), f"{name} must be a Window, got {type(value).__name__}")


def _covering(region: TensorInfo | ValidRegion, steps: Sequence[int], border: PaddingSize, inwards: int) -> Window:
    region = region if isinstance(region, ValidRegion) else ValidRegion.of(region)
    steps = (*_integers("steps", steps, minimum=1), 1, 1, 1)
    sides = border.widths(2)[::-1]
    dimensions = []
    for index, (anchor, size) in enumerate(zip(region.anchor, region.shape, strict=True)):
        if index < len(sides):
            start, length = anchor + inwards * sides[index][0], max(0, size - inwards * sum(sides[index]))
            dimensions.append((start, start + length + -length % steps[index], steps[index]))
        else:
            dimensions.append((anchor, anchor + max(1, size), steps[index] if index == 2 else 1))
    return Window(*dimensions)


def _checked_dimension(dimension: object) -> Dimension:
    if is_sequence(dimension, 3) and all(map(is_integer, dimension)):
        start, end, step = map(int, dimension)
        if end >= start and step >= 0:
            return Dimension(start, end, step)
    raise ValidationError(
        f"a dimension must be integers (start, end, step) with end >= start and step >= 0, got {dimension!r}"
    )


def _dimension_index(name: str, value: object) -> int:
    if not is_integer(value) or not 0 <= value < MAX_DIMENSIONS:
        raise ValidationError(f"{name} must be in 0..5, counted from the innermost; got {value!r}")
    return int(value)


def _integers(name: str, values: object, *, minimum: int) -> tuple[int, ...]:
    if not is_sequence(values) or len(values) > MAX_DIMENSIONS:
        raise ValidationError(f"{name} must be a sequence of at most 6 integers, innermost first; got {values!r}")
    return tuple(integer(f"each of {name}", value, minimum=minimum) for value in values)
