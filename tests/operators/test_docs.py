"""The table in docs/operators.md comes from the code. `python -m tests.operators.test_docs` writes it again."""

from pathlib import Path

from acl_jax.tflite.operators import OPERATORS

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
COLUMNS = ("FLOAT32", "FLOAT16", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL")
HEADING = "## The operators\n\n"


def table():
    rows = [["Operator", "Node kind", *map(str.lower, COLUMNS)], ["---", "---", *[":-:"] * len(COLUMNS)]]
    for name, entry in OPERATORS.items():
        rows.append([name, f"`{entry.kind}`", *("✓" if column in entry.types else "" for column in COLUMNS)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def current_page():
    """The table is the page's last section."""
    return PAGE.read_text(encoding="utf-8").partition(HEADING)[0] + HEADING + table()


def test_the_table_is_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "run: python -m tests.operators.test_docs"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
