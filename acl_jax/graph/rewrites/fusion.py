"""A batch norm or an activation joins the layer before it."""

from dataclasses import replace

import numpy as np

from acl_jax.core import layout as layouts
from acl_jax.core.activation import IDENTITY, as_activation
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.ir import Node
from acl_jax.ops.layer import FLOAT_TYPES
from acl_jax.quant.rounding import Rounding, clamp_range


def fuse_batch_norm(editor: Editor, node: Node) -> Substitution | None:
    """With k = gamma / sqrt(variance + epsilon), the weights become k * w and the bias k * (bias - mean) + beta."""
    conv = editor.private_producer(node.inputs[0], "conv2d", "depthwise_conv2d") if node.kind == "batch_norm" else None
    if conv is None or _has_activation(conv) or node.outputs[0] in editor.quantized_later:
        return None
    parameters = [tensor for tensor in (*node.inputs[1:], *conv.inputs[1:]) if tensor is not None]
    if not all(tensor in editor.constants and not editor.tensors[tensor].quant for tensor in parameters):
        return None
    mean, variance, gamma, beta, w, *bias = (editor.constants[tensor].astype(np.float64) for tensor in parameters)
    layer = editor.computation(conv).layer
    with np.errstate(all="ignore"):
        factor = gamma / np.sqrt(variance + node.options["epsilon"])
        new_w = (w * factor.reshape(layouts.arrange(layer.weights_layout, 1, O=-1))).astype(layer.w.dtype)
        new_bias = ((sum(bias) - mean) * factor + beta).astype(layer.w.dtype)
    if not (np.isfinite(new_w).all() and np.isfinite(new_bias).all()):  # Half types overflow early.
        return None
    inputs = (
        conv.inputs[0],
        editor.add_tensor(editor.input_info(conv, 1), new_w),
        editor.add_tensor(TensorInfo(new_bias.shape, new_bias.dtype), new_bias),
    )
    name, options = (
        f"fused-{node.name}-into-{conv.name}",
        {**conv.options, "activation": node.options.get("activation")},
    )
    return Substitution((conv, node), (replace(conv, name=name, inputs=inputs, outputs=node.outputs, options=options),))


def fuse_activation(editor: Editor, node: Node) -> Substitution | None:
    layer = editor.private_producer(node.inputs[0]) if node.kind == "activation" else None
    if layer is None or not layer.op.absorbs_activation:
        return None
    before, after = editor.input_info(node), editor.output_info(node)
    function = as_activation(node.options["function"])
    if function.bounds:
        can_fuse = before.quant == after.quant and _clamps_alike(editor.rounding, function.bounds, after)
    else:
        # Inside a layer it may round in another way, so no integer may depend on it. ACL's batch norm only clamps.
        reaches_integers = before.dtype not in FLOAT_TYPES or node.outputs[0] in editor.quantized_later
        can_fuse = not reaches_integers and layer.kind != "batch_norm"
    if _has_activation(layer) or not can_fuse:
        return None
    name, options = f"fused-{node.name}-into-{layer.name}", {**layer.options, "activation": function}
    return Substitution((layer, node), (replace(layer, name=name, outputs=node.outputs, options=options),))


def _clamps_alike(rounding: Rounding, bounds: tuple[float, float], output: TensorInfo) -> bool:
    """Whether the bounds round to the same stored values in a layer as in a node of their own."""
    quant, dtype = output.quant, output.dtype
    return not quant or rounding.fused_range(bounds, quant, dtype) == clamp_range(bounds, quant, dtype)


def _has_activation(node: Node) -> bool:
    return as_activation(node.options.get("activation")) != IDENTITY
