"""`TensorInfo`: everything about a tensor except its values, including the slack in its buffer."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import export
from jax.typing import DTypeLike

from acl_jax.core import layout as layouts
from acl_jax.core import quantization
from acl_jax.core.errors import Pair, ValidationError, flag, integer, is_integer, is_sequence, require
from acl_jax.core.quantization import Quantization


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


@dataclass(frozen=True, init=False, repr=False)
class TensorInfo:
    """A tensor's shape (in NumPy's order), type, layout, quantization and place in memory.

    A tensor that is not `resizable` has been allocated, so its memory padding cannot grow.

    >>> info = TensorInfo((2, 3, 5), np.float32).extend_padding(PaddingSize(top=1, right=2, bottom=1, left=1))
    >>> info.strides_in_bytes, info.offset_first_element, info.total_size
    ((160, 32, 4), 36, 320)
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    layout: str | None
    quant: Quantization | None
    memory_padding: PaddingSize
    resizable: bool
    name: str | None

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        layout: str | None = None,
        quant: Quantization | None = None,
        memory_padding: PaddingSize = NO_MEMORY_PADDING,
        resizable: bool = True,
        name: str | None = None,
    ) -> None:
        shape, dtype = _checked_shape(shape), _checked_dtype(dtype)
        _check_layout(layout, shape)
        if quant is not None:
            require(
                isinstance(quant, Quantization), f"quant must be a Quantization or None, got {type(quant).__name__}"
            )
            quant.check_fits(shape, dtype)
        check_padding_size("memory_padding", memory_padding)
        require(shape or not memory_padding, "a scalar has no axis for memory_padding; give it the shape (1,)")
        require(isinstance(name, str | None), f"name must be a string or None, got {type(name).__name__}")
        vars(self).update(
            shape=shape,
            dtype=dtype,
            layout=layout,
            quant=quant,
            memory_padding=memory_padding,
            resizable=flag("resizable", resizable),
            name=name,
        )

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of valid elements."""
        return math.prod(self.shape)

    @property
    def zero_point(self) -> Any:
        """The stored value that means real zero."""
        return 0 if self.quant is None else self.quant.zero_point

    @property
    def buffer_shape(self) -> tuple[int, ...]:
        """The shape of the allocation, memory padding included."""
        widths = self.memory_padding.widths(self.ndim)
        return tuple(before + size + after for size, (before, after) in zip(self.shape, widths, strict=True))

    @property
    def strides_in_bytes(self) -> tuple[int, ...]:
        """Bytes from one index to the next along each axis. An axis of length 1 has its full stride too."""
        return tuple(math.prod(self.buffer_shape[axis + 1 :]) * self.dtype.itemsize for axis in range(self.ndim))

    @property
    def offset_first_element(self) -> int:
        """Bytes from the start of the buffer to the first valid element."""
        row = math.prod(self.buffer_shape[-1:])
        return (self.memory_padding.top * row + self.memory_padding.left) * self.dtype.itemsize

    @property
    def total_size(self) -> int:
        """Bytes in the allocation."""
        # A vector is one row, which can have rows of padding above and below it.
        rows = 1 + self.memory_padding.top + self.memory_padding.bottom if self.ndim == 1 else 1
        return rows * math.prod(self.buffer_shape) * self.dtype.itemsize

    def offset(self, index: Sequence[int]) -> int:
        """Bytes from the start of the buffer to an element. The last two indices may point into the memory padding."""
        widths = self.memory_padding.widths(self.ndim)
        ranges = [range(-before, size + after) for size, (before, after) in zip(self.shape, widths, strict=True)]
        is_index = is_sequence(index, self.ndim) and all(map(is_integer, index))
        if not is_index or not all(int(i) in valid for i, valid in zip(index, ranges, strict=True)):
            raise ValidationError(f"index must have one integer from each of {ranges}, got {index!r}")
        strides = self.strides_in_bytes
        return self.offset_first_element + sum(int(i) * stride for i, stride in zip(index, strides, strict=True))

    def extend_padding(self, padding: PaddingSize) -> "TensorInfo":
        """A description with each side of the memory padding raised to at least `padding`'s."""
        check_padding_size("padding", padding)
        require(self.resizable, f"cannot extend the padding to {padding}: the tensor is not resizable")
        return replace(self, memory_padding=self.memory_padding | padding)

    def auto_padding(self) -> "TensorInfo":
        """A description with enough memory padding for any of ACL's vector kernels."""
        if self.ndim == 0:
            return self
        rows = 4 if math.prod(self.shape[:-1]) > 1 else 0  # ACL does not count leading axes of length 1.
        return self.extend_padding(PaddingSize(top=rows, right=36, bottom=rows, left=4))

    def quantize(self, real: Any) -> Any:
        """The stored values nearest to `real`, with ties away from zero. NumPy in gives NumPy out."""
        return quantization.quantize(real, self._required_quant(), self.dtype)

    def dequantize(self, stored: Any) -> Any:
        """The float32 values that `stored` stands for."""
        return quantization.dequantize(stored, self._required_quant())

    def _required_quant(self) -> Quantization:
        if self.quant is None:
            raise ValidationError(f"{self.summary()} has no quantization, so its stored values are its real ones")
        return self.quant

    def summary(self) -> str:
        """Type and shape, as in "int8[1, 8, 8, 3]"."""
        return f"{self.dtype}{list(self.shape)}"

    def __repr__(self) -> str:
        optional = {key: getattr(self, key) for key in ("layout", "quant", "memory_padding", "name")}
        details = "".join(f", {key}={value!r}" for key, value in optional.items() if value)
        return f"TensorInfo({self.shape}, {self.dtype}{details}{'' if self.resizable else ', resizable=False'})"


