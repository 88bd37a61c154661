"""The steps from a float model to a quantized one, in order."""

from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from acl_jax.core.errors import require
from acl_jax.graph.surgery import Layers, nodes_named
from acl_jax.model.compiled import CompiledModule
from acl_jax.model.model import Model, model_of, require_model
from acl_jax.quant.rounding import ROUNDINGS
from acl_jax.workflows.quantization.calibration import Probe, calibrate
from acl_jax.workflows.quantization.conversion import to_integers
from acl_jax.workflows.quantization.equalization import equalized
from acl_jax.workflows.quantization.fitting import fitted
from acl_jax.workflows.quantization.floats import float_nodes
from acl_jax.workflows.quantization.preparation import prepared
from acl_jax.workflows.quantization.ranges import chosen_ranges, shared_ranges
from acl_jax.workflows.quantization.samples import Sample, Samples, checked_batches, each_sample
from acl_jax.workflows.quantization.scheme import Scheme


class Quantized(NamedTuple):
    model: Model
    float_model: Model  # For the sizes that the samples have.
    seen: int  # How many samples there were.
    kept: list[Sample]  # Some of them.
    remarks: list[str]  # What the caller would not expect.


def quantized(float_model: Model, samples: Samples, scheme: Scheme, keep_float: Layers) -> Quantized:
    _require_floats(float_model)
    first, rest = checked_batches(samples, float_model)
    compiled = (
        float_model.compiled if float_model.compiled.source.initial_state else float_model.compiled.fitting(first)
    )
    float_model, settings = model_of(compiled), compiled.settings
    if settings.rounding.name == "onnx":  # The result is for a .tflite, whatever the source.
        settings = replace(settings, rounding=ROUNDINGS["tflite"])

    graph, marked = prepared(compiled.source, settings.rounding, nodes_named(compiled.source, keep_float, "keep_float"))
    in_floats = {node for node in graph.nodes if not marked.isdisjoint(node.outputs)}
    probe = Probe(graph, settings)
    statistics, kept = calibrate(probe, each_sample(chain([first], rest), float_model))
    if not scheme.is_plain:
        graph, changed, statistics.floors = equalized(probe, kept.samples, in_floats, scheme)
        if changed:
            statistics.renew(changed, Probe(graph, settings), kept.samples)

    ranges = chosen_ranges(graph, statistics, scheme)
    in_floats, remarks = float_nodes(graph, in_floats, statistics, ranges, scheme)
    result = to_integers(graph, settings.rounding, scheme, shared_ranges(graph, ranges, in_floats, scheme), in_floats)
    if not scheme.is_plain:
        result = fitted(result, graph, kept.samples, settings, scheme)
    model = model_of(CompiledModule(replace(compiled.module, main=result, reshaped=None), settings))
    return Quantized(model, float_model, kept.seen, kept.samples, remarks)


def _require_floats(model: Model) -> None:
    require_model(model)
    compiled, inputs = model.compiled, ", ".join(info.summary() for info in model.inputs)
    require(
        not any(compiled.source.tensors[tensor].quant for tensor in compiled.unoptimized.per_sample),
        f"float_model must compute in floats, but it is quantized already; it takes {inputs}",
    )
    computed = (compiled.source.tensors[tensor] for tensor in compiled.unoptimized.per_sample)
    require(
        model.inputs and any(info.dtype == np.float32 for info in computed),
        f"float_model must take float32 or compute in it, got {inputs or 'no inputs'}",
    )
