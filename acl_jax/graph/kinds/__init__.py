"""The table of node kinds. `graph/kernel.py` says what a kind is."""

from collections.abc import Callable

from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.kernel import Context, Kernel
from acl_jax.graph.kinds import activations, arithmetic, conversions, images, layers, reductions, shapes
from acl_jax.quant.rounding import Rounding

Kind = Callable[..., Kernel]

_ALL: tuple[Kind, ...] = (
    activations.activation,
    activations.softmax,
    arithmetic.add,
    conversions.dequantize,
    conversions.quantize,
    images.resize_bilinear,
    images.resize_nearest,
    layers.conv2d,
    layers.depthwise_conv2d,
    layers.fully_connected,
    layers.pool2d,
    reductions.argmax,
    reductions.mean,
    shapes.concatenate,
    shapes.pad,
    shapes.reshape,
    shapes.transpose,
)
KINDS: dict[str, Kind] = {kind.__name__: kind for kind in _ALL}


def kernel_of(
    node: Node, graph: Graph, rounding: Rounding, platform: str | None = None, kind: Kind | None = None
) -> Kernel:
    """The code for a node of a graph. A backend passes `kind` for the fused kinds that only it has."""
    context = Context(graph.tensors[node.outputs[0]].quant, rounding, platform)
    return (kind or KINDS[node.kind])(context, *graph.input_infos(node), **node.options)
