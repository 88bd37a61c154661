"""Where the kernels can run."""

import jax

# The kernels lower on every release that acl_jax supports, but have been run on a GPU only with these.
_PROVEN_RELEASES = ((0, 11),)
_HOPPER = "9.0"
_USUAL_MULTIPROCESSORS = 132  # Of an H100 or H200.


def _gpus() -> list:
    return jax.local_devices() if jax.default_backend() == "gpu" else []


def why_not_here() -> str | None:
    """What is wrong with this process's GPUs. One that has none may still lower the kernels for another machine."""
    others = [device.device_kind for device in _gpus() if getattr(device, "compute_capability", None) != _HOPPER]
    return f"it needs an NVIDIA Hopper GPU, such as an H100, got {others[0]}" if others else None


def is_proven() -> bool:
    """Whether the kernels are known to be exact and fast on this machine, so that `auto` may choose them."""
    return bool(_gpus()) and why_not_here() is None and jax.__version_info__[:2] in _PROVEN_RELEASES


def count_multiprocessors() -> int:
    return min((device.core_count for device in _gpus()), default=_USUAL_MULTIPROCESSORS)
