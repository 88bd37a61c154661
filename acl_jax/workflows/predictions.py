"""What a model's outputs say about each sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from acl_jax.core.tensor import Array
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.model.inputs import takes_any_batch
from acl_jax.model.model import Model, model_of


def is_stateful(model: Model) -> bool:
    return bool(model.compiled.source.initial_state)


def free_axes(model: Model) -> Sequence[Sequence[int]]:
    """For each input, the axes that may have any size."""
    return model.compiled.module.free_axes or [()] * len(model.inputs)


def samples_in_file(model: Model) -> int:
    """The batch that the model was written for: the length of axis 0, if all its inputs and outputs agree on it."""
    lengths = {info.shape[0] if info.ndim > 1 else 1 for info in (*model.inputs, *model.outputs)}
    return lengths.pop() if len(lengths) == 1 else 1


def count_classes(model: Model, info: TensorInfo) -> int | None:
    """How many scores an output has for each sample; None if it is not one list of scores."""
    classes = info.size // max(samples_in_file(model), 1)
    return classes if classes > 1 and classes in info.shape and not is_class_map(info) else None


def is_class_map(info: TensorInfo) -> bool:
    """Whether an output holds class indices, as ARG_MAX gives."""
    return info.quant is None and info.dtype in (np.int32, np.int64)


class Outputs(NamedTuple):
    model: Model  # For the sizes that the inputs had.
    rows: list[np.ndarray]  # For each output, in the file's dtype, a row for each sample or step.


def predict(model: Model, inputs: Sequence[np.ndarray], *, is_sequence: bool = False) -> Outputs:
    """Run the model on a batch, or on each entry of a sequence in turn, starting from its initial state."""
    model = fitted(model, [x[0] for x in inputs] if is_sequence else inputs)
    if not is_sequence:
        return Outputs(model, _rows(model, inputs, model(*inputs)))
    state, steps = model.initial_state(), []
    for position in range(len(inputs[0])):
        step = [x[position, ...] for x in inputs]
        state, results = model.step(state, *step)
        steps.append(_rows(model, step, results))
    return Outputs(model, [np.concatenate(rows) for rows in zip(*steps, strict=True)])


def fitted(model: Model, inputs: Sequence[np.ndarray | TensorInfo]) -> Model:
    """The model whose `inputs` and `outputs` have the sizes that these give to its free axes."""
    compiled = model.compiled.fitting(inputs)
    return model if compiled is model.compiled else model_of(compiled)


def joins_samples(model: Model) -> bool:
    """Whether axis 0 is a batch of any size. A free one may be time instead."""
    if not takes_any_batch(model.inputs):
        return False
    return fitted(model, [TensorInfo((2, *info.shape[1:]), info.dtype) for info in model.inputs]) is model


def _rows(model: Model, inputs: Sequence[np.ndarray], results: Array | tuple[Array, ...]) -> list[np.ndarray]:
    batch = samples_in_file(model)
    samples = len(inputs[0]) if takes_any_batch(model.inputs) else batch
    rows = []
    for info, result in zip(model.outputs, results if isinstance(results, tuple) else [results], strict=True):
        row_shape = info.shape[1:] if info.shape[:1] == (batch,) else info.shape
        rows.append(np.asarray(result, info.dtype).reshape(samples, *row_shape))
    return rows


def real_row(stored: np.ndarray, info: TensorInfo) -> np.ndarray:
    """One sample's row of an output, in real units."""
    if info.quant is None:
        return stored
    return info.dequantize(np.broadcast_to(stored, info.shape)).ravel()[: stored.size].reshape(stored.shape)


def best_classes(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the highest scores, best first. Ties go to the lower index, and NaN comes last."""
    return np.argsort(-scores.ravel().astype(np.float64), kind="stable")[:count]
