"""The kinds of node that need more than `one_to_one` and their line in the format's table.

An export is a function, `export(site, **options)`, that adds operators to the file and returns the tensors that hold
the node's results. It raises `ValidationError` if LiteRT has no way to give the node's bits.
"""

from collections.abc import Callable, Sequence

from acl_jax.tflite.export import (
    activations,
    arithmetic,
    detection,
    images,
    normalization,
    others,
    recurrent,
    shapes,
    weighted,
)
from acl_jax.tflite.export.draft import Stored

Export = Callable[..., Stored | Sequence[Stored]]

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
    "flip": shapes.flip,
    "fully_connected": weighted.fully_connected,
    "gather": shapes.gather,
    "gather_nd": shapes.gather_nd,
    "l2_normalize": normalization.l2_normalize,
    "local_response_norm": normalization.local_response_norm,
    "log_softmax": normalization.log_softmax,
    "pad": shapes.pad,
    "pool2d": images.pool2d,
    "reshape": shapes.reshape,
    "resize_bilinear": images.resize,
    "resize_nearest": images.resize,
    "shape": shapes.shape,
    "slice": shapes.slice_,
    "softmax": normalization.softmax,
    "split": shapes.split,
    "stack": shapes.stack,
    "tile": shapes.tile,
    "transpose": shapes.transpose,
    "unstack": shapes.unstack,
    "where": arithmetic.where,
    **dict.fromkeys(("argmax", "argmin"), arithmetic.index_of_extreme),
    **dict.fromkeys(("batch_to_space", "space_to_batch"), shapes.blocks_and_batch),
    **dict.fromkeys(("depth_to_space", "space_to_depth"), images.blocks_and_depth),
    **dict.fromkeys(("max", "mean", "min", "prod", "sum"), arithmetic.reduction),
    **others.EXPORTS,
    **recurrent.EXPORTS,
}
