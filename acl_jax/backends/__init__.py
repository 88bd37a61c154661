"""For each backend, the nodes that it accepts, its own rewrites, and how it runs a node."""
