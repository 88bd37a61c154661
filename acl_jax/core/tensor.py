"""`Tensor`: a buffer, with the layout, quantization and memory padding that say how to read it."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.display import html_table, html_text
from acl_jax.core.errors import ValidationError, one_of, require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import NO_MEMORY_PADDING, PaddingSize, TensorInfo, check_padding_size

Array: TypeAlias = jax.Array | np.ndarray

_Results = TypeVar("_Results")


class _Static(NamedTuple):
    """Shape and dtype are left out, because `vmap` and `scan` change the buffer's leading axes."""

    layout: str | None
    quant: Quantization | None
    axis_from_end: int | None
    memory_padding: PaddingSize
    resizable: bool


@jax.tree_util.register_pytree_node_class
class Tensor:
    """An array with a layout, a quantization and memory padding. It is a pytree whose one leaf is `buffer`.

    >>> t = Tensor(np.ones((1, 2, 2, 3), np.int8), "NHWC", Quantization(0.5))
    >>> t = t.with_memory_padding(PaddingSize(right=1, bottom=2), fill=99)
    >>> t.array.shape, t.buffer.shape
    ((1, 2, 2, 3), (1, 2, 4, 4))
    """

    __slots__ = ("_buffer", "_static")

    def __init__(self, array: Any, layout: str | None = None, quant: Quantization | None = None) -> None:
        require(not isinstance(array, Tensor), "array is already a Tensor; pass its .array")
        array = array if isinstance(array, jax.Array) else np.asarray(array)
        self._static = _static_part(TensorInfo(array.shape, array.dtype, layout, quant))
        self._buffer = jnp.asarray(native(array))

    @classmethod
    def from_bytes(cls, data: bytes, info: TensorInfo) -> "Tensor":
        """Adopt a little-endian allocation of `info.total_size` bytes, such as one dumped from ACL."""
        require(isinstance(info, TensorInfo), f"info must be a TensorInfo, got {type(info).__name__}")
        _check_can_hold(info.memory_padding, info.ndim)
        try:
            size = memoryview(data).nbytes
        except TypeError:
            raise ValidationError(f"data must be bytes, got {type(data).__name__}") from None
        held = jax.dtypes.canonicalize_dtype(info.dtype)
        require(held == info.dtype, f"JAX would narrow {info.dtype} data to {held}; enable x64 or convert it first")
        require(size == info.total_size, f"data has {size} bytes, but {info} takes {info.total_size}")
        buffer = np.frombuffer(data, info.dtype).reshape(info.buffer_shape)
        return wrap_buffer(jnp.array(buffer), replace(info, resizable=False))

    def to_bytes(self) -> bytes:
        """The whole allocation, memory padding included."""
        return np.asarray(self._buffer).tobytes()

    @property
    def buffer(self) -> jax.Array:
        """The allocation, memory padding included."""
        return self._buffer

    @property
    def array(self) -> jax.Array:
        """The valid elements."""
        if not self.memory_padding:
            return self._buffer
        start = self._first_element
        return lax.slice(self._buffer, start, [first + size for first, size in zip(start, self.shape, strict=True)])

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the valid elements."""
        widths = self.memory_padding.widths(self._buffer.ndim)
        return tuple(size - sum(width) for size, width in zip(self._buffer.shape, widths, strict=True))

    @property
    def dtype(self) -> np.dtype:
        """The type of the stored values."""
        return self._buffer.dtype

    @property
    def layout(self) -> str | None:
        """The names of the axes, if known."""
        return self._static.layout

    @property
    def quant(self) -> Quantization | None:
        """What the stored integers stand for, if known."""
        quant, from_end = self._static.quant, self._static.axis_from_end
        if quant is None or from_end is None or quant.axis == from_end:
            return quant
        return quant.along(self._buffer.ndim + from_end)

    @property
    def memory_padding(self) -> PaddingSize:
        """The slack in `buffer`."""
        return self._static.memory_padding

    @property
    def info(self) -> TensorInfo:
        """The description of this tensor."""
        return TensorInfo(self.shape, self.dtype, self.layout, self.quant, self.memory_padding, self._static.resizable)

    def with_memory_padding(self, padding: PaddingSize, fill: float = 0) -> "Tensor":
        """The same elements in a fixed allocation with exactly this memory padding, which holds `fill`."""
        check_padding_size("padding", padding)
        _check_can_hold(padding, self._buffer.ndim)
        widths = [(*width, 0) for width in padding.widths(self._buffer.ndim)]
        buffer = lax.pad(self.array, stored_value("fill", fill, self.dtype), widths)
        return self.tree_unflatten(self._static._replace(memory_padding=padding, resizable=False), (buffer,))

    def with_array(self, array: Any) -> "Tensor":
        """This allocation with new valid elements. The memory padding keeps its contents."""
        require(
            (array.shape, array.dtype) == (self.shape, self.dtype),
            f"array must be {self.info.summary()}, got {array.dtype}{list(array.shape)}",
        )
        return self._overwritten(array, self._first_element)

    def bordered(self, border: PaddingSize) -> jax.Array:
        """The valid elements and the ring around them, whatever it holds."""
        check_padding_size("border", border)
        require(self.memory_padding.covers(border), f"border must lie within {self.memory_padding}, got {border}")
        sides = zip(self._first_element, self.shape, border.widths(self._buffer.ndim), strict=True)
        return self._buffer[
            tuple(slice(first - before, first + size + after) for first, size, (before, after) in sides)
        ]

    def fill_border(self, border: PaddingSize, mode: str = "constant", value: float = 0) -> "Tensor":
        """Write a ring around the valid elements, as far as the memory padding has room for it.

        "constant" writes `value`, "replicate" the nearest valid element, and "undefined" nothing.
        """
        check_padding_size("border", border)
        one_of("mode", mode, ("constant", "replicate", "undefined"))
        ring = border & self.memory_padding
        if mode == "undefined" or not ring:
            return self
        widths = ring.widths(self._buffer.ndim)
        if mode == "constant":
            ringed = lax.pad(self.array, stored_value("value", value, self.dtype), [(*width, 0) for width in widths])
        else:
            ringed = jnp.pad(self.array, widths, mode="edge")
        corner = [first - before for first, (before, _) in zip(self._first_element, widths, strict=True)]
        return self._overwritten(ringed, corner)

    @property
    def _first_element(self) -> list[int]:
        return [before for before, _ in self.memory_padding.widths(self._buffer.ndim)]

    def _overwritten(self, block: Any, corner: list[int]) -> "Tensor":
        return self.tree_unflatten(self._static, (lax.dynamic_update_slice(self._buffer, block, corner),))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    def __repr__(self) -> str:
        if not hasattr(self._buffer, "shape"):  # JAX builds pytrees around placeholders.
            return f"Tensor({self._buffer!r})"
        return repr(self.info).replace("TensorInfo", "Tensor", 1)

    def _repr_html_(self) -> str | None:
        if not isinstance(self._buffer, jax.Array | np.ndarray) or isinstance(self._buffer, jax.core.Tracer):
            return None
        info = self.info
        facts = {
            "layout": info.layout,
            "quantization": info.quant,
            "memory padding": info.memory_padding,
            "strides in bytes": info.strides_in_bytes,
            "allocation": f"{info.total_size:,} bytes{'' if info.resizable else ', fixed'}",
        }
        table = html_table(f"Tensor {info.summary()}", [fact for fact in facts.items() if fact[1]])
        return table + html_text(np.array2string(np.asarray(self), threshold=100, edgeitems=2))

    def tree_flatten(self) -> tuple[tuple[Any], _Static]:
        return (self._buffer,), self._static

    @classmethod
    def tree_unflatten(cls, static: _Static, leaves: Any) -> "Tensor":
        tensor = object.__new__(cls)
        tensor._static, (tensor._buffer,) = static, leaves
        return tensor


Operand: TypeAlias = Array | Tensor


def wrap_buffer(buffer: Any, info: TensorInfo) -> Tensor:
    """Read an array of shape `info.buffer_shape` as `info` says, without a copy or a check."""
    return Tensor.tree_unflatten(_static_part(info), (buffer,))


def elements(operand: Any) -> Any:
    """The valid elements of a Tensor; anything else as it is."""
    return operand.array if isinstance(operand, Tensor) else operand


def as_argument(operand: Any) -> Any:
    """An operand in a form that `jit` accepts."""
    if operand is None or isinstance(operand, Tensor | jax.Array):
        return operand
    if not hasattr(operand, "__array__"):
        raise ValidationError(f"a layer needs arrays or Tensors to run, got a {type(operand).__name__}")
    return native(operand).astype(jax.dtypes.canonicalize_dtype(native(operand).dtype), copy=False)


def settled(results: _Results, operands: Iterable[object]) -> _Results:
    """JAX reads a NumPy array in its own time. With one among `operands`, wait, so that its owner may refill it."""
    return jax.block_until_ready(results) if any(isinstance(x, np.ndarray) for x in operands) else results


def native(array: Any) -> Any:
    """`array` in this machine's byte order, which JAX insists on."""
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def stored_value(name: str, value: Any, dtype: np.dtype) -> Any:
    """`value` as a scalar of `dtype`; an integer type must hold it exactly."""
    is_scalar = isinstance(value, Real) or getattr(value, "shape", None) == ()
    require(is_scalar, f"{name} must be one number, got {value!r}")
    if dtype.kind in "iu" and not isinstance(value, jax.Array):
        limits = np.iinfo(dtype)
        if not (limits.min <= value <= limits.max and value == int(value)):
            raise ValidationError(f"{name} must be an integer in {limits.min}..{limits.max} for {dtype}, got {value!r}")
    return value.astype(dtype) if isinstance(value, jax.Array) else np.asarray(value, dtype)


