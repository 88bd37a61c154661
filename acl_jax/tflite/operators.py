"""Which node each of the schema's operators becomes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from acl_jax.core.activation import Activation
from acl_jax.core.errors import ValidationError
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.tflite.records import OperatorRecord
from acl_jax.tflite.schema import enum_names

FUSED_ACTIVATIONS = {
    "NONE": None,
    "RELU": Activation("relu"),
    "RELU6": Activation("relu6"),
    "RELU_N1_TO_1": Activation("lu_bounded_relu", a=1, b=-1),
}


class Translation(NamedTuple):
    kind: str
    inputs: Sequence[int | None]
    options: dict[str, Any]


@dataclass(frozen=True)
class Operator:
    """An operator of the file, with what is known of its tensors."""

    record: OperatorRecord
    info: Callable[[int], TensorInfo]  # By tensor index.
    constant: Callable[[int], np.ndarray]

    def node(self, kind: str, inputs: int, *, optional: int = 0, **options: Any) -> Translation:
        """A node that reads the first `inputs` tensors, and up to `optional` more."""
        required = [self.input(position) for position in range(inputs)]
        extra = [None if index == -1 else index for index in self.record.inputs[inputs : inputs + optional]]
        return Translation(kind, required + extra, options)

    def input(self, position: int) -> int:
        if position >= len(self.record.inputs) or self.record.inputs[position] == -1:
            raise ValidationError(f"input {position} is missing")
        return self.record.inputs[position]

    def shape(self, position: int) -> tuple[int, ...]:
        return self.info(self.input(position)).shape

    def value(self, position: int) -> Any:
        """A constant input, as Python numbers."""
        return self.constant(self.input(position)).tolist()

    @property
    def output_type(self) -> np.dtype:
        return self.info(self.record.outputs[0]).dtype

    def option(self, name: str, default: Any = 0) -> Any:
        return self.record.options.get(name, default)

    def pair(self, height: str, width: str, default: int = 0) -> tuple[int, int]:
        return self.option(height, default), self.option(width, default)

    @property
    def activation(self) -> Activation | None:
        name = enum_names("ActivationFunctionType").get(self.option("fused_activation_function"))
        if name not in FUSED_ACTIVATIONS:
            raise ValidationError(f"the fused activation must be one of {', '.join(FUSED_ACTIVATIONS)}, got {name}")
        return FUSED_ACTIVATIONS[name]

    @property
    def sliding(self) -> dict[str, Any]:
        """The options that convolutions and pools share."""
        padding = enum_names("Padding").get(self.option("padding"))
        return {"stride": self.pair("stride_h", "stride_w"), "padding": padding, "activation": self.activation}


def _convolution(op: Operator, kind: str, weights_layout: str, **options: Any) -> Translation:
    dilation = op.pair("dilation_h_factor", "dilation_w_factor", 1)
    return op.node(kind, 2, optional=1, weights_layout=weights_layout, dilation=dilation, **op.sliding, **options)


def _conv2d(op: Operator) -> Translation:
    channels, per_group = (shape[-1] if shape else 0 for shape in (op.shape(0), op.shape(1)))
    return _convolution(op, "conv2d", "OHWI", groups=max(1, channels // max(1, per_group)))


def _pool(op: Operator, kind: str) -> Translation:
    return Translation(
        "pool2d",
        [op.input(0)],
        {"kind": kind, "size": op.pair("filter_height", "filter_width"), "requantize": False, **op.sliding},
    )


def _reshape(op: Operator) -> Translation:
    has_shape_input = len(op.record.inputs) > 1 and len(op.shape(1)) == 1
    return op.node("reshape", 1, shape=op.value(1) if has_shape_input else op.option("new_shape", ()))


def _resize(op: Operator, kind: str) -> Translation:
    flags = {name: bool(op.option(name)) for name in ("align_corners", "half_pixel_centers")}
    return op.node(kind, 1, size=op.value(1), **flags)


OPERATORS: dict[str, Callable[[Operator], Translation]] = {
    "ADD": lambda op: op.node("add", 2, activation=op.activation),
    "ARG_MAX": lambda op: op.node("argmax", 1, axis=np.ravel(op.value(1))[0], dtype=op.output_type),
    "AVERAGE_POOL_2D": lambda op: _pool(op, "avg"),
    "CONCATENATION": lambda op: op.node("concatenate", len(op.record.inputs), axis=op.option("axis")),
    "CONV_2D": _conv2d,
    "DEPTHWISE_CONV_2D": lambda op: _convolution(op, "depthwise_conv2d", "IHWO"),
    "DEQUANTIZE": lambda op: op.node("dequantize", 1),
    "FULLY_CONNECTED": lambda op: op.node(
        "fully_connected", 2, optional=1, weights_layout="OI", activation=op.activation
    ),
    "MAX_POOL_2D": lambda op: _pool(op, "max"),
    "MEAN": lambda op: op.node("mean", 1, axes=op.value(1), keepdims=bool(op.option("keep_dims"))),
    "PAD": lambda op: op.node("pad", 1, widths=op.value(1)),
    "QUANTIZE": lambda op: op.node("quantize", 1, dtype=op.output_type),
    "RELU": lambda op: op.node("activation", 1, function=Activation("relu")),
    "RESHAPE": _reshape,
    "RESIZE_BILINEAR": lambda op: _resize(op, "resize_bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": lambda op: _resize(op, "resize_nearest"),
    "SOFTMAX": lambda op: op.node("softmax", 1, beta=op.option("beta")),
    "TRANSPOSE": lambda op: op.node("transpose", 1, axes=op.value(1)),
}
