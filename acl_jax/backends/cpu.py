"""The "cpu" backend: every node, by the methods that are fastest on a CPU."""

from acl_jax.backends.backend import Backend
from acl_jax.backends.views import from_rule
from acl_jax.graph.rewrites.fusion import fuse_activation
from acl_jax.graph.rewrites.padding import fold_pad_into_quantized_average

CPU = Backend("cpu", "cpu", stages=(from_rule(fold_pad_into_quantized_average), from_rule(fuse_activation)))
