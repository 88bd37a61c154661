"""The "neon" backend: what Arm NN's CpuAcc would fuse and accept, as it asks ACL 24.11 on an AArch64 CPU."""

from dataclasses import replace

import numpy as np

from acl_jax.backends.backend import Backend
from acl_jax.core.activation import Activation, as_activation
from acl_jax.core.errors import ValidationError
from acl_jax.core.layout import NHWC
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import distinct_axes
from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.ir import Graph, Node, computation_of
from acl_jax.graph.rewrites import fusion
from acl_jax.graph.rewrites.padding import is_quantized_nhwc_average
from acl_jax.ops.convolution import Convolution
from acl_jax.ops.layer import EIGHT_BIT_TYPES, WeightedLayer
from acl_jax.ops.pooling import Pooling
from acl_jax.quant.rounding import Rounding

_NO_WORKLOAD = ("broadcast_to", "ceil", "detection_postprocess", "shape", "where")
_NOT_QUANTIZED = ("div", "floor_div", "l2_normalize")
_MOST_AXES = 6
_AT_MOST_4_AXES = ("log_softmax", "mean", "pad", "softmax", "transpose")
_TAKE_BFLOAT16 = ("conv2d", "pad", "reshape", "transpose")
_LAYERS = ("conv2d", "depthwise_conv2d", "fully_connected", "pool2d")


def fuse_activation(editor: Editor, node: Node) -> Substitution | None:
    """Arm NN also offers ACL an activation with each kind of arithmetic, but `validate` refuses them all."""
    fused = fusion.fuse_activation(editor, node)
    return None if fused and fused.old[0].op.elementwise else fused


def split_reduction(editor: Editor, node: Node) -> Substitution | None:
    """ACL reduces one axis at a time. A sum or a product stays whole if splitting it could change an integer."""
    if node.kind not in ("max", "min", "prod", "sum"):
        return None
    info = editor.input_info(node)
    axes = distinct_axes(node.options["axes"], info)
    rounds_each_step = info.dtype in EIGHT_BIT_TYPES or node.outputs[0] in editor.quantized_later
    if len(axes) < 2 or (node.kind in ("prod", "sum") and rounds_each_step):
        return None
    chain, tensor = [], node.inputs[0]
    for axis in reversed(axes):  # So that dropping an axis does not renumber those to come.
        kept = (1,) if node.options.get("keepdims") else ()
        info = replace(info, shape=(*info.shape[:axis], *kept, *info.shape[axis + 1 :]), layout=None)
        result = node.outputs[0] if axis == axes[0] else editor.add_tensor(info)
        chain.append(Node(node.kind, f"{node.name}-axis-{axis}", (tensor,), (result,), {**node.options, "axes": axis}))
        tensor = result
    return Substitution((node,), tuple(chain))


def delete_reshapes(editor: Editor, node: Node) -> Substitution | None:
    """A reshape goes if only fully connected layers read it, since they flatten their input themselves."""
    if node.kind != "reshape" or node.inputs[0] is None or not _is_needless(editor, node):
        return None
    return Substitution((node,), aliases={node.outputs[0]: node.inputs[0]})


def _is_needless(editor: Editor, reshape: Node) -> bool:
    (flat,) = reshape.outputs

    def flattens_alike(reader: Node) -> bool:
        if (reader.kind, reader.backend) != ("fully_connected", reshape.backend) or flat in reader.inputs[1:]:
            return False
        try:
            computation = editor.computation(replace(reader, inputs=(reshape.inputs[0], *reader.inputs[1:])))
        except ValidationError:
            return False
        return computation.outputs[0].shape == editor.output_info(reader).shape

    keeps_quant = editor.input_info(reshape).quant == editor.output_info(reshape).quant
    return keeps_quant and not editor.is_output(flat) and all(map(flattens_alike, editor.readers(flat)))


