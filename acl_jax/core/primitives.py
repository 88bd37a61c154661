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


def by_platform(functions: Mapping[str, ArrayFunction], *arrays: Any) -> Any:
    """Apply the one of `functions` that suits the platform being compiled for: "cpu", "cuda" or "default".

    They must all return the same single array, and its derivative is zero. Unlike `lax.platform_dependent`, this
    traces only "default" until lowering, so that a GPU kernel cannot break a transformation on another platform.
    "one_gpu" is for a custom kernel: it is "cuda", unless the program is exported or the compiler must partition it.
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
    if platform == "cuda" and "one_gpu" in choices and _is_for_one_device(context):
        platform = "one_gpu"
    return mlir.lower_fun(choices.get(platform, choices["default"]), multiple_results=False)(context, *values)


def _is_for_one_device(context: Any) -> bool:
    module = context.module_context
    if module.lowering_parameters.for_export or len(module.platforms) > 1:
        return False
    if any(aval.sharding.mesh.explicit_axes for aval in context.avals_in):
        return False
    if hasattr(module.axis_context, "manual_axes"):  # Inside `shard_map`.
        return set(module.axis_context.manual_axes) == set(module.axis_context.mesh.axis_names)
    return getattr(module.axis_context, "num_devices", None) == 1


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


class Lowering(Protocol):
    """What `rerouted` does with convolutions. It must be hashable."""

    def wants(self, lhs: Any, rhs: Any, out: Any, params: dict[str, Any]) -> bool:
        """Whether to take over a convolution with these types and parameters."""

    def lower(self, platform: str, out: Any, lhs: Any, rhs: Any, **params: Any) -> Any:
        """Compute it, as an array of type `out`, on "cpu", "gpu" or "tpu" (which stands for any other)."""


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
    function = partial(lowering.lower, platform, *context.avals_out, **params)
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
