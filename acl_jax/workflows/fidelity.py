"""How closely a quantized model follows its float form, where it goes astray, and what to try."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import cast

import numpy as np

from acl_jax.core.display import plain
from acl_jax.core.layout import NCHW
from acl_jax.core.tensor import Array
from acl_jax.core.tensor_info import is_real, real_values
from acl_jax.graph.ir import Graph, Node
from acl_jax.model.model import Model
from acl_jax.workflows.counterparts import convert, is_equalized, paired_tensors

_RUINED = 0.25  # Noise over signal, in power: 6 dB.
_CRUSHED = 1e-3  # The mean power of a concatenation's part over that of the whole.
_LISTED_LAYERS = 5
_FEWEST_FOR_A_FACTOR = 16  # Values of a channel.
_CURES = "keep_float, or activations='int16'"


@dataclass(frozen=True)
class OutputFidelity:
    """`snr_db` is the signal-to-noise ratio. A classifier has `top1`: the share of samples that keep their class."""

    name: str
    snr_db: float
    top1: float | None


@dataclass(frozen=True)
class LayerNoise:
    """A layer of the float model, with the signal-to-noise ratios of its noisiest operand and of its result."""

    index: int
    kind: str
    name: str
    before_db: float
    after_db: float


@dataclass(frozen=True, repr=False)
class Fidelity:
    """`costliest` are the layers in which the noise grows most. `ruined` and `advice` are sentences."""

    samples: int
    outputs: tuple[OutputFidelity, ...]
    costliest: tuple[LayerNoise, ...]
    ruined: tuple[str, ...]
    advice: tuple[str, ...]

    def __repr__(self) -> str:
        lines = [f"The quantized model beside the float one, on {self.samples:,} sample{'s' * (self.samples != 1)}:"]
        for output in self.outputs:
            top1 = "" if output.top1 is None else f", top-1 agreement {output.top1:.1%}"
            lines.append(f"  {output.name}: signal-to-noise ratio {_decibels(output.snr_db)}{top1}")
        lines += ["The layers that cost most, with the ratio before and after each:"] * bool(self.costliest)
        for layer in self.costliest:
            ratios = f"{_decibels(layer.before_db)} -> {_decibels(layer.after_db)}"
            lines.append(f"  layer {layer.index} ({layer.kind}) {layer.name}: {ratios}")
        lines += [f"Warning: {message}" for message in self.ruined]
        lines += ["To come closer, try:"] * bool(self.advice) + [f"  {line}" for line in self.advice]
        return "\n".join(map(plain, lines))


@dataclass
class _Power:
    signal: float = 0.0
    noise: float = 0.0
    count: int = 0

    def add(self, exact: np.ndarray, rounded: np.ndarray) -> None:
        is_finite = np.isfinite(exact)
        exact, rounded = (np.where(is_finite, x, 0).astype(np.float64).ravel() for x in (exact, rounded))
        error = np.nan_to_num(rounded - exact, nan=1e39, posinf=1e39, neginf=1e39)
        self.signal, self.noise = self.signal + float(exact @ exact), self.noise + float(error @ error)
        self.count += exact.size

    @property
    def ratio(self) -> float:
        """Of the noise to the signal."""
        return self.noise / self.signal if self.signal else float(self.noise > 0)

    @property
    def mean(self) -> float:
        return self.signal / max(self.count, 1)


class _ScaledPower:
    """Of a tensor whose channels were equalised. Each is compared at the factor that suits it best."""

    def __init__(self, axis: int) -> None:
        self._axis, self._sums, self._count = axis, np.zeros((3, 1)), 0

    def add(self, exact: np.ndarray, rounded: np.ndarray) -> None:
        x, y = (np.moveaxis(z, self._axis, -1).reshape(-1, z.shape[self._axis]).astype(float) for z in (exact, rounded))
        self._sums = self._sums + [np.einsum("rc,rc->c", *pair) for pair in ((x, x), (x, y), (y, y))]
        self._count += len(x)

    def power(self) -> _Power | None:
        xx, xy, yy = self._sums
        noise = np.maximum(xx - xy**2 / np.where(yy, yy, 1), 0).sum()
        return _Power(xx.sum(), noise) if self._count >= _FEWEST_FOR_A_FACTOR and np.isfinite(noise) else None


def is_quantized(model: Model) -> bool:
    return any(info.quant for info in model.compiled.source.tensors.values())


def measure_fidelity(float_model: Model, quantized: Model, batches: Iterable[Sequence[Array]]) -> Fidelity:
    """Each batch has all the inputs of the float model's graph. Its state, if any, goes to both models."""
    tally = _Tally(float_model.compiled.source, quantized.compiled.source)
    for batch in batches:
        samples = float_model.compiled.unoptimized.count_samples(batch)
        inputs = list(map(convert, batch, float_model.inputs, quantized.inputs))
        values = float_model.compiled.tensors(batch), quantized.compiled.tensors([*inputs, *batch[len(inputs) :]])
        tally.add(*values, samples)
    return tally.report()


