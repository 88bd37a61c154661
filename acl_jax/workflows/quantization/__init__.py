"""Post-training quantization, by TFLite's conventions. `pipeline.py` has the steps in order."""

import warnings

from jax.typing import DTypeLike

from acl_jax.graph.surgery import Layers
from acl_jax.model.model import Model
from acl_jax.workflows.fidelity import measure_fidelity
from acl_jax.workflows.quantization.pipeline import quantized
from acl_jax.workflows.quantization.samples import Samples
from acl_jax.workflows.quantization.scheme import Scheme

_CHECKED_SAMPLES = 4


def quantize_model(
    float_model: Model,
    samples: Samples,
    *,
    calibration: str = "mse",
    percentile: float = 99.99,
    activations: DTypeLike = "int8",
    weights: DTypeLike = "int8",
    keep_float: Layers = (),
    input_type: DTypeLike | None = None,
    output_type: DTypeLike | None = None,
) -> Model:
    """Turn a float32 model into an integer one. If that ruins a tensor, a warning names it.

    Batch norms and ReLUs are folded into their layers, and weights get a scale for each output channel.

    Args:
        float_model: A model that takes and computes float32.
        samples: Yields batches of typical inputs: arrays, or tuples of them if the model has several inputs. For a
            stateful model, each is the steps of one stream. They are read once.
        calibration: How each activation's range is chosen: "mse" for the least error, "percentile", or "minmax" for
            the extremes. The first two also equalise channels, and fit weights and biases to the rounded inputs.
        percentile: How many in a hundred values "percentile" keeps, at each end.
        activations: "int8" or "int16".
        weights: "int8" or "int4".
        keep_float: Layers to leave in floats, each by its index in `layers`, its name, its output's name or its kind.
        input_type: "int8", "uint8", "int16" or "float32". By default, that of the activations.
        output_type: The same. By default, the type that each output is computed in.

    >>> g = acl.GraphBuilder()
    >>> y = g.fully_connected(g.input(acl.TensorInfo((1, 2), np.float32)), np.float32([[1], [-2]]))
    >>> model = quantize_model(acl.Model(g.build(y)), [np.float32([[0, 1], [1, 0]])])
    >>> x = model.inputs[0].quantize(np.float32([[1, 0.25]]))
    >>> x.dtype.name, round(model.outputs[0].dequantize(model(x)).item(), 1)
    ('int8', 0.5)
    """
    scheme = Scheme.of(
        calibration=calibration, percentile=percentile, activations=activations, weights=weights,
        input_type=input_type, output_type=output_type,
    )  # fmt: skip
    result = quantized(float_model, samples, scheme, keep_float)
    fidelity = measure_fidelity(result.float_model, result.model, result.kept[:_CHECKED_SAMPLES])
    for message in (*result.remarks, *fidelity.ruined):
        warnings.warn(message, stacklevel=2)
    return result.model
