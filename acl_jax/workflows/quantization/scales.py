"""TFLite's conventions: which scale and zero point each tensor gets."""

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.activation import Activation, as_activation
from acl_jax.core.quantization import Quantization
from acl_jax.graph.ir import Node
from acl_jax.ops.layer import WeightedLayer
from acl_jax.workflows.quantization.scheme import Scheme

_ACTIVATION_OUTPUTS = {
    Activation("logistic"): Quantization(1 / 256, -128),
    Activation("tanh"): Quantization(1 / 128),
}
_LEAST_SCALE = 1e-15  # The product of two is still a normal float32.
_LARGEST_BIASES = {4: 2**30, 8: 2**44}  # By their bytes. The rest of a sum, of 32 or 48 bits, is for the products.


def fixed_quant(node: Node, dtype: np.dtype) -> Quantization | None:
    """What the output's quantization must be, whatever its range."""
    is_activation = node.kind == "activation"
    quant = _ACTIVATION_OUTPUTS.get(as_activation(node.options["function"])) if is_activation else node.op.int8_output
    return Quantization(2**-15) if quant and dtype == np.int16 else quant


def activation_quant(low: float, high: float, dtype: np.dtype) -> Quantization:
    """For a range that holds zero, with zero on a step. int16 is symmetric."""
    if dtype == np.int16:
        return Quantization(max((max(-float(low), float(high)) or 1) / 32767, _LEAST_SCALE))
    scale = max((float(high) - float(low) or 1) / 255, _LEAST_SCALE)
    return Quantization(scale, int(np.clip(round(-128 - low / scale), -128, 127)) + 128 * (dtype == np.uint8))


def output_axis(layer: WeightedLayer) -> int:
    """Of its weights."""
    return layouts.axis(layer.weights_layout, "I" if layer.name == "conv2d_transpose" else "O")


def weights_quant(
    steps: np.ndarray, axis: int, bias: np.ndarray | None, x: Quantization, scheme: Scheme
) -> Quantization:
    """Symmetric, with these `steps` along `axis`, or with coarser ones where a bias would not fit."""
    scales = steps.astype(np.float64)
    if bias is not None:
        largest = x.scale * _LARGEST_BIASES[scheme.bias_type.itemsize]
        scales = np.maximum(scales, np.abs(bias).reshape(-1, len(scales)).max(0) / largest)
    scales[scales == 0] = scales.max() or 1
    return Quantization(np.maximum(scales, _LEAST_SCALE), axis=axis)
