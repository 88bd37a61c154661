"""A node of constants, computed while a model is read. The usual ones are done in NumPy, which compiles nothing."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.graph.evaluation import evaluate
from acl_jax.graph.ir import Node
from acl_jax.graph.opdef import Computation


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _reduction(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda x, axes, keepdims: function(x, axis=tuple(axes), keepdims=keepdims)


_SAME_NAME = (
    *("abs", "add", "ceil", "cos", "equal", "exp", "floor", "greater", "greater_equal", "less", "less_equal", "log"),
    *("logical_and", "logical_not", "logical_or", "maximum", "minimum", "not_equal", "power", "round", "sign", "sin"),
    *("sqrt", "where", "broadcast_to", "transpose"),
)
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME},
    **{name: _reduction(getattr(np, name)) for name in ("max", "min", "prod", "sum")},
    "cast": lambda x, dtype: x.astype(dtype),
    "concatenate": lambda *parts, axis: np.concatenate(parts, axis),
    "div": _quotient,
    "floor_mod": np.mod,
    "gather": lambda x, indices, axis: x.take(indices, axis, mode="clip"),
    "mul": np.multiply,
    "neg": np.negative,
    "reshape": lambda x, shape: x.reshape(shape),
    "slice": lambda x, start, stop, step: x[tuple(map(slice, start, stop, step))],
    "sub": np.subtract,
    "tile": lambda x, reps: np.tile(x, reps),
}


def fold(
    kind: str, computation: Computation, operands: Sequence[np.ndarray | None], options: Mapping[str, Any]
) -> list[np.ndarray]:
    if kind in _IN_NUMPY:
        with np.errstate(all="ignore"):
            results = [_IN_NUMPY[kind](*operands, **options)]
    else:
        given = {position: array for position, array in enumerate(operands) if array is not None}
        inputs = tuple(position if position in given else None for position in range(len(operands)))
        node = Node(kind, kind, inputs, tuple(range(len(computation.outputs))))
        # A model may be loaded under a trace. With x64, sizes in int64 keep their value.
        with jax.ensure_compile_time_eval(), jax.enable_x64(True):
            results = list(evaluate(node, computation, jax.tree.map(jnp.asarray, given)).values())
    return [np.asarray(result, info.dtype) for result, info in zip(results, computation.outputs, strict=True)]
