"""For each backend, the nodes that it accepts, its own rewrites, and how it runs a node."""

from acl_jax.backends import gpu
from acl_jax.backends.backend import Backend
from acl_jax.backends.cpu import CPU
from acl_jax.backends.neon import NEON
from acl_jax.backends.views import from_pass, from_rule
from acl_jax.graph.rewrites.fusion import fuse_activation
from acl_jax.graph.rewrites.padding import fold_pad_into_quantized_average

GPU = Backend(
    "gpu",
    "gpu",
    kinds={"fused_layers": gpu.fused_layers},
    stages=(from_rule(fold_pad_into_quantized_average), from_rule(fuse_activation), from_pass(gpu.fuse_layers)),
)
REFERENCE = Backend("reference", None, stages=(from_rule(fold_pad_into_quantized_average),))

BACKENDS = {backend.name: backend for backend in (CPU, GPU, REFERENCE, NEON)}
