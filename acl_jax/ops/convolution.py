"""The description and shape rule of a convolution, dense or depthwise."""

from dataclasses import dataclass
from typing import Any

from acl_jax.core import layout as layouts
from acl_jax.core.errors import ValidationError, integer, require
from acl_jax.core.geometry import Geometry
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.ops.layer import WeightedLayer, image_info
from acl_jax.ops.weights import weighted_fields, weights_info


@dataclass(frozen=True, kw_only=True)
class Convolution(WeightedLayer):
    """A depthwise convolution is one with a group for each input channel."""

    layout: str
    geometry: Geometry
    groups: int

    @property
    def input_channels(self) -> int:
        return self.x.shape[layouts.axis(self.layout, "C")]

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.input_channels

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel reads just the input pixel in its place."""
        return self.geometry.kernel == self.geometry.stride == (1, 1) and not self.geometry.is_padded


def describe_conv2d(x: object, w: object, bias: object, *, groups: object, **options: Any) -> Convolution:
    return _describe("conv2d", x, w, bias, groups=integer("groups", groups, minimum=1), **options)


def describe_depthwise_conv2d(x: object, w: object, bias: object, **options: Any) -> Convolution:
    return _describe("depthwise_conv2d", x, w, bias, groups=None, **options)


def convolution_operands(
    x: object, w: object, layout: object, weights_layout: object
) -> tuple[TensorInfo, str, TensorInfo, str]:
    """(x, its layout, w, its layout)."""
    x_info, x_layout = image_info(x, layout)
    w_info, w_layout = weights_info(w, weights_layout, x_info, layouts.default_weights_layout(x_layout))
    # ACL labels weights with the layout of the activations that they are for.
    if w_info.layout in layouts.ACTIVATION_LAYOUTS and w_info.layout != x_layout:
        raise ValidationError(f"w is for layout {w_info.layout!r}, but x is {x_layout!r}; they must agree")
    return x_info, x_layout, w_info, w_layout


def _describe(
    name: str,
    x: object,
    w: object,
    bias: object,
    *,
    groups: int | None,
    stride: object,
    padding: object,
    dilation: object,
    layout: object,
    weights_layout: object,
    **options: Any,
) -> Convolution:
    x_info, x_layout, w_info, w_layout = convolution_operands(x, w, layout, weights_layout)
    batch, height, width, channels = layouts.convert_shape(x_info.shape, x_layout, "NHWC")
    kernel_height, kernel_width, per_group, outputs = layouts.convert_shape(w_info.shape, w_layout, "HWIO")

    found = f"w of shape {w_info.shape} read as {w_layout}"
    if groups is None:
        groups = channels
        require(per_group == 1, f"depthwise weights must have I = 1, but {found} has I = {per_group}")
        require(
            outputs % channels == 0, f"O must be a multiple of x's {channels} channels, but {found} has O = {outputs}"
        )
    elif channels % groups or outputs % groups:
        raise ValidationError(
            f"groups={groups} must divide the {channels} channels of x and the {outputs} outputs of w"
        )
    elif per_group * groups != channels:
        raise ValidationError(
            f"x of shape {x_info.shape} read as {x_layout} has {channels} channels, so with groups={groups} "
            f"w must have I = {channels // groups}, but {found} has I = {per_group}"
        )

    geometry = Geometry.of(
        (height, width), (kernel_height, kernel_width), stride=stride, dilation=dilation, padding=padding
    )
    shape = layouts.convert_shape((batch, *geometry.output, outputs), "NHWC", x_layout)
    fields = weighted_fields(
        x_info, w_info, bias, weights_layout=w_layout, output_shape=shape, output_layout=x_layout, **options
    )
    return Convolution(name=name, layout=x_layout, geometry=geometry, groups=groups, **fields)
