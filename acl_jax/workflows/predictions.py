"""What a model's outputs say about each sample."""

from collections.abc import Sequence

import numpy as np

from acl_jax.core.tensor_info import TensorInfo
from acl_jax.model.inputs import takes_any_batch
from acl_jax.model.model import Model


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


def rows_of_outputs(model: Model, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Run the model. Each output has one row a sample and the file's dtype."""
    batch = samples_in_file(model)
    samples = len(inputs[0]) if takes_any_batch(model.inputs) else batch
    results = model(*inputs)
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
