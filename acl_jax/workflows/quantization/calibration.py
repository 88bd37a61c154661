"""Running a float graph on samples, to see what values its tensors take."""

from collections.abc import Collection, Iterable
from typing import cast

import jax
import numpy as np

from acl_jax.core.errors import require
from acl_jax.graph.ir import Graph
from acl_jax.model.compiled import Settings, compile_as_written
from acl_jax.workflows.quantization.histogram import Histogram
from acl_jax.workflows.quantization.samples import Reservoir, Sample

Values = dict[int, np.ndarray]  # By tensor.

_MASKED = -5000  # Masks add -10,000 or less to a softmax's logits.


class Probe:
    """Gives the value of every tensor that a graph takes or computes."""

    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.graph, program = graph, compile_as_written(graph, settings)
        self._weights, self._run = jax.device_put(program.weights), jax.jit(program.tensors)

    def __call__(self, sample: Sample) -> Values:
        return jax.device_get(self._run(self._weights, *sample))


class Statistics:
    """What was seen of a graph's float tensors."""

    def __init__(self, graph: Graph) -> None:
        self.histograms: dict[int, Histogram] = {}
        # For the operand of each softmax, the least of its rows' greatest values.
        self.least_peaks = {cast(int, node.inputs[0]): np.inf for node in graph.nodes if node.kind == "softmax"}
        self.floors: dict[int, float] = {}  # What some tensors can be clamped to without effect.
        self._start(graph)

    def add(self, values: Values, tensors: Collection[int]) -> None:
        for tensor in self.histograms.keys() & tensors:
            self.histograms[tensor].add(values[tensor])
        for tensor in self.least_peaks.keys() & tensors:
            peaks = values[tensor].max(-1)
            self.least_peaks[tensor] = float(np.min(peaks, initial=self.least_peaks[tensor], where=peaks > _MASKED))

    def renew(self, tensors: Collection[int], probe: Probe, samples: Iterable[Sample]) -> None:
        """For the probe's graph, in which these tensors are new or have other values."""
        self.histograms = {tensor: seen for tensor, seen in self.histograms.items() if tensor not in tensors}
        self._start(probe.graph)
        for sample in samples:
            self.add(probe(sample), tensors)

    def _start(self, graph: Graph) -> None:
        weights = {node.weights_and_bias[0] for node in graph.nodes}
        for tensor, info in graph.tensors.items():
            if info.dtype == np.float32 and tensor not in self.histograms:
                self.histograms[tensor] = histogram = Histogram()
                if (value := graph.constants.get(tensor)) is not None:
                    histogram.add(np.array([value.min(), value.max()]) if tensor in weights else value)


def calibrate(probe: Probe, samples: Iterable[Sample]) -> tuple[Statistics, Reservoir]:
    graph = probe.graph
    statistics, kept, varying = Statistics(graph), Reservoir(graph), graph.tensors.keys() - graph.constants.keys()
    for sample in samples:
        kept.add(sample)
        statistics.add(probe(sample), varying)
    require(kept.seen, "samples must yield at least one input, got only empty batches")
    for tensor in (*graph.constants, *(tensor for node in graph.nodes for tensor in node.outputs)):
        is_nan = tensor in statistics.histograms and np.isnan(statistics.histograms[tensor].low)
        require(not is_nan, f"tensor {tensor} ({graph.tensors[tensor].name}) is NaN, so it cannot be quantized")
    return statistics, kept
