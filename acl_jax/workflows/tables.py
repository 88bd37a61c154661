"""What label and truth files share: rows that pair a name with a class index."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from acl_jax.core.errors import ValidationError

_DELIMITERS = ",;\t|"
_SEPARATORS = f"{_DELIMITERS}: "
_INDEX = r"""["']?(?P<index>[-+]?[0-9]{1,9})(?:\.00?)?["']?"""  # "1.000" may mean a thousand.
_INDEX_FIRST = re.compile(rf"{_INDEX}[.)]?[{_SEPARATORS}]+(?P<name>.+)")
_INDEX_LAST = re.compile(rf"(?P<name>.*[^{_SEPARATORS}])[{_SEPARATORS}]+{_INDEX}")
LONGEST_LINE = 4096  # Of those that can be a name and an index.
_MOST_HEADER_LINES = 4


class Line(NamedTuple):
    number: int
    text: str

    def __str__(self) -> str:
        return f"line {self.number} ({self.text[:80]!r})"


class Pair(NamedTuple):
    line: Line
    name: str
    label: int


def lines_of(text: str) -> list[Line]:
    """The lines that are neither blank nor comments, without the empty cells that a spreadsheet leaves."""
    rows = enumerate(re.split(r"\r\n|\r|\n", text.replace("\xa0", " ")), start=1)
    lines = [Line(number, row.rstrip(f"{_DELIMITERS} \x1a").strip(" \ufeff")) for number, row in rows]
    return [line for line in lines if line.text.strip(f'{_DELIMITERS} "') and not line.text.startswith("# ")]


def unquoted(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "\"'":
        return cell[1:-1].replace(cell[0] * 2, cell[0]).strip()
    return cell


def cells(text: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error as error:
        raise ValidationError(f"a line cannot be read as a table's row: {error}") from None


def find_pairs(
    lines: Sequence[Line], names: Sequence[str], indices: Sequence[str], *, usually_first: bool
) -> list[Pair | Line]:
    """Each line as a `Pair`, or as it is if it is none.

    A header may pick two of several columns, by the titles in `names` and `indices`, best first. Otherwise the index
    is at whichever end of the lines has it more often, and `usually_first` settles a tie.
    """
    if (columns := titled_columns(lines, names, indices, fewest=3)) is not None:
        found = ((line, name, re.fullmatch(_INDEX, index)) for line, name, index in columns)
        return [Pair(line, name, int(match["index"])) if match else line for line, name, match in found]
    patterns = (_INDEX_FIRST, _INDEX_LAST) if usually_first else (_INDEX_LAST, _INDEX_FIRST)
    readings = ([_pair(line, pattern) for line in lines] for pattern in patterns)
    return max(readings, key=_plausibility)


def _plausibility(rows: Sequence[Pair | Line]) -> tuple[int, int]:
    """Where both ends have numbers, the index is the one that is set apart by more than a space."""
    pairs = [row for row in rows if isinstance(row, Pair)]
    return len(pairs), -sum(any(delimiter in pair.name for delimiter in _DELIMITERS) for pair in pairs)


def _pair(line: Line, pattern: re.Pattern[str]) -> Pair | Line:
    match = pattern.fullmatch(line.text.lstrip(_DELIMITERS)) if len(line.text) <= LONGEST_LINE else None
    return Pair(line, unquoted(match["name"]), int(match["index"])) if match else line


def titled_columns(
    lines: Sequence[Line], names: Sequence[str], indices: Sequence[str], *, fewest: int
) -> list[tuple[Line, str, str]] | None:
    """The lines below a header of at least `fewest` titles, with their cells under one of `names` and of `indices`."""
    for position, header in enumerate(lines[:_MOST_HEADER_LINES]):
        for delimiter in _DELIMITERS:
            titles = [title_key(cell) for cell in cells(header.text, delimiter)]
            name = next((titles.index(title) for title in names if title in titles), None)
            index = next((titles.index(title) for title in indices if title in titles), None)
            if len(titles) >= fewest and name is not None and index is not None and name != index:
                return [_from_columns(line, delimiter, name, index) for line in lines[position + 1 :]]
    return None


def _from_columns(line: Line, delimiter: str, name: int, index: int) -> tuple[Line, str, str]:
    row = cells(line.text, delimiter)
    return (line, row[name], row[index]) if len(row) > max(name, index) else (line, "", "")


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[0-9.,]+", cell))


def title_key(title: str) -> str:
    """One spelling for "Class name", "class_name" and "ClassName"."""
    return re.sub(r"[\W_]", "", title).lower()


def after_header(rows: Sequence[Pair | Line]) -> Sequence[Pair | Line]:
    """The rows from the first pair on, if no more than a title and a header come before it."""
    for position, row in enumerate(rows[: _MOST_HEADER_LINES + 1]):
        if isinstance(row, Pair):
            return rows[position:]
    return rows
