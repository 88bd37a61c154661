"""The rounding "onnx" of operators that are not layers.

ONNX defines an elementwise one on 8-bit values as a float32 operator between a DequantizeLinear and a QuantizeLinear.
A sum has no defined order there, so it is added up in integers and scaled once, as onnxruntime does.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.core.activation import Activation, as_activation
from acl_jax.core.primitives import wide
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import distinct_axes
from acl_jax.kernels.rescale import Integers, centred, float32_ratio, separately_rounded
from acl_jax.kernels.unary import REAL_FUNCTIONS
from acl_jax.quant.rounding import Arithmetic, OutputStage
from acl_jax.quant.table import apply_table

_Run = Callable[..., Integers]
_TYPES = (np.dtype(np.int8), np.dtype(np.uint8))
_BINARY = ("add", "sub", "mul", "prelu")


def run_as_onnx(
    kind: str, operands: Sequence[Any], output: TensorInfo, options: Mapping[str, Any], define: Callable[..., _Run]
) -> _Run | None:
    """None for a node that rounds as with "tflite". `define` gives the node's function for other operands."""
    x: Any = operands[0] if operands and operands[0] else output
    if x.dtype == np.float32 and kind in ("max", "min"):  # LiteRT's are always finite.
        return partial(
            getattr(jnp, kind), axis=distinct_axes(options["axes"], x), keepdims=options.get("keepdims", False)
        )
    if x.dtype == np.float32 and kind == "log_softmax":
        return _log_softmax
    if not _is_quantized(output):
        return None
    if kind == "quantize" and x.dtype == np.float32:
        return partial(quantize_to_even, output=output)
    if not all(info and _is_quantized(info) for info in operands):
        return None
    if kind in _BINARY:
        plain = define(*(TensorInfo(info.shape, np.float32) for info in operands))
        return lambda *codes: quantize_to_even(plain(*map(_real, codes, operands)), output)
    if kind in ("activation", "quantize") and x.quant.axis is None:
        function = _on_the_host(as_activation(options.get("function")))
        return partial(apply_table, lambda codes: quantize_to_even(np.asarray(function(_real(codes, x))), output))
    if kind == "mean":
        axes, keepdims = distinct_axes(options["axes"], x), options.get("keepdims", False)
        stage = mean_stage(x, output, math.prod(x.shape[axis] for axis in axes))
        return lambda codes: stage(centred(codes, x.quant).sum(axes, np.int32, keepdims=keepdims))
    return None


def quantize_to_even(real: Integers, output: TensorInfo) -> Integers:
    """clamp(round(real / scale) + zero_point), with ties to even. NaN becomes the zero point."""
    assert output.quant
    (scale, zero_point), limits = output.quant.broadcast(real.ndim), np.iinfo(output.dtype)

    def formula(values: Integers) -> Integers:
        xp = jnp if isinstance(values, jax.Array) else np
        # XLA may multiply by a reciprocal. In float64 that error is too small to change the float32 quotient.
        quotient = (values.astype(np.float64) / scale.astype(np.float64)).astype(np.float32)
        steps = xp.where(xp.isnan(quotient), 0, quotient.round())
        return (steps + zero_point.astype(np.float32)).clip(limits.min, limits.max).astype(output.dtype)

    with np.errstate(over="ignore"):
        return wide(formula)(real)


def mean_stage(x: TensorInfo, output: TensorInfo, count: int) -> OutputStage:
    """From the sum of `count` steps of x to the output."""
    assert x.quant
    assert output.quant
    ratio, limits = float32_ratio(x.quant.scale, output.quant.scale * count), np.iinfo(output.dtype)
    return OutputStage(np.array(ratio), Arithmetic.FLOAT32, output.zero_point, (limits.min, limits.max), output.dtype)


def _log_softmax(x: jax.Array) -> jax.Array:
    """The largest term is kept out of the sum, so that a logarithm near 0 keeps its digits, as ONNX's tests ask."""
    shifted, is_largest = x - x.max(-1, keepdims=True), jnp.arange(x.shape[-1]) == x.argmax(-1, keepdims=True)
    return shifted - jnp.log1p(jnp.where(is_largest, 0, jnp.exp(shifted)).sum(-1, keepdims=True))


def _is_quantized(info: TensorInfo) -> bool:
    return info.dtype in _TYPES and info.quant is not None


def _real(codes: Integers, info: TensorInfo) -> Integers:
    return separately_rounded(info.dequantize(codes))


def _on_the_host(function: Activation) -> Callable[..., Integers]:
    """In NumPy where it is not exact, so that a table is the same on every device."""
    is_plain = function.name in REAL_FUNCTIONS and function == Activation(function.name)
    return REAL_FUNCTIONS[function.name] if is_plain else function
