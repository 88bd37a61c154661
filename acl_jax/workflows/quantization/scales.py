"""TFLite's conventions for int8: which scale and zero point each tensor gets."""

from collections.abc import Mapping

import numpy as np

from acl_jax.core.activation import Activation, as_activation
from acl_jax.core.quantization import Quantization
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.opdef import Scales
from acl_jax.workflows.quantization.calibration import Range

_ACTIVATION_OUTPUTS = {
    Activation("logistic"): Quantization(1 / 256, -128),
    Activation("tanh"): Quantization(1 / 128),
}
_LEAST_SCALE = 1e-15  # The product of two is still a normal float32.
_LARGEST_BIAS = 2**30  # The rest of an int32 is for the products.


def fixed_quant(node: Node) -> Quantization | None:
    """What the output's quantization must be, whatever its range."""
    if node.kind == "activation":
        return _ACTIVATION_OUTPUTS.get(as_activation(node.options["function"]))
    return node.op.int8_output


def activation_quant(low: float, high: float) -> Quantization:
    """256 steps over a range that holds zero, with zero on a step."""
    scale = max((float(high) - float(low) or 1) / 255, _LEAST_SCALE)
    return Quantization(scale, int(np.clip(round(-128 - low / scale), -128, 127)))


def weights_quant(w: np.ndarray, axis: int, bias: np.ndarray | None, x: Quantization) -> Quantization:
    """Symmetric, from -127 to 127, with a scale for each index along `axis` that is coarse enough for its bias."""
    scales = np.abs(np.moveaxis(w, axis, 0)).reshape(w.shape[axis], -1).max(1).astype(np.float64) / 127
    if bias is not None:
        scales = np.maximum(scales, np.abs(bias).reshape(-1, len(scales)).max(0) / (x.scale * _LARGEST_BIAS))
    scales[scales == 0] = scales.max() or 1
    return Quantization(np.maximum(scales, _LEAST_SCALE), axis=axis)


def shared_ranges(graph: Graph, observed: Mapping[int, Range]) -> dict[int, Range]:
    """Widen the tensors that will be joined to one range, so that they need not be rescaled on the way."""
    ranges = dict(observed)
    for node in reversed(graph.nodes):
        members = [tensor for tensor in (*node.inputs, *node.outputs) if tensor in ranges]
        if members and node.op.scales in (Scales.KEPT, Scales.JOINED):
            lows, highs = zip(*(ranges[tensor] for tensor in members), strict=True)
            ranges |= dict.fromkeys(members, (min(lows), max(highs)))
    return ranges
