"""What decoders enlarge with, besides resizes and `conv2d_transpose`: unpooling, and transposed 3-D convolution."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from acl_jax.core.activation import ActivationLike, as_activation
from acl_jax.core.errors import PairLike, int_pair, is_integer, one_of, require
from acl_jax.core.geometry import Geometry, Span
from acl_jax.core.layout import NCHW
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import integers, require_addressable, require_type
from acl_jax.graph.opdef import Computation, Context, op
from acl_jax.ops.layer import FLOAT_TYPES

_MOST_TAPS = 256  # Each is a step of its own in the program.


@op(several_outputs=True)
def max_pool_with_argmax(
    context: Context, x: TensorInfo, size: PairLike, *, stride: PairLike | None = None, padding: str = "VALID",
    activation: ActivationLike = None,
) -> Computation:  # fmt: skip
    """MediaPipe's max pool of x [N, H, W, C], and where in its window each maximum first is.

    As there, a place is the float `row * window's width + column + 0.1`. `stride` is by default the size.
    """
    _require_image(x)
    geometry = _window(x.shape[1:3], size, stride, padding)
    output, limits = context.output(x, (x.shape[0], *geometry.output, x.shape[3])), np.finfo(np.float32)
    function = as_activation(activation)

    def run(image: jax.Array) -> tuple[jax.Array, jax.Array]:
        padded = jnp.pad(image, ((0, 0), *geometry.padding, (0, 0)), constant_values=limits.min)
        best = jnp.full((len(image), *output.shape[1:]), limits.min)
        places = jnp.full_like(best, 0.1)
        for place, tap in enumerate(geometry.taps()):
            rows, cols = (
                slice(start, start + (span.output - 1) * span.stride + 1, span.stride)
                for start, span in zip(tap, geometry.spans, strict=True)
            )
            wins = padded[:, rows, cols] > best
            best = jnp.where(wins, padded[:, rows, cols], best)
            places = jnp.where(wins, np.float32(place) + np.float32(0.1), places)
        return jnp.minimum(function(best), limits.max), places

    return Computation((output, output), run, batched=True)


@op()
def max_unpool(
    context: Context, x: TensorInfo, places: TensorInfo, size: PairLike, *, stride: PairLike | None = None
) -> Computation:
    """Zeros, `size` times as large as x [N, H, W, C], with each value where `max_pool_with_argmax` found it."""
    _require_image(x)
    require(places.summary() == x.summary(), f"places must be {x.summary()}, as x is; got {places.summary()}")
    (batch, height, width, channels), (down, across) = x.shape, int_pair("size", size)
    output = context.output(x, (batch, height * down, width * across, channels))
    geometry = _window(output.shape[1:3], size, stride, "VALID")

    def run(image: jax.Array, found: jax.Array) -> jax.Array:
        result = jnp.zeros((len(image), *output.shape[1:]), np.float32)
        for place, tap in reversed(list(enumerate(geometry.taps()))):  # Where windows overlap, the later one wins.
            gaps = [
                (start, span.size - start - (count - 1) * span.stride - 1, span.stride - 1)
                for start, count, span in zip(tap, (height, width), geometry.spans, strict=True)
            ]
            config = ((0, 0, 0), *gaps, (0, 0, 0))
            is_here = lax.pad(found.astype(np.int32) == place, False, config)
            result = jnp.where(is_here, lax.pad(image, np.float32(0), config), result)
        return result

    require(np.less_equal(geometry.stride, geometry.kernel).all(), f"stride must be at most the size, got {stride!r}")
    return Computation((output,), run, batched=True)


def _require_image(x: TensorInfo) -> None:
    require_type("x", x, (np.float32,))
    require(x.ndim == 4 and x.size and x.layout != NCHW, f"x must be [N, H, W, C], and not be empty; got {x!r}")


def _window(image: Sequence[int], size: PairLike, stride: PairLike | None, padding: str) -> Geometry:
    rows, cols = kernel = int_pair("size", size)
    require(rows * cols <= _MOST_TAPS, f"the window can have at most {_MOST_TAPS} pixels, got {rows}x{cols}")
    steps = kernel if stride is None else stride
    return Geometry.of((image[0], image[1]), kernel, stride=steps, padding=_named(padding))


def _named(padding: object) -> str:
    return one_of("padding", str(padding).upper(), ("SAME", "VALID"))


@op(clamps_floats=True)
def conv3d_transpose(
    context: Context, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None, *, output_size: Sequence[int],
    stride: int | Sequence[int] = 1, padding: str = "VALID", dilation: int | Sequence[int] = 1,
    activation: ActivationLike = None,
) -> Computation:  # fmt: skip
    """The adjoint of `conv3d` with the same w [KD, KH, KW, C, O]: from x [N, OD, OH, OW, O] to [N, *output_size, C]."""
    require_type("x", x, FLOAT_TYPES)
    require(
        x.ndim == w.ndim == 5 and (x.shape[-1], x.dtype) == (w.shape[-1], w.dtype) and x.size and w.size,
        f"x must be [N, D, H, W, O] and w [KD, KH, KW, C, O] of its type, got {x.summary()} and {w.summary()}",
    )
    expected = TensorInfo(w.shape[3:4], x.dtype).summary()
    require(bias is None or bias.summary() == expected, f"bias must be {expected}, got {bias and bias.summary()}")
    size, strides, dilations = (
        integers(name, (value,) * 3 if is_integer(value) else value, minimum=1, length=3)
        for name, value in (("output_size", output_size), ("stride", stride), ("dilation", dilation))
    )
    spans = list(map(Span, size, w.shape, strides, dilations))
    if _named(padding) == "SAME":
        spans = [replace(span, before=span.same_padding()[0], after=span.same_padding()[1]) for span in spans]
    forward = tuple(span.output for span in spans)
    require(forward == x.shape[1:4], f"conv3d takes output_size={size} to {forward}, not to x's {x.shape[1:4]}")
    require_addressable([x.shape[0], *(span.size + span.reach for span in spans), x.shape[-1]])
    output, function = context.output(x, (x.shape[0], *size, w.shape[3])), as_activation(activation)
    widths = [(span.reach - 1 - span.before, span.reach - 1 - span.overhang) for span in spans]

    def run(volume: jax.Array, weights: jax.Array, offsets: jax.Array | None = None) -> jax.Array:
        kernel, axes = lax.rev(weights, (0, 1, 2)), ("NDHWC", "DHWOI", "NDHWC")
        sums = lax.conv_general_dilated(
            volume, kernel, (1, 1, 1), widths, strides, dilations, axes, precision="highest"
        )
        return function(sums if offsets is None else sums + offsets)

    return Computation((output,), run, multiply_accumulates=x.size // x.shape[-1] * w.size)
