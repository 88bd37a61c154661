"""Cross-layer equalisation: one layer scales its narrow channels up, and the next undo it in their weights.

A tensor has one scale for all its channels, so the narrow ones get few steps. Weights have a scale for each channel.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.activation import as_activation
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Graph, Node
from acl_jax.ops.convolution import Convolution
from acl_jax.workflows.counterparts import EQUALIZED
from acl_jax.workflows.quantization.calibration import Probe
from acl_jax.workflows.quantization.fitting import Layer, adjustable_layers
from acl_jax.workflows.quantization.ranges import responsive
from acl_jax.workflows.quantization.regions import Region, regions
from acl_jax.workflows.quantization.samples import Sample
from acl_jax.workflows.quantization.scheme import Scheme

_STRENGTHS = (0.25, 0.5, 0.75, 1)
_LEAST_GAIN = 1.25  # In the power of the noise.
_LEAST_GAIN_AT_A_GATE = 1e-3  # In noise over signal, to be worth the node that unscales the gate's operand.
_FEWEST_VALUES = 32  # Of each channel, for its range to mean anything.
_LARGEST_FACTOR = 64
_TINY = 1e-30


class Equalized(NamedTuple):
    graph: Graph  # The same function.
    changed: set[int]  # The tensors that are new or have other values.
    floors: dict[int, float]  # What the scaled operand of each gate can be clamped to.


class _Channels:
    """What was seen of each channel of a tensor, whose values below the `floor` make no difference."""

    def __init__(self, channels: int, axis: int, floor: float) -> None:
        self._axis, self._floor, self.count = axis, floor, 0
        self.low, self.high, self._sum, self._squares, self.nonzero = np.zeros((5, channels))

    def add(self, values: np.ndarray) -> None:
        shape = -1, len(self.low), int(np.prod(values.shape[self._axis + 1 :]))
        rows = np.maximum(values.reshape(shape), self._floor)
        self.low, self.high = np.minimum(self.low, rows.min((0, 2))), np.maximum(self.high, rows.max((0, 2)))
        self._sum += np.einsum("acb->c", rows)
        self._squares += np.einsum("acb,acb->c", rows, rows)
        self.nonzero += (rows != 0).sum((0, 2))
        self.count += rows.size // len(self.low)

    @property
    def energy(self) -> np.ndarray:
        return self._squares / self.count

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self.energy - (self._sum / self.count) ** 2, 0)

    def room(self) -> np.ndarray:
        """The factors that would let each channel fill the tensor's range."""
        with np.errstate(divide="ignore", invalid="ignore"):
            room = np.fmin(np.abs(self.low.min() / self.low), np.abs(self.high.max() / self.high))
            # Other inputs may drive a channel further, the more so the more seldom it was active.
            return np.nan_to_num(room / (1 + 8 / np.sqrt(self.nonzero)), nan=1).clip(1, _LARGEST_FACTOR)

    def noise(self, factors: np.ndarray, steps: int) -> np.ndarray:
        """The power of each channel's rounding error, once it has been scaled and unscaled."""
        step = ((self.high * factors).max() - (self.low * factors).min()) / steps
        return np.minimum((step / factors) ** 2 / 12 * self.nonzero / self.count, self.energy)


def equalized(probe: Probe, samples: Iterable[Sample], in_floats: Collection[Node], scheme: Scheme) -> Equalized:
    graph, layers = probe.graph, adjustable_layers(probe.graph, in_floats)
    seen = [(region, _channels_of(region, graph, scheme)) for region in regions(graph, layers, in_floats)]
    for values in map(probe, samples if seen else ()):
        for _, channels in seen:
            for tensor, of_tensor in channels.items():
                of_tensor.add(values[tensor])

    rescaler = _Rescaler(graph, layers)
    for region, channels in seen:
        if rescaler.changed.isdisjoint(channels):
            sinks = {sink: rescaler.by_input_channel(sink) for sink in region.sinks}
            if (factors := _best_factors(region, channels, sinks, layers, scheme)) is not None:
                rescaler.apply(region, factors, float((channels[region.sources[0].outputs[0]].low * factors).min()))
    return Equalized(rescaler.graph(), rescaler.changed, rescaler.floors)


def _channels_of(region: Region, graph: Graph, scheme: Scheme) -> dict[int, _Channels]:
    gate = region.gate
    floors = {gate.inputs[0]: responsive(as_activation(gate.options["function"]), scheme.steps)[0]} if gate else {}
    return {t: _Channels(graph.tensors[t].shape[axis], axis, floors.get(t, -np.inf)) for t, axis in region.axes.items()}