def is_real(info: TensorInfo) -> bool:
    """Whether a tensor stands for real numbers, rather than indices or flags."""
    return info.quant is not None or bool(jnp.issubdtype(info.dtype, jnp.floating))


def real_values(stored: Any, info: TensorInfo) -> Any:
    """As float32. Indices and flags stay as they are."""
    if info.quant:
        return info.dequantize(stored)
    return stored.astype(np.float32) if is_real(info) else stored


def check_padding_size(name: str, value: object) -> None:
    if not isinstance(value, PaddingSize):
        raise ValidationError(f"{name} must be a PaddingSize, such as PaddingSize.all(1), got {value!r}")


def _checked_shape(shape: object) -> tuple[int, ...]:
    if not is_sequence(shape) or not all(_is_dimension(size) for size in shape):
        raise ValidationError(f"shape must be a sequence of integers of at least 0, got {shape!r}")
    return tuple(int(size) if is_integer(size) else size for size in shape)


def _is_dimension(size: Any) -> bool:
    return size >= 0 if is_integer(size) else export.is_symbolic_dim(size)


def _checked_dtype(dtype: DTypeLike) -> np.dtype:
    try:
        checked = np.dtype(dtype)
    except (TypeError, ValueError):
        checked = np.dtype(object)
    if dtype is None or not (checked.kind in "biufc" or jnp.issubdtype(checked, jnp.floating)):
        raise ValidationError(f"dtype must be a float, integer or boolean type, got {dtype!r}")
    return checked.newbyteorder("=") if checked.byteorder in "<>" else checked


def _check_layout(layout: str | None, shape: tuple[int, ...]) -> None:
    if layout is None:
        return
    is_for_weights = any(layouts.is_order_of(layout, axes) for axes in ("HWIO", "IO"))
    if not (is_for_weights or (isinstance(layout, str) and layout in layouts.ACTIVATION_LAYOUTS)):
        raise ValidationError(
            f"layout must be 'NHWC', 'NCHW', or for weights an order of 'HWIO' or 'IO'; got {layout!r}"
        )
    # Further axes in front are for `vmap` and `scan` to remove.
    require(len(shape) >= len(layout), f"layout {layout!r} needs {len(layout)} axes, got shape {shape}")
