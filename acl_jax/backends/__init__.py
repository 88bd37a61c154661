"""For each backend, the nodes that it accepts, its own rewrites, and how it runs a node."""

from acl_jax.backends.backend import Backend

BACKENDS = {
    backend.name: backend for backend in (Backend("cpu", "cpu"), Backend("gpu", "gpu"), Backend("reference", None))
}
