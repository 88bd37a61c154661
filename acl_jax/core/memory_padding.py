"""Memory padding: slack in a buffer around the last two axes."""

from dataclasses import astuple, dataclass
from typing import Self

from acl_jax.core.arguments import Pair, integer


@dataclass(frozen=True, kw_only=True, slots=True)
class PaddingSize:
    """Elements of slack: left and right of the last axis, top and bottom of the one before.

    In NHWC those axes are channels and width, never height.

    >>> PaddingSize(left=2) | PaddingSize.all(1)
    PaddingSize(top=1, right=1, bottom=1, left=2)
    """

    top: int = 0
    right: int = 0
    bottom: int = 0
    left: int = 0

    def __post_init__(self) -> None:
        for side in ("top", "right", "bottom", "left"):
            object.__setattr__(self, side, integer(side, getattr(self, side), minimum=0))

    @classmethod
    def all(cls, size: int) -> Self:
        """The same size on every side."""
        return cls(top=size, right=size, bottom=size, left=size)

    def __bool__(self) -> bool:
        return bool(self.top or self.right or self.bottom or self.left)

    def __or__(self, other: "PaddingSize") -> "PaddingSize":
        """The larger of each side."""
        top, right, bottom, left = map(max, astuple(self), astuple(other))
        return PaddingSize(top=top, right=right, bottom=bottom, left=left)

    def __and__(self, other: "PaddingSize") -> "PaddingSize":
        """The smaller of each side."""
        top, right, bottom, left = map(min, astuple(self), astuple(other))
        return PaddingSize(top=top, right=right, bottom=bottom, left=left)

    def covers(self, other: "PaddingSize") -> bool:
        """Whether every side is at least `other`'s."""
        return self | other == self

    def widths(self, rank: int) -> tuple[Pair, ...]:
        """(before, after) for each axis of a tensor, as `numpy.pad` takes them."""
        every_axis = (*((0, 0),) * rank, (self.top, self.bottom), (self.left, self.right))
        return every_axis[2:]


NO_MEMORY_PADDING = PaddingSize()
