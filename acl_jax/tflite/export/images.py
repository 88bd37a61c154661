"""Pools, and other operators on images."""

from dataclasses import replace

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.activation import ActivationLike, as_activation
from acl_jax.core.errors import PairLike, require
from acl_jax.core.geometry import NO_PADDING, Geometry
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.kernels.pooling import lowest
from acl_jax.ops.transposed import resized
from acl_jax.tflite.export.activations import FUSED_OPTION, activate_stored, fused_number, look_up, table_of
from acl_jax.tflite.export.draft import Draft, Stored
from acl_jax.tflite.export.site import Site
from acl_jax.tflite.export.sliding import named_padding, pad_image, sliding_options

_POOLS = {"avg": "AVERAGE_POOL_2D", "max": "MAX_POOL_2D", "l2": "L2_POOL_2D"}


def image_operand(site: Site) -> Stored:
    """Work in NHWC, and give the first operand."""
    layout = site.info().layout
    site.order = layouts.permutation(layout, layouts.NHWC) if layout == layouts.NCHW else None
    return site.operand()


def pool2d(site: Site, *, activation: ActivationLike = None, **_: object) -> Stored:
    layer, draft, function = site.layer, site.draft, as_activation(activation)
    site.order = layouts.permutation(layer.layout, layouts.NHWC)
    x, geometry = site.operand(), layer.geometry
    if layer.kind == "max" and not named_padding(geometry):
        reached = tuple((span.before, max(span.overhang, 0)) for span in geometry.spans)
        x, geometry = _padded_first(draft, x, replace(geometry, padding=reached, ceil_mode=False), lowest(x.info.dtype))
    elif layer.kind != "max" and geometry.is_padded and not layer.exclude_padding:
        x, geometry = _padded_first(draft, x, geometry, None)

    if not layer.requantizes:
        y = _pooled(draft, _POOLS[layer.kind], x, geometry, site.output, fused_number(function))
        return y if fused_number(function) else activate_stored(draft, y, function)
    require(
        layer.kind == "max",
        "LiteRT's average pool cannot change the quantization; leave out_quant out, and follow the pool with quantize",
    )
    largest = _pooled(draft, _POOLS["max"], x, geometry, replace(site.output, quant=x.info.quant), 0)
    table = table_of("pool2d", x.info, site.output, kind="max", size=1, activation=activation)
    return look_up(draft, largest, table, site.output)


def _padded_first(draft: Draft, x: Stored, geometry: Geometry, value: float | None) -> tuple[Stored, Geometry]:
    rows, cols = geometry.spans
    rest = replace(geometry, size=(rows.padded, cols.padded), padding=NO_PADDING)
    return pad_image(draft, x, geometry.padding, value), rest


def _pooled(draft: Draft, code: str, x: Stored, geometry: Geometry, output: TensorInfo, fused: int) -> Stored:
    """A pool that does not count its padding."""
    options = {"filter_height": geometry.kernel[0], "filter_width": geometry.kernel[1], FUSED_OPTION: fused}
    if padding := named_padding(geometry):
        return draft.emit(code, [x], output, **sliding_options(geometry, padding), **options)

    # A PAD would be counted. But with stride 1, SAME has a window on every pixel, and ours can be picked from those.
    starts = [(span.kernel - 1) // 2 - span.before for span in geometry.spans]
    stops = [start + (span.output - 1) * span.stride + 1 for start, span in zip(starts, geometry.spans, strict=True)]
    require(
        min(starts) >= 0 and np.less_equal(stops, geometry.size).all(),
        "a file has no average whose window is centred on padding that it does not count; "
        "use less padding, or exclude_padding=False without ceil_mode",
    )
    unit_steps = sliding_options(replace(geometry, stride=(1, 1)), "SAME")
    every = draft.emit(code, [x], resized(output, geometry.size, layouts.NHWC), **options, **unit_steps)
    batch, _, _, channels = output.shape
    bounds = ((0, *starts, 0), (batch, *stops, channels), (1, *geometry.stride, 1))
    return draft.emit("STRIDED_SLICE", [every, *map(draft.integers, bounds)], output)


def resize(site: Site, *, size: PairLike, **flags: bool) -> Stored:
    x = image_operand(site)
    _, height, width, _ = site.output.shape
    return site.emit(site.code, x, site.draft.integers((height, width)), **flags)


def blocks_and_depth(site: Site, *, block: int) -> Stored:
    return site.emit(site.code, image_operand(site), block_size=block)
