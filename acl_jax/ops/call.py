"""Run a layer straight from its public function."""

from functools import partial
from typing import Any

import jax

from acl_jax.codegen.host import host_target
from acl_jax.core.host import Target
from acl_jax.core.primitives import by_platform
from acl_jax.core.tensor import Tensor, as_argument, elements, settled
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import Layer
from acl_jax.ops.methods.xla import accumulate
from acl_jax.ops.routes import OnFastest
from acl_jax.ops.routine import Routine, make_routine, target_of
from acl_jax.ops.select import select
from acl_jax.ops.transposed import TransposedConvolution


def call(layer: Layer, method: object, x: Any, w: Any = None, bias: Any = None, out: Tensor | None = None) -> Any:
    routine = make_routine(layer, method, target_of())
    operands = (*map(as_argument, (x, w, bias)), as_argument(out))
    return settled((_run_auto if method == "auto" else _run)(routine, *operands), jax.tree.leaves(operands))


@partial(jax.jit, static_argnums=0)
def _run(routine: Routine, x: Any, w: Any, bias: Any, out: Tensor | None) -> Any:
    return routine.deliver(routine.run(x, routine.pack(w, bias), out).last, x, out)


@partial(jax.jit, static_argnums=0)
def _run_auto(routine: Routine, x: Any, w: Any, bias: Any, out: Tensor | None) -> Any:
    """Leave the choice of method until the platform being compiled for is known."""
    layer = routine.layer.applied_to(elements(x))
    forms: dict[str, Any]
    if isinstance(layer, Convolution | TransposedConvolution) and not layer.is_integer:
        forms = {"default": partial(_convolve_floats, layer)}
    else:
        plainest = Routine(layer, select(layer, None), routine.target)
        choices = {"default": plainest, "cuda": make_routine(layer, "auto", host_target("gpu"))}
        choices["cpu"] = make_routine(layer, "auto", Target("cpu"))
        forms = {platform: partial(_on_arrays, choice) for platform, choice in choices.items()}
    on_cpu = make_routine(layer, "auto", routine.target if routine.target.platform == "cpu" else host_target())
    if on_cpu.method == "native":
        forms["one_cpu"] = partial(_on_arrays, on_cpu)
    elif not layer.is_integer or layer.name == "pool2d":
        forms = {"default": forms["default"]}
    arrays = [elements(operand) for operand in (x, w, bias) if operand is not None]
    return routine.deliver(by_platform(forms, *arrays) if len(forms) > 1 else forms["default"](*arrays), x, out)


def _convolve_floats(layer: Convolution | TransposedConvolution, x: Any, w: Any, bias: Any = None) -> Any:
    """Through our primitive, whose routes ask `select` too, and whose gradients have kernels of their own."""
    kernel = layer.as_kernel(w) if isinstance(layer, TransposedConvolution) else w
    total = accumulate(layer, layer.widen(x), layer.widen(kernel), OnFastest.for_layer(layer))
    return layer.finish(total, layer.packed(None, w, bias), layer.layout)


def _on_arrays(routine: Routine, x: Any, *parameters: Any) -> Any:
    return elements(routine.run(x, routine.pack(*parameters)).last)
