"""Our JAX primitives. This is the only module that uses `jax.interpreters`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

ArrayFunction = Callable[..., Any]


def wide(function: ArrayFunction) -> ArrayFunction:
    """Let `function` use int64 and float64 inside, whatever `jax_enable_x64` says.

    It takes arrays and returns one, all of at most 32 bits, and its derivative is zero. JAX narrows 64-bit types
    each time that it retraces an operation, so the body stays hidden in a primitive until it is lowered. XLA then
    fuses it with its neighbours as usual.
    """

    @wraps(function)
    def call(*arrays: Any) -> Any:
        return _wide_p.bind(*map(jax.numpy.asarray, arrays), function=function)

    return call


def _zero_derivative(primitive: Primitive, primals: Sequence[Any], _: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    result = primitive.bind(*primals, **params)
    return result, ad.Zero(jax.typeof(result).to_tangent_aval())


def _run_wide(*arrays: Any, function: ArrayFunction) -> Any:
    with jax.enable_x64(True):
        return function(*arrays)


def _wide_type(*types: Any, function: ArrayFunction) -> Any:
    with jax.enable_x64(True):
        return jax.make_jaxpr(function)(*types).out_avals[0]


def _lower_wide(context: Any, *values: Any, function: ArrayFunction) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(function, multiple_results=False)(context, *values)


def _batch_wide(arrays: Sequence[Any], axes: Sequence[int | None], *, function: ArrayFunction) -> tuple[Any, int]:
    return _wide_p.bind(*arrays, function=jax.vmap(function, in_axes=tuple(axes))), 0


_wide_p = Primitive("acl_wide")
_wide_p.def_impl(_run_wide)
_wide_p.def_abstract_eval(_wide_type)
mlir.register_lowering(_wide_p, _lower_wide)
batching.primitive_batchers[_wide_p] = _batch_wide
ad.primitive_jvps[_wide_p] = partial(_zero_derivative, _wide_p)


def by_platform(functions: Mapping[str, ArrayFunction], *arrays: Any) -> Any:
    """Apply the one of `functions` that suits the platform being compiled for: "cpu", "cuda" or "default".

    They must all return the same single array, and its derivative is zero. Unlike `lax.platform_dependent`, this
    traces only "default" until lowering, so that a GPU kernel cannot break a transformation on another platform.
    """
    return _by_platform_p.bind(*arrays, functions=tuple(functions.items()))


_Functions = tuple[tuple[str, ArrayFunction], ...]


def _run_by_platform(*arrays: Any, functions: _Functions) -> Any:
    with jax.disable_jit(False):
        return jax.jit(partial(_by_platform_p.bind, functions=functions))(*arrays)


def _by_platform_type(*types: Any, functions: _Functions) -> Any:
    return jax.make_jaxpr(dict(functions)["default"])(*types).out_avals[0]


def _lower_by_platform(platform: str, context: Any, *values: Any, functions: _Functions) -> Any:
    choices = dict(functions)
    return mlir.lower_fun(choices.get(platform, choices["default"]), multiple_results=False)(context, *values)


def _batch_by_platform(arrays: Sequence[Any], axes: Sequence[int | None], *, functions: _Functions) -> tuple[Any, int]:
    return by_platform({name: jax.vmap(function, in_axes=tuple(axes)) for name, function in functions}, *arrays), 0


_by_platform_p = Primitive("acl_by_platform")
_by_platform_p.def_impl(_run_by_platform)
_by_platform_p.def_abstract_eval(_by_platform_type)
mlir.register_lowering(_by_platform_p, partial(_lower_by_platform, "default"))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(_by_platform_p, partial(_lower_by_platform, _platform), platform=_platform)
batching.primitive_batchers[_by_platform_p] = _batch_by_platform
ad.primitive_jvps[_by_platform_p] = partial(_zero_derivative, _by_platform_p)
