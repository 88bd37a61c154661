"""Random cases of the operators that have weights or a sliding window, and of detection."""

import math
from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from tests.support.operator_files import SAMPLES, Case, case, constant, result, variable


def _weighted(draw, x_shape, w_shape, axis, terms, *, needs_bias=False, bias_types=(np.int64, np.int64, np.int32)):
    """(x, w, bias, output), with an output scale that suits sums of `terms` products. `bias_types` are for int16."""
    x, channels = draw.input(x_shape), w_shape[axis]
    if not draw.is_quantized:
        bias = draw.constant((channels,)) if needs_bias or draw.flag() else None
        return x, draw.constant(w_shape, low=-0.3, high=0.3), bias, draw.output()
    is_signed, finer = draw.dtype.kind == "i", 256 ** (draw.dtype.itemsize - 1)
    scales = [draw.real(0.002, 0.005) for _ in range(channels)]
    quant = draw.choice((scales, 0, axis), (scales[0], 0)) if is_signed else (scales[0], draw.int(90, 160))
    w = draw.constant(w_shape, quant, low=-127 if is_signed else 0) if finer == 1 else _int8(draw, w_shape, quant)
    bias_type = np.int32 if finer == 1 else draw.choice(*bias_types)
    bias_quant = np.float32(x.quant[0]) * np.float32(quant[0]), 0
    bias = constant(draw.ints(-9000 * finer, 9000 * finer, channels), bias_type, bias_quant)
    step = x.quant[0] * 0.25 * math.sqrt(terms) * finer
    return x, w, bias if needs_bias or draw.flag() else None, draw.output(draw.quant(step, 2 * step))


def _int8(draw, shape, quant):
    return constant(draw.rng.integers(-127, 128, shape), np.int8, quant)


def bias_option(x, bias):
    """LiteRT's int16 kernels read a bias as int64 unless they are told."""
    return {"quantized_bias_type": 2} if bias and (x.dtype, bias.dtype) == (np.int16, np.int32) else {}


def _sliding(draw, axes="hw", dilated=True):
    options = {"padding": draw.int(0, 1), **{f"stride_{axis}": draw.int(1, 3) for axis in axes}, **draw.activation()}
    return options | {f"dilation_{axis}_factor": draw.choice(1, 1, 2) for axis in axes if dilated}


def _image(draw, channels):
    return (draw.choice(1, 1, 2), *draw.ints(5, 9, 2), channels)


def _conv2d(name, draw):
    groups, inputs, kernel = draw.choice(1, 1, 2), draw.int(1, 5), draw.ints(1, 3, 2)
    w_shape = (groups * draw.int(1, 4), *kernel, inputs)
    *operands, y = _weighted(draw, _image(draw, groups * inputs), w_shape, 0, math.prod(w_shape[1:]), needs_bias=True)
    return case(name, operands, y, **_sliding(draw), **bias_option(*operands[::2]))


def _depthwise_conv2d(name, draw):
    channels, multiplier, kernel = draw.int(1, 5), draw.int(1, 3), draw.ints(1, 3, 2)
    w_shape = (1, *kernel, channels * multiplier)
    image = _image(draw, channels)
    *operands, y = _weighted(draw, image, w_shape, 3, math.prod(kernel), needs_bias=True, bias_types=[np.int64])
    return case(name, operands, y, depth_multiplier=multiplier, **_sliding(draw))


