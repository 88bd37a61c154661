"""A dynamic-range graph as the float one that it stands for."""

from dataclasses import replace

import numpy as np

from acl_jax.graph.ir import Graph
from acl_jax.ops.dynamic import is_dynamic


def with_float_weights(graph: Graph) -> Graph:
    """Layers and products of floats get their constant int8 weights dequantized, and no longer round their inputs."""
    tensors, constants, nodes, floats = dict(graph.tensors), dict(graph.constants), [], dict[int, int]()
    for node in graph.nodes:
        x, w = node.inputs[:2] if node.op.weighted or node.kind == "matmul" else (None, None)
        if x is not None and w is not None and w in constants and is_dynamic(tensors[x], tensors[w]):
            if w not in floats:
                floats[w] = max(tensors) + 1
                tensors[floats[w]] = replace(tensors[w], dtype=np.dtype(np.float32), quant=None)
                constants[floats[w]] = np.asarray(tensors[w].dequantize(constants[w]))
            node = replace(node, inputs=(x, floats[w], *node.inputs[2:]))
        nodes.append(node)
    return replace(graph, tensors=tensors, constants=constants, nodes=tuple(nodes)) if floats else graph
