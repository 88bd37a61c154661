"""`accelerate`: run any JAX function with its convolutions on our kernels."""

from collections.abc import Callable
from functools import update_wrapper
from types import MethodType
from typing import Any

import jax

from acl_jax.core.errors import require
from acl_jax.core.primitives import rerouted
from acl_jax.interop.explanation import Explanation, explain
from acl_jax.interop.flat_call import FlatCall
from acl_jax.ops.routes import OnFastest


class Accelerated:
    """What `accelerate` returns: call it as you would the function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function, updated=())
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = FlatCall(self._function, args, kwargs)
        arrays = rerouted(call.on_arrays, OnFastest())(*call.arrays)
        return call.result(arrays)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Each convolution of this call on JAX's platform, with its `method`, and a `reason` if that is "xla"."""
        call = FlatCall(self._function, args, kwargs)
        return explain(jax.make_jaxpr(call.on_arrays)(*call.arrays).jaxpr, jax.default_backend())


def accelerate(fn: Callable[..., Any]) -> Accelerated:
    """The pure function `fn`, with each `lax` convolution inside it replaced where ours is faster.

    It reaches into `jit`, loops, conditionals, `checkpoint` and `shard_map`, and `grad` may be inside or outside it.
    Arrays among the arguments are traced, as by `jit`; anything else passes through. If `fn` changes an argument, it
    raises `ValidationError`.

    >>> fast = accelerate(lambda x, w: jax.lax.conv_general_dilated(x, w, (1,), "SAME", feature_group_count=8))
    >>> x, w = jnp.ones((2, 8, 16), jnp.int8), jnp.ones((8, 1, 3), jnp.int8)
    >>> fast(x, w).shape
    (2, 8, 16)
    >>> fast.explain(x, w)
    int8[2, 8, 16] * int8[8, 1, 3] -> int8[2, 8, 16]: native
    """
    require(callable(fn), f"fn must be a function, got {type(fn).__name__}")
    return Accelerated(fn)
