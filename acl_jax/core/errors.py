"""The errors that bad input raises, and the checks that turn loose arguments into plain, hashable values."""

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias, TypeGuard


class ValidationError(ValueError):
    """A layer's arguments, or a model's inputs, are not acceptable.

    >>> acl.PaddingSize(top=-1)
    Traceback (most recent call last):
    acl_jax.core.errors.ValidationError: top must be an integer of at least 0, got -1
    """


class ModelError(ValueError):
    """A file is not a well-formed model.

    >>> acl.load(b"")
    Traceback (most recent call last):
    acl_jax.core.errors.ModelError: the model is empty
    """


class UnsupportedError(ModelError):
    """A well-formed model needs operators or types that cannot be run. The message lists all of them.

    >>> issubclass(acl.UnsupportedError, acl.ModelError)
    True
    """


def require(condition: object, message: str) -> None:
    """Raise `ValidationError(message)` unless `condition` holds."""
    if not condition:
        raise ValidationError(message)


Pair: TypeAlias = tuple[int, int]
PairLike: TypeAlias = int | Sequence[int]
Axes: TypeAlias = int | Sequence[int]
Bounds: TypeAlias = Sequence[int | None]  # Of a slice, for each axis.
Widths: TypeAlias = Sequence[Sequence[int]]  # (before, after) for each axis.

_LARGEST_EXTENT = 2**31 - 1  # Coordinates in an image are int32.


def _in_numpy(value: Any, kinds: str | None = None) -> bool:
    """Whether it is a NumPy scalar of one of these kinds, or without them an array. `--help` must not import NumPy."""
    if isinstance(value, type) or not hasattr(value, "__array_interface__") or not hasattr(value, "ndim"):
        return False
    return value.ndim == 0 and value.dtype.kind in kinds if kinds else value.ndim > 0


def is_integer(value: object) -> TypeGuard[int]:
    return not isinstance(value, bool) if isinstance(value, int) else _in_numpy(value, "iu")


def is_sequence(value: Any, length: int | None = None) -> TypeGuard[Sequence[Any]]:
    return (isinstance(value, list | tuple) or _in_numpy(value)) and length in (None, len(value))


def integer(name: str, value: object, *, minimum: int) -> int:
    if not is_integer(value) or value < minimum:
        raise ValidationError(f"{name} must be an integer of at least {minimum}, got {value!r}")
    return int(value)


def int_pair(name: str, value: object, *, minimum: int = 1) -> Pair:
    """(height, width) from one integer or two."""
    pair = (value, value) if is_integer(value) else value
    if not is_sequence(pair, 2) or not all(is_integer(item) and item >= minimum for item in pair):
        raise ValidationError(f"{name} must be an integer of at least {minimum} or a pair of them, got {value!r}")
    if max(pair) > _LARGEST_EXTENT:
        raise ValidationError(f"{name} must be at most {_LARGEST_EXTENT}, got {value!r}")
    return int(pair[0]), int(pair[1])


def flag(name: str, value: object) -> bool:
    if not (isinstance(value, bool) or _in_numpy(value, "b")):
        raise ValidationError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValidationError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return str(value)


def axis_index(name: str, axis: object, rank: int) -> int:
    """An axis counted from the front, from one that may count from the end."""
    if not is_integer(axis) or not -rank <= axis < rank:
        raise ValidationError(f"{name} must be an axis of a rank-{rank} tensor ({-rank} to {rank - 1}), got {axis!r}")
    return int(axis) % rank
