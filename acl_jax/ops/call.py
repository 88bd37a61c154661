"""Run a layer straight from its public function."""

from functools import partial
from typing import Any

import jax

from acl_jax.core.primitives import by_platform
from acl_jax.core.tensor import Tensor, as_argument, elements
from acl_jax.ops.auto import portable_method
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Layer
from acl_jax.ops.methods.xla import accumulate
from acl_jax.ops.routes import OnFastest
from acl_jax.ops.routine import Routine, make_routine
from acl_jax.ops.transposed import TransposedConvolution


def call(layer: Layer, method: object, x: Any, w: Any = None, bias: Any = None, out: Tensor | None = None) -> Any:
    routine = make_routine(layer, method)
    operands = (*map(as_argument, (x, w, bias)), as_argument(out))
    return _run_auto(routine, *operands) if method == "auto" else _run(routine, *operands)


@partial(jax.jit, static_argnums=0)
def _run(routine: Routine, x: Any, w: Any, bias: Any, out: Tensor | None) -> Any:
    return routine.deliver(routine.run(x, routine.pack(w, bias), out).last, x, out)


@partial(jax.jit, static_argnums=0)
def _run_auto(routine: Routine, x: Any, w: Any, bias: Any, out: Tensor | None) -> Any:
    """Leave the choice of method until the platform being compiled for is known."""
    if isinstance(routine.layer, Convolution | TransposedConvolution) and not routine.layer.is_integer:
        return routine.deliver(_convolve_floats(routine.layer, *map(elements, (x, w, bias))), x, out)
    layer = routine.layer.applied_to(elements(x))
    routines = {
        "cpu": make_routine(layer, platform="cpu"),
        "cuda": make_routine(layer, platform="gpu"),
        "default": Routine(layer, portable_method(layer), routine.platform),
    }
    if not layer.is_integer or len({choice.method for choice in routines.values()}) == 1:
        return _run(routine, x, w, bias, out)
    arrays = [elements(operand) for operand in (x, w, bias) if operand is not None]
    result = by_platform({platform: partial(_on_arrays, choice) for platform, choice in routines.items()}, *arrays)
    return routine.deliver(result, x, out)


def _convolve_floats(layer: Convolution | TransposedConvolution, x: Any, w: Any, bias: Any) -> Any:
    """Through our primitive, whose routes ask `choose_method` too, and whose gradients have kernels of their own."""
    kernel = layer.as_kernel(w) if isinstance(layer, TransposedConvolution) else w
    total = accumulate(layer, layer.widen(x), layer.widen(kernel), OnFastest.for_layer(layer))
    return layer.finish(total, layer.packed(None, w, bias), layer.layout)


def _on_arrays(routine: Routine, x: Any, *parameters: Any) -> Any:
    return elements(routine.run(x, routine.pack(*parameters)).last)
