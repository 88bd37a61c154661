"""Our JAX primitives. This is the only module that uses `jax.interpreters`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, Protocol

import jax
import numpy as np
from jax import lax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from acl_jax.core.reroute import swap_convolutions

ArrayFunction = Callable[..., Any]


def wide(function: ArrayFunction) -> ArrayFunction:
    """Let `function` use int64 and float64 inside, whatever `jax_enable_x64` says.

    It takes arrays and returns one, all of at most 32 bits, and its derivative is zero. JAX narrows 64-bit types
    each time that it retraces an operation, so the body stays hidden in a primitive until it is lowered. XLA then
    fuses it with its neighbours as usual. NumPy arrays go straight to `function`.
    """

    @wraps(function)
    def call(*arrays: Any) -> Any:
        if not any(isinstance(array, jax.Array) for array in arrays):
            return function(*map(np.asarray, arrays))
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
    # An inner `jit` would take an export's symbolic sizes as int64, while its caller holds them as int32.
    with jax.enable_x64(True), jax.disable_jit():
        return mlir.lower_fun(function, multiple_results=False)(context, *values)


def _batch_wide(arrays: Sequence[Any], axes: Sequence[int | None], *, function: ArrayFunction) -> tuple[Any, int]:
    return _wide_p.bind(*arrays, function=jax.vmap(function, in_axes=tuple(axes))), 0


_wide_p = Primitive("acl_wide")
_wide_p.def_impl(_run_wide)
_wide_p.def_abstract_eval(_wide_type)
mlir.register_lowering(_wide_p, _lower_wide)
batching.primitive_batchers[_wide_p] = _batch_wide
ad.primitive_jvps[_wide_p] = partial(_zero_derivative, _wide_p)


def by_platform(functions: Mapping[str, ArrayFunction], *arrays: Any, types: Any = None) -> Any:
    """Apply the one of `functions` that suits the platform being compiled for: "cpu", "cuda" or "default".

    They must all return the same array, or the same list of them, and the derivative is that of "default". Unlike
    `lax.platform_dependent`, this traces only "default" until lowering, so that a kernel cannot break a transformation
    on another platform. Given the results' `types`, it need not trace even that.

    "one_cpu" and "one_gpu" are for custom kernels, which cannot be exported, or divided among devices by the compiler.
    """
    default = functions["default"]
    if types is None or any(not jax.typeof(array).sharding.mesh.empty for array in arrays):
        jaxpr, shapes = jax.make_jaxpr(default, return_shape=True)(*arrays)
        avals, is_list = jaxpr.out_avals, isinstance(shapes, list)
    else:
        avals = [
            jax.core.ShapedArray(item.shape, jax.dtypes.canonicalize_dtype(item.dtype))
            for item in jax.tree.leaves(types)
        ]
        is_list = isinstance(types, list)
    listed = tuple((name, function if is_list else _listing(function)) for name, function in functions.items())
    results = _by_platform_p.bind(*arrays, functions=listed, avals=tuple(avals))
    return results if is_list else results[0]


_Functions = tuple[tuple[str, ArrayFunction], ...]


def _listing(function: ArrayFunction) -> ArrayFunction:
    return lambda *arrays: [function(*arrays)]


def _run_by_platform(*arrays: Any, **params: Any) -> Any:
    with jax.disable_jit(False):
        return jax.jit(partial(_by_platform_p.bind, **params))(*arrays)


def _lower_by_platform(platform: str, context: Any, *values: Any, functions: _Functions, avals: Any) -> Any:
    choices = dict(functions)
    names = (_for_custom_kernels(platform, context), platform, "default")
    return mlir.lower_fun(next(choices[name] for name in names if name in choices))(context, *values)


def _for_custom_kernels(platform: str, context: Any) -> str:
    """ "one_cpu" or "one_gpu" if the program stays in this process and this operation on one device."""
    module = context.module_context
    if module.lowering_parameters.for_export or len(module.platforms) > 1:
        return platform
    if any(aval.sharding.mesh.explicit_axes for aval in context.avals_in):
        return platform
    if hasattr(module.axis_context, "manual_axes"):  # Inside `shard_map`.
        is_local = set(module.axis_context.manual_axes) == set(module.axis_context.mesh.axis_names)
    else:
        is_local = getattr(module.axis_context, "num_devices", None) == 1
    return {"cpu": "one_cpu", "cuda": "one_gpu"}.get(platform, platform) if is_local else platform


def _batch_by_platform(arrays: Sequence[Any], axes: Sequence[int | None], *, functions: _Functions, avals: Any) -> Any:
    size = next(array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None)
    mapped = {name: jax.vmap(function, in_axes=tuple(axes)) for name, function in functions}
    types = [jax.ShapeDtypeStruct((size, *aval.shape), aval.dtype) for aval in avals]
    return by_platform(mapped, *arrays, types=types), [0] * len(avals)


def _default_of(functions: _Functions, arrays: Sequence[Any], places: Sequence[int]) -> ArrayFunction:
    """As a function of the arrays in these places alone."""

    def default(*free: Any) -> Any:
        given = dict(zip(places, free, strict=True))
        return dict(functions)["default"](*(given.get(place, array) for place, array in enumerate(arrays)))

    return default


def _differentiate_by_platform(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    zeros = [ad.Zero(aval.to_tangent_aval()) for aval in params["avals"]]
    is_float = [jax.dtypes.issubdtype(aval.dtype, np.inexact) for aval in params["avals"]]
    places = [place for place, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    if not any(is_float):
        return _by_platform_p.bind(*primals, **params), zeros
    default = _default_of(params["functions"], primals, places)
    results, slopes = jax.jvp(default, [primals[place] for place in places], [tangents[place] for place in places])
    return results, [slope if varies else zero for slope, varies, zero in zip(slopes, is_float, zeros, strict=True)]


def _transpose_by_platform(cotangents: Sequence[Any], *arrays: Any, functions: _Functions, avals: Any) -> list[Any]:
    places = [place for place, array in enumerate(arrays) if ad.is_undefined_primal(array)]
    transposed = jax.linear_transpose(_default_of(functions, arrays, places), *(arrays[place].aval for place in places))
    results = dict(zip(places, transposed(list(map(ad.instantiate_zeros, cotangents))), strict=True))
    return [results.get(place) for place in range(len(arrays))]


_by_platform_p = Primitive("acl_by_platform")
_by_platform_p.multiple_results = True
_by_platform_p.def_impl(_run_by_platform)
_by_platform_p.def_abstract_eval(lambda *_, functions, avals: avals)
mlir.register_lowering(_by_platform_p, partial(_lower_by_platform, "default"))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(_by_platform_p, partial(_lower_by_platform, _platform), platform=_platform)
batching.primitive_batchers[_by_platform_p] = _batch_by_platform
ad.primitive_jvps[_by_platform_p] = _differentiate_by_platform
ad.primitive_transposes[_by_platform_p] = _transpose_by_platform


class Lowering(Protocol):
    """What `rerouted` does with convolutions. It must be hashable."""

    def wants(self, lhs: Any, rhs: Any, out: Any, params: dict[str, Any]) -> bool:
        """Whether to take over a convolution with these types and parameters."""

    def lower(self, platform: str, out: Any, lhs: Any, rhs: Any, **params: Any) -> Any:
        """Compute it, as an array of type `out`, on "one_cpu", "cpu", "gpu" or "tpu" (which stands for any other)."""


def rerouted(function: ArrayFunction, lowering: Lowering) -> ArrayFunction:
    """`function`, of arrays, with `lax`'s convolutions left to `lowering` once the platform is known.

    The primitive that stands for them has `lax`'s own rules for types, derivatives and `vmap`. Those rules give
    convolutions again, which are rerouted in turn.
    """

    def call(*arrays: Any) -> Any:
        closed, types = jax.make_jaxpr(function, return_shape=True)(*arrays)
        results = jaxpr_as_fun(swap_convolutions(closed, convolution_p, lowering))(*arrays)
        return jax.tree.unflatten(jax.tree.structure(types), results)

    return call


def _run_convolution(lhs: Any, rhs: Any, **params: Any) -> Any:
    with jax.disable_jit(False):
        return _jitted_convolution(lhs, rhs, tuple(params.items()))


@partial(jax.jit, static_argnums=2)
def _jitted_convolution(lhs: Any, rhs: Any, params: tuple[tuple[str, Any], ...]) -> Any:
    return convolution_p.bind(lhs, rhs, **dict(params))


def _convolution_type(lhs: Any, rhs: Any, *, lowering: Lowering, **params: Any) -> Any:
    return lax.conv_general_dilated_p.abstract_eval(lhs, rhs, **params)


def _lower_convolution(platform: str, context: Any, *values: Any, lowering: Lowering, **params: Any) -> Any:
    function = partial(lowering.lower, _for_custom_kernels(platform, context), *context.avals_out, **params)
    return mlir.lower_fun(function, multiple_results=False)(context, *values)


def _transpose_convolution(side: int, cotangent: Any, *operands: Any, lowering: Lowering, **params: Any) -> Any:
    def transposed(cotangent: Any, fixed: Any) -> Any:
        def linear(free: Any) -> Any:
            return lax.conv_general_dilated_p.bind(*((fixed, free) if side else (free, fixed)), **params)

        return jax.linear_transpose(linear, operands[side].aval)(cotangent)[0]

    return rerouted(transposed, lowering)(cotangent, operands[1 - side])


def _batch_convolution(
    arrays: Sequence[Any], axes: Sequence[int | None], *, lowering: Lowering, **params: Any
) -> tuple[Any, int]:
    batched = jax.vmap(partial(lax.conv_general_dilated_p.bind, **params), in_axes=tuple(axes))
    return rerouted(batched, lowering)(*arrays), 0


convolution_p = Primitive("acl_convolution")
convolution_p.def_impl(_run_convolution)
convolution_p.def_effectful_abstract_eval(_convolution_type)
mlir.register_lowering(convolution_p, partial(_lower_convolution, "tpu"))
for _platform, _name in (("cpu", "cpu"), ("cuda", "gpu")):
    mlir.register_lowering(convolution_p, partial(_lower_convolution, _name), platform=_platform)
ad.defbilinear(convolution_p, partial(_transpose_convolution, 0), partial(_transpose_convolution, 1))
batching.primitive_batchers[convolution_p] = _batch_convolution
