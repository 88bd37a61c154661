"""Translations of the operators that have weights or a sliding window, or a kernel for each of several types."""

from dataclasses import replace
from typing import Any

import numpy as np

from acl_jax.core.activation import Activation
from acl_jax.core.errors import UnsupportedError, require
from acl_jax.core.quantization import Quantization
from acl_jax.quant.interpolation import power_of_two
from acl_jax.tflite.operators.operator import Operator, Translation
from acl_jax.tflite.schema import enum_numbers


def conv2d(op: Operator) -> Translation:
    channels, per_group = (info.shape[-1] if info.shape else 0 for info in (op.info(0), op.info(1)))
    groups = max(1, channels // max(1, per_group))
    return op.layer(weights_layout="OHWI", groups=groups, dilation=_dilation(op), **_sliding(op))


def depthwise_conv2d(op: Operator) -> Translation:
    return op.layer(weights_layout="IHWO", dilation=_dilation(op), **_sliding(op))


def conv2d_transpose(op: Operator) -> Translation:
    """The weights' first axis is the result's channels, which are the inputs of the convolution being transposed."""
    _, height, width, _ = op.vector(0, 4)
    layer = op.layer(x=2, bias=3, weights_layout="IHWO", output_size=(height, width), **_sliding(op))
    names_int32 = op.option("quantized_bias_type") == enum_numbers("TensorType")["INT32"]
    if names_int32 and op.info(2).dtype == np.int16 and not op.has(3):  # Its sums have 32 bits, even with no bias.
        return layer._replace(inputs=[*layer.inputs, op.new_constant(np.zeros(op.info(1).shape[:1], np.int32))])
    return layer


def conv3d(op: Operator) -> Translation:
    options = _sliding(op)
    options["stride"] = (op.option("stride_d"), *options["stride"])
    return op.layer(dilation=(op.option("dilation_d_factor", 1), *_dilation(op)), **options)


def fully_connected(op: Operator) -> Translation:
    if op.option("weights_format"):
        raise UnsupportedError("FULLY_CONNECTED with shuffled weights")
    # LiteRT refuses a fused tanh here, where its other operators ignore one. Arm NN applies it.
    activation = Activation("tanh") if op.activation_name == "TANH" else op.activation
    keeps_axes = {"keepdims": True} if op.flag("keep_num_dims") and op.info(0).ndim != 2 else {}
    return op.layer(weights_layout="OI", activation=activation, **keeps_axes, **_asymmetry(op))


def matmul(op: Operator) -> Translation:
    options = op.node(accumulators=op.output_type != op.info(0).dtype, **_asymmetry(op)).options
    return Translation([op.input(0), op.weights_for(0)], options)


def sum_or_difference(op: Operator) -> Translation:
    """LiteRT has a kernel that only shifts, for int16 operands whose scales are powers of 2, and rounds its own way."""
    infos = op.info(0), op.info(1), op.output_info
    *powers, last = (
        power_of_two(info.quant.scale) if info.dtype == np.int16 and info.quant and info.quant.axis is None else None
        for info in infos
    )
    by_shifts = op.option("pot_scale_int16", True) and last in powers
    by_shifts = by_shifts and last is not None and all(each is not None and 0 <= last - each < 32 for each in powers)
    return op.node(activation=op.activation, **({"by_shifts": True} if by_shifts else {}))


def quantize(op: Operator) -> Translation:
    """Only here does the scale of an int32 tensor count."""
    for index in (op.input(0), op.record.outputs[0]):
        info, stored = op.tensors.infos[index], op.tensors.record.tensors[index].quantization
        if info.dtype == np.int32 and stored and stored.scale.size == 1:
            quant = Quantization(stored.scale[0], stored.zero_point if stored.zero_point.size else 0)
            op.tensors.infos[index] = replace(info, quant=quant)
    return op.node(dtype=op.output_type)


def softmax(op: Operator) -> Translation:
    return op.node(**({"dtype": op.output_type} if op.output_type != op.info(0).dtype else {}))


def pool(op: Operator, kind: str) -> Translation:
    size = op.pair("filter_height", "filter_width")
    return op.node(kind=kind, size=size, requantize=False, **_sliding(op))


def without_activation(op: Operator) -> Translation:
    """For the operators whose options have a fused activation that LiteRT refuses."""
    require(op.activation_name == "NONE", f"it cannot have a fused activation, got {op.activation_name}")
    return op.node()


def _asymmetry(op: Operator) -> dict[str, bool]:
    """Converters also set the option where it means nothing."""
    is_dynamic = op.info(0).dtype.kind == "f" != op.info(1).dtype.kind
    return {"asymmetric": True} if is_dynamic and op.flag("asymmetric_quantize_inputs") else {}


def _sliding(op: Operator) -> dict[str, Any]:
    padding = op.choice("padding", "Padding")
    return {"stride": op.pair("stride_h", "stride_w"), "padding": padding, "activation": op.activation}


def _dilation(op: Operator) -> tuple[int, int]:
    return op.pair("dilation_h_factor", "dilation_w_factor", 1)
