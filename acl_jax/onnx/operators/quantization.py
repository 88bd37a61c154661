"""Quantization, and the operators on integers. Those with a quantized result are imported as ONNX defines them, in
floats, and `onnx/quantized.py` finds their integer form."""

from collections.abc import Callable
from typing import Any

import numpy as np

from acl_jax.core.errors import UnsupportedError, require
from acl_jax.core.quantization import Quantization
from acl_jax.onnx import quantized
from acl_jax.onnx.network import Value, concatenate
from acl_jax.onnx.operators import windows
from acl_jax.onnx.operators.operator import OPERATORS, Operator, translates
from acl_jax.onnx.operators.products import gemm, matmul
from acl_jax.onnx.operators.reductions import reduced
from acl_jax.onnx.operators.shapes import channels_first, channels_last
from acl_jax.onnx.reader import dtype_of

_NARROW_RANGES = {"INT4": (-8, 7), "UINT4": (0, 15), "INT2": (-2, 1), "UINT2": (0, 3)}


def _quantization(x: Value, scale: Value, zero_point: Value | None, axis: int) -> Quantization | None:
    """None where ours cannot say it."""
    scales, zero_points = scale.array, zero_point.array if zero_point else np.zeros(1, np.int8)
    if scales is None or zero_points is None or not (np.isfinite(scales) & (scales > 0)).all():
        return None
    if scales.size == zero_points.size == 1:
        return Quantization(scales.item(), zero_points.item())
    return Quantization(scales, zero_points, x.axis(axis)) if scales.shape == (x.shape[x.axis(axis)],) else None


