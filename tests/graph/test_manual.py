"""The manual leaves out no operator or rule, and quotes the code as it is."""

import re
from pathlib import Path

from acl_jax.backends import BACKENDS
from acl_jax.graph.kinds import OPS
from acl_jax.graph.rewrites import FIRST_RULES, GENERIC_RULES

ROOT = Path(__file__).parents[2]


def test_every_kind_and_rule_is_named():
    rules = [rule.__name__ for rule in (*FIRST_RULES, *GENERIC_RULES)]
    rules += [rule.__name__ for backend in BACKENDS.values() for rule in backend.rules]
    assert {*OPS, *rules} <= set(re.findall(r"`(\w+)`", (ROOT / "docs" / "optimiser.md").read_text("utf-8")))


def test_the_operator_that_is_walked_through_is_the_real_one():
    quoted = re.findall(r"```python3\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text("utf-8"), re.DOTALL)
    for code, file in zip(quoted, ["graph/kinds/shapes.py", "tflite/operators/__init__.py"], strict=True):
        assert code in (ROOT / "acl_jax" / file).read_text("utf-8")
