"""The page on the optimiser leaves nothing out."""

import re
from pathlib import Path

from acl_jax.backends import BACKENDS
from acl_jax.graph.kinds import OPS
from acl_jax.graph.rewrites import FIRST_RULES, GENERIC_RULES

PAGE = Path(__file__).parents[2] / "docs" / "optimiser.md"


def test_every_kind_and_rule_is_named():
    rules = [rule.__name__ for rule in (*FIRST_RULES, *GENERIC_RULES)]
    rules += [rule.__name__ for backend in BACKENDS.values() for rule in backend.rules]
    assert {*OPS, *rules} <= set(re.findall(r"`(\w+)`", PAGE.read_text()))
