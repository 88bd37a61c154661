"""The forms of functions of a tensor's last axis."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from acl_jax.backends.cpu.form import TYPES, Form, Site, for_each, stage_of
from acl_jax.codegen.kernels import rows
from acl_jax.graph.kinds.activations import softmax16_step
from acl_jax.graph.kinds.normalization import LEAST_LENGTH
from acl_jax.kernels import softmax
from acl_jax.ops.layer import EIGHT_BIT_TYPES


def by_rows(site: Site, kind: type[rows.RowKernel], constants: Callable[[], np.ndarray] = lambda: np.zeros(1)) -> Form:
    options: dict[str, Any] = {"dtype": site.x.dtype, "length": site.x.shape[-1]}
    return for_each(
        math.prod(site.x.shape[:-1]),
        lambda plan, source, out: rows.by_rows(plan, kind, source, out, constants=constants(), **options),
    )


def _softmax(site: Site) -> Form | None:
    beta, quant = site.option("beta", 1.0), site.x.quant
    if site.x.dtype == np.int16:
        return by_rows(site, rows.Softmax16, lambda: _softmax16_constants(site))
    if quant:
        kind = rows.WideningSoftmax if site.output.dtype == np.int16 else rows.FixedPointSoftmax
        return by_rows(site, kind, lambda: softmax.tables(float(np.float32(beta)) * quant.scale)[1])
    is_generated = beta > 0 and site.x.dtype == np.float32
    return by_rows(site, rows.FloatSoftmax, lambda: np.array(beta, np.float32)) if is_generated else None


def _softmax16_constants(site: Site) -> np.ndarray:
    multiplier, shift = softmax.multiplier16(softmax16_step(site.option("beta", 1.0), site.x, site.rounding))
    factor, nudge, if_negative, bits = stage_of(site, multiplier, shift).factors
    head = np.concatenate([factor, nudge - if_negative, bits]).view(np.int16)
    return np.concatenate([head, *softmax.tables16(site.rounding)]).astype(np.int16)


def _argmax(site: Site) -> Form | None:
    x = site.x
    is_short_row = site.option("axis") % x.ndim == x.ndim - 1 and x.shape[-1] <= rows.LONGEST_ARGMAX
    kind = rows.ArgMax if x.dtype in EIGHT_BIT_TYPES else rows.WideArgMax
    return by_rows(site, kind) if is_short_row and x.dtype in TYPES else None


def _unit_length(site: Site) -> Form | None:
    if site.x.dtype in EIGHT_BIT_TYPES:
        constants = np.array([site.x.zero_point, site.rounding.twice], np.int32)
        return by_rows(site, rows.FixedPointUnitLength, lambda: constants)
    least = np.array(LEAST_LENGTH**2, np.float32)
    return by_rows(site, rows.FloatUnitLength, lambda: least) if site.x.dtype == np.float32 else None


FORMS = {
    "argmax": _argmax,
    "l2_normalize": _unit_length,
    "softmax": _softmax,
}
