"""Padding in a file is SAME or VALID, or else an operator of its own."""

from dataclasses import replace

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.errors import require
from acl_jax.core.geometry import Geometry, Padding, resolve_padding
from acl_jax.tflite.export.draft import Draft, Stored
from acl_jax.tflite.export.shapes import padded
from acl_jax.tflite.schema import enum_numbers

_MAX_STEP = np.iinfo(np.int16).max  # LiteRT's kernels hold strides and dilations in 16 bits.


def named_padding(geometry: Geometry) -> str | None:
    """The name that puts every window in the same place. Padding that no window reaches makes no difference."""
    for name in ("VALID", "SAME"):
        named = replace(geometry, padding=resolve_padding(name, geometry), ceil_mode=False)
        same_start = all(ours.before == theirs.before for ours, theirs in zip(geometry.spans, named.spans, strict=True))
        if same_start and named.output == geometry.output:
            return name
    return None


def sliding_options(geometry: Geometry, padding: str) -> dict[str, object]:
    steps = (*geometry.stride, *geometry.dilation)
    require(max(steps) <= _MAX_STEP, f"LiteRT takes strides and dilations up to {_MAX_STEP}, got {max(steps)}")
    return {"padding": enum_numbers("Padding")[padding], "stride_h": geometry.stride[0], "stride_w": geometry.stride[1]}


def pad_image(draft: Draft, x: Stored, padding: Padding, value: float | None = None) -> Stored:
    widths = layouts.arrange(layouts.NHWC, (0, 0), H=padding[0], W=padding[1])
    shape = tuple(size + sum(pair) for size, pair in zip(x.info.shape, widths, strict=True))
    return padded(draft, x, widths, replace(x.info, shape=shape), value)
