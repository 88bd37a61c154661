"""The page on the optimiser leaves nothing out."""

import re
from pathlib import Path

from acl_jax.backends import BACKENDS
from acl_jax.graph.kinds import KINDS
from acl_jax.graph.rewrites import FIRST_RULES, GENERIC_RULES

PAGE = Path(__file__).parents[2] / "docs" / "optimiser.md"


def test_every_kind_and_rule_is_named():
    rules = [rule.__name__ for rule in (*FIRST_RULES, *GENERIC_RULES)]
    stages = [stage.name for name in ("reference", "neon") for stage in BACKENDS[name].stages]
    assert {*KINDS, *rules, *stages} <= set(re.findall(r"`(\w+)`", PAGE.read_text()))
