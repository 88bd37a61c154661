"""Layouts name a tensor's axes with letters. No other module spells out their axis numbers.

Activations are "NHWC" or "NCHW". Convolution weights are any order of "HWIO", and fully connected weights of "IO".
"""

from collections.abc import Sequence
from typing import Any, TypeVar

from jax import lax

from acl_jax.core.errors import ValidationError

__all__ = [
    "NCHW",
    "NHWC",
    "arrange",
    "axis",
    "convert",
    "convert_axis",
    "convert_shape",
    "default_weights_layout",
    "dimension_numbers",
    "per_channel",
    "permutation",
]

NHWC = "NHWC"
NCHW = "NCHW"
ACTIVATION_LAYOUTS = (NHWC, NCHW)

T = TypeVar("T")


def is_order_of(layout: object, letters: str) -> bool:
    return isinstance(layout, str) and sorted(layout) == sorted(letters)


def axis(layout: str, letter: str) -> int:
    """The position of an axis.

    >>> axis("NCHW", "C")
    1
    """
    if len(letter) != 1 or letter not in layout:
        raise ValidationError(f"layout {layout!r} has no axis {letter!r}")
    return layout.index(letter)


def permutation(source: str, target: str) -> tuple[int, ...]:
    """The argument for `transpose` that turns a `source` array into a `target` one.

    >>> permutation("NHWC", "NCHW")
    (0, 3, 1, 2)
    """
    if not is_order_of(target, source) or len(set(source)) != len(source):
        raise ValidationError(f"layouts {source!r} and {target!r} must be orders of the same axes")
    return tuple(source.index(letter) for letter in target)


def convert_shape(shape: Sequence[T], source: str, target: str) -> tuple[T, ...]:
    """Reorder a shape, or anything else with one entry an axis.

    >>> convert_shape((1, 8, 6, 3), "NHWC", "NCHW")
    (1, 3, 8, 6)
    """
    if len(shape) != len(source):
        raise ValidationError(f"a shape in layout {source!r} has {len(source)} axes, got {tuple(shape)}")
    return tuple(shape[index] for index in permutation(source, target))


def convert_axis(index: int, source: str, target: str) -> int:
    """Where axis `index` of `source` lies in `target`.

    >>> convert_axis(-1, "NHWC", "NCHW")
    1
    """
    return permutation(target, source)[index]


def convert(array: Any, source: str, target: str) -> Any:
    """Transpose activations or weights, NumPy's or JAX's.

    >>> convert(np.zeros((3, 3, 8, 16)), "HWIO", "OIHW").shape
    (16, 8, 3, 3)
    """
    convert_shape(array.shape, source, target)  # For its checks.
    return array if source == target else array.transpose(permutation(source, target))


def arrange(layout: str, default: Any = None, **by_letter: Any) -> tuple[Any, ...]:
    """One entry an axis, in the order of `layout`; axes that are not named get `default`.

    >>> arrange("NCHW", 1, H=2, W=3)
    (1, 1, 2, 3)
    """
    return tuple(by_letter.get(letter, default) for letter in layout)


def per_channel(values: Any, layout: str) -> Any:
    """Reshape [C] values so that they broadcast along the channels of an activation.

    >>> per_channel(np.zeros(8), "NCHW").shape
    (8, 1, 1)
    """
    return values.reshape((*values.shape, *(1,) * (len(layout) - 1 - axis(layout, "C"))))


def default_weights_layout(layout: str) -> str:
    """Flax's order for NHWC, and PyTorch's for NCHW.

    >>> default_weights_layout("NCHW")
    'OIHW'
    """
    return "HWIO" if layout == NHWC else "OIHW"


def dimension_numbers(layout: str = NHWC, weights_layout: str | None = None) -> lax.ConvDimensionNumbers:
    """What `lax.conv_general_dilated` needs for input and output in `layout`.

    >>> dimension_numbers("NHWC").rhs_spec
    (3, 2, 0, 1)
    """
    activations = permutation(layout, NCHW)
    weights = permutation(weights_layout or default_weights_layout(layout), "OIHW")
    return lax.ConvDimensionNumbers(activations, weights, activations)


def moves_data(shape: Sequence[int], axes: Sequence[int]) -> bool:
    """Whether a transposition changes the order of the elements, and not just the places of axes of length 1."""
    long_axes = [axis for axis in axes if shape[axis] != 1]
    return long_axes != sorted(long_axes)


def joined_shape(shape: tuple[int, ...], samples: int) -> tuple[int, ...]:
    """That of this many tensors joined along their first axis. Scalars make a vector."""
    return shape if samples == 1 else (samples * shape[0], *shape[1:]) if shape else (samples,)
