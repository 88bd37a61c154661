"""The target that this process is: its best instruction set that is allowed, and that proves right."""

import ctypes
import os
import warnings
from functools import cache

import numpy as np

from acl_jax.codegen import ffi, machine_code
from acl_jax.codegen.gpu import hardware
from acl_jax.codegen.ir import Builder
from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.isa.portable import Isa
from acl_jax.codegen.machine import count_cores, machine_name
from acl_jax.core.errors import one_of
from acl_jax.core.target import Target

_TRIALS = 64


def host_target(platform: str = "cpu", threads: int | None = None) -> Target:
    """`ACL_JAX_MAX_ISA` caps the instruction set of a CPU or of a GPU; "none" leaves only JAX's own code on both."""
    if platform not in ("cpu", "gpu"):
        return Target(platform)
    cap = os.environ.get("ACL_JAX_MAX_ISA", "").lower()
    if cap:
        one_of("ACL_JAX_MAX_ISA", cap, ["none", *ISAS, *hardware.ARCHITECTURES])
    if platform == "gpu":
        return Target(
            platform, hardware.architecture().name if hardware.gpus() and not hardware.why_not_here() else None
        )
    return Target(platform, _best_isa("" if cap in hardware.ARCHITECTURES else cap), threads or count_cores())


def is_supported(isa: Isa) -> bool:
    """Whether this CPU, and its operating system, can run the instruction set."""
    return isa.machine in ("", machine_name()) and _host_features().issuperset(isa.features)


@cache
def _best_isa(cap: str) -> str | None:
    names = ["none", *ISAS]
    allowed = names[1 : names.index(cap) + 1] if cap else names[1:]
    if not allowed or os.name != "posix":  # The threads are POSIX's.
        return None
    if reason := ffi.why_not_here():
        warnings.warn(f"acl_jax is running without its generated kernels, and so more slowly: {reason}", stacklevel=2)
        return None
    for isa in filter(is_supported, (ISAS[name] for name in reversed(allowed))):
        if agrees_with_twin(isa):
            return isa.name
        warnings.warn(f"this CPU's {isa.name} instructions give wrong results, so acl_jax avoids them", stacklevel=2)
    return None


@cache
def _host_features() -> frozenset[str]:
    if machine_name() == "aarch64":  # There LLVM reports few features, or none.
        found = np.show_config(mode="dicts")["SIMD Extensions"]
        return frozenset(["neon", *["dotprod"] * ("ASIMDDP" in (*found["baseline"], *found.get("found", ())))])
    if machine_name() != "x86_64":
        return frozenset()
    return frozenset(name for name, present in machine_code.llvm().get_host_cpu_features().items() if present)


@cache
def agrees_with_twin(isa: Isa) -> bool:
    """Whether each of its instructions gives the bits of the portable one, on extreme and on random values."""
    name = f"acl_check_{isa.name}"
    machine_code.load(name, isa, lambda b: write_check(b, isa, name))
    operands = trial_operands(isa)
    check = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(machine_code.address_of(name))
    return check(operands.ctypes.data) == 0


def trial_operands(isa: Isa) -> np.ndarray:
    """Bytes that are all one extreme at first, and then scrambled."""
    scrambled = (np.arange(_TRIALS * 3 * isa.vector_bytes, dtype=np.uint32) ** 2 * 2654435761 >> 13).astype(np.uint8)
    trials = scrambled.reshape(_TRIALS, 3, -1)
    trials[:16, 1:] = np.array([0x00, 0x7F, 0x80, 0xFF])[np.indices((4, 4)).reshape(2, -1).T, None]
    trials[16:32, :, 1::2] = 0  # So that some 16-bit values need no saturating.
    return trials


def write_check(b: Builder, isa: Isa, name: str) -> None:
    """A function of `trial_operands` that returns 1 if any instruction differs from its twin."""
    twin = isa.twin(isa)
    with b.function(name, 1) as (trials,), b.loop(0, _TRIALS) as trial:
        first = trials + trial * (3 * isa.vector_bytes)
        sums, x, w = (b.load(first, np.int32, isa.lanes, at=index * isa.vector_bytes) for index in range(3))
        results, scrambled = [], trials + (_TRIALS * 3 * isa.vector_bytes - 256)
        sums = sums.resized(1) if isa.is_small else sums
        for dot in filter(None, (isa.word_dot, isa.byte_dot)):
            lanes = sums.lanes * dot.depth
            operands, weights = (
                b.load(first, kind, lanes, at=index * isa.vector_bytes) for index, kind in enumerate(dot[:2], start=1)
            )
            results.append([table.dot(sums, operands, weights) for table in (isa, twin)])
            results += [[table.total(sums, operands) for table in (isa, twin)]] if isa.is_small else []
        if isa.is_small:
            for rounds in (False, True):
                results.append([table.high_multiply(x, w & 2**31 - 1, rounds=rounds) for table in (isa, twin)])
        else:
            for wide, narrow in ((np.int32, np.int16), (np.int16, np.int8), (np.int16, np.uint8)):
                results.append([table.narrow(x.view(wide), w.view(wide), np.dtype(narrow)) for table in (isa, twin)])
            part = np.dtype(np.uint8), isa.vector_bytes - 3, isa.vector_bytes, b.integer(1)
            results.append([table.load_first(first, *part) for table in (isa, twin)])
        if isa.has_fast_floor:
            parts = w & 2**31 - 128, w & 127, w.like(2**30)
            high, low, nudge = (each.astype(np.float32) * 2.0**-39 for each in parts)
            results.append([table.floor_of_line(x >> 15, high, low, nudge, high.like(0.5)) for table in (isa, twin)])
        results.append([table.look_up(scrambled, x.view(np.uint8)) for table in (isa, twin)])
        for own, portable in results:
            with b.when(b.reduce("umax", (own ^ portable).view(np.uint32)).differs(0)):
                b.leave(1)
