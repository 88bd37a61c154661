"""The forms of pools, and of reductions, which are pools with one window."""

from functools import partial
from typing import Any

import numpy as np

from acl_jax.backends.cpu.form import TYPES, Form, Site, for_each, stage_of
from acl_jax.backends.cpu.rows import by_rows
from acl_jax.codegen.kernels.pool import Pooled, pool
from acl_jax.codegen.kernels.rows import FloatSum
from acl_jax.codegen.kernels.stage import Stage
from acl_jax.core.activation import as_activation
from acl_jax.core.geometry import Geometry
from acl_jax.core.layout import NCHW
from acl_jax.graph.checks import distinct_axes
from acl_jax.graph.onnx_rounding import mean_stage
from acl_jax.kernels import rescale
from acl_jax.ops.methods.native import UNBOUNDED
from acl_jax.ops.pooling import Pooling
from acl_jax.quant.fixed_point import split_multiplier


def _pool(site: Site) -> Form | None:
    layer: Pooling = site.computation.layer
    is_float, is_maximum = not layer.is_integer, layer.kind == "max"
    if layer.x.dtype not in TYPES or layer.layout == NCHW or layer.kind == "l2" or layer.requantizes:
        return None
    if layer.is_integer and not site.output.quant and site.option("activation"):
        return None
    if layer.rounds_as_acl and not (is_float or is_maximum):
        return None
    maximum = Pooled.MAXIMUM_OR_NAN if is_float and site.limits == UNBOUNDED else Pooled.MAXIMUM
    quant, function = site.output.quant, as_activation(site.option("activation"))
    ending = layer.activation_range(function.bounds, quant) if quant else site.bounds()
    return _pooled(
        layer.x.shape[0], kind=maximum if is_maximum else Pooled.AVERAGE, geometry=layer.geometry,
        channels=layer.x.shape[-1], dtype=layer.x.dtype, zero_point=int(layer.x.zero_point),
        counts_padding=not layer.exclude_padding, ending=ending,
    )  # fmt: skip


def _reduction(site: Site) -> Form | None:
    """A mean, a sum or a maximum, over neighbouring axes."""
    x, output, axes, kind = site.x, site.output, distinct_axes(site.option("axes"), site.x), site.node.kind
    if x.dtype not in TYPES or not axes or len(axes) != axes[-1] + 1 - axes[0]:
        return None
    images, count, channels = (int(part.prod()) for part in np.split(np.array(x.shape), [axes[0], axes[-1] + 1]))
    pooled = partial(_pooled, images, geometry=Geometry((1, count), (1, count)), channels=channels, dtype=x.dtype)
    if kind == "max":
        if x.dtype != np.float32 or site.rounding.name == "onnx":
            return pooled(kind=Pooled.MAXIMUM_OR_NAN if x.dtype == np.float32 else Pooled.MAXIMUM, ending=site.bounds())
        return pooled(kind=Pooled.MAXIMUM, ending=(np.finfo(x.dtype).min, np.inf)) if len(axes) < x.ndim else None
    if x.dtype == np.float32:
        if axes == (x.ndim - 1,):
            return by_rows(site, FloatSum, lambda: np.array(count if kind == "mean" else 1, np.float32))
        return pooled(kind=Pooled.AVERAGE if kind == "mean" else Pooled.SUM, ending=UNBOUNDED)
    rounding = site.rounding.for_int16 if x.dtype == np.int16 else site.rounding
    if not (x.quant and output.quant) or rounding.name == "xnnpack" or (x.dtype == np.int16 and output.zero_point):
        return None
    ratio = x.quant.scale / output.quant.scale
    if kind == "mean" and rounding.name == "onnx":
        stage = Stage.of(mean_stage(x, output, count))
    else:
        stage = stage_of(site, *(rescale.mean_multiplier(count, ratio) if kind == "mean" else split_multiplier(ratio)))
    return pooled(kind=Pooled.SUM, zero_point=x.zero_point, ending=stage)


def _pooled(images: int, **options: Any) -> Form:
    return for_each(images, lambda plan, x, out: pool(plan, x, out, **options))


FORMS = {
    **dict.fromkeys(("max", "mean", "sum"), _reduction),
    "pool2d": _pool,
}
