"""Tidying that must be done even if the process is stopped by a signal, where no exception unwinds the stack."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_pending: list[Callable[[], object]] = []


@contextmanager
def cleaning_up(action: Callable[[], object]) -> Iterator[None]:
    """Do `action` when the block ends, however it does. It must be safe at any point of the block, and twice."""
    _pending.append(action)
    try:
        yield
    finally:
        try:
            action()
        finally:
            _pending.remove(action)


def clean_up_now() -> None:
    """For a process that is about to end in the middle of its work."""
    for action in _pending[::-1]:
        with suppress(Exception):
            action()
