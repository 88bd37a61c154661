"""Checks that the operators' definitions share. Each raises a `ValidationError` that names the argument."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np
from jax import lax
from jax.typing import DTypeLike

from acl_jax.core.errors import ValidationError, axis_index, is_integer, is_sequence, require
from acl_jax.core.limits import MAX_RANK
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.ops.layer import EIGHT_BIT_TYPES, FLOAT_TYPES

INDEX_TYPES = (np.dtype(np.int32), np.dtype(np.int64))
INT16 = (np.dtype(np.int16),)  # Quantized or not, for `or_else`.

_MOST_ELEMENTS = 2**31 - 1  # Positions in a tensor are int32.


def require_type(name: str, info: TensorInfo, dtypes: Sequence[DTypeLike]) -> None:
    if info.dtype not in dtypes:
        raise ValidationError(
            f"{name} must be {' or '.join(str(np.dtype(dtype)) for dtype in dtypes)}, got {info.dtype}"
        )


def require_real(name: str, info: TensorInfo, *, or_else: Sequence[np.dtype] = ()) -> None:
    """Raise unless the tensor stands for real numbers: floats, or 8-bit integers with one scale."""
    require_type(name, info, (*FLOAT_TYPES, *EIGHT_BIT_TYPES, *or_else))
    if info.dtype in EIGHT_BIT_TYPES:
        single_quant(name, info)


def is_quantized(info: TensorInfo) -> bool:
    """Whether arithmetic on it goes by its scale. int16 without one is a plain integer."""
    return info.dtype in EIGHT_BIT_TYPES or (info.dtype == np.int16 and info.quant is not None)


def single_quant(name: str, info: TensorInfo) -> Quantization:
    """The tensor's quantization, which must have one scale."""
    if info.quant is None or info.quant.axis is not None:
        raise ValidationError(f"{name} is {info.dtype}, so it needs a quantization with one scale; got {info.quant}")
    return info.quant


def require_rows(x: TensorInfo, *, or_else: Sequence[np.dtype] = ()) -> None:
    require_real("x", x, or_else=or_else)
    require(x.ndim > 0 and x.shape[-1] > 0, f"x must have a last axis that is not empty, got shape {x.shape}")


def require_addressable(shape: Sequence[int]) -> None:
    require(
        len(shape) <= MAX_RANK and math.prod(max(int(size), 1) for size in shape) <= _MOST_ELEMENTS,
        f"a tensor can have at most {MAX_RANK} axes and {_MOST_ELEMENTS} elements, got shape {tuple(shape)}",
    )


def broadcast_shape(what: str, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return lax.broadcast_shapes(*shapes)  # NumPy's refuses shapes that no array could have.
    except (ValueError, TypeError):
        raise ValidationError(f"{what} must broadcast, got shapes {' and '.join(map(str, shapes))}") from None


def integers(name: str, value: object, *, minimum: int, length: int | None = None) -> tuple[int, ...]:
    if not is_sequence(value, length) or not all(is_integer(item) and item >= minimum for item in value):
        count = "a sequence of" if length is None else length
        raise ValidationError(f"{name} must be {count} integers of at least {minimum}, got {value!r}")
    return tuple(map(int, value))


def distinct_axes(axes: object, x: TensorInfo) -> tuple[int, ...]:
    """One axis of x or several, counted from the front, each once and in order."""
    return tuple(sorted({axis_index("axes", axis, x.ndim) for axis in (axes if is_sequence(axes) else [axes])}))


def finite(name: str, value: object) -> float:
    if not isinstance(value, Real) or not abs(float(value)) <= float(np.finfo(np.float32).max):
        raise ValidationError(f"{name} must be a finite number, got {value!r}")
    return float(value)
