import numpy as np
import pytest

import acl_jax as acl
from acl_jax.quant.rounding import ROUNDINGS
from tests.support.graphs import BACKENDS, assert_all_agree, fired
from tests.support.random_graphs import random_graph

# Three types and five roundings, so the seeds meet every pair of them.
SEEDS = range(15)
DTYPES = [np.int8, np.uint8, np.float32]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_backend_gives_the_unoptimised_results(seed):
    graph, rounding = random_graph(seed, DTYPES[seed % 3]), list(ROUNDINGS)[seed % len(ROUNDINGS)]
    plain = acl.Model(graph, rounding=rounding, backends=["reference"], optimize=False)
    assert_all_agree(plain, *(acl.Model(graph, rounding=rounding, backends=names) for names in BACKENDS))


def test_the_graphs_exercise_the_rules():
    rules = {
        rule for seed in SEEDS for rule in fired(acl.Model(random_graph(seed, DTYPES[seed % 3]), backends=["cpu"]))
    }
    assert rules >= {
        "add_broadcast_reshape", "bypass_inverse_transposes", "drop_identity_reshape", "fold_constants",
        "fold_pad_into_convolution", "fold_pad_into_pool", "fold_pad_into_quantized_average", "fuse_activation",
        "fuse_batch_norm", "merge_reshapes", "move_transpose_up", "remove_dead_node",
    }  # fmt: skip
