"""The "neon" backend: what Arm NN's CpuAcc would accept and fuse, run on whatever device JAX has."""

from collections.abc import Sequence
from dataclasses import replace

from acl_jax.backends.backend import Backend
from acl_jax.backends.neon_support import objection
from acl_jax.backends.views import Stage, Views, from_rule
from acl_jax.core.errors import ValidationError
from acl_jax.graph.editor import Editor
from acl_jax.graph.ir import Node
from acl_jax.graph.rewrites.fusion import fuse_activation


def delete_reshapes(editor: Editor, nodes: Sequence[Node]) -> Views:
    """A reshape goes if only fully connected layers read it, since they flatten their input themselves."""
    deleted = [node for node in nodes if node.kind == "reshape" and _is_needless(editor, node)]
    gone = set(deleted)
    return Views(untouched=[node for node in nodes if node not in gone], deleted=deleted)


def _is_needless(editor: Editor, reshape: Node) -> bool:
    (flat,) = reshape.outputs

    def flattens_alike(reader: Node) -> bool:
        if (reader.kind, reader.backend) != ("fully_connected", reshape.backend) or flat in reader.inputs[1:]:
            return False
        try:
            kernel = editor.kernel(replace(reader, inputs=(reshape.inputs[0], *reader.inputs[1:])))
        except ValidationError:
            return False
        return kernel.outputs[0].shape == editor.output_info(reader).shape

    keeps_quant = editor.input_info(reshape).quant == editor.output_info(reshape).quant
    return keeps_quant and not editor.is_output(flat) and all(map(flattens_alike, editor.readers(flat)))


NEON = Backend(
    "neon", "cpu", stages=(from_rule(fuse_activation), Stage("delete_reshapes", delete_reshapes)), objection=objection
)
