"""What a graph costs in arithmetic and memory, for one run at the batch size that it declares."""

from collections.abc import Iterable
from itertools import accumulate

from acl_jax.graph.ir import Graph, Node, computation_of
from acl_jax.quant.rounding import ROUNDINGS


def multiply_accumulates(node: Node, graph: Graph) -> int:
    """Of a convolution or a matrix product, counting taps in the padding; 0 for any other kind."""
    return computation_of(node, graph, ROUNDINGS["tflite"]).multiply_accumulates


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
