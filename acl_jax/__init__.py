"""Arm Compute Library's convolutions and Arm NN's optimiser as pure, jitted JAX functions."""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. Each is imported on first use, so `acl-jax --help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
