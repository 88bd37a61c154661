"""The handler by which XLA launches a schedule on its stream, and the schedules that this process has loaded for it.

A program names its schedule by a key, so it holds no addresses of this process. XLA may record the launches, together
with its own, in a CUDA graph.
"""

import ctypes
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import jax
import numpy as np

from acl_jax.codegen import ffi, machine_code
from acl_jax.codegen.gpu import driver, hardware
from acl_jax.codegen.gpu.ptx import Kernel, ptx_of
from acl_jax.codegen.gpu.schedule import Schedule
from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.isa.portable import PORTABLE
from acl_jax.codegen.machine import count_cores

_MOST_POINTERS = 8
# A loaded schedule is a key, the schedule loaded before it, a count, and its launches.
_HEADER = np.dtype([("key", "i8"), ("earlier", "i8"), ("count", "i8")])
_LAUNCH = np.dtype(
    [
        ("grid_and_block", "u4", 6),  # From here to `kernel` it is a `CUlaunchConfig`, which lacks only its stream.
        ("shared_bytes", "u8"),
        ("stream", "i8"),
        ("attributes", "i8"),
        ("attribute_count", "i8"),
        ("kernel", "i8"),
        ("pointers", "i8", (_MOST_POINTERS, 2)),
    ]
)
# A `CUlaunchAttribute` that lets a kernel start before the last has ended. See `Thread.await_inputs`.
_OVERLAP = machine_code.immortal(np.array([6, 1, *[0] * 7], np.int64))

_loading = threading.Lock()


def call(
    schedule: Schedule, arguments: Sequence[jax.Array], results: Sequence[jax.ShapeDtypeStruct]
) -> list[jax.Array]:
    """Run the schedule as one FFI call. A process without a GPU can lower it, and loads nothing."""
    if hardware.gpus():
        with _loading:
            _load(schedule)
    workspace = jax.ShapeDtypeStruct((schedule.workspace_bytes // 256 + 1, 256), np.uint8)
    return list(jax.ffi.ffi_call(name(), [*results, workspace])(*arguments, schedule=np.int64(schedule.key))[:-1])


def name() -> str:
    return f"acl_jax_gpu_{machine_code.generator_version()[:16]}"


@cache
def _load(schedule: Schedule) -> None:
    kernels = list(dict.fromkeys(launch.kernel for launch in schedule.launches))
    with ThreadPoolExecutor(count_cores()) as pool:
        handles = dict(zip(kernels, pool.map(_load_kernel, kernels), strict=True))
    launches = np.zeros(len(schedule.launches), _LAUNCH)
    for index, (launch, (kernel, pointers)) in enumerate(zip(launches, schedule.launches, strict=True)):
        launch["grid_and_block"] = kernel.blocks, 1, 1, hardware.WARP * kernel.warps, 1, 1
        launch["shared_bytes"], launch["kernel"] = kernel.shared_bytes, handles[kernel]
        launch["pointers"][: len(pointers)] = pointers
        # The first waits, since what XLA ran before it may have made the weights.
        launch["attributes"] = _OVERLAP.ctypes.data
        launch["attribute_count"] = index > 0 and kernel.architecture.is_hopper
    latest = _register()
    header = np.array((schedule.key, latest.value, len(launches)), _HEADER)
    loaded = machine_code.immortal(np.frombuffer(header.tobytes() + launches.tobytes(), np.int64))
    latest.value = loaded.ctypes.data


@cache
def _load_kernel(kernel: Kernel) -> int:
    ordinals = [device.local_hardware_id for device in hardware.gpus()]
    return driver.load_kernel(ptx_of(kernel), kernel.name, kernel.shared_bytes, ordinals)


@cache
def _register() -> ctypes.c_int64:
    """Make the handler known to JAX, and give its word for the schedule that was loaded last."""
    machine_code.load("gpu handler", PORTABLE, _write_handler)
    for function in ("cuLaunchKernelEx", "cuGetErrorName"):
        _word(f"acl_{function}").value = driver.address_of(function)
    handler = ctypes.CFUNCTYPE(None)(machine_code.address_of("acl_gpu_handler"))
    jax.ffi.register_ffi_target(name(), jax.ffi.pycapsule(handler), platform="CUDA")
    return _word("acl_latest_schedule")


def _word(symbol: str) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(machine_code.address_of(symbol))


def _write_handler(b: Builder) -> None:
    with b.function("acl_gpu_handler", 1) as (address,):
        frame = ffi.Frame(b, address)
        frame.answer_metadata(is_recordable=True)
        schedule, (regions, _), stream = _find(b, frame), frame.buffers(), frame.stream()
        config, pointers, parameters = (b.stack(size) for size in (_at("kernel"), *[8 * _MOST_POINTERS] * 2))
        with b.loop(0, b.load(schedule, at=_at("count", _HEADER))) as index:
            launch = schedule + _HEADER.itemsize + index * _LAUNCH.itemsize
            b.store(config, b.load(launch, np.int64, _at("kernel") // 8))
            b.store(config, stream, at=_at("stream"))
            for slot in range(_MOST_POINTERS):
                region, offset = (b.load(launch, at=_at("pointers") + 16 * slot + 8 * part) for part in range(2))
                b.store(pointers, frame.data(regions, region) + offset, at=8 * slot)
                b.store(parameters, pointers + 8 * slot, at=8 * slot)
            status = _driver(b, "cuLaunchKernelEx", config, b.load(launch, at=_at("kernel")), parameters, 0)
            with b.when(status.differs(0)):
                message = b.stack(8)
                _driver(b, "cuGetErrorName", status.astype(np.int64), message)
                frame.fail(b.load(message))


def _find(b: Builder, frame: ffi.Frame) -> Value:
    key, schedule = frame.integer_attribute(), b.variable(b.load(b.shared_word("acl_latest_schedule")))
    with b.forever() as leave_if:
        with b.when(schedule.get().equals(0)):
            frame.fail_as_not_loaded()
        leave_if(b.load(schedule.get(), at=_at("key", _HEADER)).equals(key))
        schedule.set(b.load(schedule.get(), at=_at("earlier", _HEADER)))
    return schedule.get()


def _driver(b: Builder, function: str, *arguments: Value | int) -> Value:
    return b.call(b.load(b.shared_word(f"acl_{function}")), *arguments).astype(np.int32)


def _at(field: str, record: np.dtype = _LAUNCH) -> int:
    assert record.fields
    return record.fields[field][1]
