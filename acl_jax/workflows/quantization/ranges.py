"""The range of real values that each tensor's integers will cover."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from typing import cast

import numpy as np

from acl_jax.core.activation import Activation, as_activation
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.opdef import Scales
from acl_jax.workflows.quantization.calibration import Statistics
from acl_jax.workflows.quantization.histogram import Range
from acl_jax.workflows.quantization.scheme import Scheme

EVERYTHING: Range = (-math.inf, math.inf)
MOST_NARROWING = 128  # Of a product's range. Runtimes refuse, or overflow with, a much larger multiplier.

_HEADROOM = 2  # Of an int16 tensor. One bit in sixteen costs less than the first value that is clipped.
_HARMLESS_WIDENING = 1.25  # Of a tensor that others read too, to spare a rescaling before it is joined.
_ORDER_ONLY = ("softmax", "log_softmax", "argmax", "argmin")
_COPYING = (
    "batch_to_space", "broadcast_to", "concatenate", "depth_to_space", "flip", "gather", "gather_nd", "pad", "reshape",
    "resize_nearest", "slice", "space_to_batch", "space_to_depth", "split", "stack", "tile", "transpose", "unstack",
    "where",
)  # fmt: skip


def chosen_ranges(graph: Graph, statistics: Statistics, scheme: Scheme) -> dict[int, Range]:
    """Each tensor's own, whatever it is joined with."""
    if scheme.is_plain:
        return {tensor: histogram.extremes(EVERYTHING) for tensor, histogram in statistics.histograms.items()}
    steps = scheme.steps
    needed, whole = _needed(graph, statistics, steps), {*graph.constants, *_answers(graph)}
    ranges = {}
    for tensor, histogram in statistics.histograms.items():
        within = needed.get(tensor, EVERYTHING)
        if scheme.calibration == "percentile" and tensor not in whole:
            ranges[tensor] = histogram.percentiles(within, scheme.percentile)
        elif scheme.activations == np.int16 and tensor not in graph.constants:
            low, high = histogram.extremes(within)
            ranges[tensor] = low * _HEADROOM, high * _HEADROOM
        else:
            choose = histogram.expected_extremes if tensor in whole else partial(histogram.least_error, steps=steps)
            ranges[tensor] = choose(within)
    return ranges


def shared_ranges(
    graph: Graph, own: Mapping[int, Range], in_floats: Collection[Node], scheme: Scheme
) -> dict[int, Range]:
    """Widen the tensors that will be joined to one range, so that they need not be rescaled on the way."""
    ranges, readers = dict(own), Counter(tensor for node in graph.nodes for tensor in set(node.inputs))
    readers.update(graph.outputs)
    for node in reversed(graph.nodes):
        members = [tensor for tensor in (*node.inputs, *node.outputs) if tensor in ranges]
        if not (members and moves_values(node)) or node in in_floats:
            continue
        joint = _union(*(ranges[tensor] for tensor in members))
        for tensor in members:
            is_shared = readers[tensor] > 1 and tensor in node.inputs and not scheme.is_plain
            if not is_shared or width(joint) <= _HARMLESS_WIDENING * width(ranges[tensor]):
                ranges[tensor] = joint
    return ranges


def moves_values(node: Node) -> bool:
    """Whether its operands and results have one quantization."""
    return node.op.scales in (Scales.KEPT, Scales.JOINED)


def width(interval: Range) -> float:
    return interval[1] - interval[0]


def _union(*intervals: Range) -> Range:
    lows, highs = zip(*intervals, strict=True)
    return min(lows), max(highs)


def _answers(graph: Graph) -> set[int | None]:
    """Outputs, logits, and what is only moved or rescaled into them. Their rare extremes are the answer."""
    tensors: set[int | None] = set(graph.outputs)
    for node in reversed(graph.nodes):
        passes_on = moves_values(node) or node.op.elementwise
        if node.kind in _ORDER_ONLY or (passes_on and not tensors.isdisjoint(node.outputs)):
            tensors.update(node.inputs)
    return tensors


