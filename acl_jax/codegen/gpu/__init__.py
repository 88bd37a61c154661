"""Kernels for NVIDIA GPUs: generated as PTX, loaded by the CUDA driver, and launched on XLA's stream."""
