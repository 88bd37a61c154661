"""MediaPipe's custom operators. Their options are the bytes of a C struct of int32."""

import struct
from typing import Any

from acl_jax.core.errors import require
from acl_jax.tflite.operators.operator import FUSED_ACTIVATIONS, Operator, Translation
from acl_jax.tflite.schema import enum_names

PADDINGS = {1: "SAME", 2: "VALID"}  # Not the schema's numbers.


def conv2d_transpose(op: Operator) -> Translation:
    padding, across, down = _fields(op, 3)
    x, declared = op.info(0), op.tensors.infos[op.record.outputs[0]]
    size = None
    if padding == "SAME" and x.ndim == declared.ndim == 4 and min(down, across) > 0:
        # Several sizes are possible, and the file's is the one that XNNPACK gives.
        height, width = declared.shape[1:3]
        size = (height, width) if (-(-height // down), -(-width // across)) == x.shape[1:3] else None
    return op.layer(weights_layout="IHWO", stride=(down, across), padding=padding, output_size=size)


def max_pool(op: Operator) -> Translation:
    padding, across, down, width, height, number = _fields(op, 6)
    activations = enum_names("ActivationFunctionType")
    require(number in activations, f"its options are damaged: there is no activation {number}")
    activation = FUSED_ACTIVATIONS[activations[number]]
    return op.node(size=(height, width), stride=(down, across), padding=padding, activation=activation)


def max_unpool(op: Operator) -> Translation:
    _, across, down, width, height = _fields(op, 5)
    return op.node(size=(height, width), stride=(down, across))


def _fields(op: Operator, count: int) -> tuple[Any, ...]:
    """The padding by name, and the integers after it."""
    options = op.record.custom_options
    require(len(options) >= 4 * count, f"its options are damaged: they take {4 * count} bytes, got {len(options)}")
    padding, *others = struct.unpack_from(f"<{count}i", options)
    require(padding in PADDINGS, f"its options are damaged: there is no padding {padding}")
    return PADDINGS[padding], *others
