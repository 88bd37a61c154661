"""A constant's bytes and its values. A file may pack several values into a byte, or leave out the zeros."""

import math

import numpy as np

from acl_jax.core.errors import require
from acl_jax.tflite.records import DTYPES, PACKED_TYPES, SparsityRecord, TensorRecord


def decode(tensor: TensorRecord, data: bytes | memoryview) -> np.ndarray:
    """The values, in the tensor's unpacked type."""
    dtype = DTYPES[tensor.unpacked_type]
    bits = PACKED_TYPES[tensor.type][1] if tensor.type in PACKED_TYPES else 8 * dtype.itemsize
    places = _places(tensor.sparsity, tensor.shape, 8 * len(data) // bits) if tensor.sparsity else None
    count = math.prod(tensor.shape) if places is None else len(places)
    size = -(-count * bits // 8)
    require(len(data) == size, f"{tensor.type.lower()}{list(tensor.shape)} takes {size} bytes, got {len(data)}")
    values = np.frombuffer(data, dtype)
    if bits < 8:  # The first value has the lowest bits. Shifting down from the top extends the sign.
        values = ((values[:, None] << np.arange(8 - bits, -1, -bits, dtype=dtype)) >> (8 - bits)).ravel()[:count]
    if places is None:
        return values.reshape(tensor.shape)
    dense = np.zeros(tensor.shape, dtype)
    dense.ravel()[places] = values
    return dense


def encode(tensor: TensorRecord, values: np.ndarray) -> bytes | None:
    """The bytes that `decode` turns into these values, or None if the tensor's way of storing cannot hold them."""
    if values.dtype != DTYPES[tensor.unpacked_type] or values.size != math.prod(tensor.shape):
        return None
    stored = values.ravel()[_places(tensor.sparsity, tensor.shape, values.size)] if tensor.sparsity else values.ravel()
    if tensor.type in PACKED_TYPES:
        bits = PACKED_TYPES[tensor.type][1]
        fields = np.pad(stored.view(np.uint8) % 2**bits, (0, -stored.size % (8 // bits))).reshape(-1, 8 // bits)
        stored = np.bitwise_or.reduce(fields << np.arange(0, 8, bits, dtype=np.uint8), axis=1)
    data = stored.tobytes()
    return data if decode(tensor, data).tobytes() == values.tobytes() else None


def _places(sparsity: SparsityRecord, shape: tuple[int, ...], most: int) -> np.ndarray:
    """Where each of the stored values, of which there are at `most` so many, is in the flattened tensor."""
    order, levels, rank = sparsity.order, sparsity.levels, len(shape)
    axes = (*range(rank), *sparsity.block_axes)
    is_order = sorted(order) == list(range(len(axes))) and sorted(order[:rank]) == list(range(rank))
    require(rank and is_order and len(levels) == len(axes), f"its sparse axes {order} do not suit the shape {shape}")
    require(set(axes) == set(range(rank)), f"its sparse blocks divide axes {sparsity.block_axes}, which it lacks")
    # No level has more branches than there are values, or than a level below has segments.
    most = max([most, *(len(level.segments) for level in levels if level.segments is not None)])
    position = np.zeros((rank, 1), np.int64)
    for depth, (number, level) in enumerate(zip(order, levels, strict=True)):
        branches, axis = position.shape[1], axes[number]
        if level.segments is None or level.indices is None:
            require(0 < level.size <= most // max(branches, 1), "its sparse axes describe more values than it has")
            children, indices = np.full(branches, level.size), np.tile(np.arange(level.size), branches)
        else:
            children, indices = np.diff(level.segments.astype(np.int64)), level.indices
            is_sound = len(children) == branches and (children >= 0).all() and children.sum() == len(indices)
            require(is_sound and depth < rank, f"the segments of its sparse axis {depth} do not match their indices")
        position = np.repeat(position, children, axis=1)
        position[axis] = position[axis] * (level.size if depth >= rank else 1) + indices
    require(((position >= 0) & (shape > position.T).T).all(), f"it has a sparse index outside its shape {shape}")
    return np.asarray(np.ravel_multi_index(tuple(position), shape))
