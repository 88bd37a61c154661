"""A JAX function to a `Graph`, by its jaxpr. Nothing else knows JAX's primitives by name."""
