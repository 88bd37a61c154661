"""Benchmarks. Run each from the repository root, as `python -m bench.NAME`, with nothing else running."""