def info_of(name: str, operand: object) -> TensorInfo:
    """The description of a layer's operand, with its type as JAX will hold it."""
    if isinstance(operand, Tensor):
        operand = operand.info
    if isinstance(operand, TensorInfo):
        dtype = jax.dtypes.canonicalize_dtype(operand.dtype)
        return operand if dtype == operand.dtype else replace(operand, dtype=dtype)
    if not (hasattr(operand, "shape") and hasattr(operand, "dtype")):
        raise ValidationError(f"{name} must be an array or a Tensor, got {type(operand).__name__}")
    try:
        return info_of(name, TensorInfo(operand.shape, operand.dtype))
    except ValidationError as error:
        raise ValidationError(f"{name}: {error}") from None


def _static_part(info: TensorInfo) -> _Static:
    axis = info.quant.axis if info.quant else None
    from_end = None if axis is None else axis % info.ndim - info.ndim
    return _Static(info.layout, info.quant, from_end, info.memory_padding, info.resizable)


def _check_can_hold(padding: PaddingSize, rank: int) -> None:
    room = NO_MEMORY_PADDING if rank == 0 else PaddingSize(left=padding.left, right=padding.right)
    if rank < 2 and padding != room:
        raise ValidationError(f"a buffer of rank {rank} has no axis for {padding}; give it a leading axis of length 1")
