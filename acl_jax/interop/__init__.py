"""Our kernels behind `lax`'s convolution interface."""