class _Tally:
    def __init__(self, graph: Graph, other: Graph) -> None:
        self._graph, self._other, self._samples = graph, other, 0
        pairs = dict(zip(graph.own_inputs, other.own_inputs, strict=True)) | paired_tensors(graph, other)
        self._pairs = {
            tensor: twin
            for tensor, twin in pairs.items()
            if graph.tensors[tensor].dtype.kind == "f" and is_real(other.tensors[twin])
        }
        self._writers = {tensor: node for node in graph.nodes for tensor in node.outputs}
        self._powers: dict[int, _Power] = defaultdict(_Power)
        self._parts: dict[tuple[int, int], _Power] = defaultdict(_Power)  # By a concatenation and a part of it.
        self._peaks: dict[int, float] = defaultdict(float)
        self._scaled: dict[int, _ScaledPower] = {}
        self._agreements: dict[int, list[bool]] = defaultdict(list)

    def add(self, ours: Mapping[int, Array], theirs: Mapping[int, Array], samples: int) -> None:
        self._samples += samples
        for tensor, twin in self._pairs.items():
            if tensor not in ours or twin not in theirs:
                continue
            info, shape = self._other.tensors[twin], (-1, *self._graph.tensors[tensor].shape)
            if not info.size:
                continue
            exact, stored = (np.asarray(x).reshape(shape) for x in (ours[tensor], theirs[twin]))
            rounded = real_values(stored, info)
            self._peaks[tensor] = max(self._peaks[tensor], float(np.abs(exact).max(initial=0)))
            if (
                info.quant and tensor not in self._graph.outputs
            ):  # Clipping may be harmless. If not, the readers show it.
                limits = np.iinfo(info.dtype)
                is_within = ((stored != limits.min) & (stored != limits.max)) | (rounded == 0)
                exact, rounded = np.where(is_within, exact, 0), rounded * is_within
            if is_equalized(info):
                self._scaled.setdefault(tensor, _ScaledPower(2 if info.layout == NCHW else -1)).add(exact, rounded)
                continue
            self._powers[tensor].add(exact, rounded)
            if (node := self._writers.get(tensor)) and node.kind == "concatenate":
                self._add_parts(node, exact, rounded)
        for tensor, twin in zip(self._graph.own_outputs, self._other.own_outputs, strict=True):
            shape = self._graph.tensors[tensor].shape
            if tensor in self._powers and len(shape) > 1 and sum(size > 1 for size in shape[1:]) == 1:
                best = (np.asarray(x).reshape(-1, max(shape[1:])).argmax(1) for x in (ours[tensor], theirs[twin]))
                self._agreements[tensor] += np.equal(*best).tolist()

    def _add_parts(self, node: Node, exact: np.ndarray, rounded: np.ndarray) -> None:
        axis, parts = node.options["axis"] % (exact.ndim - 1), cast(tuple[int, ...], node.inputs)
        ends = list(accumulate(self._graph.tensors[part].shape[axis] for part in parts))
        for part, *pair in zip(parts, *(np.split(x, ends[:-1], axis + 1) for x in (exact, rounded)), strict=True):
            self._parts[node.outputs[0], part].add(*pair)

    def report(self) -> Fidelity:
        self._powers.update({tensor: power for tensor, each in self._scaled.items() if (power := each.power())})
        outputs = tuple(
            OutputFidelity(
                self._graph.tensors[tensor].name or f"output {position}",
                _snr(self._powers[tensor].ratio),
                float(np.mean(self._agreements[tensor])) if tensor in self._agreements else None,
            )
            for position, tensor in enumerate(self._graph.own_outputs)
            if tensor in self._powers
        )
        sources = self._noisiest_sources()
        growth = {
            tensor: self._ratio(tensor) - self._ratio(sources[tensor]) for tensor in sources if tensor in self._powers
        }
        ranked = sorted((tensor for tensor in growth if growth[tensor] > 0), key=lambda tensor: -growth[tensor])
        costliest = tuple(self._layer(tensor, sources[tensor]) for tensor in ranked[:_LISTED_LAYERS])
        ruined = tuple(dict.fromkeys(self._ruined(sources)))
        return Fidelity(self._samples, outputs, costliest, ruined, tuple(self._advice(ranked[:2], sources)))

    def _ratio(self, tensor: int | None) -> float:
        return self._powers[tensor].ratio if tensor in self._powers else 0.0

    def _noisiest_sources(self) -> dict[int, int | None]:
        """For each computed tensor, the noisiest of the nearest that were measured before it."""
        sources: dict[int, int | None] = {}
        for node in self._graph.nodes:
            nearest = (t if t in self._powers else sources.get(t) for t in node.inputs if t is not None)
            sources |= dict.fromkeys(node.outputs, max(filter(_is_tensor, nearest), key=self._ratio, default=None))
        return sources

    def _first_of_fused(self, tensor: int) -> Node:
        """The layer that writes the tensor in the quantized model, in which batch norms and ReLUs are part of it."""
        node = self._writers[tensor]
        while node.kind in ("activation", "batch_norm") and node.inputs[0] in self._writers.keys() - self._pairs:
            node = self._writers[cast(int, node.inputs[0])]
        return node

    def _layer(self, tensor: int, source: int | None) -> LayerNoise:
        node = self._first_of_fused(tensor)
        ratios = _snr(self._ratio(source)), _snr(self._ratio(tensor))
        return LayerNoise(self._graph.nodes.index(node), node.kind, node.name, *ratios)

    def _ruined(self, sources: Mapping[int, int | None]) -> Iterator[str]:
        named = set()
        for (whole, part), power in self._parts.items():
            if power.ratio > _RUINED and 0 < power.mean < _CRUSHED * self._powers[whole].mean:
                named |= {whole, part}
                yield (
                    f"quantization ruins {self._named(part)}: {self._named(whole)} joins it with far larger values, "
                    f"whose scale it must share; make it an output of its own, or use {_CURES}"
                )
        for output in filter(lambda tensor: self._ratio(tensor) > _RUINED, self._graph.own_outputs):
            first = output
            while self._ratio(source := sources.get(first)) > _RUINED:
                first = cast(int, source)
            if first not in named:
                result = f", and so {self._named(output)}" * (first != output)
                yield f"quantization ruins {self._named(first)}{result}: {self._cause(first, source)}, or use {_CURES}"

    def _cause(self, tensor: int, source: int | None) -> str:
        quants = {each: self._other.tensors[self._pairs[each]].quant for each in self._powers}
        widest = max((each for each in quants if quants[each] == quants[tensor]), key=self._peaks.__getitem__)
        if quants[tensor] and self._peaks[tensor] < _CRUSHED**0.5 * self._peaks[widest]:
            return f"it shares the scale of {self._named(widest)}, whose values are far larger; bring those closer"
        snr, operand = _snr(self._ratio(tensor)), "" if source is None else f" and in {self._named(source)}"
        return f"the signal-to-noise ratio is {_decibels(snr)}; look for extreme values in it{operand}"

    def _named(self, tensor: int) -> str:
        node, name = self._writers.get(tensor), self._graph.tensors[tensor].name
        layer = f" (layer {self._graph.nodes.index(node)}, {node.kind})" if node else ""
        return f"tensor {name or tensor!r}{layer}"

    def _advice(self, costliest: Sequence[int], sources: Mapping[int, int | None]) -> Iterator[str]:
        # The rounding of a layer's operand may be what it suffers from, so the layer before it must stay too.
        tensors = dict.fromkeys(each for tensor in costliest for each in (sources[tensor], tensor))
        if kept := sorted({self._graph.nodes.index(self._first_of_fused(t)) for t in tensors if t in self._writers}):
            yield f"keep_float={kept} (--keep-float {','.join(map(str, kept))})"
        if self._other.four_bit:
            yield "weights='int8' (--weights int8)"
        if not any(info.dtype == np.int16 for info in self._other.tensors.values()):
            yield "activations='int16' (--activations int16)"
        if kept:
            yield "more samples, prepared as the model's inputs were in training"


def _is_tensor(tensor: int | None) -> bool:
    return tensor is not None


def _snr(ratio: float) -> float:
    return 10 * math.log10(1 / ratio) if ratio else math.inf


def _decibels(snr: float) -> str:
    return "exact" if snr == math.inf else f"{snr:.1f} dB"
