"""Everything that each operator reads, computes and writes: golden vectors."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from acl_jax.core.target import Target
from acl_jax.core.tensor import Array
from acl_jax.graph.ir import Node
from acl_jax.graph.opdef import Computation
from acl_jax.model.program import Program
from acl_jax.ops.dense import FullyConnected
from acl_jax.ops.layer import WeightedLayer
from acl_jax.ops.plan import Plan, select
from acl_jax.quant.words import from_words


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class LayerRecord:
    """One operator's values. What it does not have is None.

    `inputs` are the operands other than `weights` and `bias`. `accumulator` is shaped like the output, with zero
    points removed and the bias added. It is int32, or a NumPy array of int64 where an int16 layer sums in 64 bits.
    `multiplier` and `shift` have an entry for each output channel, and stand for multiplier * 2**(shift - 31).
    `clamp` is the least and the greatest stored output.
    """

    index: int = field(metadata={"static": True})
    kind: str = field(metadata={"static": True})
    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    weights: Array | None = None
    bias: Array | None = None
    accumulator: Array | None = None
    multiplier: Array | None = None
    shift: Array | None = None
    clamp: tuple[int, int] | None = field(default=None, metadata={"static": True})

    @property
    def output(self) -> Array:
        """The first output; few operators have more."""
        return self.outputs[0]

    def __repr__(self) -> str:
        return f"LayerRecord({self.index}, {self.kind!r}, output={self.output.dtype}{list(self.output.shape)})"


def describe_layers(
    program: Program, activations: Mapping[int, Array], sums: Mapping[int, Array]
) -> tuple[LayerRecord, ...]:
    """The records for these activations, by tensor, and these accumulators, by node."""
    values = {**program.graph.constants, **activations}
    return tuple(
        _record(index, node, computation, values, sums.get(index))
        for index, (node, computation) in enumerate(zip(program.graph.nodes, program.computations, strict=True))
    )


def weighted_layer(computation: Computation) -> WeightedLayer | None:
    return computation.layer if isinstance(computation.layer, WeightedLayer) else None


def accumulators(program: Program, activations: Mapping[int, Array]) -> dict[int, Array]:
    """Those of each quantized layer when it reads these activations, by the node's index.

    An int16 layer's are words, which `describe_layers` joins.
    """
    graph, results = program.graph, {}
    values = {**graph.constants, **activations}
    for index, (node, computation) in enumerate(zip(graph.nodes, program.computations, strict=True)):
        if (layer := weighted_layer(computation)) and layer.x.dtype == np.int16:
            words = _sums_as_words(layer, *(None if tensor is None else values[tensor] for tensor in node.inputs))
            results[index] = words.reshape(2, *activations[node.outputs[0]].shape)
        elif layer and layer.output_stage():
            (output,) = node.outputs  # A layer gives its accumulators when its output has no quantization.
            tensors = {**graph.tensors, output: replace(graph.tensors[output], dtype=np.dtype(np.int32), quant=None)}
            linear = replace(node, options={**node.options, "activation": None})
            results[index] = program.rerun(linear, activations, scope=replace(graph, tensors=tensors))[output]
    return results


def _sums_as_words(layer: WeightedLayer, x: Any, w: Any, bias: Any = None) -> Array:
    if isinstance(layer, FullyConnected):
        layer, x = replace(layer, x=replace(layer.x, shape=(1, layer.depth), layout=None)), x.reshape(-1, layer.depth)
    return Plan(layer, select(layer, None), Target("cpu")).trace(x, w, bias)["sums"]


def _record(
    index: int, node: Node, computation: Computation, values: Mapping[int, Array], accumulator: Array | None
) -> LayerRecord:
    weights, bias = node.weights_and_bias
    operands = node.inputs if weights is None else node.inputs[:1]
    record = LayerRecord(
        index,
        node.kind,
        inputs=tuple(values[tensor] for tensor in operands if tensor is not None),
        outputs=tuple(values[tensor] for tensor in node.outputs),
        weights=None if weights is None else values[weights],
        bias=None if bias is None else values[bias],
    )
    layer = weighted_layer(computation)
    if not layer or not (stage := layer.output_stage()):
        return record
    multiplier, shift = (np.resize(part, layer.output_channels) for part in stage.fixed_point)
    if accumulator is not None and accumulator.ndim > record.output.ndim:
        accumulator = from_words(np.asarray(accumulator)) if layer.has_wide_sums else accumulator[0]
    elif accumulator is not None and layer.has_wide_sums:  # It is a blank, which must take no memory.
        accumulator = np.broadcast_to(np.int64(0), accumulator.shape)
    return replace(record, accumulator=accumulator, multiplier=multiplier, shift=shift, clamp=stage.clamp)
