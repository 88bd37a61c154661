"""Results to standard output and notes to standard error. Names come from files, so nothing is read as markup."""

import json
import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import PurePath

from rich.cells import cell_len

from acl_jax.core.cleanup import cleaning_up
from acl_jax.core.display import plain


def say(*lines: object) -> None:
    """Print results, each argument as one line."""
    print("\n".join(map(plain, lines)), flush=True)


def note(*lines: object) -> None:
    """Print progress or a remark, each argument as one line."""
    with suppress(OSError):  # A note that cannot be shown is no reason to lose the results.
        print("\n".join(map(plain, lines)), file=sys.stderr, flush=True)


@contextmanager
def progress_bar(title: str, total: int, *, visible: bool = True) -> Iterator[Callable[[int], None]]:
    """A function that moves a bar on standard error by some steps. Only a terminal gets the bar."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    if not (visible and console.is_terminal):
        yield lambda steps: None
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    progress = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    with cleaning_up(progress.stop):  # It hides the cursor.
        progress.start()
        yield partial(progress.advance, progress.add_task(title, total=total))


def print_table(
    header: Sequence[str] | None, rows: Iterable[Sequence[object]], *, right: Collection[int] = (), indent: int = 0
) -> None:
    """Aligned columns, those in `right` to the right. A row is never wrapped or cut, so `grep` finds it whole."""
    table = [[plain(cell) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [gaps[i] + cell if i in right else cell + gaps[i] for i, cell in enumerate(row)]
        say(" " * indent + "  ".join(cells).rstrip())


def print_json(report: Mapping[str, object]) -> None:
    """One strict JSON object with a `format_version`. Arrays become lists, and NaN and infinities null."""
    print(json.dumps(_as_json({"format_version": 1, **report}), indent=2), flush=True)


def _as_json(value: object) -> object:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, PurePath) else value
