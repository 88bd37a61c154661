"""Operators that work along the channels."""

import math

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.activation import ActivationLike
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.tflite.export.activations import emit_activated, require_quant
from acl_jax.tflite.export.draft import Stored
from acl_jax.tflite.export.site import Site


def softmax(site: Site, *, beta: float = 1.0, **_: object) -> Stored:
    levels = 256**site.output.dtype.itemsize
    scale, zero_point = (2**-15, 0) if site.info().dtype == np.int16 else (1 / levels, -levels // 2)
    require_quant(site.output, scale, "SOFTMAX", zero_point)
    return site.emit("SOFTMAX", _rows(site), beta=beta)


def log_softmax(site: Site) -> Stored:
    require_quant(site.output, 1 / 16, "LOG_SOFTMAX", zero_point=127)
    return site.emit("LOG_SOFTMAX", _rows(site))


def l2_normalize(site: Site) -> Stored:
    require_quant(site.output, 1 / 128, "L2_NORMALIZATION", zero_point=0)
    return _on_four_axes(site, "L2_NORMALIZATION")


def local_response_norm(site: Site, *, radius: int, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5) -> Stored:
    radius = min(radius, site.info().shape[-1])
    return _on_four_axes(site, "LOCAL_RESPONSE_NORMALIZATION", radius=radius, bias=bias, alpha=alpha, beta=beta)


def _rows(site: Site) -> Stored:
    """The operand, in any order that leaves its last axis last."""
    order = site.stored_order()
    site.order = order if order[-1] == len(order) - 1 else None
    return site.operand()


def _on_four_axes(site: Site, code: str, **options: object) -> Stored:
    x, draft = _rows(site), site.draft
    if x.info.ndim == 4:
        return site.emit(code, x, **options)
    rows = TensorInfo((1, 1, math.prod(x.info.shape[:-1]), x.info.shape[-1]), x.info.dtype, quant=site.output.quant)
    return draft.relabel(draft.emit(code, [draft.reshape(x, rows.shape)], rows, **options), site.output)


def batch_norm(site: Site, *, epsilon: float = 1e-3, activation: ActivationLike = None) -> Stored:
    """The schema has no such operator, so this is x * scale + shift."""
    info, site.order = site.info(), site.stored_order()
    channels = site.axis(layouts.axis(info.layout, "C") if info.layout in layouts.ACTIVATION_LAYOUTS else -1)
    shape = (site.info(1).size, *(1,) * (info.ndim - 1 - channels))
    scale, shift = _scale_and_shift(site, epsilon, shape)
    return emit_activated(site, "ADD", site.emit("MUL", site.operand(), scale), shift, activation=activation)


def _scale_and_shift(site: Site, epsilon: float, shape: tuple[int, ...]) -> list[Stored]:
    draft, positions = site.draft, range(1, 5)
    if all(site.value(position) is not None for position in positions):
        mean, variance, gamma, beta = (np.asarray(site.value(position), np.float64) for position in positions)
        with np.errstate(all="ignore"):
            factor = gamma / np.sqrt(variance + epsilon)
            return [draft.constant(part.astype(np.float32).reshape(shape)) for part in (factor, beta - mean * factor)]

    def op(code: str, *inputs: Stored) -> Stored:
        return draft.emit(code, inputs, inputs[0].info)

    means, variances, gammas, betas = (site.operand(position, (0,)) for position in positions)
    scale = op("MUL", gammas, op("RSQRT", op("ADD", variances, draft.constant(np.float32(epsilon)))))
    return [draft.reshape(part, shape) for part in (scale, op("SUB", betas, op("MUL", means, scale)))]
