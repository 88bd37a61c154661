"""Loops that Ctrl-C can stop.

XLA cannot be interrupted, and only the main thread hears a signal. So a program with a loop runs on another thread
while its caller waits, and now and then the loop asks the host whether to go on.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

import jax
import numpy as np
from jax import lax

_Carry = TypeVar("_Carry")
_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")

_WORK_BETWEEN_QUESTIONS = 2**26  # In multiply-adds or elements: some tens of milliseconds.
_LEAST_WORK = 2**10  # What a turn costs in itself.

_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


def interruptible(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`function`, whose loops end if the caller is interrupted. Nothing else may trace them, and calls take turns."""
    stop, turn = threading.Event(), threading.Lock()

    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        x64, device = jax.enable_x64.value, jax.default_device.value  # These settings may be local to this thread.

        def run() -> _Result:
            _stop.set(stop)
            with jax.enable_x64(x64), jax.default_device(device):
                return jax.block_until_ready(function(*args, **kwargs))

        with turn, ThreadPoolExecutor(1, thread_name_prefix="acl_jax") as pool:
            stop.clear()
            try:
                return pool.submit(run).result()
            finally:
                stop.set()

    return call


def repeat_while(
    holds: Callable[[_Carry], jax.Array], step: Callable[[_Carry], _Carry], start: _Carry, work: int
) -> _Carry:
    """`lax.while_loop`, for a step that does about this much `work`."""
    if (stop := _stop.get()) is None:
        return lax.while_loop(holds, step, start)
    turns = max(_WORK_BETWEEN_QUESTIONS // (work + _LEAST_WORK), 1)

    def unless_stopped(going: np.ndarray) -> np.ndarray:
        return np.logical_and(going, not stop.is_set())

    def some_turns(state: tuple[jax.Array, _Carry]) -> tuple[jax.Array, _Carry]:
        _, carry = lax.while_loop(
            lambda inner: (inner[0] < turns) & holds(inner[1]),
            lambda inner: (inner[0] + 1, step(inner[1])),
            (0, state[1]),
        )
        going = jax.numpy.asarray(holds(carry))
        return jax.pure_callback(unless_stopped, going, going, vmap_method="broadcast_all"), carry

    return lax.while_loop(lambda state: state[0], some_turns, (jax.numpy.asarray(True), start))[1]
