"""8-bit kernels for NVIDIA's Hopper GPUs, in Pallas Mosaic GPU. `docs/gpu.md` explains how they work."""
