"""Run a graph's nodes one by one, for tools that change what passes between them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Node
from acl_jax.model.program import Program
from acl_jax.quant.rounding import Rounding


def run_node(
    program: Program,
    node: Node,
    rounding: Rounding,
    values: Mapping[int, Any],
    tensors: Mapping[int, TensorInfo] | None = None,
) -> dict[int, Any]:
    """The outputs of a node of `program`, or of a variant of one whose tensors are described by `tensors`.

    `values` has the graph's inputs and the node's, for a whole batch. It may replace constants too.
    """
    graph = program.graph
    operands = [tensor for tensor in node.inputs if tensor is not None]
    inputs = tuple(dict.fromkeys([*graph.inputs, *(tensor for tensor in operands if tensor in program.per_sample)]))
    constants = {tensor: graph.constants[tensor] for tensor in operands if tensor not in values}
    shared = {tensor: values[tensor] for tensor in operands if tensor in values and tensor not in inputs}
    alone = Program(
        replace(graph, tensors=tensors or graph.tensors, constants=constants, nodes=(node,), inputs=inputs, outputs=()),
        rounding,
        program.target,
    )
    weights = alone.weights | {"constants": alone.weights["constants"] | shared}
    results = alone.tensors(weights, *(values[tensor] for tensor in inputs), joined=False)
    return {tensor: results[tensor] for tensor in node.outputs}


def weights_and_bias(node: Node) -> tuple[int | None, int | None]:
    """The tensors that a node has in these roles."""
    _, weights, bias = (*node.inputs, None)[:3] if node.op.weighted else (None, None, None)
    return weights, bias


def bias_quant(x: Quantization, w: Quantization, channels: int) -> Quantization:
    """The quantization of a layer's int32 bias."""
    scales = np.maximum(x.scales * w.scales, np.finfo(np.float32).tiny)
    return Quantization(np.resize(scales, channels), axis=0)