def _transpose_conv(name, draw):
    options, (batch, *size, outputs) = _sliding(draw, dilated=False), _image(draw, draw.int(1, 4))
    kernel, inputs, is_valid = draw.ints(1, 4, 2), draw.int(1, 4), options["padding"]
    strides = options["stride_h"], options["stride_w"]
    x_size = [-(-(n - is_valid * (k - 1)) // s) for n, k, s in zip(size, kernel, strides, strict=True)]
    x, w, bias, y = _weighted(draw, (batch, *x_size, inputs), (outputs, *kernel, inputs), 0, 2 * inputs)
    return case(
        name, [constant((batch, *size, outputs)), w, x, *filter(None, [bias])], y, **options, **bias_option(x, bias)
    )


def _conv3d(name, draw):
    w_shape = (*draw.ints(1, 3, 3), 2, 3)
    x, w, bias, y = _weighted(draw, (draw.int(1, 2), *draw.ints(5, 6, 3), 2), w_shape, 4, 1)
    return case(name, [x, w, *filter(None, [bias])], y, **_sliding(draw, "dhw"))


def _fully_connected(name, draw):
    shape, keep = (*draw.shape(1, 3), 2 * draw.int(1, 12)), draw.flag()
    depth = shape[-1] if keep else draw.choice(shape[-1], shape[-1] // 2, math.prod(shape[1:]))
    *operands, y = _weighted(draw, shape, (draw.int(2, 30), depth), 0, depth)
    options = {"keep_num_dims": keep, "fused_activation_function": draw.int(0, 3), **bias_option(*operands[::2])}
    return case(name, operands, y, **options)


def dynamic_range_case(name, draw, *, per_channel=None):
    """A case of floats, whose weights are int8 at one scale or at one for each channel."""
    each = LAYER_MAKERS[name](name, draw)
    w, options = each.inputs[1], dict(each.options)
    axis = {"DEPTHWISE_CONV_2D": 3, "BATCH_MATMUL": len(w.shape) - 1 - options.get("adj_y", 0)}.get(name, 0)
    scales = [draw.real(0.002, 0.005) for _ in range(w.shape[axis])]
    # These kernels read a scale for each channel, however many there are.
    needs_each = name in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV") or (
        name == "CONV_2D" and each.inputs[0].shape[-1] != w.shape[-1]
    )
    has_each = needs_each or (draw.flag() if per_channel is None else per_channel)
    quant = (draw.choice(scales, scales, scales[:1] * len(scales)), 0, axis) if has_each else (scales[0], 0)
    if name in ("BATCH_MATMUL", "FULLY_CONNECTED"):
        options["asymmetric_quantize_inputs"] = draw.flag()
    return replace(each, inputs=[each.inputs[0], _int8(draw, w.shape, quant), *each.inputs[2:]], options=options)


def layer_at_ties(name, draw):
    """Sums of millions on both sides of a rounding step, which show the last bits of the ratio of scales."""
    channels, zero = 4, np.iinfo(draw.dtype).min + 128
    x_scale, w_scale = draw.real(0.01, 0.1), draw.real(0.001, 0.01)
    out_scale = float(np.float32(x_scale * w_scale * draw.real(4e6, 8e6)))
    shape = {"DEPTHWISE_CONV_2D": (1, 1, 1, channels), "FULLY_CONNECTED": (channels, 1)}.get(name, (channels, 1, 1, 1))
    codes = np.arange(zero - 128, zero + 128).astype(draw.dtype)
    x = variable(np.broadcast_to(codes.reshape(256, 1, 1), (SAMPLES, 1, 256, 1, 1)), (x_scale, zero))
    w = constant(np.full(shape, zero + 1), draw.dtype, (w_scale, zero))
    halfway = (np.arange(channels) + 120.5) * out_scale / (x_scale * w_scale)
    bias = constant(halfway, quant=(np.float32(x_scale) * np.float32(w_scale), 0))
    inputs = [constant([1, 256, 1, channels]), w, x, bias] if name == "TRANSPOSE_CONV" else [x, w, bias]
    options = {} if name == "FULLY_CONNECTED" else {"stride_h": 1, "stride_w": 1}
    options |= {"depth_multiplier": channels} if name == "DEPTHWISE_CONV_2D" else {}
    return case(name, inputs, draw.output((out_scale, zero)), **options)


def _batch_matmul(name, draw):
    batch, (rows, depth, cols), adj_x, adj_y = draw.shape(0, 2), draw.ints(1, 16, 3), draw.flag(), draw.flag()
    a = draw.input((*draw.broadcastable(batch), *((depth, rows) if adj_x else (rows, depth))))
    b = draw.either((*draw.broadcastable(batch), *((cols, depth) if adj_y else (depth, cols))))
    y = result(np.int32) if draw.dtype == np.int8 and draw.int(0, 3) == 0 else draw.output(draw.quant(0.3, 2))
    return case(name, [a, b], y, adj_x=adj_x, adj_y=adj_y)


def _pool(name, draw):
    x = draw.input(_image(draw, 4))
    size = {"filter_height": draw.int(1, 4), "filter_width": draw.int(1, 4)}
    return case(name, [x], draw.output(x.quant), **size, **_sliding(draw, dilated=False))


def detection_case(draw, **changes):
    """By default every place gets filled, since LiteRT's fast mode leaves the others unwritten."""
    boxes, classes, regular = 60, draw.int(2, 5), draw.flag()
    options = {
        "max_detections": draw.int(2, 8),
        "max_classes_per_detection": 1 if regular or draw.is_quantized else draw.int(1, 2),
        "detections_per_class": draw.int(1, 5),
        "use_regular_nms": regular,
        "nms_score_threshold": draw.real(0.1, 0.98 if regular else 0.5),
        "nms_iou_threshold": draw.real(0.2, 0.6),
        "num_classes": classes,
        **{f"{letter}_scale": draw.real(4, 10) for letter in "yxhw"},
    }
    unit = {"quant": (1 / 255, 0)} if draw.is_quantized else {"low": 0.05, "high": 1}
    inputs = [
        draw.input((1, boxes, draw.choice(4, 6)), draw.quant(0.01, 0.03)),
        draw.input((1, boxes, classes + draw.int(0, 1)), **unit),
        draw.constant((boxes, 4), **unit),
    ]
    outputs = [result(np.float32) for _ in range(4)]
    return Case("TFLite_Detection_PostProcess", inputs, outputs, bytes(flexbuffers.Dumps(options | changes)))


LAYER_MAKERS = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"), _pool),
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _conv2d,
    "CONV_3D": _conv3d,
    "DEPTHWISE_CONV_2D": _depthwise_conv2d,
    "FULLY_CONNECTED": _fully_connected,
    "TFLite_Detection_PostProcess": lambda name, draw: detection_case(draw),
    "TRANSPOSE_CONV": _transpose_conv,
}
