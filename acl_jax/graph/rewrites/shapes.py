"""Fewer and cheaper transposes and reshapes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from acl_jax.core.layout import NCHW, NHWC, moves_data, permutation
from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.ir import Node

_VIEWS = ("reshape", "transpose")


def squash_equal_siblings(editor: Editor, node: Node) -> Substitution | None:
    """Equal transposes, or equal reshapes, of one tensor are done once."""
    if node.kind not in _VIEWS:
        return None
    siblings = (reader for reader in editor.readers(_source(node)) if reader.kind == node.kind)
    if next(siblings) is not node:  # The first acts for all, or many siblings would take quadratic time.
        return None
    kept = {_effect(editor, node): node}
    twins = {}
    for sibling in siblings:
        twin = kept.setdefault(_effect(editor, sibling), sibling)
        if twin is not sibling and _can_alias(editor, sibling.outputs[0], twin.outputs[0]):
            twins[sibling] = twin
    aliases = {sibling.outputs[0]: twin.outputs[0] for sibling, twin in twins.items()}
    return Substitution(tuple(twins), aliases=aliases) if twins else None


def bypass_inverse_transposes(editor: Editor, node: Node) -> Substitution | None:
    """A transpose that undoes another is not needed. The other stays if something else reads it."""
    first = editor.producer(node.inputs[0]) if node.kind == "transpose" else None
    if first is None or first.kind != "transpose" or not undoes(axes_of(node), axes_of(first)):
        return None
    if not _can_alias(editor, node.outputs[0], _source(first)):
        return None
    old = (first, node) if editor.only_reader(first.outputs[0]) else (node,)
    return Substitution(old, aliases={node.outputs[0]: _source(first)})


def merge_transposes(editor: Editor, node: Node) -> Substitution | None:
    if node.kind != "transpose" or not (first := editor.private_producer(node.inputs[0], "transpose")):
        return None
    return _merged(first, node, axes=_composed(axes_of(first), axes_of(node)))


def transpose_as_reshape(editor: Editor, node: Node) -> Substitution | None:
    """A transpose that only moves axes of length 1 moves no data."""
    if node.kind != "transpose" or moves_data(editor.input_info(node).shape, axes_of(node)):
        return None
    return Substitution((node,), (replace(node, kind="reshape", options={"shape": editor.output_info(node).shape}),))


def merge_reshapes(editor: Editor, node: Node) -> Substitution | None:
    if node.kind != "reshape" or not (first := editor.private_producer(node.inputs[0], "reshape")):
        return None
    return _merged(first, node, shape=editor.output_info(node).shape)


def drop_identity_reshape(editor: Editor, node: Node) -> Substitution | None:
    if node.kind != "reshape" or not _can_alias(editor, node.outputs[0], _source(node)):
        return None
    return Substitution((node,), aliases={node.outputs[0]: _source(node)})


def transpose_and_batch_to_space(editor: Editor, node: Node) -> Substitution | None:
    """Converters spell `depth_to_space` for one channel as channels moved to the batch, and the batch to space."""
    first = editor.private_producer(node.inputs[0], "transpose") if node.kind == "batch_to_space" else None
    if first is None or axes_of(first) != permutation(NHWC, "CHWN"):
        return None
    image, between, block = editor.input_info(first), editor.output_info(first), tuple(node.options["block"])
    batch, _, _, channels = image.shape
    is_square = block == (block[0], block[0]) and not np.any(node.options.get("crops") or 0)
    if not is_square or (batch, channels) != (1, block[0] ** 2) or image.layout == NCHW or image.quant != between.quant:
        return None
    merged = replace(node, kind="depth_to_space", inputs=first.inputs, options={"block": block[0]})
    return Substitution((first, node), (merged,))


def axes_of(transpose: Node) -> tuple[int, ...]:
    axes = transpose.options["axes"]
    return tuple(int(axis) % len(axes) for axis in axes)


def undoes(second: Sequence[int], first: Sequence[int]) -> bool:
    return _composed(first, second) == tuple(range(len(first)))


def _composed(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
    return tuple(first[axis] for axis in second)


def _source(node: Node) -> int:
    assert node.inputs[0] is not None
    return node.inputs[0]


def _effect(editor: Editor, node: Node) -> object:
    output = editor.output_info(node)
    return axes_of(node) if node.kind == "transpose" else output.shape, output.quant


def _merged(first: Node, second: Node, **options: Sequence[int]) -> Substitution:
    return Substitution((first, second), (replace(second, inputs=first.inputs, options=options),))


def _can_alias(editor: Editor, tensor: int, alias: int) -> bool:
    """Whether the tensor's readers would understand the alias, which holds the same values, in the same way."""
    own, other = editor.tensors[tensor], editor.tensors[alias]
    if (own.shape, own.dtype, own.quant) != (other.shape, other.dtype, other.quant):
        return False

    def reads_alike(reader: Node) -> bool:
        named = reader.options.get("layout")
        same_layout = (named or own.layout or NHWC) == (other.layout or named or NHWC)
        return reader.op.elementwise or reader.kind in _VIEWS or (same_layout and tensor not in reader.inputs[1:])

    return own.layout == other.layout or all(map(reads_alike, editor.readers(tensor)))
