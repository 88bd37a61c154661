"""Whatever happens to a file, it gives `ModelError` or a model that runs. `fuzz/` searches harder, in the same ways."""

import random

import jax
import numpy as np
import pytest

import acl_jax as acl
from tests.support.damage import spoil_bytes, spoil_fields
from tests.support.exports import small_files
from tests.support.programs import PROGRAMS, file_of
from tests.support.stored_weights import densified, four_bit_layers

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module", params=["operators", "programs"])
def files(request):
    if request.param == "operators":
        return list(small_files().values())
    return list(map(file_of, (*PROGRAMS, four_bit_layers, lambda g: densified(g, count=3))))


@pytest.mark.parametrize(("spoil", "count"), [(spoil_bytes, 600), (spoil_fields, 400)])
def test_a_mutant_is_refused_or_runs(files, spoil, count):
    loaded = []
    for seed in range(count):
        rng = random.Random(seed)
        try:
            loaded.append(acl.load(spoil(rng.choice(files), rng)))
        except acl.ModelError:
            continue
    assert count / 10 < len(loaded) < count * 9 / 10, "the damage must be neither always fatal nor always harmless"

    ending = [model for model in loaded if not model.graph.loops]
    small = [model for model in ending if all(info.size < 10_000 for info in model.inputs + model.outputs)]
    for model in small[:20]:
        results = jax.tree.leaves(model(*(np.ones(info.shape, info.dtype) for info in model.inputs)))
        assert [result.shape for result in results] == [info.shape for info in model.outputs]
