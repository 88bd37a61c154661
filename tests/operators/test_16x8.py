"""int16 operators, beyond the random cases that every operator and type has in `test_against_litert.py`."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.codegen.isa import ISAS
from acl_jax.model.program import Program
from acl_jax.quant.rounding import ROUNDINGS
from acl_jax.workflows.dump import write_dump
from tests.operators.test_roundings import run_micro
from tests.support import data, oracles
from tests.support.exports import FAMILIES, Maker
from tests.support.generated import run_guarded, target_for
from tests.support.litert import LiteRT, assert_matches
from tests.support.operator_cases import MAKERS, make_case
from tests.support.operator_differential import Differential
from tests.support.operator_draws import Draw
from tests.support.operator_files import File, case, constant
from tests.support.operator_oracle import Oracle

LAYERS = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV"
FUNCTIONS = "ABS DEQUANTIZE EXP LEAKY_RELU LOG LOGISTIC QUANTIZE RELU RELU6 RSQRT SQRT TANH"
OTHERS = "ADD AVERAGE_POOL_2D MAX_POOL_2D MAXIMUM MEAN MUL PRELU SOFTMAX SUB"


def file_of(names, seeds):
    return File(make_case(name, np.int16, seed) for name in names.split() for seed in seeds)


@pytest.mark.parametrize("names", [LAYERS, FUNCTIONS, OTHERS])
def test_generated_kernels_have_litert_s_bits(names):
    file = file_of(names, range(1, 7))
    model = file.load(backends="cpu")
    assert model.compiled.program.is_one_segment
    assert file.differences(list(map(np.asarray, model(*file.inputs()))), LiteRT(file.bytes)(*file.inputs())) == []


@pytest.mark.parametrize("rounding", ["tflite", "tflite_single", "tflite_2_14", "xnnpack"])
def test_the_jax_forms_agree_with_them(rounding):
    file = file_of(f"{LAYERS} {FUNCTIONS} {OTHERS}" if rounding == "tflite" else "ADD LEAKY_RELU MEAN SOFTMAX", [1, 2])
    generated, plain = (file.run(backends=backend, rounding=rounding) for backend in ("cpu", "reference"))
    assert file.differences(generated, plain) == []


@pytest.mark.parametrize("isa", ISAS)
def test_every_instruction_set_between_guard_pages(isa, monkeypatch):
    file = file_of(f"{FUNCTIONS} {OTHERS}", [3])
    graph = file.load(optimize=False, backends="cpu").compiled.unoptimized.graph
    program = Program(graph, ROUNDINGS["tflite"], target_for(isa, monkeypatch))
    (segment,), inputs = program.segments, dict(zip(graph.inputs, file.inputs(), strict=True))
    weights = segment.weights(program.weights["constants"], program.weights["packed"])
    ours = run_guarded(segment.function, [*map(inputs.get, segment.inputs), *weights], 1)
    assert file.differences([y[0] for y in ours], LiteRT(file.bytes)(*file.inputs())) == []


@pytest.mark.parametrize("name", f"{LAYERS} {FUNCTIONS} {OTHERS} BATCH_MATMUL SUM".split())
def test_tflite_micro(name):
    pytest.importorskip("tflite_micro", reason="tflite-micro has no wheel for this Python")
    with Oracle("MICRO") as oracle:
        differential = Differential(oracle, "tflite_micro")
        assert differential.faults(make_case(name, np.int16, seed) for seed in range(12)) == []
    print(name, differential.tally)


def test_int16_without_a_scale_is_a_plain_integer():
    names = ["ABS", "ADD", "EQUAL", "FLOOR_DIV", "LESS", "MAXIMUM", "MUL", "NEG", "REDUCE_MAX", "REDUCE_PROD"]
    file = File(MAKERS[name](name, Draw(seed, np.int16, plain=True)) for name in names for seed in range(2))
    assert file.differences(file.run(), LiteRT(file.bytes)(*file.inputs())) == []


def test_int16_weights_and_mixed_products():
    draw = Draw(0, np.int16)
    x, y = draw.input((1, 3, 700)), draw.output((300.0, 0))
    w = draw.constant((4, 700))
    bias = constant(draw.ints(-(2**35), 2**35, 4), np.int64, (np.float32(x.quant[0]) * np.float32(w.quant[0]), 0))
    file = File(
        [
            case("FULLY_CONNECTED", [x, w, bias], y),
            case("BATCH_MATMUL", [x, Draw(0, np.int8).constant((700, 5), (0.01, 0))], replace(y)),
        ]
    )
    assert file.differences(file.run(), LiteRT(file.bytes)(*file.inputs())) == []


class Maker16(Maker):
    def q(self, scale=0.07, zero_point=-5, dtype=None):
        return super().q(scale, zero_point, dtype) if dtype else acl.Quantization(scale / 256)

    def random(self, shape, low=-100, dtype=None):
        return super().random(shape, low, dtype) if dtype else self.rng.integers(low * 256, 25600, shape, np.int16)

    def w(self, *shape, axis=None, zero_point=0, dtype=None):
        return super().w(*shape, axis=axis, dtype=dtype or "int8")

    def b(self, size):
        return self.rng.integers(-700_000, 700_000, size, self.rng.choice([np.int64, np.int32]))


def test_built_graphs_are_saved_for_litert(tmp_path):
    m = Maker16("int16")
    layers = [make(m) for name, make in FAMILIES["layers"].items() if "given" not in name and "pool" not in name][::2]
    x, coarse = m.x(1, 500, scale=2**-3), m.q(2**-2)
    others = [m.activation(x, name, out_quant=acl.Quantization(2**-15)) for name in ("logistic", "tanh", "hard_swish")]
    others += [m.softmax(x), m.add(x, m.x(1, 500, scale=2**-2), out_quant=coarse), m.exp(x, out_quant=coarse)]
    others += [m.quantize(x, np.int8, out_quant=acl.Quantization(0.1, 3)), m.dequantize(x), m.mean(x, 1)]
    image = m.x(1, 4, 6, 8, scale=2**-3)
    others += [m.argmax(x, 1), m.argmin(x, 1), m.depth_to_space(image, 2), m.dequantize(m.space_to_depth(image, 2))]
    model = acl.Model(m.build(*layers, *others))
    acl.save(model, path := tmp_path / "built.tflite")
    for ours, again, theirs in zip(model(*m.values), acl.load(path)(*m.values), LiteRT(path)(*m.values), strict=True):
        assert_matches(ours, theirs)
        assert_matches(again, theirs)


def test_layers_and_dumps_show_all_64_bits_of_the_sums(tmp_path):
    g, rng, one = acl.GraphBuilder(), np.random.default_rng(0), acl.Quantization(1.0)
    x, w = oracles.random_array(rng, (2, 3, 4), np.int16), oracles.random_array(rng, (4, 2), np.int8)
    bias, given = np.int64([2**40, -(2**40)]), g.input(acl.TensorInfo((1, 3, 4), np.int16, quant=one))
    y = g.fully_connected(given, acl.Tensor(w, quant=one), bias, keepdims=True, out_quant=acl.Quantization(2.0**30))
    model, sums = acl.Model(g.build(y)), x.astype(np.int64) @ w + bias
    np.testing.assert_array_equal(model.layers(x)[0].accumulator, sums, strict=True)
    write_dump(model, [x], tmp_path, "npy")
    np.testing.assert_array_equal(np.load(next(tmp_path.glob("*.acc.npy"))), sums, strict=True)
    assert acl.compare(model, x, against=tmp_path).ok


def test_a_constant_bias_keeps_64_bits_beside_weights_that_are_an_input():
    g, one = acl.GraphBuilder(), acl.Quantization(1.0)
    x, w = g.input(acl.TensorInfo((1, 4), np.int16, quant=one)), g.input(acl.TensorInfo((4, 2), np.int8, quant=one))
    bias = np.int64([2**33, 2**30 - 2**34])
    model = acl.Model(g.build(g.fully_connected(x, w, bias, out_quant=acl.Quantization(2.0**20))))
    given = np.zeros((1, 4), np.int16), np.ones((4, 2), np.int8)
    for run in (model, jax.jit(model), lambda *inputs: model.layers(*inputs)[0].output):
        np.testing.assert_array_equal(run(*given), [bias >> 20])


@pytest.mark.parametrize("name", ["resnet8_16x8", "seanet_conv_16x8"])
def test_a_real_model_is_one_segment_and_has_tflite_micro_s_bits(name):
    path = data.path(f"models/more/{name}.tflite")
    model = acl.load(path, rounding="tflite_micro", backends="cpu")
    x = Draw(0, np.int16).values(model.inputs[0].shape)
    assert model.compiled.program.is_one_segment
    assert_matches(model(x), run_micro(path.read_bytes(), [x], 1)[0])


@pytest.mark.parametrize("scale", [0.004, 2**-8, 0.0044350093])
@pytest.mark.parametrize("outputs", [17, 24, 64])
def test_sums_that_fit_in_32_bits_keep_the_order_that_their_weights_were_packed_in(scale, outputs, tmp_path):
    g, rng, quant = acl.GraphBuilder(), np.random.default_rng(0), acl.Quantization(2.0**-12)
    x, w = oracles.random_array(rng, (1, 5, 14), np.int16), oracles.random_array(rng, (14, outputs), np.int8)
    given, weights = (
        g.input(acl.TensorInfo(x.shape, np.int16, quant=quant)),
        acl.Tensor(w, quant=acl.Quantization(scale)),
    )
    model = acl.Model(g.build(g.fully_connected(given, weights, np.arange(outputs, dtype=np.int64), out_quant=quant)))
    acl.save(model, tmp_path / "model.tflite")
    assert_matches(model(x), *LiteRT(tmp_path / "model.tflite")(x))
