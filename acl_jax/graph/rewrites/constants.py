"""Nodes that need not run with the model: those that nothing reads, and those that read only constants."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np

from acl_jax.core.tensor import Array
from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.evaluation import evaluate
from acl_jax.graph.ir import Node

_SMALL_RESULT = 2**16  # Elements.


def remove_dead_node(editor: Editor, node: Node) -> Substitution | None:
    return None if any(map(editor.is_needed, node.outputs)) else Substitution((node,))


def drop_empty_parts(editor: Editor, node: Node) -> Substitution | None:
    """A loop that was written out joins its first and last results to lists that have nothing in them."""
    if node.kind != "concatenate":
        return None
    parts = tuple(tensor for tensor in node.inputs if tensor is not None and editor.tensors[tensor].size)
    return Substitution((node,), (replace(node, inputs=parts),)) if 0 < len(parts) < len(node.inputs) else None


def fold_shape(editor: Editor, node: Node) -> Substitution | None:
    if node.kind != "shape":
        return None
    sizes = np.array(editor.input_info(node).shape, editor.output_info(node).dtype)
    return Substitution((node,), constants={node.outputs[0]: sizes})


def fold_constants(editor: Editor) -> None:
    """Compute every node that depends on no input. Those that need XLA share one program."""
    compiled: list[Node] = []
    known: set[int | None] = {None, *editor.constants}
    # A huge result, as of a broadcast, costs more to store than to compute, and would let a small file fill the memory.
    largest = max(_SMALL_RESULT, sum(value.size for value in editor.constants.values()))
    for node in editor.nodes():
        is_huge = any(editor.tensors[tensor].size > largest for tensor in node.outputs)
        if not known.issuperset(node.inputs) or is_huge or node.loops:
            continue
        known.update(node.outputs)
        if node.op.runs_in_numpy and node.inputs[0] in editor.constants:
            _store(editor, node, evaluate(node, editor.computation(node), editor.constants))
        else:
            compiled.append(node)
    if not compiled:
        return

    def run(values: dict[int, Array]) -> dict[int, Array]:
        for node in compiled:
            values |= evaluate(node, editor.computation(node), values)
        return {tensor: values[tensor] for node in compiled for tensor in node.outputs}

    operands = {t: editor.constants[t] for node in compiled for t in node.inputs if t in editor.constants}
    # Compiled ahead of time, it gives arrays even if the model is being made under the caller's `jit`.
    results = jax.jit(run).lower(operands).compile()(operands)
    for node in compiled:
        _store(editor, node, results)


def _store(editor: Editor, node: Node, results: Mapping[int, Array]) -> None:
    values = {tensor: np.asarray(results[tensor], editor.tensors[tensor].dtype, order="C") for tensor in node.outputs}
    editor.apply("fold_constants", Substitution((node,), constants=values))
