"""What a kernel knows of a layer when it is compiled, and how the layer's parameters lie in device memory.

A layer's parameters are one int32 array: a bias for each channel, four words of output stage for each channel, a
stretch of the input's zero point to copy padding from, and the weights in the order in which threads load them. The
functions that pack it take int32 HWIO weights less their zero point, and a bias with the input's zero point folded in.
NumPy arrays are packed on the host.
"""

import math
from dataclasses import dataclass, field
from types import ModuleType
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.codegen.gpu.hardware import Architecture
from acl_jax.codegen.gpu.kernels.epilogue import Epilogue, stage_table
from acl_jax.core.geometry import Geometry
from acl_jax.quant.rounding import OutputStage

Array: TypeAlias = np.ndarray | jax.Array

FRAGMENT_BYTES = 512  # The weights of 16 channels for 32 inputs: four words for each lane of a warp.
PADDING_BYTES = 4096
_ALIGNMENT = 128  # Packed weights are padded to this many channels and inputs, so that any tile can read them.


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def piece_bytes(channels: int) -> int:
    """The widest aligned access that pixels of this many channels allow."""
    return math.gcd(channels, 16)


def pitch_for(size: int) -> int:
    """Bytes between rows in shared memory: an odd number of 16s, which puts eight rows on different banks."""
    return (ceil_div(size, 16) | 1) * 16


@dataclass(frozen=True)
class Layer:
    """A dense or depthwise convolution of an NHWC image.

    Layers are equal if they need the same code, and then share one compilation. So the fields that are left out of
    the comparison are only for packing parameters, and a kernel must not read them.
    """

    architecture: Architecture
    geometry: Geometry
    inputs: int
    outputs: int
    dtype: np.dtype
    zero_point: int = field(compare=False, repr=False)
    weight_range: tuple[int, int] = field(compare=False, repr=False)  # Of a weight less its zero point.
    stage: OutputStage | None = field(compare=False, repr=False)  # Without one, the result is the accumulators.
    is_depthwise: bool = False
    epilogue: Epilogue | None = field(init=False)
    # Weights less their zero point can need nine bits. They are then kept as a sum of planes of bytes.
    planes: int = field(init=False)
    plane_dtype: np.dtype = field(init=False)

    def __post_init__(self) -> None:
        low, high = self.weight_range
        limits = np.iinfo(np.uint8 if low == 0 else np.int8)
        object.__setattr__(self, "planes", max(ceil_div(-low, 128), ceil_div(high, limits.max)))
        object.__setattr__(self, "plane_dtype", limits.dtype)
        object.__setattr__(self, "epilogue", Epilogue.of(self.stage) if self.stage else None)

    @property
    def depth(self) -> int:
        """The length of a dense layer's dot products."""
        return math.prod(self.geometry.kernel) * self.inputs

    @property
    def output_dtype(self) -> np.dtype:
        return self.epilogue.dtype if self.epilogue else np.dtype(np.int32)

    @property
    def input_bytes(self) -> int:
        """Of one sample."""
        return math.prod(self.geometry.size) * self.inputs

    @property
    def output_bytes(self) -> int:
        return math.prod(self.geometry.output) * self.outputs * self.output_dtype.itemsize

    @property
    def parameter_bytes(self) -> int:
        channel_bytes = 4 * self.channel_words if self.is_depthwise else self.group_bytes // 16
        return self.weights_offset + round_up(self.outputs, _ALIGNMENT) * channel_bytes

    @property
    def table_offset(self) -> int:
        return 4 * round_up(self.outputs, _ALIGNMENT)

    @property
    def padding_offset(self) -> int:
        return 5 * self.table_offset

    @property
    def weights_offset(self) -> int:
        return self.padding_offset + PADDING_BYTES

    @property
    def group_bytes(self) -> int:
        """Bytes of a dense layer's packed weights for each 16 channels."""
        return round_up(self.depth, _ALIGNMENT) // 32 * self.planes * FRAGMENT_BYTES

    @property
    def row_words(self) -> int:
        """Words that one row of a depthwise kernel spans."""
        return ceil_div(self.geometry.spans[1].reach, 4)

    @property
    def channel_words(self) -> int:
        """Words of a depthwise layer's packed weights for each channel."""
        return round_up(self.planes * self.geometry.kernel[0] * self.row_words, 4)


