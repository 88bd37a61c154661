"""The immutable graph, its operators, its evaluator, its builder and its rewrites."""

from acl_jax.graph import kinds  # noqa: F401 - importing them fills `OPS`.
