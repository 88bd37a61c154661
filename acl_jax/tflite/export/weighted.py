"""Convolutions and fully connected layers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.activation import ActivationLike
from acl_jax.core.errors import require
from acl_jax.core.geometry import Geometry, resolve_padding
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.kinds.layers import DynamicComputation
from acl_jax.ops.dynamic import is_dynamic
from acl_jax.ops.layer import WeightedLayer
from acl_jax.tflite.export.activations import FUSED_OPTION, activate_stored, emit_activated, fused_number
from acl_jax.tflite.export.draft import Draft, Stored, with_type
from acl_jax.tflite.export.site import Order, Site, permuted
from acl_jax.tflite.export.sliding import named_padding, pad_image, sliding_options
from acl_jax.tflite.schema import enum_numbers


def conv2d(site: Site, **_: object) -> Stored:
    layer, geometry = site.layer, site.layer.geometry
    site.order = layouts.permutation(layer.layout, layouts.NHWC)
    x, padding = site.operand(), named_padding(geometry)
    if padding is None:
        x, padding = pad_image(site.draft, x, geometry.padding), "VALID"
    options = sliding_options(geometry, padding)
    options["dilation_h_factor"], options["dilation_w_factor"] = geometry.dilation
    needs_narrow_sums = layer.x.dtype == np.int16 and not layer.has_wide_sums  # DEPTHWISE_CONV_2D has none.
    if layer.name == "depthwise_conv2d" or (layer.is_depthwise and layer.groups > 1 and not needs_narrow_sums):
        options["depth_multiplier"] = layer.output_channels // layer.groups
        return _weighted(site, "DEPTHWISE_CONV_2D", x, "IHWO", options)
    return _weighted(site, "CONV_2D", x, "OHWI", options)


def fully_connected(site: Site, *, keepdims: bool = False, asymmetric: bool = False, **_: object) -> Stored:
    x = site.operand() if keepdims else site.flat_operand()
    options: dict[str, object] = {"keep_num_dims": keepdims, "asymmetric_quantize_inputs": asymmetric}
    return _weighted(site, "FULLY_CONNECTED", x, "OI", options)


def conv2d_transpose(site: Site, **_: object) -> Stored:
    layer, draft = site.layer, site.draft
    site.order = layouts.permutation(layer.layout, layouts.NHWC)
    output, (dtype, w_type) = site.output, _types(site)
    x, w = draft.retyped(site.operand(), dtype), _transposed_weights(site, w_type)
    batch, height, width, channels = output.shape
    crops = [span.reach - 1 - span.before for span in layer.geometry.spans]
    rows, cols = layer.geometry.spans
    forward = Geometry((height, width), (rows.reach, cols.reach), layer.upsampling)
    same = replace(forward, padding=resolve_padding("SAME", forward))
    if same.output == x.info.shape[1:3] and crops == [span.before for span in same.spans]:
        padding, size, crops = "SAME", forward.size, [0, 0]
    else:  # Compute the whole result, and crop it.
        padding = "VALID"
        size = max(rows.size + rows.reach - 1, crops[0] + height), max(cols.size + cols.reach - 1, crops[1] + width)
    whole, fused = replace(output, shape=(batch, *size, channels)), fused_number(layer.activation)
    inputs = [draft.integers(whole.shape), w, x, _bias(site, x.info, w.info, channels)]
    options = sliding_options(forward, padding) | {FUSED_OPTION: fused} | _bias_option(layer)
    y = draft.retyped(draft.emit("TRANSPOSE_CONV", inputs, with_type(whole, dtype), **options), output.dtype)
    if whole != output:
        y = site.emit("SLICE", y, draft.integers((0, *crops, 0)), draft.integers(output.shape))
    return y if fused else activate_stored(draft, y, layer.activation)


def _transposed_weights(site: Site, dtype: np.dtype) -> Stored:
    """TRANSPOSE_CONV has neither groups nor dilation, so those become weights of zero."""
    layer, value = site.layer, site.value(1)
    if isinstance(site.computation, DynamicComputation):
        layer = site.computation.dynamic.eight_bit
    if layer.groups == 1 and layer.geometry.dilation == (1, 1) and (value is None or value.dtype == dtype):
        return _weights(site, layouts.permutation(layer.weights_layout, "IHWO"), dtype)
    require(value is not None, "a transposed convolution with groups or dilation needs constant weights")
    kernel = layer.as_kernel(np.asarray(value))[::-1, ::-1]
    *_, per_group, outputs = kernel.shape
    reach = [span.reach for span in layer.geometry.spans]
    dense = np.full((*reach, layer.groups, per_group, outputs), layer.kernel.zero_point, kernel.dtype)
    down, across = layer.geometry.dilation
    for group, channels in enumerate(np.split(np.arange(outputs), layer.groups)):
        dense[::down, ::across, group][..., channels] = kernel[..., channels]
    dense = dense.reshape(*reach, -1, outputs)
    info = replace(layer.kernel, shape=dense.shape)
    return _constant_weights(
        site.draft, dense, _with_each_scale(site, info, 3), layouts.permutation("HWIO", "OHWI"), dtype
    )


def conv3d(
    site: Site,
    *,
    stride: int | Sequence[int] = 1,
    padding: str = "VALID",
    dilation: int | Sequence[int] = 1,
    activation: ActivationLike = None,
) -> Stored:
    options = {"padding": enum_numbers("Padding")[padding.upper()]}
    for letter, step, spacing in zip("dhw", np.broadcast_to(stride, 3), np.broadcast_to(dilation, 3), strict=True):
        options |= {f"stride_{letter}": int(step), f"dilation_{letter}_factor": int(spacing)}
    inputs = [site.operand(position) for position in range(3) if site.has(position)]
    return emit_activated(site, "CONV_3D", *inputs, activation=activation, **options)


def _weighted(site: Site, code: str, x: Stored, weights_layout: str, options: dict[str, object]) -> Stored:
    layer, draft, output = site.layer, site.draft, site.output
    (dtype, w_type), fused = _types(site), fused_number(layer.activation)
    x, w = draft.retyped(x, dtype), _weights(site, layouts.permutation(layer.weights_layout, weights_layout), w_type)
    inputs = [x, w, _bias(site, x.info, w.info, layer.output_channels)]
    y = draft.emit(code, inputs, with_type(output, dtype), **options, **{FUSED_OPTION: fused}, **_bias_option(layer))
    y = draft.retyped(y, output.dtype)
    return y if fused else activate_stored(draft, y, layer.activation)


def _types(site: Site) -> tuple[np.dtype, np.dtype]:
    """Those of x and of w in the file."""
    layer = site.layer
    if is_dynamic(site.info(0), site.info(1)):
        return layer.x.dtype, site.info(1).dtype
    if layer.x.dtype != np.int16:
        return (_common_type(layer),) * 2
    require(not np.any(layer.signed_zero_points[1]), "the weights of an int16 layer must be symmetric")
    is_wide = layer.w.dtype == np.int16
    require(not is_wide or layer.name == "fully_connected", "LiteRT has int16 weights only in a fully connected layer")
    return layer.x.dtype, np.dtype(np.int16 if is_wide else np.int8)


def _bias_option(layer: WeightedLayer) -> dict[str, object]:
    """LiteRT reads the bias of an int16 layer as int64 unless it is told."""
    is_narrow = layer.x.dtype == np.int16 and not layer.has_wide_sums
    return {"quantized_bias_type": enum_numbers("TensorType")["INT32"]} if is_narrow else {}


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


def _weights(site: Site, order: Order, dtype: np.dtype) -> Stored:
    letter = "I" if site.layer.name == "conv2d_transpose" else "O"
    value, info = site.value(1), _with_each_scale(site, site.info(1), layouts.axis(site.layer.weights_layout, letter))
    if value is None or (info.dtype, info.quant) == (dtype, site.info(1).quant):
        return site.draft.retyped(site.operand(1, order), dtype)
    return _constant_weights(site.draft, np.asarray(value), info, order, dtype)


def _with_each_scale(site: Site, w: TensorInfo, axis: int) -> TensorInfo:
    """All but LiteRT's plainest dynamic-range kernels read a scale for each channel, however many there are."""
    is_plain = site.layer.name == "fully_connected" or (site.layer.name, site.layer.groups) == ("conv2d", 1)
    if is_plain or not is_dynamic(site.info(0), w) or not w.quant or w.quant.axis is not None:
        return w
    require(site.value(1) is not None, "int8 weights that are not constant need a scale for each channel here")
    return replace(w, quant=Quantization(np.full(w.shape[axis], w.quant.scale), axis=axis))


