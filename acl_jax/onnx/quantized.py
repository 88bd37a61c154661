"""Finding the integer operators in a quantized model.

ONNX writes one as a float operator between a DequantizeLinear and a QuantizeLinear, and a QLinear operator is imported
in that form too. At each QuantizeLinear, the nodes that led to it are made again on the integers before them. The float
nodes are then dropped, unless something else reads them.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from acl_jax.core.activation import as_activation
from acl_jax.core.errors import ValidationError
from acl_jax.core.quantization import Quantization
from acl_jax.graph.ir import Node
from acl_jax.graph.kinds import OPS
from acl_jax.onnx.network import Value

_MOVES = (
    *("reshape", "transpose", "slice", "gather", "gather_nd", "tile", "broadcast_to", "pad"),
    *("resize_nearest", "depth_to_space", "space_to_depth", "max", "min"),
)
_COMPUTED = ("add", "sub", "mul", "prelu", "activation", "matmul", "mean")


def quantize(real: Value, quant: Quantization, dtype: np.dtype) -> Value:
    return _computed_in_integers(real, quant, dtype) or real.apply("quantize", dtype=dtype, out_quant=quant)


def _once(function: Callable[..., Value | None]) -> Callable[..., Value | None]:
    @wraps(function)
    def remembering(real: Value, *arguments: object) -> Value | None:
        forms, key = real.net.integer_forms, (real.index, *arguments)
        if key not in forms:
            forms[key] = function(real, *arguments)
        return forms[key]

    return remembering


@_once
def _exactly(real: Value) -> Value | None:
    """Quantized integers that stand for just these values."""
    if (node := real.net.producers.get(real.index)) is None:
        return real.stored
    x, *others = _operands(real, node)
    if node.kind == "dequantize":
        return x if x.info.quant else None
    stored = _exactly(x) if _only_picks(node) else None
    return _again(node, stored, *others) if stored and _has_one_scale(stored) else None


@_once
def _computed_in_integers(real: Value, quant: Quantization, dtype: np.dtype) -> Value | None:
    if quant.axis is not None or (node := real.net.producers.get(real.index)) is None:
        return None
    if (stored := _exactly(real)) and _has_one_scale(stored):
        return _requantized(stored, quant, dtype)
    operands = _operands(real, node)
    if node.kind == "concatenate":
        if not any(_computed_in_integers(part, quant, dtype) for part in operands):
            return None
        return _again(node, *(quantize(part, quant, dtype) for part in operands))
    is_clamp = node.kind == "activation" and as_activation(node.options["function"]).bounds
    if (is_clamp and not _exactly(operands[0])) or _only_picks(node):  # These do the same after rounding as before it.
        rounded = _computed_in_integers(operands[0], quant, dtype)
        return rounded and _again(node, rounded, *operands[1:])
    if not (OPS[node.kind].weighted or node.kind in _COMPUTED):
        return None
    inputs = [_exactly(operand) for operand in operands[:2]]
    if (x := inputs[0]) is None or not all(each and each.dtype.itemsize == 1 for each in inputs):
        return None
    try:
        if not OPS[node.kind].weighted:
            return _again(node, *(_retyped(each, dtype) for each in inputs if each), out_quant=quant)
        bias = [_bias(each, *inputs) for each in operands[2:]]
        return _again(node, _retyped(x, dtype), inputs[1], *bias, out_quant=quant)
    except ValidationError:  # Such as scales along an axis that no kernel takes. It stays in floats.
        return None


def _only_picks(node: Node) -> bool:
    """Whether each result is an element of the first operand, or zero."""
    is_maximum = node.kind == "pool2d" and node.options["kind"] == "max"
    return is_maximum or (node.kind in _MOVES and not node.options.get("value"))


def _operands(result: Value, node: Node) -> list[Value]:
    return [result.net.values[tensor] for tensor in node.inputs if tensor is not None]


def _has_one_scale(stored: Value) -> bool:
    return stored.dtype.itemsize == 1 and stored.info.quant is not None and stored.info.quant.axis is None


def _again(node: Node, x: Value, *others: Value | None, **options: Any) -> Value:
    """The new node and its result take the names of the old, which are dropped or else renamed."""
    result = x.apply(node.kind, *others, **node.options, **options)
    if result.array is None:
        x.net.rename_producer(result, node.name)
        x.net.rename(result, x.net.tensors[node.outputs[0]].name or node.name)
    return result


def _requantized(stored: Value, quant: Quantization, dtype: np.dtype) -> Value:
    is_same = (stored.info.quant, stored.dtype) == (quant, dtype)
    return stored if is_same else stored.apply("quantize", dtype=dtype, out_quant=quant)


def _retyped(stored: Value, dtype: np.dtype) -> Value:
    """The same real values in the other 8-bit type."""
    if not _has_one_scale(stored) or not (quant := stored.info.quant):
        raise ValidationError("it has several scales")
    shift = np.iinfo(dtype).min - np.iinfo(stored.dtype).min
    return _requantized(stored, Quantization(quant.scale, quant.zero_point + shift), dtype)


def _bias(bias: Value, *inputs: Value | None) -> Value:
    """In steps of the accumulators. The file's own integers are such steps, if it has them with the usual scale."""
    x, w = (each and each.info.quant for each in inputs)
    if bias.array is None or not (x and w) or x.axis is not None or w.scales.size not in (1, bias.size):
        raise ValidationError("the bias does not go with the weights")
    step, stored = x.scales * w.scales, bias.stored
    if stored and (own := stored.info.quant) and not own.zero_points.any() and np.allclose(own.scales, step, 1e-6, 0):
        return stored.labelled(None).astype(np.int32)
    with np.errstate(all="ignore"):
        steps = np.rint(bias.array.astype(np.float64) / step)
    if not (np.abs(steps) < 2**31).all():
        raise ValidationError("the bias does not fit in int32")
    return bias.net.constant(steps.astype(np.int32))
