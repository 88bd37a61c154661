"""For each backend, the nodes that it accepts, its own rewrites, and how it runs a node."""

from acl_jax.backends import gpu
from acl_jax.backends.backend import Backend
from acl_jax.backends.neon import NEON
from acl_jax.graph.rewrites.fusion import fuse_activation
from acl_jax.graph.rewrites.padding import fold_pad_into_quantized_average

CPU = Backend("cpu", "cpu", rules=(fold_pad_into_quantized_average, fuse_activation))
GPU = Backend("gpu", "gpu", rules=CPU.rules, fuse=gpu.fuse_layers)
REFERENCE = Backend("reference", None, rules=(fold_pad_into_quantized_average,))

BACKENDS = {backend.name: backend for backend in (CPU, GPU, REFERENCE, NEON)}
