"""Nodes that need not run with the model: those that nothing reads, and those that read only constants."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.ir import Node

# Their kernels compute in NumPy when they are given NumPy arrays, so folding them compiles nothing.
_HOST_KINDS = ("dequantize", "reshape", "transpose")
# A larger result is only stored if it is no larger than what it is made from.
_SMALL_RESULT = 2**16


def remove_dead_node(editor: Editor, node: Node) -> Substitution | None:
    is_needed = any(editor.readers(tensor) or editor.is_output(tensor) for tensor in node.outputs)
    return None if is_needed else Substitution((node,))


def fold_shape(editor: Editor, node: Node) -> Substitution | None:
    if node.kind != "shape":
        return None
    sizes = np.array(editor.input_info(node).shape, editor.output_info(node).dtype)
    return Substitution((node,), constants={node.outputs[0]: sizes})


def fold_constants(editor: Editor) -> None:
    """Compute every node that depends on no input. Those that need XLA share one program."""
    compiled: list[Node] = []
    known: set[int | None] = {None, *editor.constants}
    for node in editor.nodes():
        if not known.issuperset(node.inputs) or _expands(editor, node):
            continue
        known.update(node.outputs)
        if node.kind in _HOST_KINDS and node.inputs[0] in editor.constants:
            _store(editor, node, _evaluate(editor, [node], editor.constants))
        else:
            compiled.append(node)
    if not compiled:
        return
    operands = {t: editor.constants[t] for node in compiled for t in node.inputs if t in editor.constants}
    # Compiled ahead of time, it gives arrays even if the model is being made under the caller's `jit`.
    results = jax.jit(lambda values: _evaluate(editor, compiled, values)).lower(operands).compile()(operands)
    for node in compiled:
        _store(editor, node, results)


def _expands(editor: Editor, node: Node) -> bool:
    """Whether storing the result, as of a broadcast, would cost more than computing it."""
    read = sum(info.size for info in editor.scope.input_infos(node) if info)
    return sum(editor.tensors[tensor].size for tensor in node.outputs) > max(read, _SMALL_RESULT)


def _evaluate(editor: Editor, nodes: Iterable[Node], constants: Mapping[int, Any]) -> dict[int, Any]:
    results: dict[int, Any] = {}
    for node in nodes:
        kernel = editor.kernel(node)
        operands = [None if t is None else results[t] if t in results else constants[t] for t in node.inputs]
        if kernel.pack:
            operands[kernel.activations :] = [kernel.pack(*operands[kernel.activations :])]
        values = kernel.run(*operands)
        results.update(zip(node.outputs, values if isinstance(values, tuple) else (values,), strict=True))
    return results


def _store(editor: Editor, node: Node, results: Mapping[int, Any]) -> None:
    values = {tensor: np.asarray(results[tensor], editor.tensors[tensor].dtype, order="C") for tensor in node.outputs}
    editor.apply("fold_constants", Substitution((node,), constants=values))