def _constant_weights(draft: Draft, value: np.ndarray, info: TensorInfo, order: Order, dtype: np.dtype) -> Stored:
    if info.dtype != dtype:
        value = (value.view(np.uint8) ^ 0x80).view(dtype)
    return draft.constant(value.transpose(order), permuted(with_type(info, dtype), order).quant, info.name)


def _bias(site: Site, x: TensorInfo, w: TensorInfo, channels: int) -> Stored:
    """LiteRT's convolutions need a bias, and check an integer one's scale."""
    quant, dtype = None, x.dtype
    if x.quant and w.quant:
        dtype = np.dtype(np.int64 if site.layer.has_wide_sums else np.int32)
        scales = np.maximum(x.quant.scales * w.quant.scales, np.finfo(np.float32).tiny)  # For a dead filter.
        quant = Quantization(scales, axis=0)
    if not site.has(2):
        return site.draft.constant(np.zeros(channels, dtype), quant)
    if (value := site.value(2)) is not None:
        return site.draft.constant(value.astype(dtype), quant, site.info(2).name)
    bias = site.operand(2, (0,))
    if bias.info.dtype != dtype:
        bias = site.draft.emit("CAST", [bias], TensorInfo(bias.info.shape, dtype))
    return site.draft.relabel(bias, replace(bias.info, quant=quant)) if quant else bias
