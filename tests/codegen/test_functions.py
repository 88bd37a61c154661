"""The generated forms of float functions, reductions and products, between guard pages."""

import numpy as np
import pytest
from scipy import special

import acl_jax as acl
from tests.support.generated import generated
from tests.support.graphs import quant
from tests.support.litert import LiteRT, assert_matches
from tests.support.oracles import random_array

SIZES = np.concatenate([np.logspace(-30, 30, 121), np.linspace(0, 12, 481), [87, 88.5, 88.7, 88.8, np.inf]])
VALUES = np.concatenate([SIZES, -SIZES[:-1], [np.nan]]).astype(np.float32)
# In float64. Ours may be a few units of float32's last place away.
FUNCTIONS = {
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "neg": np.negative,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sqrt": np.sqrt,
    "square": np.square,
    acl.Activation("elu", 0.5): lambda x: np.where(x > 0, x, 0.5 * np.expm1(x)),
    acl.Activation("gelu"): lambda x: x * special.ndtr(x),
    acl.Activation("gelu_tanh"): lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    acl.Activation("linear", 2, 0): lambda x: 2 * x,
    acl.Activation("tanh", 3, 0.5): lambda x: 3 * np.tanh(x / 2),
}


@pytest.mark.parametrize("function", FUNCTIONS, ids=str)
def test_float_functions(function):
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo(VALUES.shape, np.float32))
    y = getattr(g, function)(x) if isinstance(function, str) else g.activation(x, function)
    ((result,),) = generated(g.build(y), VALUES[None])
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[function](VALUES.astype(np.float64)).astype(np.float32)
    # A GELU's tail is an exponential, which magnifies the rounding of its argument; the next test has that.
    np.testing.assert_allclose(result, expected, rtol=1e-6, atol=4e-7 if "gelu" in str(function) else 2e-38)


def test_the_error_of_gelu_shrinks_with_its_tail():
    values = np.linspace(-12.5, 0, 2001, dtype=np.float32)
    g = acl.GraphBuilder()
    ((result,),) = generated(g.build(g.activation(g.input(acl.TensorInfo((2001,), np.float32)), "gelu")), values[None])
    # x**2 / 2 is below 128, so it is rounded by up to 2**-18.
    np.testing.assert_allclose(result, values * special.ndtr(values.astype(np.float64)), rtol=1e-6 + 2**-18)


def against_litert(g, outputs, folder):
    graph, rng = g.build(*outputs), np.random.default_rng(0)
    infos = [graph.tensors[tensor] for tensor in graph.inputs]
    inputs = [random_array(rng, (3, *info.shape), info.dtype) for info in infos]
    acl.save(acl.Model(graph), folder / "model.tflite")
    oracle, results = LiteRT(folder / "model.tflite"), generated(graph, *inputs)
    for sample in range(3):
        for index, expected in enumerate(oracle(*(x[sample] for x in inputs))):
            assert_matches(results[index][sample], expected, f"output {index}")


def ending(dtype, scale):
    return {"out_quant": acl.Quantization(scale) if dtype == np.int16 else quant(dtype, scale, 3)}


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.float32])
def test_reductions(dtype, tmp_path):
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo((2, 3, 5, 19), dtype, quant=ending(dtype, 0.1)["out_quant"]))
    outputs = [g.max(x, axes) for axes in (3, (1, 2))]
    outputs += [reduce(x, axes, **ending(dtype, 0.4)) for reduce in (g.sum, g.mean) for axes in (3, (1, 2), (2, 3))]
    against_litert(g, outputs, tmp_path)


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_the_first_of_the_largest_wins(dtype):
    g, x = acl.GraphBuilder(), np.random.default_rng(0).integers(-3, 3, (40, 21)).astype(dtype)
    (result,) = generated(g.build(g.argmax(g.input(acl.TensorInfo((21,), dtype)), 0)), x)
    np.testing.assert_array_equal(result, x.argmax(1))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float32])
def test_unit_length(dtype, tmp_path):
    g = acl.GraphBuilder()
    inputs = [g.input(acl.TensorInfo((50, length), dtype, quant=quant(dtype))) for length in (1, 3, 21, 512)]
    against_litert(g, map(g.l2_normalize, inputs), tmp_path)


def test_arithmetic_of_floats(tmp_path):
    g = acl.GraphBuilder()
    x, y = (g.input(acl.TensorInfo(shape, np.float32)) for shape in ((2, 5, 19), (5, 1)))
    outputs = g.maximum(x, y), g.minimum(y, x), g.squared_difference(x, y), g.add(x, y, activation="tanh")
    against_litert(g, [*outputs, g.softmax(x, beta=0.3)], tmp_path)


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@pytest.mark.parametrize(
    ("left", "right"),
    [((2, 9, 7), (2, 7, 21)), ((3, 5), (4, 5, 1)), ((2, 1, 4, 3), (3, 3, 16)), ((3, 1, 33), (33, 5))],
)
def test_products_of_two_activations(left, right, dtype, tmp_path):
    g = acl.GraphBuilder()
    a, b, flipped_a, flipped_b = (
        g.input(acl.TensorInfo(shape, dtype, quant=quant(dtype)))
        for shape in (left, right, *((*s[:-2], s[-1], s[-2]) for s in (left, right)))
    )
    cases = [(a, b, {}), (flipped_a, b, {"transpose_a": True}), (a, flipped_b, {"transpose_b": True})]
    against_litert(g, [g.matmul(x, y, **flips, **ending(dtype, 2.7)) for x, y, flips in cases], tmp_path)


@pytest.mark.parametrize("length", [1, 2, 16, 64])
def test_spectra(length):
    g, x = acl.GraphBuilder(), random_array(np.random.default_rng(0), (2, 3, 2, 20), np.float32)
    spectrum = g.rfft2d(g.input(acl.TensorInfo(x.shape[1:], np.float32)), (1, length))
    results = generated(g.build(g.flip(spectrum, 0), g.real(spectrum), g.imag(spectrum), g.complex_abs(spectrum)), x)
    exact = np.fft.rfft(x[..., :1, :].astype(np.float64), length)
    for result, expected in zip(results, (exact[:, ::-1], exact.real, exact.imag, np.abs(exact)), strict=True):
        np.testing.assert_allclose(result, expected, rtol=2e-7, atol=1e-14)  # One rounding to float32, or two.


def test_casts_between_whole_numbers_wrap():
    g, x = acl.GraphBuilder(), np.int32([[-(2**31), -129, -1, 0, 255, 2**15, 2**24 + 1]])
    source, types = g.input(acl.TensorInfo((7,), np.int32)), (np.int8, np.uint8, np.int16, np.float32)
    for result, dtype in zip(generated(g.build(*(g.cast(source, t) for t in types)), x), types, strict=True):
        np.testing.assert_array_equal(result, x.astype(dtype), strict=True)
