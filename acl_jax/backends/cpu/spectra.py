"""The forms of a spectrogram's nodes."""

import math
from collections.abc import Sequence

import numpy as np

from acl_jax.backends.cpu.elementwise import formula
from acl_jax.backends.cpu.form import Form, Site, for_each
from acl_jax.codegen.kernels.elementwise import Operand
from acl_jax.codegen.kernels.fourier import fourier
from acl_jax.codegen.schedule import Planner
from acl_jax.core.errors import int_pair


def _transform(site: Site) -> Form | None:
    (height, length), (*leading, rows, given) = int_pair("lengths", site.option("lengths")), site.x.shape
    if height != 1 or length.bit_count() != 1:
        return None
    sizes = {"row_size": rows * given, "given": given, "length": length}
    return for_each(math.prod(leading), lambda plan, x, out: fourier(plan, x, out, **sizes))


def _part(site: Site) -> Form:
    def describe(plan: Planner, operands: Sequence[Operand], out: Operand) -> None:
        formula(site.node.kind, [])(plan, [operands[0]._replace(dtype=np.dtype(np.int64))], out)

    return Form(describe)


FORMS = {"rfft2d": _transform, **dict.fromkeys(("complex_abs", "imag", "real"), _part)}
