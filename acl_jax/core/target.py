"""What code is chosen for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """Where a layer will run. Without an instruction set there are no generated kernels, only JAX's own code."""

    platform: str  # "cpu", "gpu" or "tpu", which stands for any other.
    isa: str | None = None
    threads: int = 1