def pack_columns(layer: Layer, w: Array, bias: Array | None, slab: int) -> Array:
    """Parameters with the weights as the right operand of `Thread.mma`.

    The columns are shuffled within each `slab` of channels, so that a thread ends up with adjacent channels.
    """
    planes = _dense_planes(layer, w)
    # Channel: slab, lane pair, fragment, matrix pair, lane parity. Input: step, half, lane, byte.
    split = planes.reshape(layer.planes, -1, 4, slab // 16, 2, 2, planes.shape[2] // 32, 2, 4, 4)
    return _parameters(layer, bias, split.transpose(1, 3, 6, 0, 2, 5, 8, 4, 7, 9))


def pack_rows(layer: Layer, w: Array, bias: Array | None) -> Array:
    """Parameters with the weights as the left operand of `Thread.mma`: rows g, g + 8 are channels 2g, 2g + 1."""
    planes = _dense_planes(layer, w)
    # Channel: fragment, lane, parity. Input: step, half, lane, byte.
    split = planes.reshape(layer.planes, -1, 8, 2, planes.shape[2] // 32, 2, 4, 4)
    return _parameters(layer, bias, split.transpose(1, 4, 0, 2, 6, 5, 3, 7))


def pack_matrices(layer: Layer, w: Array, bias: Array | None) -> Array:
    """Parameters with the weights as left operands of `Thread.start_product`, with the rows of `pack_rows`."""
    planes = _dense_planes(layer, w)
    # Channel: matrix, warp, lane, parity. Input: step, half, byte.
    split = planes.reshape(layer.planes, -1, 4, 8, 2, planes.shape[2] // 32, 2, 16)
    return _parameters(layer, bias, split.transpose(1, 5, 0, 2, 4, 6, 3, 7))


def pack_depthwise(layer: Layer, w: Array, bias: Array | None) -> Array:
    """Parameters of a depthwise layer. Each row of a channel's kernel is whole words, dilated with zeros."""
    columns = layer.geometry.spans[1]
    planes = _planes(layer, w[:, :, 0].transpose(2, 0, 1)).swapaxes(0, 1)
    rows = pad_to(dilate(planes, columns.dilation), *planes.shape[:-1], 4 * layer.row_words).reshape(len(planes), -1)
    return _parameters(layer, bias, pad_to(rows, round_up(layer.outputs, _ALIGNMENT), 4 * layer.channel_words))


def dilate(taps: Array, dilation: int) -> Array:
    """Put zeros between the elements of the last axis."""
    spread = pad_to(taps[..., None], *taps.shape, dilation).reshape(*taps.shape[:-1], -1)
    return spread[..., : (taps.shape[-1] - 1) * dilation + 1]


def _dense_planes(layer: Layer, w: Array) -> Array:
    """[plane, channel, input], padded with zeros."""
    planes = _planes(layer, w.transpose(3, 0, 1, 2))
    planes = pad_to(planes, *planes.shape[:-1], layer.inputs).reshape(*planes.shape[:2], -1)
    return pad_to(planes, layer.planes, round_up(layer.outputs, _ALIGNMENT), round_up(layer.depth, _ALIGNMENT))


def _planes(layer: Layer, w: Array) -> Array:
    planes = [w] if layer.planes == 1 else [(w + plane) // layer.planes for plane in range(layer.planes)]
    return array_module(w).stack([plane.astype(layer.plane_dtype) for plane in planes])


def _parameters(layer: Layer, bias: Array | None, weights: Array) -> Array:
    channels = round_up(layer.outputs, _ALIGNMENT)
    offsets = np.zeros(channels, np.int32) if bias is None else pad_to(bias, channels)
    padding = np.full(PADDING_BYTES, layer.zero_point, layer.dtype).view(np.int32)
    parts = [offsets, stage_table(layer.stage, channels).reshape(-1), padding, weights.reshape(-1).view(np.int32)]
    return array_module(*parts).concatenate(parts)


def pad_to(array: Array, *shape: int) -> Array:
    """`array` with zeros after it on each axis."""
    return array_module(array).pad(
        array, [(0, size - present) for size, present in zip(shape, array.shape, strict=True)]
    )


def array_module(*arrays: Array) -> ModuleType:
    """NumPy for arrays on the host, and otherwise jax.numpy."""
    return np if all(isinstance(array, np.ndarray) for array in arrays) else jnp
