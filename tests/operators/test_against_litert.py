"""Every operator, in every type, against LiteRT's reference kernels."""

import jax
import numpy as np
import pytest

from acl_jax.graph.ir import computation_of
from acl_jax.quant.rounding import ROUNDINGS
from acl_jax.tflite.importer import to_graph
from acl_jax.tflite.operators import OPERATORS, recurrent
from tests.support.litert import LiteRT
from tests.support.operator_cases import MAKERS, NAMES_AND_TYPES, case_at_ties, make_case
from tests.support.operator_draws import Draw
from tests.support.operator_files import SAMPLES, File, case, constant, result, variable

NAMES = list(dict(NAMES_AND_TYPES))
GROUPS = [pytest.param(names := NAMES[i : i + 11], id=f"{names[0]}..{names[-1]}") for i in range(0, len(NAMES), 11)]


def side_by_side(names, seeds):
    """An operator with few types gets more cases of each, since its options matter as much as any other's."""
    pairs = [(name, dtype) for name, dtype in NAMES_AND_TYPES if name in names]
    return File(
        make_case(name, dtype, seed + extra)
        for name, dtype in pairs
        for seed in seeds
        for extra in range(2 if len(OPERATORS[name].types) <= 3 else 1)
    )


def test_every_operator_has_cases():
    assert MAKERS.keys() == OPERATORS.keys() - recurrent.OPERATORS.keys()


@pytest.mark.parametrize("names", GROUPS)
def test_one_sample(names):
    file = side_by_side(names, seeds=[0])
    assert file.differences(file.run(), LiteRT(file.bytes)(*file.inputs())) == []


@pytest.mark.parametrize("names", GROUPS)
def test_three_samples_with_x64(names):
    file = side_by_side(names, seeds=[10])
    theirs = LiteRT(file.bytes).each_sample(*file.inputs(SAMPLES))
    with jax.enable_x64(True):
        ours = file.run(SAMPLES)
    assert file.differences(ours, theirs) == []
    assert [output.dtype for output in ours] == [output.dtype for output in theirs]


def test_a_loaded_graph_has_one_node_for_each_operator():
    record = side_by_side(NAMES, seeds=[20]).record
    assert [node.outputs for node in to_graph(record).nodes] == [operator.outputs for operator in record.operators]


def uncompiled(file):
    """The outputs, from each node's kernel in turn. Hundreds of tables cost less so than in one program."""
    graph = to_graph(file.record)
    values = {**graph.constants, **dict(zip(graph.inputs, file.inputs(), strict=True))}
    for node in graph.nodes:
        values[node.outputs[0]] = computation_of(node, graph, ROUNDINGS["tflite"]).run(*map(values.get, node.inputs))
    return [np.asarray(values[output]) for output in graph.outputs]


def eight_bit_types(name):
    return [dtype for each, dtype in NAMES_AND_TYPES if each == name and dtype in (np.int8, np.uint8)]


UNARY = "ABS ELU EXP GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC QUANTIZE RELU RELU6 RELU_N1_TO_1 RSQRT SQRT TANH"


@pytest.mark.parametrize("name", UNARY.split())
def test_every_stored_value_at_many_scales(name):
    file = File(make_case(name, dtype, seed) for dtype in eight_bit_types(name) for seed in range(40))
    assert file.differences(uncompiled(file), LiteRT(file.bytes)(*file.inputs())) == []


@pytest.mark.parametrize("name", ["ABS", "LEAKY_RELU", "MUL", "PRELU", "QUANTIZE", "RELU"])
def test_ratios_of_scales_are_formed_in_float64(name):
    file = File(case_at_ties(name, np.int8, seed) for seed in range(12))
    assert file.differences(uncompiled(file), LiteRT(file.bytes)(*file.inputs())) == []


@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL", "DIV", "PRELU", "SQUARED_DIFFERENCE", "LESS"])
def test_every_pair_of_stored_values(name):
    def every_pair(draw, a_scale, b_scale, out_scale):
        a, b = (draw.every_value(draw.quant(scale, scale)) for scale in (a_scale, b_scale))
        rows = np.broadcast_to(a.samples[..., None], (SAMPLES, 1, 256, 256))
        cols = np.where(b.samples == b.quant[1], b.samples + 1, b.samples) if name == "DIV" else b.samples
        output = result(np.bool_) if name == "LESS" else draw.output(draw.quant(out_scale, out_scale))
        return case(name, [variable(rows, a.quant), variable(cols, b.quant)], output)

    # The first two put results at ties, where it shows whether a ratio was formed in float32 or float64.
    scales = [(0.06, 0.07, 0.003), (0.03, 0.01, 0.02), (0.0173, 0.0421, 0.0637)]
    file = File(every_pair(Draw(0, dtype), *each) for dtype in eight_bit_types(name) for each in scales)
    assert file.differences(file.run(), LiteRT(file.bytes)(*file.inputs())) == []


def test_edges():
    draw, real = Draw(0, np.int8), Draw(0, np.float32)
    x, quant = draw.input((1, 4, 6), draw.quant()), draw.quant()
    flat_rows = variable(np.full((SAMPLES, 1, 2, 300), quant[1], np.int8), quant)
    divisors = constant([7, -7, 49, 0.1, 3, -3], np.float32)
    multiples = variable(np.float32(draw.rng.integers(-9, 9, (SAMPLES, 1, 20, 1))) * divisors.value)
    empty = draw.output(x.quant)
    file = File(
        [
            case("L2_NORMALIZATION", [flat_rows], draw.output((1 / 128, 0))),
            case("L2_NORMALIZATION", [variable(np.zeros((SAMPLES, 1, 5), np.float32))], real.output()),
            case("SOFTMAX", [flat_rows], draw.output((1 / 256, -128)), beta=1.0),
            case("LOG_SOFTMAX", [flat_rows], draw.output((1 / 16, 127))),
            case("FLOOR_DIV", [multiples, divisors], real.output()),
            case("MEAN", [x, constant([])], draw.output(x.quant)),
            case("SLICE", [x, constant([0, 2, 0]), constant([1, 0, 6])], empty),
            case("CONCATENATION", [x, empty], draw.output(x.quant), axis=1),
            case("PAD", [real.input(()), constant(np.zeros((0, 2)))], real.output()),
            case("ADD", [real.input((1, 2, 1, 3, 1, 2)), real.input((2, 1, 4, 1))], real.output()),
            case("BATCH_MATMUL", [x, draw.input((1, 6, 3), (0.1, 40))], result(np.int32)),
            case("GATHER", [x, constant([[0, 5]])], draw.output(x.quant), axis=2, batch_dims=-1),
        ]
    )
    assert file.differences(file.run(SAMPLES), LiteRT(file.bytes).each_sample(*file.inputs(SAMPLES))) == []
