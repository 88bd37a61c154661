"""The description and shape rule of a transposed convolution."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.errors import Pair, ValidationError, int_pair, integer, require
from acl_jax.core.geometry import Geometry, resolve_padding
from acl_jax.core.limits import MAX_STRIDE_TIMES_TAPS, MAX_WINDOW
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor import info_of
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.ops.convolution import Convolution, convolution_operands
from acl_jax.ops.layer import WeightedLayer
from acl_jax.ops.weights import weighted_fields


@dataclass(frozen=True, kw_only=True)
class TransposedConvolution(WeightedLayer):
    """An ordinary convolution, `upsampled`, of x with `upsampling - 1` zeros inserted between its pixels."""

    layout: str
    geometry: Geometry  # Over x with its zeros. The padding may be negative.
    groups: int
    upsampling: Pair
    kernel: TensorInfo  # The weights of `upsampled`, as HWIO.
    is_adjoint: bool = True  # Whether w is that of the convolution being transposed, or is the kernel already.

    @property
    def output_channels(self) -> int:
        return self.kernel.shape[layouts.axis("HWIO", "O")]

    @cached_property
    def upsampled(self) -> Convolution:
        shared = {field.name: getattr(self, field.name) for field in fields(WeightedLayer)}
        shared |= {"name": "conv2d", "x": resized(self.x, self.geometry.size, self.layout)}
        shared |= {"w": self.kernel, "weights_layout": "HWIO"}
        return Convolution(layout=self.layout, geometry=self.geometry, groups=self.groups, **shared)

    def as_kernel(self, w: Any) -> Any:
        """The weights of `upsampled`: w mirrored, with each group's inputs and outputs exchanged."""
        w = layouts.convert(w, self.weights_layout, "HWIO")
        if not self.is_adjoint:
            return w
        by_group = w[::-1, ::-1].reshape(*w.shape[:3], self.groups, -1)
        return layouts.convert(by_group, "HWIGO", "HWOGI").reshape(self.kernel.shape)


def resized(image: TensorInfo, size: Pair, layout: str) -> TensorInfo:
    """A dense image like this one, of another (height, width)."""
    batch, _, _, channels = layouts.convert_shape(image.shape, layout, "NHWC")
    shape = layouts.convert_shape((batch, *size, channels), "NHWC", layout)
    return TensorInfo(shape, image.dtype, image.layout, image.quant)


def describe_conv2d_transpose(
    x: object,
    w: object,
    bias: object,
    *,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
    output_size: object,
    layout: object,
    weights_layout: object,
    **options: Any,
) -> TransposedConvolution:
    groups, w_info = integer("groups", groups, minimum=1), info_of("w", w)
    # The scales do not run along O as a convolution's do, so they are checked apart.
    x_info, x_layout, _, w_layout = convolution_operands(x, replace(w_info, quant=None), layout, weights_layout)
    batch, height, width, channels = layouts.convert_shape(x_info.shape, x_layout, "NHWC")
    kernel_height, kernel_width, per_group, inputs = layouts.convert_shape(w_info.shape, w_layout, "HWIO")
    require(
        inputs == channels,
        f"w is that of the convolution being transposed, so its O must be x's {channels} channels; "
        f"w of shape {w_info.shape} read as {w_layout} has O = {inputs}",
    )
    require(channels % groups == 0, f"groups={groups} must divide the {channels} channels of x")

    steps = int_pair("stride", stride), int_pair("dilation", dilation)
    _check_upsampling(steps[0], (kernel_height, kernel_width))
    forward = _forward_geometry(Geometry((height, width), (kernel_height, kernel_width), *steps), padding, output_size)
    kernel_shape = (*forward.kernel, channels // groups, per_group * groups)
    kernel = TensorInfo(kernel_shape, w_info.dtype, quant=_kernel_quant(w_info, w_layout, groups))
    shape = layouts.convert_shape((batch, *forward.size, per_group * groups), "NHWC", x_layout)
    shared = weighted_fields(
        x_info, kernel, bias, weights_layout="HWIO", output_shape=shape, output_layout=x_layout, **options
    )
    shared.update(w=w_info, weights_layout=w_layout)
    return TransposedConvolution(
        name="conv2d_transpose",
        layout=x_layout,
        geometry=_adjoint(forward),
        groups=groups,
        upsampling=forward.stride,
        kernel=kernel,
        **shared,
    )


def _check_upsampling(stride: Pair, kernel: Pair) -> None:
    """Planning tries each tap at each position within a stride."""
    rows, cols = stride
    require(rows * cols <= MAX_WINDOW, f"the stride makes {rows}x{cols} pixels of each; the limit is {MAX_WINDOW:,}")
    for step, taps in zip(stride, kernel, strict=True):
        require(
            step * taps <= MAX_STRIDE_TIMES_TAPS,
            f"a stride of {step:,} times its {taps:,} taps is past the limit of {MAX_STRIDE_TIMES_TAPS:,}",
        )


def _forward_geometry(given: Geometry, padding: object, output_size: object) -> Geometry:
    """The geometry of the convolution being transposed, whose output has the size of `given`."""
    is_same = isinstance(padding, str) and padding.upper() == "SAME"
    least, most = [], []
    for span, sides in zip(given.spans, resolve_padding(padding, given), strict=True):
        length = (span.size - 1) * span.stride + (1 if is_same else span.reach - sum(sides))
        least.append(max(length, 1))
        most.append(length + span.stride - 1)
    require(min(most) > 0, f"padding={padding!r} crops the whole output away; use less")

    size = int_pair("output_size", (most if is_same else least) if output_size is None else output_size)
    if not all(low <= wanted <= high for low, wanted, high in zip(least, size, most, strict=True)):
        raise ValidationError(
            f"output_size must be from {tuple(least)} to {tuple(most)}, the sizes that conv2d takes to x's "
            f"{given.size}; got {output_size!r}"
        )
    return Geometry.of(size, given.kernel, stride=given.stride, dilation=given.dilation, padding=padding)


def _adjoint(forward: Geometry) -> Geometry:
    rows, cols = ((span.reach - 1 - span.before, span.reach - 1 - span.overhang) for span in forward.spans)
    height, width = ((span.output - 1) * span.stride + 1 for span in forward.spans)
    return Geometry((height, width), forward.kernel, dilation=forward.dilation, padding=(rows, cols))


def _kernel_quant(w: TensorInfo, w_layout: str, groups: int) -> Quantization | None:
    """w's quantization, with any scales spread over the channels of the result."""
    quant = w.quant
    if quant is None or quant.axis is None:
        return quant
    per_group, inputs = layouts.convert_shape(w.shape, w_layout, "IOHW")[:2]
    letter = w_layout[quant.axis]
    if letter == "I":
        order = np.tile(np.arange(per_group), groups)
    elif letter == "O" and inputs == groups:
        order = np.repeat(np.arange(groups), per_group)
    else:
        raise ValidationError(
            f"w's scales must run along the channels of the result, axis {layouts.axis(w_layout, 'I')} of "
            f"{w_layout}; got axis {quant.axis}"
        )
    return Quantization(quant.scales[order], quant.zero_points[order], layouts.axis("HWIO", "O"))
