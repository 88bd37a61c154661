"""The float graph whose ranges are measured: each tensor that is left in it will be rounded."""

from collections.abc import Collection
from dataclasses import replace

from acl_jax.core.activation import as_activation
from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.rewrites import simplify
from acl_jax.graph.rewrites.driver import rewrite
from acl_jax.graph.rewrites.fusion import fuse_activation
from acl_jax.quant.rounding import Rounding


def prepared(graph: Graph, rounding: Rounding, marked: Collection[Node] = ()) -> tuple[Graph, set[int]]:
    """(the graph with all that can be folded into its layers, the outputs of what became of the `marked` nodes)."""
    editor = Editor(graph, rounding)
    simplify(editor, lambda _: False)
    rewrite(editor, [fuse_activation], veto=lambda fused: any(map(_has_curved_activation, fused.new)))
    rewrite(editor, [split_off_activation])
    tensors = {tensor for node in marked for tensor in node.outputs}
    for change in editor.rewrites:
        if any(tensors.intersection(node.outputs) for node in change.old):
            tensors.update(tensor for node in change.new for tensor in node.outputs)
    return editor.graph(), tensors


def split_off_activation(editor: Editor, node: Node) -> Substitution | None:
    """Only a clamp can share its quantization with the values before it."""
    if not _has_curved_activation(node):
        return None
    name = f"{node.name}/linear"
    linear = editor.add_tensor(replace(editor.output_info(node), name=name))
    layer = replace(node, name=name, outputs=(linear,), options={**node.options, "activation": None})
    activation = Node("activation", node.name, (linear,), node.outputs, {"function": node.options["activation"]})
    return Substitution((node,), (layer, activation))


def _has_curved_activation(node: Node) -> bool:
    """At its end. That of a recurrent layer is inside it."""
    return not node.op.several_outputs and as_activation(node.options.get("activation")).bounds is None
