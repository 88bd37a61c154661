"""The immutable graph, its operators, its evaluator, its builder and its rewrites."""
