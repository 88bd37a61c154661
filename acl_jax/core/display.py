"""Text for terminals and tables for notebooks. Names come from model files, so none is ever read as markup."""

from collections.abc import Sequence
from html import escape

_MOST_ROWS, _LONGEST_CELL = 200, 120


def plain(value: object, width: int | None = None) -> str:
    r"""Text that a terminal shows and does not obey. Past `width` characters, its middle is left out.

    >>> print(plain("café\x1b[2J\n"), plain("model/block_1/conv", width=11))
    café\x1b[2J\n mode...conv
    """
    text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(value))
    if width is None or len(text) <= width:
        return text
    head = (width - 3) // 2
    return f"{text[:head]}...{text[head + 3 - width :]}"


def html_table(caption: str, rows: Sequence[Sequence[object]], header: Sequence[str] = ()) -> str:
    """A table under a caption of one or more lines. Rows beyond a few screens are only counted."""
    lines = [_row("th", header)] if header else []
    lines += [_row("td", row) for row in rows[:_MOST_ROWS]]
    if len(rows) > _MOST_ROWS:
        lines.append(_row("td", [f"and {len(rows) - _MOST_ROWS:,} more"]))
    return f"{html_text(caption)}<table>{''.join(lines)}</table>"


def html_text(text: str) -> str:
    """Text with its line breaks and spaces kept."""
    return f"<pre>{escape(text)}</pre>"


def _row(tag: str, cells: Sequence[object]) -> str:
    # Jupyter looks for formulas between dollar signs everywhere but in code.
    texts = (f"<code>{escape(plain(cell, _LONGEST_CELL))}</code>" for cell in cells)
    return "<tr>" + "".join(f'<{tag} style="text-align: left">{text}</{tag}>' for text in texts) + "</tr>"
