"""Which GPUs the kernels run on, and in which form."""

import os
from dataclasses import dataclass

import jax

from acl_jax.codegen import ffi
from acl_jax.codegen.gpu import driver

WARP = 32

_USUAL_MULTIPROCESSORS = 132  # Of an H100 or H200.


@dataclass(frozen=True)
class Architecture:
    name: str
    processor: str  # As PTX names it.
    cuda: tuple[int, int]  # The oldest release whose driver compiles it.
    shared_bytes: int  # That a block may have, on the smallest card that runs this code.
    is_hopper: bool


SM_80 = Architecture(
    "sm_80", "sm_80", (12, 0), 99 * 1024, is_hopper=False
)  # The driver compiles it for any later card too.
SM_90 = Architecture("sm_90", "sm_90a", (12, 4), 227 * 1024, is_hopper=True)
ARCHITECTURES = {architecture.name: architecture for architecture in (SM_80, SM_90)}


def gpus() -> list[jax.Device]:
    return jax.local_devices() if jax.default_backend() == "gpu" else []


def architecture() -> Architecture:
    """The best that all this process's GPUs have, and that `ACL_JAX_MAX_ISA` allows."""
    is_hopper = all(_capability(device) == (9, 0) and driver.version() >= SM_90.cuda for device in gpus())
    return SM_90 if is_hopper and _cap() != SM_80.name else SM_80


def why_not_here() -> str | None:
    """What keeps this process from the kernels. One that has no GPU may still lower them."""
    if _cap() == "none":
        return "ACL_JAX_MAX_ISA has turned the generated kernels off"
    for device in gpus():
        if _capability(device) < (8, 0):
            return f"it needs an NVIDIA GPU of compute capability 8.0 or later, got {device.device_kind}"
        if (version := driver.version()) < SM_80.cuda:
            return f"it needs a driver for CUDA 12.0 or later, got {'.'.join(map(str, version)) or 'none'}"
    return ffi.why_not_here()


def count_multiprocessors() -> int:
    return min((device.core_count for device in gpus()), default=_USUAL_MULTIPROCESSORS)


def _cap() -> str:
    return os.environ.get("ACL_JAX_MAX_ISA", "").lower()


def _capability(device: jax.Device) -> tuple[int, ...]:
    """Another maker's card has a name here, such as "gfx942"."""
    parts = str(getattr(device, "compute_capability", "")).split(".")
    return tuple(map(int, parts)) if all(map(str.isdigit, parts)) else ()