def _needed(graph: Graph, statistics: Statistics, steps: int) -> dict[int, Range]:
    """For each tensor, an interval to which it can be clamped without any reader noticing.

    This is what keeps a mask of -1e9, or a pad of -3e38 before a max pool, from taking all the steps.
    """
    seen = {tensor: histogram.extremes(EVERYTHING) for tensor, histogram in statistics.histograms.items()}
    writers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    needed = dict.fromkeys(graph.outputs, EVERYTHING)
    for node in reversed(graph.nodes):
        if (result := node.outputs[0]) in statistics.floors:
            needed[result] = statistics.floors[result], math.inf
        if result in seen and not (moves_values(node) or node.op.elementwise):
            least, greatest = (end / MOST_NARROWING for end in seen[result])
            needed[result] = _union(needed.get(result, EVERYTHING), (least, greatest))
        results = _union(*(needed.get(tensor, EVERYTHING) for tensor in node.outputs))
        for position, tensor in enumerate(node.inputs):
            if tensor is None or tensor not in seen:
                continue
            interval = EVERYTHING
            if node.kind == "softmax" and (beta := node.options.get("beta", 1)) > 0:
                # So far below its peak, all of a row together makes less than half a step.
                margin = math.log(2 * steps * graph.tensors[tensor].shape[-1]) / beta
                interval = statistics.least_peaks[tensor] - margin, math.inf
            elif node.kind == "activation":
                interval = responsive(as_activation(node.options["function"]), steps)
            elif node.kind in ("add", "sub") and as_activation(node.options.get("activation")).bounds:
                interval = _of_summand(node, position, results, seen)
            elif node.kind == "mul" and _is_gate_of(writers.get(cast(int, node.inputs[1 - position])), tensor):
                interval = responsive(Activation("logistic"), steps)[0], math.inf
            elif moves_values(node) and node.outputs[0] in seen:
                interval = _of_moved(node, results, seen[node.outputs[0]])
            needed[tensor] = _union(interval, needed.get(tensor, interval))
    return needed


def responsive(function: Activation, steps: int) -> Range:
    """Outside this, the function is flat, to half a step of a result of width 1."""
    tail = math.log(2 * steps + 2) + 0.1
    return function.bounds or {
        Activation("logistic"): (-tail, tail),
        Activation("tanh"): (-tail / 2, tail / 2),
        Activation("hard_swish"): (-3.0, math.inf),
        Activation("elu"): (-tail, math.inf),
        Activation("swish"): (-tail - 2, math.inf),
        Activation("gelu"): (-math.sqrt(2 * tail), math.inf),
        Activation("gelu_tanh"): (-math.sqrt(2 * tail), math.inf),
    }.get(function, EVERYTHING)


def _is_gate_of(node: Node | None, tensor: int) -> bool:
    """For x * logistic(x), which is how files hold a swish."""
    if node is None or node.kind != "activation" or node.inputs[0] != tensor:
        return False
    return as_activation(node.options["function"]).name == "logistic"


def _of_summand(node: Node, position: int, total: Range, seen: Mapping[int, Range]) -> Range:
    floor, ceiling = cast(Range, as_activation(node.options.get("activation")).bounds)
    low, high = max(total[0], floor), min(total[1], ceiling)
    least, greatest = seen[cast(int, node.inputs[1 - position])]
    if node.kind == "add":
        return low - greatest, high - least
    return (least - high, greatest - low) if position else (low + least, high + greatest)


def _of_moved(node: Node, results: Range, seen: Range) -> Range:
    kind = node.options.get("kind") if node.kind == "pool2d" else node.kind
    if kind in ("max", "maximum"):  # A value that has never won need not be told from the least that has.
        return max(results[0], seen[0]), results[1]
    if kind in ("min", "minimum"):
        return results[0], min(results[1], seen[1])
    return results if kind in _COPYING else EVERYTHING
