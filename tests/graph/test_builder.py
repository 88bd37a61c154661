import inspect

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.graph.kinds import OPS
from tests.support.graphs import Sketch, quant, random_inputs

F32 = np.float32
UNARY = ["abs", "ceil", "exp", "log", "neg", "rsqrt", "sin", "sqrt", "square"]
BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "floor_div": np.floor_divide,
    "maximum": np.maximum, "minimum": np.minimum, "power": np.power, "squared_difference": lambda a, b: (a - b) ** 2,
    "equal": np.equal, "not_equal": np.not_equal, "greater": np.greater, "greater_equal": np.greater_equal,
    "less": np.less, "less_equal": np.less_equal,
}  # fmt: skip


def names(function, *kinds):
    return {name for name, parameter in inspect.signature(function).parameters.items() if parameter.kind in kinds}


class Recorder(acl.GraphBuilder):
    def _add(self, op, operands, /, *, name, out_quant=None, **options):
        self.call = op.name, operands, name, out_quant, options
        return (None,)


@pytest.mark.parametrize("kind", [name for name, op in OPS.items() if op.can_be_built])
def test_every_kind_has_a_method_that_passes_each_argument_on(kind):
    g = Recorder()
    method = getattr(g, kind)
    assert method.__doc__
    arguments = list(inspect.signature(method).parameters)
    method(**{argument: argument for argument in arguments})

    added, operands, name, out_quant, options = g.call
    assert (added, name, out_quant) == (kind, "name", "out_quant" if "out_quant" in arguments else None)
    assert list(options) == list(options.values())
    positional = [operands] if operands == "parts" else list(operands)
    assert positional == [argument for argument in arguments if argument not in {*options, "name", "out_quant"}]
    # Only the importer and the optimiser set these.
    internal = {"pool2d": {"requantize", "padding_was_input"}, "batch_norm": {"activation"}}.get(kind, {"by_shifts"})
    assert names(OPS[kind].define, inspect.Parameter.KEYWORD_ONLY) - internal <= options.keys()


@pytest.mark.parametrize("layer", ["conv2d", "conv2d_transpose", "depthwise_conv2d", "fully_connected", "pool2d"])
def test_layers_take_the_arguments_of_the_layer_functions(layer):
    ours = inspect.signature(getattr(acl.GraphBuilder, layer)).parameters
    for name, parameter in inspect.signature(getattr(acl, layer)).parameters.items():
        if name not in ("rounding", "out"):  # The model has the one, and owns its buffers.
            assert (ours[name].default, ours[name].kind) == (parameter.default, parameter.kind)


def test_a_built_graph_equals_the_layer_functions():
    g = Sketch()
    x, w, out_quant = g.image(), g.values((3, 3, 3, 4), np.int8), quant(np.int8, 0.5)
    options = {"stride": [2, 1], "padding": "same", "activation": "relu", "out_quant": out_quant}
    model = acl.Model(g.build(g.pool2d(g.conv2d(x, w, [1, 2, 3, 4], **options), "avg", 2)))
    (batch,) = random_inputs(model)
    convolved = acl.conv2d(acl.Tensor(batch, quant=x.info.quant), w, np.arange(1, 5, dtype=np.int32), **options)
    np.testing.assert_array_equal(model(batch), np.asarray(acl.pool2d(convolved, "avg", 2)), strict=True)
    assert model.outputs[0].quant == out_quant


def test_elementwise_methods_equal_numpy():
    g, values = acl.GraphBuilder(), np.array([[0.5, 2.0, 3.25]], F32)
    x = g.input(acl.TensorInfo((1, 3), F32))
    outputs = [getattr(g, kind)(x) for kind in UNARY] + [getattr(g, kind)(x, 2) for kind in BINARY]
    others = {"neg": np.negative, "rsqrt": lambda x: x**-0.5}
    expected = [(others.get(kind) or getattr(np, kind))(values) for kind in UNARY]
    expected += [function(values, 2) for function in BINARY.values()]
    for ours, theirs in zip(acl.Model(g.build(*outputs))(values), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True)  # Two maths libraries.


def test_several_results_and_indices():
    g = acl.GraphBuilder()
    left, right = g.split(g.input(acl.TensorInfo((1, 5), F32)), [2, -1], axis=1, name="halves")
    model = acl.Model(g.build(g.gather(right, [2, 0], axis=1), left))
    x = np.arange(5, dtype=F32)[None]
    assert [part.tolist() for part in model(x)] == [[[4, 2]], [[0, 1]]]
    assert model.activations(x)["halves:1"].tolist() == model.activations(x)[right.index].tolist() == [[2, 3, 4]]


@pytest.mark.parametrize("x64", [False, True])
def test_python_numbers_take_the_float_type_of_the_other_operand(x64):
    with jax.enable_x64(x64):
        g = acl.GraphBuilder()
        assert g.mul(0.5, g.input(acl.TensorInfo((1, 2), np.float16))).info.dtype == np.float16
        assert g.add(g.input(acl.TensorInfo((1, 2), np.int32)), 1).info.dtype == np.int32


def test_later_changes_to_arguments_do_not_reach_the_graph():
    g, offsets, widths = acl.GraphBuilder(), np.ones((1, 2), F32), [[0, 0], [1, 0]]
    graph = g.build(g.pad(g.add(g.input(acl.TensorInfo((1, 2), F32)), offsets), widths))
    offsets[:], widths[1][0] = 9, 5
    g.neg(g.constant(offsets))
    assert acl.Model(graph)(np.zeros((1, 2), F32)).tolist() == [[0, 1, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, x: g.input((1, 2)), "info must be a TensorInfo, got tuple"),
        (lambda g, x: g.conv2d(x, np.ones((3, 3, 5, 2), F32)), "conv2d_1: .* has 3 channels"),
        (lambda g, x: g.conv2d(x, None), "operand 1 must be given"),
        (lambda g, x: g.add(x, "one"), "operand 1 must be an array or a Tensor"),
        (lambda g, x: g.add(x, x.info), "operand 1 must be an array or a Tensor"),
        (lambda g, x: g.add(x, Sketch().image(F32)), "another GraphBuilder"),
        (lambda g, x: g.add(x, x, out_quant=acl.Quantization(1)), "out_quant does not apply"),
        (lambda g, x: g.quantize(x, out_quant=0.5), "out_quant must be a Quantization"),
        (lambda g, x: g.concatenate(x, 0), "must be a list or a tuple"),
        (lambda g, x: g.concatenate([x, None], 0), "operand 1 must be given"),
        (lambda g, x: g.pad(x, ((1, 1),)), "widths must be"),
        (lambda g, x: g.neg(x, name="taken"), "already a node 'taken'"),
        (lambda g, x: g.neg(x, name=3), "name must be a string"),
        (lambda g, x: g.build(), "at least one output"),
        (lambda g, x: g.build([x]), "each output must be a result of this builder"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(call, message):
    g = Sketch()
    x = g.neg(g.image(F32), name="taken")
    with pytest.raises(acl.ValidationError, match=message):
        call(g, x)
    graph = g.build(x)
    assert (len(graph.nodes), len(graph.tensors)) == (1, 2)