def _spread(parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point as floats that broadcast against x."""
    parameter = parameter.astype(np.float32)
    if parameter.size == 1:
        return parameter.reshape()
    if not block_size:
        return parameter.reshape(-1, *[1] * (x.ndim - 1 - x.axis(axis))) if parameter.ndim == 1 else parameter
    x.net.reserve([x.shape[axis]])
    blocks = np.arange(x.shape[axis], dtype=np.int32) // block_size
    return parameter.apply("gather", x.net.constant(blocks), axis=axis)


@translates("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    op: Operator, x: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1, block_size: int = 0,
    output_dtype: int = 0,
) -> Value:  # fmt: skip
    require(x.dtype.kind in "iu", f"x must be integers, got {x.dtype}")
    quant = None if block_size else _quantization(x, scale, zero_point, axis)
    if quant and x.array is not None:
        stored = x.labelled(quant)
        op.net.reserve(x.shape, itemsize=4)
        result = op.net.constant(stored.info.dequantize(x.array))
        result.stored = stored
        return result
    if quant and x.dtype.itemsize == 1:
        if x.info.quant is None and x.index not in op.net.producers:
            op.net.label_input(x, quant)
        return x.labelled(quant).apply("dequantize")
    steps = x.astype(np.float32) - _spread(zero_point, x, axis, block_size) if zero_point else x.astype(np.float32)
    return steps * _spread(scale, x, axis, block_size)


@translates("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    op: Operator, x: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1, block_size: int = 0,
    output_dtype: int = 0, saturate: int = 1, precision: int = 0,
) -> Value:  # fmt: skip
    dtype = zero_point.dtype if zero_point else dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8)
    require(dtype.kind in "iu", f"the zero point must be an integer, got {dtype}")
    notes = zero_point.array.dtype.metadata if zero_point and zero_point.array is not None else None
    packed = notes["packed"] if notes else None
    x, quant = x.astype(np.float32), None if block_size else _quantization(x, scale, zero_point, axis)
    if quant and dtype.itemsize == 1 and x.array is None and not packed:
        return quantized.quantize(x, quant, dtype)
    steps = (x / _spread(scale, x, axis, block_size)).apply("round")
    steps = steps + _spread(zero_point, x, axis, block_size) if zero_point else steps
    low, high = _NARROW_RANGES[packed] if packed else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return steps.apply("maximum", low).apply("minimum", high).astype(dtype)


@translates("DynamicQuantizeLinear")
def _dynamic_quantize(op: Operator, x: Value) -> tuple[Value, Value, Value]:
    low = reduced("min", x, range(x.ndim)).reshape().apply("minimum", 0)
    high = reduced("max", x, range(x.ndim)).reshape().apply("maximum", 0)
    scale = (high > low).where((high - low) / 255, 1)
    zero_point = (-low / scale).apply("round").apply("minimum", 255).astype(np.uint8)
    return quantize(op, x, scale, zero_point), scale, zero_point


def _integer_layer(
    x: Value, x_zero: Value | None, w: Value, w_zero: Value | None, axis: int, layer: Callable[[Value, Value], Value]
) -> Value:
    """The int32 accumulators of a layer. The zero point of x, which may vary, is taken off afterwards."""
    one = x.net.constant(np.float32(1))
    quant = _quantization(w, one.broadcast_to(w_zero.shape) if w_zero else one, w_zero, axis)
    if quant is None:
        raise UnsupportedError("with a zero point of its weights that is not a constant, or not for each output")
    weights, plain = w.labelled(quant), x.labelled(Quantization(1))
    if x_zero is None:
        return layer(plain, weights)
    ones = x.net.constant(np.ones((), x.dtype), Quantization(1)).broadcast_to(x.shape)
    shift = x_zero.astype(np.int32)
    return layer(plain, weights) - layer(ones, weights) * (shift.reshape(-1, 1) if shift.ndim == 1 else shift)


@translates("MatMulInteger")
def _matmul_integer(
    op: Operator, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    if b.array is None or b.ndim != 2 or a.ndim < 2 or (b_zero and b_zero.array is None):
        rows = a_zero and (a_zero.reshape(-1, 1) if a_zero.ndim == 1 and a.ndim > 1 else a_zero)
        return matmul(*(x.astype(np.int32) - (z.astype(np.int32) if z else 0) for x, z in ((a, rows), (b, b_zero))))
    return _integer_layer(a, a_zero, b, b_zero, 1, lambda x, w: _sums(x.apply("fully_connected", w, keepdims=True)))


@translates("ConvInteger")
def _conv_integer(
    op: Operator, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **attributes: Any
) -> Value:
    return _integer_layer(x, x_zero, w, w_zero, 0, lambda x, w: _sums(windows.conv(op, x, w, **attributes)))


def _sums(accumulators: Value) -> Value:
    return accumulators.labelled(None)


@translates("QLinearConv", "com.microsoft.QLinearConv")
def _qlinear_conv(op: Operator, *operands: Any, channels_last: int = 0, **attributes: Any) -> Value:
    x, w = dequantize(op, *operands[:3]), dequantize(op, *operands[3:6], axis=0)
    bias = [dequantize(op, b, operands[1] * operands[4], axis=0) for b in operands[8:] if b]
    return quantize(
        op, _in_layout(x, channels_last, lambda x: windows.conv(op, x, w, *bias, **attributes)), *operands[6:8]
    )


@translates("QLinearMatMul")
def _qlinear_matmul(op: Operator, *operands: Value) -> Value:
    a, b = dequantize(op, *operands[:3], axis=-2), dequantize(op, *operands[3:6], axis=-1)
    return quantize(op, matmul(a, b), *operands[6:], axis=-2)


@translates("com.microsoft.QGemm")
def _qgemm(op: Operator, *operands: Any, alpha: float = 1, transA: int = 0, transB: int = 0) -> Value:
    a, b = dequantize(op, *operands[:3]), dequantize(op, *operands[3:6], axis=0 if transB else 1)
    bias = [dequantize(op, c, operands[1] * operands[4], axis=-1) for c in operands[6:7] if c]
    result = gemm(op, a, b, *bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return quantize(op, result, *operands[7:]) if any(operands[7:]) else result


@translates("com.microsoft.QLinearConcat")
def _qlinear_concat(op: Operator, scale: Value, zero_point: Value, *operands: Value, axis: int) -> Value:
    parts = [dequantize(op, *operands[start : start + 3]) for start in range(0, len(operands), 3)]
    return quantize(op, concatenate(parts, axis), scale, zero_point)


def _between_conversions(name: str, inputs: int) -> Callable[..., Value]:
    """onnxruntime's form of a standard operator, where each input and then the output has a scale and a zero point."""

    def translate(op: Operator, *operands: Any, channels_last: int = 0, opset: int = 13, **attributes: Any) -> Value:
        x, *others = (dequantize(op, *operands[3 * index : 3 * index + 3]) for index in range(inputs))
        standard = Operator(op.net, opset, op.outputs)
        result = _in_layout(x, channels_last, lambda x: OPERATORS[name](standard, x, *others, **attributes))
        scale, *zero_point = filter(None, operands[3 * inputs :])
        return quantize(op, result, scale, *zero_point or [operands[0].like(0)])

    return translate


def _in_layout(x: Value, is_channels_last: int, function: Callable[[Value], Any]) -> Value:
    return channels_last(function(channels_first(x))) if is_channels_last else function(x)


for _name in ("Add", "Mul", "AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"):
    OPERATORS[f"com.microsoft.QLinear{_name}"] = _between_conversions(_name, 2 if _name in ("Add", "Mul") else 1)
