"""Post-training quantization to int8, by TFLite's conventions."""

import numpy as np

from acl_jax.core.errors import require
from acl_jax.model.compiled import compile_as_written
from acl_jax.model.model import Model, model_of, require_model
from acl_jax.workflows.quantization.calibration import Samples, observed_ranges
from acl_jax.workflows.quantization.conversion import prepared, to_int8


def quantize_model(float_model: Model, samples: Samples) -> Model:
    """Turn a float32 model into an int8 one.

    Batch norms and ReLUs are folded into their layers, and weights get a scale for each output channel.

    Args:
        float_model: A model that takes and computes float32.
        samples: Yields batches of typical inputs, which set each activation's range: arrays, or tuples of them if the
            model has several inputs.

    Returns:
        The quantized model. Its inputs and outputs are int8 too.

    >>> g = acl.GraphBuilder()
    >>> y = g.fully_connected(g.input(acl.TensorInfo((1, 2), np.float32)), np.float32([[1], [-2]]))
    >>> model = quantize_model(acl.Model(g.build(y)), [np.float32([[0, 1], [1, 0]])])
    >>> x = model.inputs[0].quantize(np.float32([[1, 0.25]]))
    >>> x.dtype.name, round(model.outputs[0].dequantize(model(x)).item(), 1)
    ('int8', 0.5)
    """
    require_model(float_model)
    compiled = float_model.compiled
    inputs = ", ".join(info.summary() for info in compiled.inputs)
    require(
        not any(compiled.source.tensors[tensor].quant for tensor in compiled.unoptimized.per_sample),
        f"float_model must compute in floats, but it is quantized already; it takes {inputs}",
    )
    require(any(info.dtype == np.float32 for info in compiled.inputs), f"float_model must take float32, got {inputs}")
    graph = prepared(compiled.source, compiled.settings.rounding)
    ranges = observed_ranges(compile_as_written(graph, compiled.settings), samples)
    return model_of(compiled.with_graph(to_int8(graph, compiled.settings.rounding, ranges)))
