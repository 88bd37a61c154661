"""Access patterns: which elements of a tensor's two innermost dimensions a kernel touches as it walks its window."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from numbers import Real
from typing import NamedTuple

from acl_jax.core.errors import Pair, is_integer, require
from acl_jax.core.tensor_info import NO_MEMORY_PADDING, PaddingSize, TensorInfo, check_padding_size
from acl_jax.core.window import MAX_DIMENSIONS, Dimension, ValidRegion, Window, check_window


@dataclass(frozen=True)
class AccessPattern(ABC):
    """What `Rectangle`, `Horizontal`, `Vertical` and `Static` share. A pattern whose `info` is None does nothing.

    >>> reads = Horizontal(acl.TensorInfo((4, 10), np.uint8), x=-1, width=10)
    >>> reads.needed_padding(Window((0, 16, 8), (0, 4, 1)))
    PaddingSize(top=0, right=7, bottom=0, left=1)
    """

    info: TensorInfo | None

    def __post_init__(self) -> None:
        require(
            isinstance(self.info, TensorInfo | None),
            f"info must be a TensorInfo or None, got {type(self.info).__name__}",
        )
        for name, value in ((field.name, getattr(self, field.name)) for field in fields(self)[1:]):
            if name.startswith("scale"):
                is_scale = isinstance(value, Real) and 0 < float(value) < math.inf
                require(is_scale, f"{name} must be a positive number, got {value!r}")
            else:
                require(is_integer(value), f"{name} must be an integer, got {value!r}")

    @abstractmethod
    def footprint(self, window: Window) -> tuple[Pair, Pair]:
        """The half-open ranges of x and of y that are touched."""

    @abstractmethod
    def shrink(self, window: Window) -> Window:
        """As much of `window` as stays within the tensor and the memory padding that it has."""

    def needed_padding(self, window: Window) -> PaddingSize:
        """How far the footprint reaches outside the tensor."""
        if self.info is None or not window.iterations:
            return NO_MEMORY_PADDING
        (low_x, high_x), (low_y, high_y) = self.footprint(window)
        width, height = _plane(self.info)
        return PaddingSize(
            top=max(0, -low_y), right=max(0, high_x - width), bottom=max(0, high_y - height), left=max(0, -low_x)
        )


class _Reach(NamedTuple):
    """Along one dimension, the iteration at p touches `length` elements from p*scale + offset."""

    offset: int = 0
    length: int = 1
    scale: float = 1

    def touched(self, start: int, end: int, step: int) -> Pair:
        first, last = (int(position * self.scale + self.offset) for position in (start, end - step))
        return first, last + self.length

    def within(self, dimension: Dimension, low: int, high: int) -> Dimension:
        start, end, step = dimension
        while step and start < end and self.touched(start, end, step)[0] < low:
            start = min(start + step, end)
        while step and start < end and self.touched(start, end, step)[1] > high:
            end = max(end - step, start)
        return Dimension(start, end, step)


class _Moving(AccessPattern):
    """A pattern that follows the window."""

    @property
    @abstractmethod
    def _reaches(self) -> tuple[_Reach, _Reach]: ...

    def footprint(self, window: Window) -> tuple[Pair, Pair]:
        along_x, along_y = self._reaches
        return along_x.touched(*window[0]), along_y.touched(*window[1])

    def shrink(self, window: Window) -> Window:
        if self.info is None:
            return window
        # Each side is compared with its own padding. ACL lets spare room on one side stand in for another.
        for index, (before, after) in enumerate(self.info.memory_padding.widths(2)[::-1]):
            fitted = self._reaches[index].within(window[index], -before, _plane(self.info)[index] + after)
            window = window.with_dimension(index, fitted)
        return window

    def valid_region(
        self, window: Window, source: ValidRegion, undefined_border: PaddingSize = NO_MEMORY_PADDING
    ) -> ValidRegion:
        """What a kernel that writes with this pattern leaves valid, given its input's valid region.

        A kernel whose border mode is "undefined" skips that border, so pass its size.
        """
        check_window("window", window)
        require(isinstance(source, ValidRegion), f"source must be a ValidRegion, got {type(source).__name__}")
        check_padding_size("undefined_border", undefined_border)
        reaches = (*self._reaches, *(_Reach(),) * MAX_DIMENSIONS)
        sides = undefined_border.widths(MAX_DIMENSIONS)[::-1]
        anchor, shape = [], []
        for index, (corner, size) in enumerate(zip(source.anchor, source.shape, strict=True)):
            reach, (before, after), (start, end, step) = reaches[index], sides[index], window[index]
            written_end = int((end - step) * reach.scale) + reach.length if index < 2 else end
            anchor.append(max(0, max(int(start * reach.scale), corner + before) + reach.offset))
            shape.append(max(0, min(corner + size - after, written_end) - anchor[-1]))
        return ValidRegion(tuple(anchor), tuple(shape))


@dataclass(frozen=True)
class Rectangle(_Moving):
    """The iteration at (i, j) touches `width` by `height` elements from (i*scale_x + x, j*scale_y + y).

    For a window over a convolution's output, the scales of its input are the strides.

    >>> Rectangle(None, -1, -1, 12, 3).footprint(Window((0, 16, 8), (0, 10, 1)))
    ((-1, 19), (-1, 11))
    """

    x: int
    y: int
    width: int
    height: int
    scale_x: float = 1
    scale_y: float = 1

    @property
    def _reaches(self) -> tuple[_Reach, _Reach]:
        return _Reach(self.x, self.width, self.scale_x), _Reach(self.y, self.height, self.scale_y)


@dataclass(frozen=True)
class Horizontal(_Moving):
    """A `Rectangle` that is one row high.

    >>> Horizontal(None, 0, 8).footprint(Window((0, 16, 8), (0, 10, 1)))
    ((0, 16), (0, 10))
    """

    x: int
    width: int
    scale_x: float = 1

    @property
    def _reaches(self) -> tuple[_Reach, _Reach]:
        return _Reach(self.x, self.width, self.scale_x), _Reach()


@dataclass(frozen=True)
class Vertical(_Moving):
    """A `Rectangle` that is one column wide.

    >>> Vertical(None, -1, 3).footprint(Window((0, 4, 1), (0, 10, 1)))
    ((0, 4), (-1, 11))
    """

    y: int
    height: int
    scale_y: float = 1

    @property
    def _reaches(self) -> tuple[_Reach, _Reach]:
        return _Reach(), _Reach(self.y, self.height, self.scale_y)


@dataclass(frozen=True)
class Static(AccessPattern):
    """Every iteration touches the same elements, so if they do not fit the window becomes empty.

    >>> Static(None, 0, 0, 3, 3).footprint(Window((0, 16, 8)))
    ((0, 3), (0, 3))
    """

    start_x: int
    start_y: int
    end_x: int
    end_y: int

    def footprint(self, window: Window) -> tuple[Pair, Pair]:
        return (self.start_x, self.end_x), (self.start_y, self.end_y)

    def shrink(self, window: Window) -> Window:
        fits = self.info is None or self.info.memory_padding.covers(self.needed_padding(window))
        return window if fits else Window(*((0, 0, 1),) * MAX_DIMENSIONS)


class WindowUpdate(NamedTuple):
    """The answer of `update_window_and_padding`. ACL's kernels report `changed` as "Insufficient Padding!"."""

    window: Window
    infos: tuple[TensorInfo | None, ...]  # One for each pattern.
    changed: bool


