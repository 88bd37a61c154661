"""The immutable graph, its node kinds, its builder and its rewrites."""
