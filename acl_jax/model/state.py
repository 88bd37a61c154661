"""A model's state as its callers hold it: a dict of arrays, by the variables' names."""

from collections.abc import Mapping
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.core.errors import ValidationError, require
from acl_jax.core.layout import joined_shape
from acl_jax.core.tensor import Array
from acl_jax.graph.ir import Graph

State: TypeAlias = Mapping[str, Array] | tuple[()]


def state_names(graph: Graph) -> list[str]:
    return [graph.tensors[tensor].name or "" for tensor in graph.state_inputs]


def fresh_state(graph: Graph, streams: int) -> list[Array]:
    """The graph's last inputs, for this many streams that have not begun."""
    arrays = np if isinstance(streams, int) else jnp  # An export may leave their number open.
    return [
        arrays.broadcast_to(value, (streams, *value.shape))
        .astype(jax.dtypes.canonicalize_dtype(value.dtype))
        .reshape(joined_shape(value.shape, streams))
        for value in graph.initial_state
    ]


def checked_state(graph: Graph, state: object, streams: int) -> list[Array]:
    """The graph's last inputs, from a state that may hold the variables of other signatures too."""
    if not graph.initial_state:
        require(isinstance(state, Mapping) or (isinstance(state, tuple) and not state), _wrong_kind(state))
        return []
    if not isinstance(state, Mapping):
        raise ValidationError(_wrong_kind(state))
    arrays = []
    for name, tensor in zip(state_names(graph), graph.state_inputs, strict=True):
        info, array = graph.tensors[tensor], state.get(name)
        array = np.asarray(array) if isinstance(array, np.generic) else array
        shape, dtype = joined_shape(info.shape, streams), jax.dtypes.canonicalize_dtype(info.dtype)
        if not isinstance(array, np.ndarray | jax.Array):
            raise ValidationError(f"the state has no array for {name!r}; start from model.initial_state()")
        if array.shape != shape or array.dtype not in (dtype, info.dtype):
            raise ValidationError(
                f"state[{name!r}] must be {dtype}{list(shape)}, got {array.dtype}{list(array.shape)}; "
                f"start from model.initial_state(batch={streams})"
            )
        arrays.append(array)
    return arrays


def _wrong_kind(state: object) -> str:
    return f"state must come from model.initial_state() or model.step(), got {type(state).__name__}"
