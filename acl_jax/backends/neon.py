"""The "neon" backend: what Arm NN's CpuAcc would accept and fuse, run on whatever device JAX has."""

from dataclasses import replace

from acl_jax.backends.backend import Backend
from acl_jax.backends.neon_support import objection
from acl_jax.core.errors import ValidationError
from acl_jax.graph.checks import distinct_axes
from acl_jax.graph.editor import Editor, Substitution
from acl_jax.graph.ir import Node
from acl_jax.graph.rewrites import fusion
from acl_jax.ops.layer import EIGHT_BIT_TYPES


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


NEON = Backend("neon", "cpu", rules=(fuse_activation, split_reduction, delete_reshapes), objection=objection)
