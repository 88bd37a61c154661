"""The table of node kinds. `graph/kernel.py` says what a kind is."""

from collections.abc import Callable

from acl_jax.core.host import Target
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.kernel import Context, Kernel
from acl_jax.graph.kinds import (
    activations,
    arithmetic,
    blocks,
    comparisons,
    conversions,
    detection,
    images,
    indexing,
    layers,
    normalization,
    products,
    reductions,
    shapes,
    unary,
)
from acl_jax.graph.kinds.extremes import saturated
from acl_jax.quant.rounding import Rounding

Kind = Callable[..., Kernel]

_ALL: tuple[Kind, ...] = (
    activations.activation,
    activations.log_softmax,
    activations.softmax,
    arithmetic.add,
    arithmetic.div,
    arithmetic.floor_div,
    arithmetic.maximum,
    arithmetic.minimum,
    arithmetic.mul,
    arithmetic.power,
    arithmetic.prelu,
    arithmetic.squared_difference,
    arithmetic.sub,
    blocks.batch_to_space,
    blocks.depth_to_space,
    blocks.space_to_batch,
    blocks.space_to_depth,
    comparisons.equal,
    comparisons.greater,
    comparisons.greater_equal,
    comparisons.less,
    comparisons.less_equal,
    comparisons.logical_not,
    comparisons.not_equal,
    comparisons.where,
    conversions.cast,
    conversions.dequantize,
    conversions.quantize,
    detection.detection_postprocess,
    images.resize_bilinear,
    images.resize_nearest,
    indexing.flip,
    indexing.gather,
    indexing.gather_nd,
    indexing.slice_,
    indexing.split,
    indexing.unstack,
    layers.conv2d,
    layers.conv2d_transpose,
    layers.depthwise_conv2d,
    layers.fully_connected,
    layers.pool2d,
    normalization.batch_norm,
    normalization.l2_normalize,
    normalization.local_response_norm,
    products.conv3d,
    products.matmul,
    reductions.argmax,
    reductions.argmin,
    reductions.max_,
    reductions.mean,
    reductions.min_,
    reductions.prod,
    reductions.sum_,
    shapes.broadcast_to,
    shapes.concatenate,
    shapes.pad,
    shapes.reshape,
    shapes.shape,
    shapes.stack,
    shapes.tile,
    shapes.transpose,
    unary.abs_,
    unary.ceil,
    unary.exp,
    unary.log,
    unary.neg,
    unary.rsqrt,
    unary.sin,
    unary.sqrt,
    unary.square,
)
# A trailing underscore keeps a function from hiding a builtin.
KINDS: dict[str, Kind] = {kind.__name__.removesuffix("_"): kind for kind in _ALL}


def kernel_of(
    node: Node, graph: Graph, rounding: Rounding, target: Target | None = None, kind: Kind | None = None
) -> Kernel:
    """The code for a node of a graph. A backend passes `kind` for the fused kinds that only it has."""
    context = Context(graph.tensors[node.outputs[0]].quant, rounding, target)
    kernel = (kind or KINDS[node.kind])(context, *graph.input_infos(node), **node.options)
    return saturated(node.kind, kernel, rounding)