def objection(node: Node, graph: Graph, rounding: Rounding) -> str | None:
    """Why CpuAcc would refuse a node, or None."""
    if node.kind in _NO_WORKLOAD:
        return f"CpuAcc has no {node.kind} layer"
    for tensor in (*node.inputs, *node.outputs):
        if tensor is not None and (reason := _why_not_tensor(node.kind, graph.tensors[tensor])):
            return reason
    if node.kind in _LAYERS:
        layer = computation_of(node, graph, rounding).layer
        return _why_not_pool(layer) if isinstance(layer, Pooling) else _why_not_weighted(layer)
    output = graph.tensors[node.outputs[0]]
    if node.kind == "activation":
        return _why_not_function(as_activation(node.options["function"]), output)
    if node.kind == "softmax" and output.dtype == np.int8:  # For uint8, Arm NN overwrites the quantization instead.
        return _why_not_range("softmax", output, 1 / 256, 0)
    return None


def _why_not_tensor(kind: str, info: TensorInfo) -> str | None:
    lacks_bfloat16 = info.dtype.name == "bfloat16" and kind not in _TAKE_BFLOAT16
    if info.dtype == np.float64 or lacks_bfloat16 or (info.dtype in EIGHT_BIT_TYPES and kind in _NOT_QUANTIZED):
        return f"ACL has no {kind} for {info.dtype}"
    most = 4 if kind in _AT_MOST_4_AXES else _MOST_AXES
    return f"ACL takes at most {most} axes, got {info.summary()}" if info.ndim > most else None


def _why_not_weighted(layer: WeightedLayer) -> str | None:
    if layer.is_integer and layer.output.quant is None:
        return "ACL's layers always requantize, so they cannot return int32 accumulators"
    is_per_channel = bool(layer.w.quant and layer.w.quant.axis is not None)
    if is_per_channel and layer.name == "fully_connected":
        return "ACL's fully connected layer takes weights with one scale only"
    if layer.is_integer and layer.name == "fully_connected" and not layer.activation.bounds:
        return f"ACL's quantized fully connected layer can end only in a ReLU, got {layer.activation.name}"
    if is_per_channel and (layer.w.dtype != np.int8 or layer.w.zero_point != 0):
        return "weights with a scale for each channel must be int8 with zero point 0"
    if not is_per_channel and layer.w.dtype != layer.x.dtype:
        return f"weights with one scale must be {layer.x.dtype} like the input, got {layer.w.dtype}"
    if isinstance(layer, Convolution) and layer.name == "conv2d" and (reason := _why_not_dense(layer)):
        return reason
    return _why_not_function(layer.activation, layer.output)


def _why_not_dense(layer: Convolution) -> str | None:
    geometry = layer.geometry
    if layer.groups > 1:
        return f"ACL's convolution on a CPU has no groups, got {layer.groups}"
    if layer.layout == NHWC and geometry.kernel == geometry.stride == (1, 1) and geometry.is_padded:
        return "ACL skips im2col for an NHWC 1x1 convolution with stride 1, so it cannot have padding"
    return None


def _why_not_pool(layer: Pooling) -> str | None:
    if not layer.is_integer or layer.exclude_padding:
        return None
    if is_quantized_nhwc_average(layer) and layer.geometry.is_padded:
        return "ACL cannot count the padding in a quantized NHWC average pool; pad first, in a node of its own"
    if any(span.kernel <= max(span.before, span.after) for span in layer.geometry.spans):
        return "a quantized pool that counts its padding must be larger than that padding"
    return None


def _why_not_function(function: Activation, output: TensorInfo) -> str | None:
    if output.dtype not in EIGHT_BIT_TYPES:
        return None
    if function.name == "logistic":
        return _why_not_range("logistic", output, 1 / 256, 0)
    return _why_not_range("tanh", output, 1 / 128, 128) if function.name == "tanh" else None


def _why_not_range(name: str, output: TensorInfo, scale: float, steps_below_zero: int) -> str | None:
    """For the functions whose quantized output ACL fixes."""
    needed = Quantization(scale, np.iinfo(output.dtype).min + steps_below_zero)
    return None if output.quant == needed else f"the output of {name} must have {needed}, got {output.quant}"


NEON = Backend("neon", "cpu", rules=(fuse_activation, split_reduction, delete_reshapes), objection=objection)
