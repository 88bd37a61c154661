"""Rewrites around elementwise nodes."""

from dataclasses import replace

from acl_jax.core.layout import moves_data
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.ir import Node
from acl_jax.graph.rewrites.shapes import axes_of, undoes


def add_broadcast_reshape(editor: Editor, node: Node) -> Substitution | None:
    """The operand of lower rank gets leading axes of length 1, so that an axis means the same in both."""
    if not node.op.elementwise or len(node.inputs) != 2:
        return None
    rank = editor.output_info(node).ndim
    for position in range(2):
        info = editor.input_info(node, position)
        if info.ndim < rank and _has_one_scale(info):
            shape = (1,) * (rank - info.ndim) + info.shape
            raised = editor.add_tensor(replace(info, shape=shape, layout=None))
            reshape = Node("reshape", f"reshape-for-{node.name}", (node.inputs[position],), (raised,), {"shape": shape})
            inputs = tuple(raised if i == position else tensor for i, tensor in enumerate(node.inputs))
            return Substitution((node,), (reshape, replace(node, inputs=inputs)))
    return None


def move_transpose_up(editor: Editor, node: Node) -> Substitution | None:
    """A transpose moves to the operands of the elementwise nodes before it, if fewer transposes are left in the end.

    Arm NN moves it regardless, which can double the transposes, or part an activation from its layer.
    """
    if node.kind != "transpose" or not (region := _elementwise_region(editor, node)):
        return None
    axes, inner = axes_of(node), {member.outputs[0] for member in region}
    operands = list(dict.fromkeys(t for member in region for t in member.inputs if t is not None and t not in inner))
    saved = moves_data(editor.input_info(node).shape, axes)
    if sum(_cost_of_transposing(editor, tensor, axes) for tensor in operands) >= saved:
        return None

    def transposed(tensor: int) -> int:
        info = editor.tensors[tensor]
        return editor.add_tensor(replace(info, shape=tuple(info.shape[axis] for axis in axes), layout=None))

    moved: dict[int | None, int] = {tensor: transposed(tensor) for tensor in (*operands, *sorted(inner))}
    moved[node.inputs[0]] = node.outputs[0]
    transposes = [
        replace(node, name=f"{node.name}-of-{tensor}", inputs=(tensor,), outputs=(moved[tensor],))
        for tensor in operands
    ]
    members = [
        replace(member, inputs=tuple(map(moved.get, member.inputs)), outputs=(moved[member.outputs[0]],))
        for member in region
    ]
    return Substitution((*region, node), (*transposes, *members))


def _elementwise_region(editor: Editor, transpose: Node) -> list[Node]:
    """The elementwise nodes whose results only the transpose needs, in running order."""
    before, after = editor.input_info(transpose), editor.output_info(transpose)
    region = []
    pending = [transpose.inputs[0]] if before.quant == after.quant else []
    while pending:
        member = editor.private_producer(pending.pop())
        infos = [info for info in editor.scope.input_infos(member) if info] if member else []
        if (
            member
            and member.op.elementwise
            and all(info.ndim == before.ndim and _has_one_scale(info) for info in infos)
        ):
            region.append(member)
            pending += member.inputs
    return region[::-1]


def _cost_of_transposing(editor: Editor, tensor: int, axes: tuple[int, ...]) -> int:
    """How many more transposes there will be for this operand, once the other rules have tidied up."""
    producer = editor.producer(tensor)
    if producer and producer.kind == "transpose":
        vanishes = bool(editor.only_reader(tensor))
        return (not undoes(axes, axes_of(producer))) - vanishes
    return tensor not in editor.constants and moves_data(editor.tensors[tensor].shape, axes)


def _has_one_scale(info: TensorInfo) -> bool:
    return info.quant is None or info.quant.axis is None
