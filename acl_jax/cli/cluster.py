"""The options with which several processes or hosts share one command."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

_LOOPBACK = ("127.", "localhost:", "[::1]:")

Coordinator = Annotated[
    str | None,
    typer.Option(
        "--coordinator",
        metavar="HOST:PORT",
        envvar="JAX_COORDINATOR_ADDRESS",
        help="Several processes: where process 0 listens.",
    ),
]
Processes = Annotated[
    int | None,
    typer.Option("--processes", metavar="N", min=1, envvar="JAX_NUM_PROCESSES", help="Several processes: how many."),
]
ProcessId = Annotated[
    int | None,
    typer.Option(
        "--process-id", metavar="I", min=0, envvar="JAX_PROCESS_ID", help="Several processes: this one, from 0."
    ),
]


@contextmanager
def joined(coordinator: str | None, processes: int | None, process_id: int | None) -> Iterator[None]:
    """A block in which the processes work together, if the options ask for several. Print results after it."""
    if (coordinator, processes, process_id) == (None, None, None):
        yield
        return
    _start(coordinator, processes, process_id)
    results = os.dup(1)
    os.dup2(2, 1)  # The library that connects them greets standard output, which would spoil --json.
    try:
        yield
    finally:
        os.dup2(results, 1)
        os.close(results)


def _start(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    import jax

    if coordinator is None or processes is None or process_id is None:
        raise typer.BadParameter("--coordinator, --processes and --process-id must be given together")
    address = re.fullmatch(r"\S+:([0-9]{1,5})", coordinator)
    if not address or not 0 < int(address[1]) < 2**16:
        raise typer.BadParameter(f"--coordinator must be HOST:PORT, as in 127.0.0.1:7000, got {coordinator!r}")
    if process_id >= processes:
        raise typer.BadParameter(f"--process-id must be 0 to {processes - 1}, got {process_id}")
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="deactivate",  # It would ask the cloud's metadata service for what we were given.
        # By default JAX listens on every interface, even for a job that is all on this machine.
        coordinator_bind_address=coordinator if coordinator.startswith(_LOOPBACK) else None,
    )
