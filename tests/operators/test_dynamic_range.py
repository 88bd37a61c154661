"""Layers of floats with int8 weights, which quantize their inputs as they run."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.codegen.isa import ISAS
from acl_jax.graph.dynamic_range import with_float_weights
from acl_jax.model.program import Program
from acl_jax.quant.rounding import ROUNDINGS
from acl_jax.tflite.importer import to_graph
from tests.support import data
from tests.support.exports import Maker
from tests.support.generated import run_guarded, target_for
from tests.support.litert import LiteRT, assert_matches
from tests.support.operator_differential import Differential
from tests.support.operator_draws import Draw
from tests.support.operator_files import SAMPLES, File, case, constant, result, variable
from tests.support.operator_layers import dynamic_range_case
from tests.support.operator_limits import known_limit
from tests.support.operator_oracle import Oracle

NAMES = ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL", "TRANSPOSE_CONV"]


def cases(seeds, names=NAMES):
    drawn = (dynamic_range_case(name, Draw(seed, np.float32)) for name in names for seed in seeds)
    return [each for each in drawn if not known_limit(each, "tflite")]


def awkward_rows():
    """Rows of zeros, of one sign, and of values that land half way between steps."""
    rng = np.random.default_rng(0)
    x = rng.integers(-6, 7, (SAMPLES, 1, 300, 19)) * np.float32(0.37)
    x[:, :, 0], x[:, :, 1], x[:, :, 2] = 0, abs(x[:, :, 1]) + 1, -abs(x[:, :, 2]) - 1
    x, w = variable(np.float32(x)), constant(rng.integers(-127, 128, (5, 19)), np.int8, (0.013, 0))
    return [case("FULLY_CONNECTED", [x, w], result(np.float32), asymmetric_quantize_inputs=each) for each in (0, 1)]


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_the_bits_are_litert_s(backend):
    file = File([*cases(range(6 if backend == "cpu" else 3)), *awkward_rows()])
    ours, theirs = file.run(SAMPLES, backends=backend), LiteRT(file.bytes).each_sample(*file.inputs(SAMPLES))
    assert file.differences(ours, theirs) == []
    # LiteRT's transposed kernel adds its products up as floats, one at a time.
    inexact = {each.code for each, *pair in zip(file.cases, ours, theirs, strict=True) if not np.array_equal(*pair)}
    assert inexact == {"TRANSPOSE_CONV"}


def test_xnnpack_quantizes_its_own_way():
    with Oracle("AUTO") as oracle:
        differential = Differential(oracle, "xnnpack")
        assert differential.faults([*cases(range(3)), *awkward_rows()]) == []
    assert differential.tally["compared"] >= 10


@pytest.mark.parametrize("isa", ISAS)
def test_generated_kernels_between_guard_pages(isa, monkeypatch):
    file = File([*cases([1, 2], NAMES[:3]), *awkward_rows()])
    graph = file.load(optimize=False, backends="cpu").compiled.unoptimized.graph
    program = Program(graph, ROUNDINGS["tflite"], target_for(isa, monkeypatch))
    (segment,), inputs = program.segments, dict(zip(graph.inputs, file.inputs(2), strict=True))
    weights = segment.weights(program.weights["constants"], program.weights["packed"])
    ours = run_guarded(segment.function, [*map(inputs.get, segment.inputs), *weights], 2)
    for mine, theirs in zip(ours, LiteRT(file.bytes).each_sample(*file.inputs(2)), strict=True):
        np.testing.assert_array_equal(mine.ravel(), theirs.ravel())


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_nan_spoils_its_own_row(backend):
    x = np.ones((SAMPLES, 1, 2, 40), np.float32)
    x[:, :, 0, 33] = np.nan
    file = File(replace(each, inputs=[variable(x[..., 21:]), each.inputs[1]]) for each in awkward_rows())
    assert [np.isnan(y).sum(1).tolist() for y in file.run(backends=backend)] == [[5, 0]] * 2


def test_the_derivative_is_that_of_the_float_model():
    file = File(
        replace(each, options=each.options | {"fused_activation_function": 0}) for each in cases([0], NAMES[:3])
    )
    models = file.load(), acl.Model(with_float_weights(to_graph(file.record)))
    ours, plain = (jax.grad(lambda xs, m=m: sum(y.sum() for y in m(*xs)))(file.inputs()) for m in models)
    for mine, theirs in zip(ours, plain, strict=True):
        assert np.any(theirs)
        assert_matches(mine, np.asarray(theirs))


def test_a_built_graph_is_saved_for_litert(tmp_path):
    m = Maker("float32")

    def w(*shape, axis=None):
        scale = 0.004 if axis is None else m.rng.uniform(0.002, 0.006, shape[axis])
        return acl.Tensor(m.rng.integers(-127, 128, shape, np.int8), quant=acl.Quantization(scale, axis=axis))

    statistics = np.float32([[0, 1], [1, 2], [3, 4], [5, 6]])
    outputs = [
        m.batch_norm(m.conv2d(m.nhwc(), w(3, 3, 4, 2), m.b(2), padding=((2, 0), (0, 1))), *statistics),
        m.conv2d(m.nchw(), w(4, 2, 3, 3), groups=2, activation="relu"),
        m.depthwise_conv2d(m.nhwc(), w(2, 2, 1, 8), activation="swish"),
        m.conv2d_transpose(m.nhwc(), w(3, 3, 2, 4), stride=2),
        m.conv2d_transpose(m.nhwc(), w(3, 3, 1, 4, axis=2), groups=2, dilation=2),
        m.fully_connected(m.x(1, 3, 8), w(8, 5, axis=1), keepdims=True, asymmetric=True),
        m.matmul(m.x(1, 3, 8), w(5, 8, axis=0), transpose_b=True, asymmetric=True),
    ]
    model = acl.Model(m.build(*outputs))
    acl.save(model, tmp_path / "built.tflite")
    for ours, theirs in zip(model(*m.values), LiteRT(tmp_path / "built.tflite")(*m.values), strict=True):
        assert_matches(ours, theirs)
    with pytest.raises(acl.ValidationError, match="must be symmetric"):
        m.fully_connected(m.x(1, 2), acl.Tensor(np.ones((2, 2), np.int8), quant=acl.Quantization(1.0, 3)))


def test_a_real_model_trains_and_is_saved_with_int8_weights(tmp_path):
    path = data.path("models/more/kws_dynamic_range.tflite")
    model, x = acl.load(path), Draw(0, np.float32).values((1, 49, 10, 1))
    assert model.compiled.program.is_one_segment
    assert model.layers(x)[0].weights.dtype == np.int8
    params = model.trainable(logits=True)
    slopes = jax.grad(lambda each: each(x)[0, 0])(params)
    assert all(np.any(slope) for slope in slopes.weights.values())
    trained = jax.tree.map(lambda value, slope: value + 0.01 * np.sign(slope), params, slopes).freeze()
    acl.save(trained, tmp_path / "trained.tflite")
    assert (tmp_path / "trained.tflite").stat().st_size < 1.1 * path.stat().st_size
    assert trained(x)[0, 0] > model(x)[0, 0]
    assert_matches(trained(x), LiteRT(tmp_path / "trained.tflite")(x)[0])
