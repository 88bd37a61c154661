"""The page on the optimiser runs as it is written, and leaves nothing out."""

import re
from pathlib import Path

from acl_jax.backends import BACKENDS
from acl_jax.graph.kinds import KINDS
from acl_jax.graph.rewrites import FIRST_RULES, GENERIC_RULES

PAGE = Path(__file__).parents[2] / "docs" / "optimiser.md"


def test_the_examples_run():
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), PAGE.name, "exec"), {})


def test_every_kind_and_rule_is_named():
    rules = [rule.__name__ for rule in (*FIRST_RULES, *GENERIC_RULES)]
    stages = [stage.name for name in ("reference", "neon") for stage in BACKENDS[name].stages]
    assert {*KINDS, *rules, *stages} <= set(re.findall(r"`(\w+)`", PAGE.read_text()))
