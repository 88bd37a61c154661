"""The rewrites that come before backends are assigned. None of them changes a bit of an integer result."""

from acl_jax.graph.editor import Editor
from acl_jax.graph.rewrites import broadcasting, constants, fusion, inlining, padding, shapes
from acl_jax.graph.rewrites.driver import Rule, Veto, rewrite

# They give constant folding all that it can have, and no more.
FIRST_RULES: tuple[Rule, ...] = (
    constants.remove_dead_node,
    inlining.inline_composite,
    inlining.identity_as_reshape,
    constants.drop_empty_parts,
    constants.fold_shape,
    broadcasting.add_broadcast_reshape,
)
GENERIC_RULES: tuple[Rule, ...] = (
    constants.remove_dead_node,
    shapes.squash_equal_siblings,
    shapes.bypass_inverse_transposes,
    shapes.merge_transposes,
    broadcasting.move_transpose_up,
    shapes.transpose_as_reshape,
    shapes.merge_reshapes,
    shapes.drop_identity_reshape,
    padding.fold_pad_into_convolution,
    padding.fold_pad_into_pool,
    shapes.transpose_and_batch_to_space,
    fusion.fuse_batch_norm,
)


def simplify(editor: Editor, veto: Veto) -> None:
    """Apply the generic rules. `veto` can stop a substitution that would not suit the backends."""
    rewrite(editor, FIRST_RULES, veto)
    constants.fold_constants(editor)
    rewrite(editor, GENERIC_RULES, veto)
    constants.fold_constants(editor)  # Transposes may have moved up to constants.
