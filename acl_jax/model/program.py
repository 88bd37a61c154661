"""A graph as one pure function of its packed weights and a batch of inputs."""

from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from acl_jax.backends import BACKENDS, gpu_forms
from acl_jax.backends.cpu import Form, form_of
from acl_jax.codegen.host import host_target
from acl_jax.core.layout import joined_shape
from acl_jax.core.primitives import by_platform
from acl_jax.core.target import Target
from acl_jax.core.tensor import Array
from acl_jax.graph.evaluation import constant_operands, evaluate, join_samples, pack_constants, wide_biases
from acl_jax.graph.ir import Graph, Node
from acl_jax.kernels.unfused import written_out
from acl_jax.model.gpu_segments import GpuSegment
from acl_jax.model.segments import Segment
from acl_jax.quant.rounding import Rounding

# {"packed": {node position: its packed weights}, "constants": {tensor index: array}}
Weights = dict[str, dict[int, Any]]
_T = TypeVar("_T")


class Program:
    """The graph describes one sample. A tensor that depends on the inputs holds every sample's, joined along axis 0."""

    def __init__(self, graph: Graph, rounding: Rounding, target: Target | None = None) -> None:
        """`target` is for the nodes whose backend is a CPU's; by default it is this process."""
        self.graph, self.rounding = graph, rounding
        self._backends = [BACKENDS[node.backend or "reference"] for node in graph.nodes]
        is_for_cpu = any(backend.platform == "cpu" for backend in self._backends)
        self.target = target or (host_target() if is_for_cpu else Target("cpu"))
        pairs = zip(self._backends, graph.nodes, strict=True)
        self.computations = [backend.computation(node, graph, rounding, self.target) for backend, node in pairs]
        self.per_sample = set(graph.inputs)
        for node in graph.nodes:
            if not self.per_sample.isdisjoint(node.inputs):
                self.per_sample.update(node.outputs)
        self._sample_shapes = {tensor: graph.tensors[tensor].shape for tensor in self.per_sample}
        readers = Counter(tensor for node in graph.nodes for tensor in node.inputs)
        self._shared = {tensor for tensor in self.per_sample if readers[tensor] > 1}

    @cached_property
    def weights(self) -> Weights:
        """The constants as the nodes want them, in NumPy."""
        constants, packed = self.graph.constants, {}
        read_as_is: list[int | None] = list(self.graph.outputs)
        for position, (node, computation) in enumerate(zip(self.graph.nodes, self.computations, strict=True)):
            if (weights := pack_constants(node, computation, constants)) is not None:
                packed[position] = weights
            read = node.inputs if weights is None else node.inputs[: computation.activations]
            read_as_is += set(read) - wide_biases(node, computation, constants).keys()
        return {"packed": packed, "constants": {tensor: constants[tensor] for tensor in constants.keys() & read_as_is}}

    @cached_property
    def largest_tensor(self) -> int:
        """The elements in one sample's largest activation, which decides how many samples fit in a cache."""
        return max((self.graph.tensors[tensor].size for tensor in self.per_sample), default=1)

    @cached_property
    def weight_bytes(self) -> int:
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self.weights))

    @cached_property
    def forms(self) -> dict[int, Form]:
        """Those of the nodes that have generated kernels, by position. A layer needs constant weights."""
        forms = {}
        for position, (node, computation) in enumerate(zip(self.graph.nodes, self.computations, strict=True)):
            if not self.target.isa or self._backends[position].platform != "cpu":
                continue
            if node.outputs[0] not in self.per_sample or (computation.pack and position not in self.weights["packed"]):
                continue
            before = self.graph.nodes[position - 1] if position - 1 in forms else None
            if form := form_of(node, self.graph, computation, self.rounding, before):
                forms[position] = form
        return forms

    @cached_property
    def _gpu_forms(self) -> dict[int, gpu_forms.Form]:
        return {
            position: form
            for position, (node, computation) in enumerate(zip(self.graph.nodes, self.computations, strict=True))
            if self.per_sample.issuperset(node.inputs[: computation.activations])
            and (not computation.pack or position in self.weights["packed"])
            and (form := gpu_forms.form_of(node, self.graph, computation, self.rounding))
        }

    @cached_property
    def segments(self) -> list[Segment]:
        """The runs of nodes that are generated for a CPU, each giving only what is needed after it."""
        return self._cpu_segments(self._needed_after)

    @cached_property
    def gpu_segments(self) -> list[GpuSegment]:
        return self._gpu_segments(self._needed_after)

    @cached_property
    def _revealing_segments(self) -> list[Segment | GpuSegment]:
        return [*self._cpu_segments(lambda _: self.per_sample), *self._gpu_segments(lambda _: self.per_sample)]

    def _needed_after(self, position: int) -> set[int]:
        read = (tensor for node in self.graph.nodes[position + 1 :] for tensor in node.inputs if tensor is not None)
        return {*read, *self.graph.outputs}

    def _cpu_segments(self, wanted_after: Callable[[int], Collection[int]]) -> list[Segment]:
        graph, packed = self.graph, self.weights["packed"]
        return [
            Segment(graph, run, packed, self.target, per_sample=self.per_sample, wanted=wanted_after(max(run)))
            for run in _runs(self.forms)
        ]

    def _gpu_segments(self, wanted_after: Callable[[int], Collection[int]]) -> list[GpuSegment]:
        graph, packed, runs = self.graph, self.weights["packed"], _runs(self._gpu_forms)
        return [GpuSegment(graph, self.computations, run, packed, wanted=wanted_after(max(run))) for run in runs]

    @cached_property
    def is_one_segment(self) -> bool:
        """Whether one generated function gives all the outputs."""
        is_all_generated = 0 < len(self.forms) == len(self.graph.nodes)
        return is_all_generated and set(self.graph.outputs) <= set(self.segments[0].outputs)

    @property
    def methods(self) -> list[str | None]:
        """Each node's; None for one that is no layer, and runs as JAX defines it."""
        plans = enumerate(computation.plan for computation in self.computations)
        fused = (at for at, node in enumerate(self.graph.nodes) if node.op.backend)
        generated = {*self.forms, *self._gpu_forms, *fused}
        return ["native" if at in generated else plan.method if plan else None for at, plan in plans]

    def count_samples(self, inputs: Sequence[Array]) -> int:
        """How many of the graph's inputs are joined in these."""
        rows = (self.graph.tensors[self.graph.inputs[0]].shape or (1,))[0] if inputs and inputs[0].ndim else 0
        return inputs[0].shape[0] // rows if rows else 1

    def part(self, inputs: Sequence[Array], first: int, samples: int) -> list[Array]:
        """Some consecutive samples of these, which may have several rows for each."""
        if (count := self.count_samples(inputs)) == samples:
            return list(inputs)
        rows = [len(x) // count for x in inputs]
        return [x[first * each : (first + samples) * each] for x, each in zip(inputs, rows, strict=True)]

    def outputs(self, weights: Weights, *inputs: Array) -> tuple[Array, ...]:
        """The graph's outputs. One that does not depend on the inputs is repeated for each sample."""
        values = self._evaluate([*self.segments, *self.gpu_segments], weights, inputs)
        samples = self.count_samples(inputs)
        return tuple(
            values[tensor]
            if tensor in self.per_sample or samples == 1
            else join_samples(jnp.broadcast_to(values[tensor], (samples, *values[tensor].shape)))
            for tensor in self.graph.outputs
        )

    def tensors(self, weights: Weights, *inputs: Array) -> dict[int, Array]:
        """Every tensor's value, except for constants that were packed."""
        return self._evaluate(self._revealing_segments, weights, inputs)

    def _evaluate(
        self, segments: Sequence[Segment | GpuSegment], weights: Weights, inputs: Sequence[Array]
    ) -> dict[int, Array]:
        samples, starts = self.count_samples(inputs), {segment.positions[0]: segment for segment in segments}
        values: dict[int, Array] = {tensor: jnp.asarray(value) for tensor, value in weights["constants"].items()}
        values.update(zip(self.graph.inputs, inputs, strict=True))
        for tensor in self.graph.inputs:
            if not self.graph.tensors[tensor].ndim:  # One sample's part of a batch of scalars still has an axis.
                values[tensor] = values[tensor].reshape(joined_shape((), samples))
        position = 0
        while position < len(self.computations):
            if segment := starts.get(position):
                values |= self._run_segment(segment, values, weights["packed"], samples)
            else:
                self._run_nodes([position], values, weights["packed"], samples)
            position += len(segment.positions) if segment else 1
        return values

    def _run_segment(
        self, segment: Segment | GpuSegment, values: Mapping[int, Array], packed: Mapping[int, Any], samples: int
    ) -> dict[int, Array]:
        """As one call of generated code; or, wherever that cannot go, node by node."""
        count, infos = len(segment.inputs), self.graph.tensors
        types = [
            jax.ShapeDtypeStruct(
                joined_shape(infos[tensor].shape, samples), jax.dtypes.canonicalize_dtype(infos[tensor].dtype)
            )
            for tensor in segment.outputs
        ]

        def generated(*arrays: jax.Array) -> list[jax.Array]:
            stacked = [x.reshape(samples, *infos[t].shape) for t, x in zip(segment.inputs, arrays, strict=False)]
            results = zip(segment.function(stacked, arrays[count:]), types, strict=True)
            return [result.reshape(like.shape).astype(like.dtype) for result, like in results]

        def plain(*arrays: jax.Array) -> list[jax.Array]:
            own_values, own_packed = segment.split_weights(arrays[count:])
            own_values.update(zip(segment.inputs, arrays, strict=False))
            self._run_nodes(segment.positions, own_values, own_packed, samples)
            return [jnp.asarray(own_values[tensor]) for tensor in segment.outputs]

        arrays = [values[tensor] for tensor in segment.inputs] + segment.weights(values, packed)
        results = by_platform({segment.platform: generated, "default": plain}, *arrays, types=types) if types else []
        return dict(zip(segment.outputs, results, strict=True))

    def _run_nodes(
        self, positions: Iterable[int], values: dict[int, Array], packed: Mapping[int, object], samples: int
    ) -> None:
        for position in positions:
            node, computation = self.graph.nodes[position], self.computations[position]
            operands = ChainMap(wide_biases(node, computation, self.graph.constants), values)
            with jax.named_scope(f"node_{position}"):
                results = evaluate(node, computation, operands, packed.get(position), samples, self._sample_shapes)
            for tensor, value in results.items():
                # XLA would compute a tensor anew inside each of its readers.
                values[tensor] = written_out(value) if tensor in self._shared else value

    def rerun(
        self, node: Node, values: Mapping[int, Array], *, rounding: Rounding | None = None, scope: Graph | None = None
    ) -> dict[int, Array]:
        """One node's outputs, for tools that change what passes between nodes.

        `values` has the graph's inputs and the node's, for a whole batch, and may replace constants too. The node may
        be a variant of one of the program's, whose tensors are described by `scope`.
        """
        backend, stored = BACKENDS[node.backend or "reference"], self.graph.constants
        computation = backend.computation(node, scope or self.graph, rounding or self.rounding, self.target)
        constants = {tensor: stored[tensor] for tensor in stored.keys() & node.inputs if tensor not in values}
        packed, operands = constant_operands(node, computation, constants)
        samples = self.count_samples([values[tensor] for tensor in self.graph.inputs])
        return evaluate(node, computation, {**values, **operands}, packed, samples, self._sample_shapes)


def _runs(forms: Mapping[int, _T]) -> list[dict[int, _T]]:
    """The groups of consecutive positions."""
    groups = groupby(enumerate(forms), lambda pair: pair[1] - pair[0])
    return [{position: forms[position] for _, position in group} for _, group in groups]
