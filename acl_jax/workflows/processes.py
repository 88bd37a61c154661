"""Sharing small results among the processes of a `jax.distributed` job."""

import json
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from acl_jax.core.errors import require

T = TypeVar("T")


def on_every_process(work: Callable[[], T]) -> list[T]:
    """Each process's result of `work`, which JSON must be able to hold. If one fails all do, and none waits in vain."""
    if jax.process_count() == 1:
        return [work()]
    _gather(None)  # Processes must connect within seconds of each other, but may finish far apart.
    try:
        result = work()
    except Exception as error:
        _gather(str(error))
        raise
    for process, failure in enumerate(_gather(None)):
        require(failure is None, f"process {process} failed: {failure}")
    return _gather(result)


def _gather(value: T) -> list[T]:
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    rows = multihost_utils.process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    return [json.loads(row.tobytes()) for row in rows]
