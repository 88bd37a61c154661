"""Nodes that only wrap others. A reshape takes over each change of name or scale, and later rules drop most."""

from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.surgery import copied


def identity_as_reshape(editor: Editor, node: Node) -> Substitution | None:
    if node.kind != "identity":
        return None
    return Substitution((node,), (_move(editor, node.name, node.inputs[0], node.outputs[0]),))


def inline_composite(editor: Editor, node: Node) -> Substitution | None:
    if node.kind != "composite":
        return None
    body: Graph = node.options["body"]
    nodes, indices = copied(body, {}, editor.add_tensor, f"{node.name}/")
    entries = [
        _move(editor, f"{node.name}/input_{position}", operand, indices[tensor])
        for position, (operand, tensor) in enumerate(zip(node.inputs, body.inputs, strict=True))
        if tensor not in body.constants
    ]
    exits = [
        _move(editor, f"{node.name}/output_{position}", indices[tensor], result)
        for position, (tensor, result) in enumerate(zip(body.outputs, node.outputs, strict=True))
    ]
    return Substitution((node,), (*entries, *nodes, *exits))


def _move(editor: Editor, name: str, source: int | None, target: int) -> Node:
    return Node("reshape", name, (source,), (target,), {"shape": editor.tensors[target].shape})
