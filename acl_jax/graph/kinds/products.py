"""Sums of products that are not layer functions."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.activation import ActivationLike
from acl_jax.core.errors import flag, is_integer, one_of, require
from acl_jax.core.geometry import Span
from acl_jax.core.primitives import wide
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor import Array
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import INT16, broadcast_shape, integers, require_real, require_type, single_quant
from acl_jax.graph.kinds.layers import conv2d
from acl_jax.graph.opdef import Computation, Context, Scales, op
from acl_jax.kernels import rescale
from acl_jax.kernels.dynamic_range import Order, dequantize_sums
from acl_jax.ops.dynamic import Scheme, is_dynamic, product_scheme, require_symmetric, straight_through
from acl_jax.ops.layer import FLOAT_TYPES
from acl_jax.quant.rounding import Arithmetic, OutputStage, Rounding, clamp_range


@op(scales=Scales.OWN, takes_out_quant=True)
def matmul(
    context: Context,
    a: TensorInfo,
    b: TensorInfo,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    accumulators: bool = False,
    asymmetric: bool = False,
) -> Computation:
    """a [..., M, K] and b [..., K, N] give [..., M, N].

    With `accumulators`, int8 operands give int32 sums of their stored values: as in LiteRT, zero points stay in.
    With an int8 b, each row of a float32 a is quantized as it is used: about zero, or over its range if `asymmetric`.
    """
    require_real("a", a, or_else=INT16)
    require_type("b", b, (a.dtype, np.int8) if a.dtype == np.int16 or is_dynamic(a, b) else (a.dtype,))
    require(min(a.ndim, b.ndim) >= 2, f"a and b must have at least 2 axes, got shapes {a.shape} and {b.shape}")
    flips = flag("transpose_a", transpose_a), flag("transpose_b", transpose_b)
    (rows, depth), (b_depth, cols) = (
        info.shape[-2:][:: -1 if flip else 1] for info, flip in zip((a, b), flips, strict=True)
    )
    require(depth == b_depth, f"a {rows}x{depth} matrix cannot be multiplied by a {b_depth}x{cols} one")
    shape = (*broadcast_shape("the leading axes of a and b", a.shape[:-2], b.shape[:-2]), rows, cols)

    def product(*matrices: rescale.Integers) -> jax.Array:
        x, y = (matrix.mT if flip else matrix for matrix, flip in zip(matrices, flips, strict=True))
        return jnp.matmul(x, y, precision=lax.Precision.HIGHEST)

    def computation(output: TensorInfo, run: Callable[..., rescale.Integers]) -> Computation:
        return Computation((output,), run, multiply_accumulates=output.size * depth)

    if is_dynamic(a, b):
        scheme = product_scheme(context.rounding, flag("asymmetric", asymmetric))
        return computation(context.output(a, shape), _dynamic_product(b, flips, *scheme))
    if a.dtype in FLOAT_TYPES:
        return computation(context.output(a, shape), product)
    if flag("accumulators", accumulators):  # LiteRT leaves the zero points in.
        require_type("a", a, (np.dtype(np.int8),))
        return computation(context.output(a, shape, np.int32), lambda *pair: product(*map(jnp.int32, pair)))
    output = context.output(a, shape)
    a_quant, b_quant = single_quant("a", a), single_quant("b", b)
    stage = product_stage(context.rounding, a_quant, b_quant, output)

    def run(x: jax.Array, y: jax.Array) -> rescale.Integers:
        return stage(product(rescale.centred(x, a_quant), rescale.centred(y, b_quant)))

    @wide
    def run_int16(x: jax.Array, y: jax.Array) -> jax.Array:
        # A GPU has no product of int64 matrices, and these sums are whole numbers that float64 holds.
        total = product(rescale.centred(x, a_quant).astype(np.float64), rescale.centred(y, b_quant).astype(np.float64))
        return stage(total.astype(np.int64))

    return computation(output, run_int16 if a.dtype == np.int16 else run)


def product_stage(rounding: Rounding, a: Quantization, b: Quantization, output: TensorInfo) -> OutputStage:
    """From a sum of products of the steps of two quantized tensors to the output."""
    after = single_quant("the output", output)
    ratio = rounding.quotient([a.scale, b.scale], [1]) / after.scale
    is_delegated = rounding.name == "xnnpack" and output.dtype == np.int8 and not b.zero_point
    if output.dtype == np.int16:
        arithmetic = Arithmetic.FIXED_SHORT
    elif is_delegated or rounding.name == "onnx":
        arithmetic, ratio = Arithmetic.FLOAT32, rescale.float32_ratio(a.scale * b.scale, after.scale)
    else:
        arithmetic = Arithmetic.FIXED_TWICE if rounding.twice else Arithmetic.FIXED_ONCE
    clamp = clamp_range(None, after, output.dtype)
    return OutputStage(np.array(ratio), arithmetic, output.zero_point, clamp, output.dtype)


def _dynamic_product(b: TensorInfo, flips: Sequence[bool], scheme: Scheme, order: Order) -> Callable[..., Array]:
    require_symmetric(b)
    assert b.quant
    w_scales, axis, columns = b.quant.scales, b.quant.axis, b.ndim - 1 - flips[1]
    require(axis is None or axis % b.ndim == columns, f"b's scales must run along axis {columns}, got axis {axis}")

    def exactly(x: jax.Array, w: jax.Array) -> Array:
        steps, scale = scheme.quantize(x)
        return dequantize_sums(jnp.matmul(steps.astype(np.int32), w.astype(np.int32)), scale, w_scales, order)

    def smoothly(x: jax.Array, w: jax.Array) -> Array:
        return jnp.matmul(x, w * w_scales, precision=lax.Precision.HIGHEST)

    return lambda *pair: straight_through(
        exactly, smoothly, *(matrix.mT if flip else matrix for matrix, flip in zip(pair, flips, strict=True))
    )


@op(clamps_floats=True)
def conv3d(
    context: Context,
    x: TensorInfo,
    w: TensorInfo,
    bias: TensorInfo | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: str = "VALID",
    dilation: int | Sequence[int] = 1,
    activation: ActivationLike = None,
) -> Computation:
    """Convolve x [N, D, H, W, C] with w [KD, KH, KW, C, O], as one 2-D layer whose channels hold the depth taps."""
    require_type("x", x, FLOAT_TYPES)
    require_type("w", w, (x.dtype,))
    require(
        x.ndim == w.ndim == 5 and x.shape[-1] == w.shape[-2] and x.size and w.size,
        f"x must be [N, D, H, W, C] and w [KD, KH, KW, C, O], got shapes {x.shape} and {w.shape}",
    )
    strides, dilations = (
        integers(name, (value,) * 3 if is_integer(value) else value, minimum=1, length=3)
        for name, value in (("stride", stride), ("dilation", dilation))
    )
    (batch, depth, *size, channels), (taps, *kernel, _, outputs) = x.shape, w.shape
    span = Span(depth, taps, strides[0], dilations[0])
    if one_of("padding", str(padding).upper(), ("SAME", "VALID")) == "SAME":
        span = Span(depth, taps, strides[0], dilations[0], *span.same_padding())
    require(span.output > 0, f"the kernel spans {span.reach} planes, which does not fit the {depth} of x")
    planes = context.output(TensorInfo((), x.dtype), (batch * span.output, *size, taps * channels))
    flat_w = TensorInfo((*kernel, taps * channels, outputs), w.dtype)
    layer = conv2d(
        context,
        planes,
        flat_w,
        bias,
        stride=strides[1:],
        padding=padding,
        dilation=dilations[1:],
        activation=activation,
    )
    output = context.output(x, (batch, span.output, *layer.outputs[0].shape[1:]))

    def pack(weights: jax.Array, bias: jax.Array | None = None) -> object:
        assert layer.pack
        return layer.pack(weights.transpose(1, 2, 0, 3, 4).reshape(flat_w.shape), bias)

    def run(volume: jax.Array, packed: object) -> jax.Array:
        sources = np.arange(span.output)[:, None] * span.stride + np.arange(taps) * span.dilation - span.before
        sources = np.where((sources >= 0) & (sources < depth), sources, depth).astype(np.int32)
        gathered = jnp.take(volume, sources, axis=1, mode="fill", fill_value=0)  # [N, OD, KD, H, W, C]
        return layer.run(jnp.moveaxis(gathered, 2, -2).reshape(planes.shape), packed).reshape(output.shape)

    return Computation((output,), run, pack, multiply_accumulates=layer.multiply_accumulates)
