"""One executable on every core at once, or on the caller's alone.

XLA shares each matrix product among its client's pool of threads, and no option of an executable stops it. When every
core has work of its own, those threads only get in the way. A client's pool is as large as the set of cores that its
maker may run on, so a thread that is pinned to one core can make a client that keeps to that core.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.sharding import make_single_device_sharding

from acl_jax.core.host import count_cores, return_freed_memory

Executable = Callable[..., Any]

# From a system that cannot pin a thread, or a later jaxlib that makes its clients in another way.
_NOT_ALLOWED = (AttributeError, ImportError, OSError, TypeError)
_LOADED_AT_ONCE = 3  # Loading a copy takes several times the memory that it keeps.

# Handing a NumPy array to a CPU client is not a transfer that the caller's guard is meant to stop.
within_the_host = partial(jax.transfer_guard_host_to_device, "allow")


@dataclass(frozen=True)
class Crew:
    """A thread for each core, and the executable that it calls. All crews share the same threads."""

    threads: Sequence[ThreadPoolExecutor]
    executables: Sequence[Executable]

    @classmethod
    def loose(cls, executable: Executable, most: int | None = None) -> Self:
        """Its threads run on any core, and all call this one executable."""
        threads = _loose_threads()[:most]
        return cls(threads, [executable] * len(threads))

    @classmethod
    def pinned(cls, function: jax.stages.Wrapped, arguments: Sequence[jax.ShapeDtypeStruct]) -> Self:
        """Each thread has one core, a client, and a copy of one compilation; or else the crew is a loose one."""
        if devices := _pinned_threads():
            compile_for = partial(_compile, function, arguments)
            (_, first), *others = devices.items()
            executable = compile_for(first)
            with suppress(AttributeError, NotImplementedError, ValueError):  # JAX cannot copy every executable.
                load_for = partial(_load, serialize_executable.serialize(executable))
                # One that came from JAX's persistent cache is copied without its code. The others can come from there.
                copy_for = load_for if _runs(load_for(first), arguments) else compile_for
                return cls(list(devices), [executable, *_copies(copy_for, others)])
        return cls.loose(function.lower(*arguments).compile())

    def share_out(self, do: Callable[[Executable, int], None], jobs: Iterable[int]) -> None:
        """Call `do` for each job, with the executable of whichever thread is free first."""
        waiting = deque(jobs)

        @_with_these_settings
        def work(executable: Executable) -> None:
            while True:
                try:
                    job = waiting.popleft()
                except IndexError:
                    return
                do(executable, job)

        needed = list(zip(self.threads, self.executables, strict=True))[: len(waiting)]
        try:
            for shift in [thread.submit(work, executable) for thread, executable in needed]:
                shift.result()
        finally:
            waiting.clear()  # After an error or Ctrl-C.


@cache
def lone_device() -> jax.Device | None:
    """A device that computes on whichever thread calls it, and wakes no other."""
    with suppress(*_NOT_ALLOWED), _thread() as thread:
        cores = sorted(os.sched_getaffinity(0))
        # The little that XLA still hands to its pool should not fall on the same core in every process.
        return thread.submit(_claim, cores[os.getpid() % len(cores)]).result()
    return None


@cache
def _loose_threads() -> list[ThreadPoolExecutor]:
    return [_thread() for _ in range(count_cores())]


@cache
def _pinned_threads() -> dict[ThreadPoolExecutor, jax.Device]:
    with suppress(*_NOT_ALLOWED):
        if len(cores := sorted(os.sched_getaffinity(0))) > 1:
            return {(thread := _thread()): thread.submit(_claim, core).result() for core in cores}
    return {}


def _thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, thread_name_prefix="acl_jax")


def _claim(core: int) -> jax.Device:
    from jaxlib.xla_client import make_cpu_client

    os.sched_setaffinity(0, {core})  # On Linux this binds just the calling thread.
    client: Any = make_cpu_client(asynchronous=False, num_devices=1)
    return client.local_devices()[0]


def _copies(
    copy_for: Callable[[jax.Device], Executable], owners: Sequence[tuple[ThreadPoolExecutor, jax.Device]]
) -> list[Executable]:
    copies: list[Executable] = []
    for start in range(0, len(owners), _LOADED_AT_ONCE):
        return_freed_memory()
        wave = owners[start : start + _LOADED_AT_ONCE]
        loading = [thread.submit(_with_these_settings(copy_for), device) for thread, device in wave]
        copies += (copy.result() for copy in loading)
    return_freed_memory()
    return copies


def _with_these_settings(function: Callable[..., Any]) -> Callable[..., Any]:
    """For another thread to call. The caller's settings may be local to its own."""
    x64, device = jax.enable_x64.value, jax.default_device.value

    def call(*arguments: Any) -> Any:
        with jax.enable_x64(x64), jax.default_device(device):
            return function(*arguments)

    return call


def _compile(
    function: jax.stages.Wrapped, arguments: Sequence[jax.ShapeDtypeStruct], device: jax.Device
) -> jax.stages.Compiled:
    placed = (argument.update(sharding=make_single_device_sharding(device)) for argument in arguments)
    return function.lower(*placed).compile()


def _runs(executable: Executable, arguments: Sequence[jax.ShapeDtypeStruct]) -> bool:
    with suppress(jax.errors.JaxRuntimeError), within_the_host():
        jax.block_until_ready(executable(*(np.zeros(argument.shape, argument.dtype) for argument in arguments)))
        return True
    return False


def _load(image: tuple[Any, Any, Any], device: jax.Device) -> Executable:
    return serialize_executable.deserialize_and_load(*image, backend=device.client, execution_devices=[device])
