"""A batch norm or an activation joins the layer before it."""

from dataclasses import replace

from acl_jax.core.activation import IDENTITY, as_activation
from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.ir import Node
from acl_jax.ops.layer import FLOAT_TYPES

_TAKE_AN_ACTIVATION = ("conv2d", "depthwise_conv2d", "fully_connected", "add")


def fuse_activation(editor: Editor, node: Node) -> Substitution | None:
    if node.kind != "activation" or not (layer := editor.private_producer(node.inputs[0], *_TAKE_AN_ACTIVATION)):
        return None
    before, after = editor.input_info(node), editor.output_info(node)
    function = as_activation(node.options["function"])
    # Only a clamp is sure to give the same integers inside an output stage, and only if nothing is rescaled.
    keeps_bits = before.dtype in FLOAT_TYPES or (function.bounds and before.quant == after.quant)
    if _has_activation(layer) or not keeps_bits:
        return None
    name, options = f"fused-{node.name}-into-{layer.name}", {**layer.options, "activation": function}
    return Substitution((layer, node), (replace(layer, name=name, outputs=node.outputs, options=options),))


def _has_activation(node: Node) -> bool:
    return as_activation(node.options.get("activation")) != IDENTITY
