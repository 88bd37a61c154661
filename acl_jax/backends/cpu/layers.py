"""The forms of convolutions and fully connected layers."""

from collections.abc import Sequence

from acl_jax.backends.cpu.elementwise import activation_of
from acl_jax.backends.cpu.form import TYPES, Form, Site
from acl_jax.codegen.kernels.elementwise import Operand
from acl_jax.codegen.schedule import Planner
from acl_jax.ops.methods.native import NativeLayer, sums_fit


def layer_form(site: Site) -> Form | None:
    plan = site.computation.plan
    if site.x.dtype not in TYPES or not plan or plan.method != "native":
        return None
    layer = site.computation.layer
    parameters = (site.graph.constants[tensor] for tensor in site.node.weights_and_bias if tensor is not None)
    native = NativeLayer(layer, plan.target, site.limits, layer.has_wide_sums and sums_fit(layer, *parameters))
    is_clamp = bool(layer.activation.bounds)
    activate = None if is_clamp else activation_of(layer.activation, layer.output.dtype, layer.activate)
    if not (is_clamp or activate):
        return None

    def describe(plan: Planner, operands: Sequence[Operand], out: Operand) -> None:
        x, *packed = (operand.address for operand in operands)
        linear = out._replace(address=plan.tensor(site.output.size * out.dtype.itemsize)) if activate else out
        with plan.each(layer.output.shape[0]):
            native.describe(plan, x, linear.address, packed)
        if activate:
            activate(plan, [linear], out)

    return Form(describe, native.sole_part if is_clamp and layer.output.shape[0] == 1 else None)
