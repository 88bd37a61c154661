"""Operations that move blocks of pixels between space and the batch or the channels."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax import lax

from acl_jax.core import layout as layouts
from acl_jax.core.arguments import Pair, Widths, int_pair, integer, is_sequence
from acl_jax.core.errors import require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import integers, single_quant
from acl_jax.graph.kinds.images import image_layout
from acl_jax.graph.opdef import Computation, Context, Scales, op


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
