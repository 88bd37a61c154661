"""The GPU kernels, each written for one `Thread`."""
