"""Check a model's inputs against its file."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.tensor import Operand, Tensor, native
from acl_jax.core.tensor_info import TensorInfo

Example = Operand | jax.ShapeDtypeStruct | TensorInfo  # An input, or only its shape and type.


@cache
def _first_process() -> int:
    return os.getpid()


def claim_process() -> None:
    """Raise in a fork of a process that had made a model. JAX's threads are not copied, so it would wait for ever."""
    if _first_process() != os.getpid():
        raise RuntimeError(
            "this process was forked after a model was loaded, and JAX cannot run in a fork; start workers with "
            'multiprocessing.get_context("spawn"), or load the model only in the workers'
        )


def checked_inputs(given: Sequence[object], expected: Sequence[TensorInfo]) -> list[Any]:
    """The inputs as arrays. They may have any batch size, the same for all, if every batch in the file is 1."""
    claim_process()
    arrays = checked_examples(given, expected)
    for index, array in enumerate(arrays):
        if isinstance(array, jax.ShapeDtypeStruct | TensorInfo):
            raise ValidationError(f"input {index} has no values, only a shape; to compile for it, use model.lower")
    return arrays


def checked_examples(given: Sequence[object], expected: Sequence[TensorInfo]) -> list[Any]:
    """The same, but an input may be only a shape and a type."""
    if len(given) != len(expected):
        wanted = ", ".join(info.summary() for info in expected)
        count = f"{len(expected)} input{'' if len(expected) == 1 else 's'}"
        raise ValidationError(f"the model takes {count} ({wanted}), got {len(given)}")
    any_batch = takes_any_batch(expected)
    arrays = [_checked(index, *pair, any_batch) for index, pair in enumerate(zip(given, expected, strict=True))]
    if any_batch and any(array.shape[0] != arrays[0].shape[0] for array in arrays):
        raise ValidationError(f"the inputs must have the same batch size, got {[array.shape[0] for array in arrays]}")
    return arrays


def checked_steps(given: Sequence[Any], expected: Sequence[TensorInfo]) -> list[list[Any]]:
    """Each step's inputs. The steps lie along a new first axis, or along the first one if that has length 1."""
    if len(given) != len(expected) or not given or not all(hasattr(x, "shape") for x in given):
        return [checked_inputs(given, expected)]
    stacks = [
        x if x.ndim == info.ndim + 1 else x[:, None] if info.shape[:1] == (1,) and x.ndim == info.ndim else x[None]
        for x, info in zip((np.asarray(x) for x in given), expected, strict=True)
    ]
    counts = [len(stack) for stack in stacks]
    require(len(set(counts)) == 1 and counts[0], f"the inputs must hold as many steps, and one at least; got {counts}")
    steps = [checked_inputs([stack[step, ...] for stack in stacks], expected) for step in range(counts[0])]
    shapes = [x.shape for x in steps[0]]
    require(shapes == [info.shape for info in expected], f"a step holds one stream's inputs, got the shapes {shapes}")
    return steps


def takes_any_batch(inputs: Sequence[TensorInfo]) -> bool:
    return bool(inputs) and all(info.shape[:1] == (1,) for info in inputs)


def _checked(index: int, value: object, info: TensorInfo, any_batch: bool) -> Any:
    if isinstance(value, Tensor):
        if value.quant not in (None, info.quant):
            raise ValidationError(f"input {index} must have {info.quant}, got {value.quant}")
        value = value.array
    if not hasattr(value, "dtype") or not hasattr(value, "shape"):
        raise ValidationError(f"input {index} must be an array of {info.summary()}, got a {type(value).__name__}")
    value = native(value) if isinstance(value, np.ndarray) else value

    if value.dtype != info.dtype and value.dtype != jax.dtypes.canonicalize_dtype(info.dtype):
        cure = f"model.inputs[{index}].quantize(real_values)" if info.quant else f".astype(np.{info.dtype})"
        raise ValidationError(f"input {index} must be {info.dtype}, got {value.dtype}; convert it with {cure}")
    if len(value.shape) != info.ndim or value.shape[any_batch:] != info.shape[any_batch:]:
        wanted = f"({', '.join(['N', *map(str, info.shape[1:])])})" if any_batch else info.shape
        raise ValidationError(
            f"input {index} must have shape {wanted}, got {value.shape}{_hint(value.shape, info.shape)}"
        )
    return value


def _hint(found: tuple[int, ...], wanted: tuple[int, ...]) -> str:
    if found == wanted[1:]:
        return "; add the batch axis with x[None]"
    for source, target in (layouts.ACTIVATION_LAYOUTS, layouts.ACTIVATION_LAYOUTS[::-1]):
        if len(found) == 4 and layouts.convert_shape(found, source, target)[1:] == wanted[1:]:
            return f"; it looks like {source}, so pass acl.layout.convert(x, {source!r}, {target!r})"
    is_other_size = len(found) == len(wanted) > 2 and found[-1] == wanted[-1]
    return "; for another size, use model.resize(shape)" if is_other_size else ""
