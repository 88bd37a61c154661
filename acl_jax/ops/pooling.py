"""The description and shape rule of a pool."""

from dataclasses import dataclass

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.errors import flag, int_pair, one_of, require
from acl_jax.core.geometry import Geometry
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.ops.layer import FLOAT_TYPES, Layer, image_info, output_quant, placed_in
from acl_jax.quant.rounding import as_rounding, clamp_range


@dataclass(frozen=True, kw_only=True)
class Pooling(Layer):
    kind: str
    layout: str
    geometry: Geometry
    exclude_padding: bool
    padding_was_input: bool = False  # Whether the padding is all from a pad that was folded in.

    @property
    def requantizes(self) -> bool:
        return self.output.quant != self.x.quant

    @property
    def counts_own_padding(self) -> bool:
        return self.kind == "avg" and self.geometry.is_padded and not (self.exclude_padding or self.padding_was_input)

    @property
    def rounds_as_acl(self) -> bool:
        """ACL's NCHW averages are wrong when they count padding, so those have no bits of ACL's to match."""
        is_acl = self.rounding.name == "acl" and self.x.dtype != np.int16
        return is_acl and not (self.counts_own_padding and self.layout == layouts.NCHW)

    def activation_range(self, bounds: tuple[float, float] | None, quant: Quantization) -> tuple[int, int]:
        """The stored values that a fused ReLU lets through. XNNPACK takes only the max pools."""
        return (self.rounding.fused_range if self.kind == "max" else clamp_range)(bounds, quant, self.x.dtype)


def describe_pool2d(
    x: object,
    *,
    kind: object,
    size: object,
    stride: object,
    padding: object,
    ceil_mode: object,
    exclude_padding: object,
    layout: object,
    out_quant: object,
    rounding: object,
    out: object,
) -> Pooling:
    info, x_layout = image_info(x, layout)
    kind = one_of("kind", kind, ("max", "avg", "l2"))
    require(
        kind != "l2" or info.dtype in FLOAT_TYPES, f"kind 'l2' needs a float x, got {info.dtype}; use 'max' or 'avg'"
    )
    batch, height, width, channels = layouts.convert_shape(info.shape, x_layout, "NHWC")
    geometry = Geometry.of(
        (height, width),
        int_pair("size", size),
        stride=size if stride is None else stride,
        padding=padding,
        ceil_mode=flag("ceil_mode", ceil_mode),
    )
    shape = layouts.convert_shape((batch, *geometry.output, channels), "NHWC", x_layout)
    output = TensorInfo(shape, info.dtype, x_layout, output_quant(out_quant, out, info) or info.quant)
    return Pooling(
        name="pool2d",
        x=info,
        output=placed_in(out, output),
        rounding=as_rounding(rounding),
        kind=kind,
        layout=x_layout,
        geometry=geometry,
        exclude_padding=flag("exclude_padding", exclude_padding),
    )