def _best_factors(
    region: Region, channels: Mapping[int, _Channels], sinks: Mapping[Node, np.ndarray], layers: Mapping[Node, Layer],
    scheme: Scheme,
) -> np.ndarray | None:  # fmt: skip
    """Those that leave the least noise after the sinks, whose weights are given; None if they gain little."""
    written = [channels[source.outputs[0]] for source in region.sources]
    if written[0].count < _FEWEST_VALUES or not all(np.isfinite(each.energy).all() for each in channels.values()):
        return None
    sizes = {sink: (np.square(w, dtype=float).sum(-1), np.abs(w).max(-1), w.shape[-1]) for sink, w in sinks.items()}

    def noise(factors: np.ndarray) -> float:
        errors, total = {tensor: seen.noise(factors, scheme.steps) for tensor, seen in channels.items()}, 0.0
        for node in (node for node in region.inner if node.kind != "mean"):  # A mean evens its operand's errors out.
            for operand in channels.keys() & node.inputs:
                passed = np.minimum(channels[node.outputs[0]].energy / (channels[operand].energy + _TINY), 1)
                errors[node.outputs[0]] += errors[operand] * passed
        for sink, (squares, peaks, taps) in sizes.items():
            tensor = cast(int, sink.inputs[0])
            by_group = factors, errors[tensor], channels[tensor].variance
            scale, error, variance = (each.reshape(len(squares), 1, -1) for each in by_group)
            weight_step = (peaks / scale).max(-1) / scheme.weight_limits[1]
            power = (squares * error).sum(-1) + weight_step**2 / 12 * taps * (variance * scale**2).sum(-1)
            total += np.minimum(power / ((squares * variance).sum(-1) + _TINY), 1).mean()
        return total

    rooms = [seen.room() for seen in (*written, *(channels[cast(int, sink.inputs[0])] for sink in sinks))]
    rooms += [np.exp(np.log(rooms).mean(0)), np.min(rooms, 0)]
    caps = [(layers[source].activation.bounds or (0, np.inf))[1] for source in region.sources]
    most = np.min([seen.room() * (1 if cap < np.inf else np.inf) for seen, cap in zip(written, caps, strict=True)], 0)
    best = min((np.minimum(room**strength, most) for room in rooms for strength in _STRENGTHS), key=noise)
    before, after = noise(np.ones_like(best)), noise(best)
    is_worth_it = before > _LEAST_GAIN * after and (region.gate is None or before - after > _LEAST_GAIN_AT_A_GATE)
    return best.astype(np.float32) if is_worth_it else None


class _Rescaler:
    def __init__(self, graph: Graph, layers: Mapping[Node, Layer]) -> None:
        self._graph, self._layers = graph, layers
        self._tensors, self._constants = dict(graph.tensors), dict(graph.constants)
        self._gates: dict[Node, tuple[Node, Node]] = {}
        self.changed: set[int] = set()
        self.floors: dict[int, float] = {}

    def graph(self) -> Graph:
        nodes = tuple(new for node in self._graph.nodes for new in self._gates.get(node, [node]))
        return replace(self._graph, tensors=self._tensors, constants=self._constants, nodes=nodes)

    def by_input_channel(self, node: Node) -> np.ndarray:
        """A layer's weights as [groups, each group's outputs, each group's inputs, taps]."""
        layer, w = self._layers[node], self._constants[cast(int, node.inputs[1])]
        filters, groups = layouts.convert(w, layer.weights_layout, "OIHW"[: w.ndim]), getattr(layer, "groups", 1)
        return filters.reshape(groups, len(filters) // groups, filters.shape[1], -1)

    def apply(self, region: Region, factors: np.ndarray, floor: float) -> None:
        for node in region.sources:
            source, (w, bias) = self._layers[node], node.weights_and_bias
            along_outputs = factors.reshape(layouts.arrange(source.weights_layout, 1, O=-1))
            self._constants[cast(int, w)] = self._constants[cast(int, w)] * along_outputs
            if bias is not None:
                self._constants[bias] = self._constants[bias] * factors
        if region.gate:
            self.floors[node.outputs[0]] = floor
            factors = factors * self._unscale(region.gate, factors, cast(Convolution, source).layout)
        for sink in region.sinks:
            layer, grouped = self._layers[sink], self.by_input_channel(sink)
            order = "OIHW"[: layer.w.ndim]
            filters = grouped / factors.reshape(len(grouped), 1, -1, 1)
            filters = filters.reshape(layouts.convert_shape(layer.w.shape, layer.weights_layout, order))
            self._constants[cast(int, sink.inputs[1])] = layouts.convert(filters, order, layer.weights_layout)
        for tensor in region.axes:
            self._tensors[tensor] = replace(self._tensors[tensor], name=f"{self._tensors[tensor].name}{EQUALIZED}")
            self.changed.add(tensor)

    def _unscale(self, gate: Node, factors: np.ndarray, layout: str) -> int:
        """Put a 1x1 depthwise layer before the gate. Gives the further factor that the gated values then have."""
        x, is_hard = cast(int, gate.inputs[0]), as_activation(gate.options["function"]).name == "hard_swish"
        name = f"{self._tensors[x].name}/gate"
        parameters = (1 / factors).reshape(1, 1, 1, -1), np.full_like(factors, 3 * is_hard)
        inputs = x, *(self._add(TensorInfo(value.shape, value.dtype), value) for value in parameters)
        unscaled = self._add(replace(self._tensors[x], name=name))
        self.changed.add(unscaled)
        options = {"layout": layout, "weights_layout": "HWIO", "activation": "relu6" if is_hard else None}
        # A hard swish is x * relu6(x + 3) / 6.
        after = Node("mul", gate.name, (x, unscaled), gate.outputs) if is_hard else replace(gate, inputs=(unscaled,))
        self._gates[gate] = Node("depthwise_conv2d", name, inputs, (unscaled,), options), after
        return 6 if is_hard else 1

    def _add(self, info: TensorInfo, value: np.ndarray | None = None) -> int:
        tensor = max(self._tensors) + 1
        self._tensors[tensor] = info
        if value is not None:
            self._constants[tensor] = value
        return tensor
