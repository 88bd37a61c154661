"""Graphs of any size, each family hard on the optimiser in its own way. The sizes are approximate."""

from collections.abc import Callable

import numpy as np

import acl_jax as acl
from acl_jax.graph.ir import Graph

QUANT = acl.Quantization(0.1, -3)
IMAGE = acl.TensorInfo((1, 8, 8, 4), np.int8, quant=QUANT)


def blocks(nodes: int) -> Graph:
    """Residual blocks as a converter writes them, with pads and activations apart."""
    g, w = acl.GraphBuilder(), acl.Tensor(np.ones((3, 3, 4, 4), np.int8), quant=acl.Quantization(0.01))
    x = g.input(IMAGE)
    for _ in range(nodes // 8):
        y = g.conv2d(g.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), w, out_quant=QUANT)
        y = g.transpose(g.transpose(g.activation(y, "relu6"), (0, 3, 1, 2)), (0, 2, 3, 1))
        x = g.add(x, g.reshape(g.reshape(y, (1, -1)), IMAGE.shape))
    return g.build(x)


def transposed_chain(nodes: int) -> Graph:
    """One transpose has to travel the whole graph to meet its inverse."""
    g = acl.GraphBuilder()
    x = g.transpose(g.input(IMAGE), (0, 3, 1, 2))
    for _ in range(nodes - 2):
        x = g.neg(x)
    return g.build(g.transpose(x, (0, 2, 3, 1)))


def reshapes(nodes: int) -> Graph:
    """Each merger makes the next one possible."""
    g = acl.GraphBuilder()
    x = g.input(IMAGE)
    for step in range(nodes):
        x = g.reshape(x, (1, 2 ** (step % 8), -1))
    return g.build(x)


def siblings(nodes: int) -> Graph:
    """One tensor has many readers, and one node many inputs."""
    g = acl.GraphBuilder()
    x = g.input(IMAGE)
    return g.build(g.concatenate([g.reshape(x, (1, -1)) for _ in range(nodes - 1)], 1))


def branches(nodes: int) -> Graph:
    """The inputs of one node are bypassed one by one."""
    g = acl.GraphBuilder()
    x = g.input(IMAGE)
    return g.build(g.concatenate([g.reshape(g.neg(x), IMAGE.shape) for _ in range(nodes // 2)], 1))


def half_weights(nodes: int) -> Graph:
    """Every other node is a constant to fold."""
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo(IMAGE.shape, np.float32))
    for _ in range(nodes // 2):
        x = g.conv2d(x, g.dequantize(np.ones((1, 1, 4, 4), np.float16)))
    return g.build(x)


FAMILIES: dict[str, Callable[[int], Graph]] = {
    family.__name__.replace("_", " "): family
    for family in (blocks, transposed_chain, reshapes, siblings, branches, half_weights)
}
