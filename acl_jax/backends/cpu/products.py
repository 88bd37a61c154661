"""The form of a product of two activations, as in attention."""

import math
from collections.abc import Sequence

import numpy as np

from acl_jax.backends.cpu.form import TYPES, Form, Site
from acl_jax.codegen.kernels.elementwise import Operand
from acl_jax.codegen.kernels.matmul import matmul
from acl_jax.codegen.kernels.stage import Stage
from acl_jax.codegen.kernels.views import View, assign, temporary
from acl_jax.codegen.schedule import Planner
from acl_jax.graph.kinds.products import product_stage


def _matmul(site: Site) -> Form | None:
    (a, b), output = site.inputs, site.output
    if not (a.dtype == b.dtype == output.dtype and a.dtype in TYPES) or (a.dtype == np.int16 and output.zero_point):
        return None
    leading, stage = output.shape[:-2], None
    if a.quant and b.quant and output.quant:
        stage = Stage.of(product_stage(site.rounding, a.quant, b.quant, output), wide_sums=a.dtype == np.int16)

    def matrices(plan: Planner, operand: Operand, *, is_flipped: bool, must_be_dense: bool) -> View:
        """As [samples, matrices, rows, columns]. It is copied if only some of its leading axes are broadcast."""
        *own, rows, columns = operand.shape[1:]
        view = View.of(operand, (*[1] * (len(leading) - len(own)), *own, rows, columns))
        if is_flipped:
            view = view.transposed([*range(len(leading)), len(leading) + 1, len(leading)])
        if (is_flipped and must_be_dense) or math.prod(own) not in (1, math.prod(leading)):
            whole = temporary(plan, (*leading, *view.shape[-2:]), operand.dtype)
            assign(plan, View.of(whole), view)
            return View.of(whole, (math.prod(leading), *view.shape[-2:]))
        return View.of(operand, (math.prod(own), rows, columns)).transposed([0, 2, 1] if is_flipped else [0, 1, 2])

    def describe(plan: Planner, operands: Sequence[Operand], out: Operand) -> None:
        x = matrices(plan, operands[0], is_flipped=site.option("transpose_a"), must_be_dense=False)
        y = matrices(plan, operands[1], is_flipped=site.option("transpose_b"), must_be_dense=True)
        matmul(plan, x, y, out.address, out.dtype, (int(a.zero_point), int(b.zero_point)), stage)

    return Form(describe)


FORMS = {"matmul": _matmul}
