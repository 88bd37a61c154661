"""The table in docs/operators.md comes from the code. `python -m tests.operators.test_docs` writes it again."""

from pathlib import Path

from acl_jax.tflite.importer import to_graph
from acl_jax.tflite.operators import OPERATORS
from acl_jax.tflite.records import DTYPES
from tests.support.operator_cases import make_case
from tests.support.operator_files import File

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
COLUMNS = ("FLOAT32", "FLOAT16", "INT8", "UINT8", "INT32", "INT64", "BOOL")
HEADING = "## The operators\n\n"


def table():
    rows = [["Operator", "Node kind", *map(str.lower, COLUMNS)], ["---", "---", *[":-:"] * len(COLUMNS)]]
    for name, entry in OPERATORS.items():
        node = to_graph(File([make_case(name, DTYPES[entry.types[0]], 0)]).record).nodes[-1]
        rows.append([name, f"`{node.kind}`", *("✓" if column in entry.types else "" for column in COLUMNS)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def current_page():
    """The table is the page's last section."""
    return PAGE.read_text(encoding="utf-8").partition(HEADING)[0] + HEADING + table()


def test_the_table_is_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "run: python -m tests.operators.test_docs"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
