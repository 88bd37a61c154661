"""Operations on images that are not layers: resizing, and moving blocks of pixels to the channels or the batch."""

import math
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.errors import Pair, PairLike, Widths, flag, int_pair, integer, is_sequence, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import integers, require_type, single_quant
from acl_jax.graph.opdef import Computation, Context, Scales, op
from acl_jax.kernels import resize
from acl_jax.ops.layer import EIGHT_BIT_TYPES, FLOAT_TYPES, QUANTIZED_TYPES


def image_layout(x: TensorInfo) -> str:
    """The layout of a batch of images of any type: its own, or NHWC."""
    layout = x.layout if x.layout in layouts.ACTIVATION_LAYOUTS else layouts.NHWC
    require(x.ndim == 4 and x.size, f"x must have the 4 axes {layout}, and not be empty; got shape {x.shape}")
    return layout


@op(scales=Scales.KEPT)
def resize_bilinear(
    context: Context, x: TensorInfo, size: PairLike, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Computation:
    """Interpolate x [N, H, W, C] to [N, *size, C]."""
    require(not (align_corners and half_pixel_centers), "align_corners and half_pixel_centers exclude each other")
    require_type("x", x, FLOAT_TYPES + QUANTIZED_TYPES)
    as_xnnpack = context.rounding.name == "xnnpack" and x.dtype in EIGHT_BIT_TYPES
    function = resize.resize_bilinear_as_xnnpack if as_xnnpack else resize.resize_bilinear
    return _resize(function, context, x, size, align_corners, half_pixel_centers)


@op(scales=Scales.KEPT)
def resize_nearest(
    context: Context, x: TensorInfo, size: PairLike, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Computation:
    """Take the nearest pixels of x [N, H, W, C], giving [N, *size, C]."""
    return _resize(resize.resize_nearest, context, x, size, align_corners, half_pixel_centers)


def _resize(
    function: Callable[..., jax.Array], context: Context, x: TensorInfo, size: PairLike, corners: bool, centres: bool
) -> Computation:
    layout = image_layout(x)
    new_size = int_pair("size", size)
    sampling = resize.Sampling(flag("align_corners", corners), flag("half_pixel_centers", centres))
    batch, _, _, channels = layouts.convert_shape(x.shape, layout, "NHWC")
    output = context.output(x, layouts.convert_shape((batch, *new_size, channels), "NHWC", layout))
    return Computation((output,), lambda image: function(image, new_size, sampling, layout), batched=True)


@op(scales=Scales.KEPT)
def space_to_depth(context: Context, x: TensorInfo, block: int) -> Computation:
    """Each `block` x `block` square of pixels becomes one pixel, with their channels row by row."""
    block, layout, (batch, height, width, channels) = _image(x, block)
    require(height % block == width % block == 0, f"block={block} must divide the height and width, {height}x{width}")
    rows, cols = height // block, width // block
    shape = (batch, rows, cols, block * block * channels)
    return _regrouped(context, x, layout, (batch, rows, block, cols, block, channels), shape)


@op(scales=Scales.KEPT)
def depth_to_space(context: Context, x: TensorInfo, block: int) -> Computation:
    """The inverse of `space_to_depth`."""
    block, layout, (batch, height, width, channels) = _image(x, block)
    require(channels % block**2 == 0, f"the square of block={block} must divide the {channels} channels")
    shape = (batch, height * block, width * block, channels // block**2)
    return _regrouped(context, x, layout, (batch, height, width, block, block, shape[-1]), shape)


def _image(x: TensorInfo, block: object) -> tuple[int, str, tuple[int, ...]]:
    layout = image_layout(x)
    return integer("block", block, minimum=1), layout, layouts.convert_shape(x.shape, layout, layouts.NHWC)


def _regrouped(context: Context, x: TensorInfo, layout: str, parts: Sequence[int], shape: Sequence[int]) -> Computation:
    """Split an image into six axes, exchange the middle two, and join them into an NHWC `shape`."""

    def run(image: jax.Array) -> jax.Array:
        exchanged = layouts.convert(image, layout, layouts.NHWC).reshape(parts).swapaxes(2, 3)
        return layouts.convert(exchanged.reshape(shape), layouts.NHWC, layout)

    return Computation((context.output(x, layouts.convert_shape(shape, layouts.NHWC, layout)),), run)


@op(scales=Scales.KEPT)
def space_to_batch(context: Context, x: TensorInfo, block: Sequence[int], padding: Widths | None = None) -> Computation:
    """Pad the axes after the first with real zeros, and make a sample of each position within a block."""
    blocks, widths = _blocks(x, block, "padding", padding)
    count, (batch, *padded) = len(blocks), (size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    require(
        all(size % step == 0 for size, step in zip(padded, blocks, strict=False)),
        f"block={blocks} must divide the padded sizes {tuple(padded[:count])}",
    )
    sizes, rest = [size // step for size, step in zip(padded, blocks, strict=False)], padded[count:]
    output = context.output(x, (batch * math.prod(blocks), *sizes, *rest))
    # TFLite Micro pads with stored zeros.
    zero = (
        single_quant("the output", output).zero_point if output.quant and context.rounding.name != "tflite_micro" else 0
    )

    def run(array: jax.Array) -> jax.Array:
        array = lax.pad(array, np.asarray(zero, array.dtype), [(*pair, 0) for pair in widths])
        parts = array.reshape(batch, *_interleaved(sizes, blocks), *rest)
        return parts.transpose(_blocks_first(count, parts.ndim)).reshape(output.shape)

    return Computation((output,), run)


@op(scales=Scales.KEPT)
def batch_to_space(context: Context, x: TensorInfo, block: Sequence[int], crops: Widths | None = None) -> Computation:
    """The inverse of `space_to_batch`."""
    blocks, widths = _blocks(x, block, "crops", crops)
    count, (batch, left_over) = len(blocks), divmod(x.shape[0], math.prod(blocks))
    require(not left_over, f"the product of block={blocks} must divide the batch of {x.shape[0]}")
    sizes = [size * step for size, step in zip(x.shape[1:], blocks, strict=False)]
    whole = (batch, *sizes, *x.shape[count + 1 :])
    shape = [size - sum(pair) for size, pair in zip(whole, widths, strict=True)]
    require(min(shape) >= 0, f"crops={crops!r} must fit in the sizes {tuple(sizes)}")

    def run(array: jax.Array) -> jax.Array:
        parts = array.reshape(*blocks, batch, *x.shape[1:])
        joined = parts.transpose(np.argsort(_blocks_first(count, parts.ndim))).reshape(whole)
        return joined[tuple(slice(before, before + size) for (before, _), size in zip(widths, shape, strict=True))]

    return Computation((context.output(x, shape),), run)


def _blocks(x: TensorInfo, block: object, name: str, widths: Widths | None) -> tuple[tuple[int, ...], list[Pair]]:
    """(the block's sizes, the widths for every axis of x)."""
    blocks = integers("block", block, minimum=1)
    require(x.size and x.layout != layouts.NCHW, f"x must not be empty, and have its channels last; got {x!r}")
    require(0 < len(blocks) < x.ndim, f"block must have sizes for axes of {x.summary()} after the first, got {blocks}")
    widths = [(0, 0)] * len(blocks) if widths is None else widths
    require(is_sequence(widths, len(blocks)), f"{name} must be (before, after) for each size of block, got {widths!r}")
    pairs = [int_pair(name, pair, minimum=0) for pair in widths]
    return blocks, [(0, 0), *pairs, *[(0, 0)] * (x.ndim - 1 - len(blocks))]


def _interleaved(sizes: Sequence[int], blocks: Sequence[int]) -> list[int]:
    return [size for pair in zip(sizes, blocks, strict=True) for size in pair]


def _blocks_first(count: int, rank: int) -> list[int]:
    """From (batch, size, block, size, block, ...) to (block, block, batch, size, size, ...)."""
    block_axes = range(2, 2 * count + 1, 2)
    return [*block_axes, *(axis for axis in range(rank) if axis not in block_axes)]
