"""The ONNX project's own node tests: the first few of each operator. `tests/support/onnx_node_cases.py` runs all."""

import pytest

from acl_jax.onnx.operators import EXPANDED, OPERATORS
from tests.support.onnx_node_cases import cases, check, operator_of

NAMES = sorted({*OPERATORS, *EXPANDED})
CASES_AN_OPERATOR = 4


@pytest.mark.parametrize("names", [NAMES[start::4] for start in range(4)], ids=range(4))
def test_operators(names):
    for name in names:
        own = [case for case in cases() if operator_of(case) == name]
        ran = [check(case) for case in own[:: -(-len(own) // CASES_AN_OPERATOR) or 1]]
        assert any(ran) or not own or "Sequence" in name, name  # A sequence can only be inside a model.
