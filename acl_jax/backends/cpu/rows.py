"""The forms of functions of a tensor's last axis."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from acl_jax.backends.cpu.form import Form, Site, for_each
from acl_jax.codegen.kernels import rows
from acl_jax.kernels import softmax
from acl_jax.ops.layer import EIGHT_BIT_TYPES


def _by_rows(site: Site, kind: type[rows.RowKernel], constants: Callable[[], np.ndarray] = lambda: np.zeros(1)) -> Form:
    options: dict[str, Any] = {"dtype": site.x.dtype, "length": site.x.shape[-1]}
    return for_each(
        math.prod(site.x.shape[:-1]),
        lambda plan, source, out: rows.by_rows(plan, kind, source, out, constants=constants(), **options),
    )


def _softmax(site: Site) -> Form | None:
    beta, quant = site.option("beta", 1.0), site.x.quant
    if quant and site.x.dtype.itemsize + site.output.dtype.itemsize == 2:
        return _by_rows(site, rows.FixedPointSoftmax, lambda: softmax.tables(float(np.float32(beta)) * quant.scale)[1])
    return _by_rows(site, rows.FloatSoftmax) if beta == 1 and site.x.dtype == np.float32 else None


def _argmax(site: Site) -> Form | None:
    x = site.x
    is_short_row = site.option("axis") % x.ndim == x.ndim - 1 and x.shape[-1] <= rows.LONGEST_ARGMAX
    return _by_rows(site, rows.ArgMax) if is_short_row and x.dtype in EIGHT_BIT_TYPES else None


FORMS = {
    "argmax": _argmax,
    "softmax": _softmax,
}
