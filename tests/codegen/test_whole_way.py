"""A few rounds of `fuzz/networks.py`."""

import pytest

from tests.support.random_networks import check_network


@pytest.mark.parametrize(("seed", "target"), [(4, "cortex-m4"), (63, "host"), (94, "host"), (11, "cortex-m55")])
def test_a_random_network_has_litert_s_bits_in_python_and_on_a_device(seed, target, tmp_path):
    assert check_network(seed, target, tmp_path).ruined == ()
