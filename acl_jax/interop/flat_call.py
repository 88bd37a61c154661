"""A call of any function, seen as a function from a list of arrays to a list of arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from acl_jax.core.errors import ValidationError

_RETURN_IT = "accelerate needs a pure function. Return the new state instead, or accelerate a pure part of it"


class FlatCall:
    """Whatever is not an array, in the arguments or the result, goes around the trace."""

    result: Callable[[Sequence[Any]], Any]  # Rebuilds the result around its arrays, once `on_arrays` has been traced.

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._function = function
        self.arrays, self._arguments = _split({"args": args, "kwargs": kwargs})

    def on_arrays(self, *arrays: Any) -> list[Any]:
        """Call the function on a copy of the arguments that holds `arrays`."""
        given = self._arguments(arrays)
        before = _contents(given)
        attributes = [(leaf, dict(vars(leaf))) for leaf in before.values() if _is_plain_object(leaf)]
        try:
            result = self._function(*given["args"], **given["kwargs"])
        finally:
            leaked = [name for owner, saved in attributes for name in _take_back_tracers(owner, saved)]
        after = _contents(given)
        changed = [path for path in before | after if before.get(path) is not after.get(path)]
        if changed or leaked:
            raise ValidationError(f"the function changed its argument {(changed + leaked)[0]}, but {_RETURN_IT}")
        results, self.result = _split(result, is_traced=lambda leaf: isinstance(leaf, jax.Array))
        return results


def _is_array(leaf: object) -> bool:
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind in "biufc" or jax.dtypes.issubdtype(leaf.dtype, np.floating)
    return isinstance(leaf, jax.Array)


def _split(tree: Any, is_traced: Callable[[Any], bool] = _is_array) -> tuple[list[Any], Callable[[Sequence[Any]], Any]]:
    """The arrays of a tree, and a function that rebuilds it around others."""
    leaves, structure = jax.tree.flatten(tree)
    places = [index for index, leaf in enumerate(leaves) if is_traced(leaf)]

    def rebuild(arrays: Sequence[Any]) -> Any:
        replaced = dict(zip(places, arrays, strict=True))
        return jax.tree.unflatten(structure, [replaced.get(index, leaf) for index, leaf in enumerate(leaves)])

    return [leaves[index] for index in places], rebuild


def _contents(given: dict[str, Any]) -> dict[str, Any]:
    """Each leaf, by a path such as args[0]['count']."""
    return {
        name + jax.tree_util.keystr(path): leaf
        for name, tree in given.items()
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _is_plain_object(leaf: object) -> bool:
    """One that JAX cannot copy, so the function gets the caller's own."""
    return hasattr(leaf, "__dict__") and not isinstance(leaf, jax.Array | type)


def _take_back_tracers(owner: object, saved: dict[str, Any]) -> list[str]:
    """Undo each assignment of a traced value, which would be useless to the caller, and name them."""
    attributes = vars(owner)
    leaked = [
        name
        for name, value in attributes.items()
        if value is not saved.get(name) and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
    ]
    for name in leaked:
        del attributes[name]
    attributes.update({name: saved[name] for name in leaked if name in saved})
    return [f"{type(owner).__name__}.{name}" for name in leaked]
