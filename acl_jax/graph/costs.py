"""What a graph costs in arithmetic and memory, for one run at the batch size that it declares."""

from collections.abc import Iterable
from itertools import accumulate

from acl_jax.core import layout as layouts
from acl_jax.graph.families import WEIGHTED
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.kinds import kernel_of
from acl_jax.ops.transposed import TransposedConvolution
from acl_jax.ops.weighted import WeightedLayer
from acl_jax.quant.rounding import ROUNDINGS


def multiply_accumulates(node: Node, graph: Graph) -> int:
    """Of a convolution or a matrix product, counting taps in the padding; 0 for any other kind."""
    if node.kind not in (*WEIGHTED, "conv3d", "matmul"):
        return 0
    (x, w, *_), output = graph.input_infos(node), graph.tensors[node.outputs[0]]
    assert x is not None
    assert w is not None
    if node.kind == "matmul":
        return output.size * x.shape[-2 if node.options.get("transpose_a") else -1]
    match kernel_of(node, graph, ROUNDINGS["tflite"]).layer:
        case TransposedConvolution() as layer:
            return x.size * w.size // x.shape[layouts.axis(layer.layout, "C")]
        case WeightedLayer(output_channels=channels):
            return output.size * w.size // channels
    return output.size * w.size // output.shape[-1]


def constant_bytes(graph: Graph, tensors: Iterable[int | None]) -> int:
    distinct = {tensor for tensor in tensors if tensor is not None}
    return sum(graph.constants[tensor].nbytes for tensor in distinct if tensor in graph.constants)


def peak_activation_bytes(graph: Graph) -> int:
    """The most that is alive at once, if each tensor is freed after its last reader. Workspaces are not counted."""
    written = dict.fromkeys(graph.inputs, 0)
    last_read: dict[int | None, int] = {}
    for step, node in enumerate(graph.nodes):
        written.update(dict.fromkeys(node.outputs, step))
        last_read.update(dict.fromkeys(node.inputs, step))
    last_read.update(dict.fromkeys(graph.outputs, len(graph.nodes)))
    changes = [0] * (len(graph.nodes) + 2)
    for tensor, step in written.items():
        changes[step] += graph.tensors[tensor].total_size
        changes[last_read.get(tensor, step) + 1] -= graph.tensors[tensor].total_size
    return max(accumulate(changes))
