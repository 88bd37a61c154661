"""Convolutions and fully connected layers."""

from dataclasses import replace
from typing import Any

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.errors import require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.ops.weighted import WeightedLayer
from acl_jax.tflite.lowering.activations import FUSED_OPTION, activate_stored, fused_number
from acl_jax.tflite.lowering.draft import Draft, Stored
from acl_jax.tflite.lowering.site import Site, permuted
from acl_jax.tflite.lowering.sliding import named_padding, pad_image, sliding_options


def conv2d(site: Site, **_: Any) -> Stored:
    layer, geometry = site.layer, site.layer.geometry
    site.order = layouts.permutation(layer.layout, layouts.NHWC)
    x, padding = site.operand(), named_padding(geometry)
    if padding is None:
        x, padding = pad_image(site.draft, x, geometry.padding), "VALID"
    options = sliding_options(geometry, padding)
    options["dilation_h_factor"], options["dilation_w_factor"] = geometry.dilation
    if layer.name == "depthwise_conv2d" or (layer.is_depthwise and layer.groups > 1):
        options["depth_multiplier"] = layer.output_channels // layer.groups
        return _weighted(site, "DEPTHWISE_CONV_2D", x, "IHWO", options)
    return _weighted(site, "CONV_2D", x, "OHWI", options)


def fully_connected(site: Site, **_: Any) -> Stored:
    return _weighted(site, "FULLY_CONNECTED", site.operand(), "OI", {})


def _weighted(site: Site, code: str, x: Stored, weights_layout: str, options: dict[str, Any]) -> Stored:
    layer, draft, output = site.layer, site.draft, site.output
    dtype = _common_type(layer)
    order = layouts.permutation(layer.weights_layout, weights_layout)
    x, w = _retyped(draft, x, dtype), _weights(site, order, dtype)
    inputs = [x, w, _bias(site, x.info, w.info, layer.output_channels)]
    fused = fused_number(layer.activation)
    y = draft.emit(code, inputs, _with_type(output, dtype), **options, **{FUSED_OPTION: fused})
    y = _retyped(draft, y, output.dtype)
    return y if fused else activate_stored(draft, y, layer.activation)


def _common_type(layer: WeightedLayer) -> np.dtype:
    """LiteRT has int8 layers with symmetric weights, and uint8 layers whose weights have one scale."""
    if not layer.is_integer:
        return layer.x.dtype
    require(layer.output.quant, "a file's layers cannot give int32 accumulators; give the layer an out_quant")
    assert layer.w.quant
    is_symmetric = not np.any(layer.signed_zero_points[1])
    usable = [np.int8] * is_symmetric + [np.uint8] * (layer.w.quant.axis is None)
    require(usable, f"weights with a scale for each channel must be symmetric, got zero point {layer.w.zero_point}")
    return layer.x.dtype if layer.x.dtype in usable else np.dtype(usable[0])


def _with_type(info: TensorInfo, dtype: np.dtype) -> TensorInfo:
    """The same real values in the other 8-bit type, which differs by its top bit."""
    if info.dtype == dtype or info.quant is None:
        return info
    shift = np.iinfo(dtype).min - np.iinfo(info.dtype).min
    return replace(
        info, dtype=dtype, quant=Quantization(info.quant.scales, info.quant.zero_points + shift, info.quant.axis)
    )


def _retyped(draft: Draft, x: Stored, dtype: np.dtype) -> Stored:
    return x if x.info.dtype == dtype else draft.emit("QUANTIZE", [x], _with_type(x.info, dtype))


def _weights(site: Site, order: tuple[int, ...], dtype: np.dtype) -> Stored:
    value, info = site.value(1), site.info(1)
    if value is None or info.dtype == dtype:
        return _retyped(site.draft, site.operand(1, order), dtype)
    flipped = (np.asarray(value).view(np.uint8) ^ 0x80).view(dtype)
    return site.draft.constant(flipped.transpose(order), permuted(_with_type(info, dtype), order).quant, info.name)


def _bias(site: Site, x: TensorInfo, w: TensorInfo, channels: int) -> Stored:
    """LiteRT's convolutions need a bias, and check an integer one's scale."""
    quant = None
    if x.quant and w.quant:
        quant = Quantization(x.quant.scales * w.quant.scales, axis=0)
    if not site.has(2):
        return site.draft.constant(np.zeros(channels, np.int32 if quant else x.dtype), quant)
    if (value := site.value(2)) is not None:
        return site.draft.constant(value, quant, site.info(2).name)
    bias = site.operand(2, (0,))
    return site.draft.relabel(bias, replace(bias.info, quant=quant)) if quant else bias
