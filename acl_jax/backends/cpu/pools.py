"""The forms of pools, and of means, which are pools with one window."""

import math
from typing import Any

import numpy as np

from acl_jax.backends.cpu.form import TYPES, Form, Site, for_each, stage_of
from acl_jax.codegen.kernels.pool import Pooled, pool
from acl_jax.codegen.kernels.stage import Stage
from acl_jax.core.geometry import Geometry
from acl_jax.core.layout import NCHW
from acl_jax.graph.checks import distinct_axes
from acl_jax.graph.onnx_rounding import mean_stage
from acl_jax.kernels import rescale
from acl_jax.ops.methods.native import UNBOUNDED
from acl_jax.ops.pooling import Pooling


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
    return _pooled(
        layer.x.shape[0], kind=maximum if is_maximum else Pooled.AVERAGE, geometry=layer.geometry,
        channels=layer.x.shape[-1], dtype=layer.x.dtype, zero_point=int(layer.x.zero_point),
        counts_padding=not layer.exclude_padding, ending=site.bounds(),
    )  # fmt: skip


def _mean(site: Site) -> Form | None:
    x, output, axes = site.x, site.output, distinct_axes(site.option("axes"), site.x)
    rounding = site.rounding.for_int16 if x.dtype == np.int16 else site.rounding
    if x.dtype not in TYPES or (x.dtype == np.int16 and (output.zero_point or not x.quant)):
        return None
    if not axes or len(axes) != axes[-1] + 1 - axes[0] or (x.quant and rounding.name == "xnnpack"):
        return None
    images, count, channels = (math.prod(part) for part in np.split(np.array(x.shape), [axes[0], axes[-1] + 1]))
    window = {"geometry": Geometry((1, int(count)), (1, int(count))), "channels": int(channels), "dtype": x.dtype}
    if not (x.quant and output.quant):
        return _pooled(int(images), kind=Pooled.AVERAGE, ending=UNBOUNDED, **window)
    stage = stage_of(site, *rescale.mean_multiplier(int(count), x.quant.scale / output.quant.scale))
    if rounding.name == "onnx":
        stage = Stage.of(mean_stage(x, output, int(count)))
    return _pooled(int(images), kind=Pooled.SUM, zero_point=x.zero_point, ending=stage, **window)


def _pooled(images: int, **options: Any) -> Form:
    return for_each(images, lambda plan, x, out: pool(plan, x, out, **options))


FORMS = {
    "mean": _mean,
    "pool2d": _pool,
}
