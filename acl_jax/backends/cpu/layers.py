"""The forms of convolutions and fully connected layers."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from acl_jax.backends.cpu.elementwise import activation_of
from acl_jax.backends.cpu.form import TYPES, Form, Site
from acl_jax.codegen.kernels.dynamic import dequantize_sums, quantize_rows
from acl_jax.codegen.kernels.elementwise import Operand
from acl_jax.codegen.schedule import Address, Planner
from acl_jax.core.layout import NHWC
from acl_jax.graph.kinds.layers import DynamicComputation
from acl_jax.ops.dynamic import DynamicLayer
from acl_jax.ops.layer import WeightedLayer
from acl_jax.ops.methods.native import NativeLayer, sums_fit

# Adds a layer's phases, less any activation that is no clamp, from the addresses of x, the output and the weights.
_Linear = Callable[[Planner, Address, Address, Sequence[Address]], None]


def layer_form(site: Site) -> Form | None:
    plan = site.computation.plan
    if site.x.dtype not in TYPES or not plan or plan.method != "native":
        return None
    layer = site.computation.layer
    if isinstance(site.computation, DynamicComputation):
        dynamic = site.computation.dynamic
        assert isinstance(dynamic.sums.layer, WeightedLayer)
        native = NativeLayer(dynamic.sums.layer, plan.target)
        return _activated(site, partial(_dynamic, site, dynamic, native)) if native.layout == NHWC else None
    parameters = (site.graph.constants[tensor] for tensor in site.node.weights_and_bias if tensor is not None)
    native = NativeLayer(layer, plan.target, site.limits, layer.has_wide_sums and sums_fit(layer, *parameters))
    form = _activated(site, native.describe)
    is_whole = layer.activation.bounds and layer.output.shape[0] == 1
    return Form(form.describe, native.sole_part) if form and is_whole else form


def _activated(site: Site, linear: _Linear) -> Form | None:
    layer = site.computation.layer
    activate = None if layer.activation.bounds else activation_of(layer.activation, layer.output.dtype, layer.activate)
    if not (layer.activation.bounds or activate):
        return None

    def describe(plan: Planner, operands: Sequence[Operand], out: Operand) -> None:
        x, *packed = (operand.address for operand in operands)
        before = out._replace(address=plan.tensor(site.output.size * out.dtype.itemsize)) if activate else out
        with plan.each(layer.output.shape[0]):
            linear(plan, x, before.address, packed)
        if activate:
            activate(plan, [before], out)

    return Form(describe)


def _dynamic(
    site: Site, dynamic: DynamicLayer, native: NativeLayer, plan: Planner, x: Address, out: Address,
    packed: Sequence[Address],
) -> None:  # fmt: skip
    (scheme, order), (*weights, bias, _), output = dynamic.scheme, packed, dynamic.real.output
    size = int(np.prod(output.shape[1:]))
    steps, scales = quantize_rows(plan, x, dynamic.row_size, scheme.name, native.layer.x.dtype)
    sums = plan.tensor(4 * size)
    native.describe(plan, steps, sums, weights)
    dequantize_sums(
        plan, sums, scales, bias, out, pixels=size // output.shape[-1], w_scales=dynamic.w_scales, order=order.name,
        bounds=site.bounds(),
    )  # fmt: skip
