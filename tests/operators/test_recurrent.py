"""The recurrent operators over several steps, against LiteRT and TFLite Micro: every output and every variable."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.tflite.operators import recurrent
from tests.operators.test_damage import check
from tests.support import data
from tests.support.litert import LiteRT, Micro, assert_matches
from tests.support.operator_damage import damaged
from tests.support.operator_draws import Draw
from tests.support.operator_files import Case, case, constant, difference, result, variable
from tests.support.recurrent_cases import (
    MAKERS,
    NAMES_AND_KINDS,
    StreamFile,
    Variable,
    make_case,
    our_stream,
    their_stream,
)

SEQUENCE = "UNIDIRECTIONAL_SEQUENCE_LSTM"
IN_MICRO = {
    "int8 LSTM": (SEQUENCE, "int8", {}),
    "int16 LSTM": (SEQUENCE, "int16", {}),
    "SVDF with int16 state": ("SVDF", "int8", {}),
    "SVDF with int8 state": ("SVDF", "int8", {"state_type": np.int8}),
}


def differences(cases, oracle=LiteRT, *, streams=2, **options):
    file = StreamFile(cases)
    xs = file.stream(4, streams)
    theirs = their_stream(file.bytes, xs, file.outputs + file.variables, oracle)
    ours = our_stream(file.load(**options), xs, [f"t{index}" for index in file.variables])
    faults = (difference(a.reshape(b.shape), b) for a, b in zip(ours, theirs, strict=True))
    return [f"{fault}: {owner}" for fault, owner in zip(faults, file.owners, strict=True) if fault]


def test_every_operator_has_cases():
    assert {make_case(name, "float", 0).code for name in MAKERS} == recurrent.OPERATORS.keys()


@pytest.mark.parametrize(("name", "kind"), NAMES_AND_KINDS)
def test_generated_kernels(name, kind):
    seeds = range(8 if (name, kind) == (SEQUENCE, "int8") else 3)
    assert differences(make_case(name, kind, seed) for seed in seeds) == []


@pytest.mark.parametrize("kind", ["float", "hybrid", "int8"])
def test_definitions_with_x64(kind):
    cases = [make_case(name, kind, 10) for name, each in NAMES_AND_KINDS if each == kind]
    with jax.enable_x64(True):
        assert differences(cases + [make_case(SEQUENCE, kind, seed) for seed in (1, 2)], backends=["reference"]) == []


@pytest.mark.parametrize("which", IN_MICRO)
def test_as_tflite_micro(which):
    name, kind, options = IN_MICRO[which]
    cases = [make_case(name, kind, seed, plain=True, **options) for seed in range(4)]
    assert differences(cases, Micro, rounding="tflite_micro") == []
    # What LiteRT cannot run has TFLite Micro's bits under any rounding.
    rounding = "tflite_micro" if which in ("int8 LSTM", "SVDF with int16 state") else "tflite"
    assert differences(cases[:2], Micro, rounding=rounding, backends=["reference"]) == []


@pytest.mark.parametrize(
    ("name", "kind"), [pair for pair in NAMES_AND_KINDS if not pair[0].startswith(("BI", "basic"))]
)
def test_a_graph_without_its_file_is_saved_with_the_same_results(name, kind, tmp_path):
    refusals = []
    for seed in (0, 1, 2, 4, 5):  # LiteRT crashes on a projection from one cell.
        file = StreamFile([make_case(name, kind, seed)])
        try:
            acl.save(acl.Model(replace(file.load().compiled.source)), tmp_path / "m.tflite")
        except acl.UnsupportedError as error:
            refusals.append(str(error))
            continue
        oracles = LiteRT(file.bytes), LiteRT(tmp_path / "m.tflite")
        for x in file.stream(3)[0]:
            np.testing.assert_array_equal(*(oracle(x) for oracle in oracles))
    assert all("peephole" in refusal or (name, kind) == ("SVDF", "hybrid") for refusal in refusals)


def test_a_published_lstm_is_quantized_around_its_layer(tmp_path):
    float_model = acl.load(data.path("models/more/mnist_lstm_float.tflite"))
    xs = np.random.default_rng(0).random((6, 1, 28, 28), np.float32)
    model = acl.quantize_model(float_model, [xs])
    acl.save(model, tmp_path / "m.tflite")
    oracle, state = LiteRT(tmp_path / "m.tflite"), model.initial_state()
    for x in model.inputs[0].quantize(xs):
        state, y = model.step(state, x)
        np.testing.assert_allclose(y, *oracle(x), rtol=0, atol=1)  # The LSTM's floats can tip a rounding.


def test_the_two_runtimes_differ():
    assert differences([make_case(SEQUENCE, "int8", 0, plain=True)], Micro)


def test_every_value_of_a_gate():
    """With no weights, the biases are the gates, and c has all the bits of their activations."""
    cells, every = 2**16, np.arange(-(2**15), 2**15)
    x, unit = variable(np.zeros((3, 1, 1, 1), np.int8), (1.0, 0)), (2.0**-12, 0)
    zeros, projection = constant(np.zeros((cells, 1)), np.int8, unit), constant(np.ones((1, cells)), np.int8, unit)

    def lstm(input_gate, cell_gate):
        biases = [constant(np.broadcast_to(bias, cells)) for bias in (input_gate, 0, cell_gate, 0)]
        state = Variable(x.dtype, (1, 1), x.quant), Variable(np.dtype(np.int16), (1, cells), (2.0**-15, 0))
        inputs = [x, *[zeros] * 8, None, None, None, *biases, projection, None, *state]
        like = make_case(SEQUENCE, "int8", 0)
        return replace(
            like, inputs=inputs, outputs=[result(np.int8, x.quant)], options={"fused_activation_function": 4}
        )

    assert differences([lstm(every, 2**15 - 1), lstm(2**15 - 1, every)], streams=1) == []


def test_int16_sums_beyond_32_bits():
    each = make_case(SEQUENCE, "int16", 0, plain=True)
    x, depth = each.inputs[0], 600
    x = variable(np.full((3, *x.shape[:-1], depth), 2**15 - 1, np.int16), x.quant)
    w = [constant(np.full((w.shape[0], depth), 127), np.int8, (1e-5, 0)) for w in each.inputs[1:5]]
    biases = [constant(bias.value - 2**32, np.int64, bias.quant) for bias in each.inputs[12:16]]
    assert differences([replace(each, inputs=[x, *w, *each.inputs[5:12], *biases, *each.inputs[16:]])], Micro) == []


def test_float16_weights():
    each, before = make_case(SEQUENCE, "float", 0), []
    for position, operand in enumerate(each.inputs):
        if operand and operand.value is not None:
            each.inputs[position] = result(np.float32, shape=operand.shape)
            before.append(case("DEQUANTIZE", [constant(operand.value, np.float16)], each.inputs[position]))
    file = StreamFile([*before, each])
    assert_matches(file.run()[-1], LiteRT(file.bytes)(*file.inputs())[-1])


@pytest.mark.parametrize(
    ("name", "oracle", "rounding"),
    [
        ("mnist_lstm_float", LiteRT, "tflite"),
        ("mnist_lstm_int8", LiteRT, "tflite"),
        ("mnist_lstm_int8", Micro, "tflite_micro"),
        ("keyword_svdf_int8", Micro, "tflite_micro"),
    ],
)
def test_every_tensor_of_a_real_model_for_50_steps(name, oracle, rounding):
    file = data.path(f"models/more/{name}.tflite").read_bytes()
    model, theirs, rng = acl.load(file, rounding=rounding), oracle(file), np.random.default_rng(0)
    (info,), state = model.inputs, model.initial_state()
    assert model.compiled.program.is_one_segment or "keyword" in name
    for _ in range(50):
        x = rng.random(info.shape, np.float32)
        x = info.quantize(x if "mnist" in name else 15 * x) if info.quant else x
        theirs(x)
        for index, ours in model.activations(x, state=state).items():
            assert_matches(ours, theirs.tensor(index), f"tensor {index}")
        state, _ = model.step(state, x)


@pytest.mark.filterwarnings("error")
def test_damage_is_refused_or_harmless():
    accepted = []
    for name, kind in [*NAMES_AND_KINDS, (SEQUENCE, "int16")]:
        for seed in range(25):
            with np.errstate(all="ignore"):
                each = damaged(make_case(name, kind, seed, plain=kind == "int16"), Draw(seed, np.float32))
            try:
                accepted.append(check(StreamFile([each]).record))
            except Exception as error:
                error.add_note(str(each))
                raise
    assert 0.1 < np.mean(accepted) < 0.8


def test_state_must_be_variable():
    each = make_case("RNN", "float", 0)
    h = constant(np.zeros(each.inputs[4].shape), np.float32)
    with pytest.raises(acl.ModelError, match="its h, input 4, must be a variable tensor"):
        StreamFile([Case("RNN", [*each.inputs[:4], h], each.outputs, each.options)]).load()
