"""Which nodes of a quantized model still compute in floats."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from acl_jax.graph.ir import Graph, Node
from acl_jax.workflows.quantization import scales
from acl_jax.workflows.quantization.calibration import Statistics
from acl_jax.workflows.quantization.histogram import Range
from acl_jax.workflows.quantization.ranges import EVERYTHING, MOST_NARROWING, moves_values, width
from acl_jax.workflows.quantization.scheme import Scheme

_FEWEST_STEPS = 16  # That a part of an output can do with.
# The operand that must not be rounded to zero.
_STEEP_AT_ZERO = {"div": 1, "log": 0, "rsqrt": 0, "sqrt": 0}


def float_nodes(
    graph: Graph, kept: Collection[Node], statistics: Statistics, ranges: Mapping[int, Range], scheme: Scheme
) -> tuple[set[Node], list[str]]:
    """The `kept` ones, those with no integer form, and those that integers would only harm; and remarks on outputs."""
    floats = {node for node in graph.nodes if node in kept or node.op.scales is None}
    if scheme.is_plain:
        return floats, []
    floats |= _before_steep_functions(graph, floats)
    for node in graph.nodes:
        is_product = node.kind == "mul" and (result := node.outputs[0]) in ranges  # As one that makes a mask.
        if is_product and width(statistics.histograms[result].extremes(EVERYTHING)) > MOST_NARROWING * width(
            ranges[result]
        ):
            floats.add(node)
    crushed = _crushed_outputs(graph, ranges, scheme.activations) if scheme.output_type in (None, np.float32) else {}
    floats |= _with_readers(graph, set(crushed))
    remarks = [
        f"tensor {graph.tensors[part].name!r} would be ruined by the scale of the far larger values that "
        f"{graph.tensors[join.outputs[0]].name!r} joins it with, so that output stays float32"
        for join, part in crushed.items()
        if scheme.output_type is None and join not in kept
    ]
    return floats | _between_floats(graph, floats, scheme), remarks


def _crushed_outputs(graph: Graph, ranges: Mapping[int, Range], dtype: np.dtype) -> dict[Node, int]:
    """The joins that would leave a part few steps, as where a detector gives boxes in pixels and scores from 0 to 1."""
    found = {}
    for node in _last_moves(graph):
        if node.kind in ("concatenate", "stack") and node.outputs[0] in ranges:
            step = scales.activation_quant(*ranges[node.outputs[0]], dtype).scale
            for part in filter(lambda tensor: tensor not in graph.constants, node.inputs):
                if part is not None and 0 < width(ranges[part]) < _FEWEST_STEPS * step:
                    found[node] = part
    return found


def _readers(graph: Graph) -> Mapping[int | None, list[Node]]:
    readers = defaultdict(list)
    for node in graph.nodes:
        for tensor in node.inputs:
            readers[tensor].append(node)
    return readers


def _is_light(node: Node) -> bool:
    return not node.op.weighted and node.kind != "matmul"


def _last_moves(graph: Graph) -> list[Node]:
    """The nodes after which values are only moved, in running order."""
    readers, last = _readers(graph), dict[Node, None]()
    for node in reversed(graph.nodes):
        if moves_values(node) and all(reader in last for tensor in node.outputs for reader in readers[tensor]):
            last[node] = None
    return list(reversed(last))


def _with_readers(graph: Graph, nodes: set[Node]) -> set[Node]:
    tensors: set[int | None] = set()
    for node in graph.nodes:
        if node in nodes or not tensors.isdisjoint(node.inputs):
            tensors.update(node.outputs)
    return {node for node in graph.nodes if node.outputs[0] in tensors}


def _before_steep_functions(graph: Graph, floats: Collection[Node]) -> set[Node]:
    """The light nodes that only make a divisor or the like, such as a layer norm's variance plus epsilon."""
    readers, found = _readers(graph), set[Node]()

    def is_steep(reader: Node, tensor: int) -> bool:
        return (
            reader in floats and reader.kind in _STEEP_AT_ZERO and reader.inputs[_STEEP_AT_ZERO[reader.kind]] == tensor
        )

    for node in filter(_is_light, reversed(graph.nodes)):
        uses = (reader in found or is_steep(reader, tensor) for tensor in node.outputs for reader in readers[tensor])
        if set(graph.outputs).isdisjoint(node.outputs) and all(uses):
            found.add(node)
    return found


def _between_floats(graph: Graph, floats: Collection[Node], scheme: Scheme) -> set[Node]:
    """The light nodes for which alone values would be quantized, and then dequantized."""
    given = {*graph.constants, None, *(graph.inputs if scheme.input_type == np.float32 else ())}
    given |= {tensor for tensor, info in graph.tensors.items() if info.dtype != np.float32}
    after = []
    for node in graph.nodes:
        if node in floats or (_is_light(node) and given.issuperset(node.inputs)):
            given.update(node.outputs)
            after.append(node)
    readers, found = _readers(graph), set(floats)
    rounded_outputs = set(() if scheme.output_type == np.float32 else graph.outputs)
    for node in reversed(after):
        if rounded_outputs.isdisjoint(node.outputs) and all(found.issuperset(readers[t]) for t in node.outputs):
            found.add(node)
    return found