def update_window_and_padding(window: Window, *patterns: AccessPattern) -> WindowUpdate:
    """Shrink `window` to fit the tensors that are not resizable, then give the others the padding that it needs.

    Returns the window, each pattern's new `TensorInfo`, and whether the window changed.

    >>> image = acl.TensorInfo((10, 10), np.float32)
    >>> window, (grown,), changed = update_window_and_padding(Window((0, 16, 8), (0, 10, 1)), Horizontal(image, 0, 8))
    >>> grown.memory_padding.right, changed
    (6, False)
    """
    check_window("window", window)
    final = window
    for pattern in patterns:
        require(
            isinstance(pattern, AccessPattern),
            f"a pattern must be a Rectangle, Horizontal, Vertical or Static, got {type(pattern).__name__}",
        )
        if pattern.info is not None and not pattern.info.resizable:
            final = pattern.shrink(final)
    return WindowUpdate(final, tuple(_padded(pattern, final) for pattern in patterns), final != window)


def _padded(pattern: AccessPattern, window: Window) -> TensorInfo | None:
    info = pattern.info
    return info.extend_padding(pattern.needed_padding(window)) if info is not None and info.resizable else info


def _plane(info: TensorInfo) -> Pair:
    """The two innermost sizes, innermost first."""
    *_, height, width = (1, 1, *info.shape)
    return width, height
