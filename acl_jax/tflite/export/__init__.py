"""Which operators each node kind is written as.

An export is a function, `export(site, **options)`, that adds operators to the file and returns the tensors that hold
the node's results. It raises `ValidationError` if LiteRT has no way to give the node's bits.
"""

from collections.abc import Callable, Sequence
from functools import partial

from acl_jax.tflite.export import (
    activations,
    arithmetic,
    detection,
    images,
    indexing,
    normalization,
    shapes,
    weighted,
)
from acl_jax.tflite.export.draft import Stored

Export = Callable[..., Stored | Sequence[Stored]]


def _each(export: Export, *kinds: str, **codes: str) -> dict[str, Export]:
    """An export that several kinds share. The operator has the kind's name, unless `codes` gives another."""
    codes |= {kind: kind.upper() for kind in kinds}
    return {kind: partial(export, code) for kind, code in codes.items()}


EXPORTS: dict[str, Export] = {
    "activation": activations.activation,
    "batch_norm": normalization.batch_norm,
    "broadcast_to": shapes.broadcast_to,
    "concatenate": shapes.concatenate,
    "conv2d": weighted.conv2d,
    "conv2d_transpose": weighted.conv2d_transpose,
    "conv3d": weighted.conv3d,
    "depthwise_conv2d": weighted.conv2d,
    "detection_postprocess": detection.detection_postprocess,
    "flip": indexing.flip,
    "fully_connected": weighted.fully_connected,
    "gather": indexing.gather,
    "gather_nd": indexing.gather_nd,
    "l2_normalize": normalization.l2_normalize,
    "local_response_norm": normalization.local_response_norm,
    "log_softmax": normalization.log_softmax,
    "matmul": arithmetic.matmul,
    "pad": shapes.pad,
    "pool2d": images.pool2d,
    "reshape": shapes.reshape,
    "resize_bilinear": images.resize_bilinear,
    "resize_nearest": images.resize_nearest,
    "shape": shapes.shape,
    "slice": indexing.slice_,
    "softmax": normalization.softmax,
    "split": indexing.split,
    "stack": shapes.stack,
    "tile": shapes.tile,
    "transpose": shapes.transpose,
    "unstack": indexing.unstack,
    "where": arithmetic.where,
    **_each(arithmetic.activated, "add", "div", "mul", "sub"),
    **_each(arithmetic.elementwise, "cast", "dequantize", "quantize"),
    **_each(
        arithmetic.elementwise, "equal", "greater", "greater_equal", "less", "less_equal", "logical_not", "not_equal"
    ),
    **_each(arithmetic.elementwise, "floor_div", "maximum", "minimum", "prelu", "squared_difference", power="POW"),
    **_each(arithmetic.index_of_extreme, argmax="ARG_MAX", argmin="ARG_MIN"),
    **_each(arithmetic.reduction, "mean", "sum", max="REDUCE_MAX", min="REDUCE_MIN", prod="REDUCE_PROD"),
    **_each(arithmetic.unary, "abs", "ceil", "exp", "log", "neg", "rsqrt", "sin", "sqrt", "square"),
    **_each(images.blocks_and_depth, "depth_to_space", "space_to_depth"),
    **_each(shapes.blocks_and_batch, batch_to_space="BATCH_TO_SPACE_ND", space_to_batch="SPACE_TO_BATCH_ND"),
}
