"""A damaged operator is refused with `ModelError`, or else runs and gives what its kind said it would."""

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.graph.ir import computation_of
from acl_jax.quant.rounding import ROUNDINGS
from acl_jax.tflite.importer import to_graph
from acl_jax.tflite.operators import OPERATORS
from acl_jax.tflite.records import DTYPES
from tests.support.operator_cases import MAKERS, make_case
from tests.support.operator_damage import damaged
from tests.support.operator_draws import Draw
from tests.support.operator_files import File


def check(record):
    """Whether the file was accepted."""
    try:
        graph = to_graph(record)
    except acl.ModelError:
        return False
    node = graph.nodes[-1]
    kernel = computation_of(node, graph, ROUNDINGS["tflite"])

    def run(*operands):
        if kernel.pack:
            operands = (*operands[: kernel.activations], kernel.pack(*operands[kernel.activations :]))
        return jax.tree.leaves(kernel.run(*operands))

    def as_held(infos):
        held = jax.dtypes.canonicalize_dtype
        return [None if info is None else jax.ShapeDtypeStruct(info.shape, held(info.dtype)) for info in infos]

    assert as_held(jax.eval_shape(run, *as_held(graph.input_infos(node)))) == as_held(kernel.outputs)
    return True


def damaged_cases(name, seeds):
    for seed in seeds:
        draw = Draw(seed, np.float32)
        with np.errstate(all="ignore"):
            yield damaged(make_case(name, DTYPES[draw.choice(*OPERATORS[name].types)], seed), draw)


@pytest.mark.filterwarnings("error")
def test_damage_is_refused_or_harmless():
    accepted = []
    for name in MAKERS:
        for each in damaged_cases(name, range(20)):
            try:
                accepted.append(check(File([each]).record))
            except Exception as error:
                error.add_note(str(each))
                raise
    assert 0.2 < np.mean(accepted) < 0.8
