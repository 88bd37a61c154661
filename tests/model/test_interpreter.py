"""The same scripts, run with LiteRT's reference interpreter and with ours."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

import acl_jax as acl
from tests.support import data, programs
from tests.support.litert import assert_matches
from tests.support.operator_draws import Draw
from tests.support.operator_files import Case, File, result
from tests.support.oracles import random_array
from tests.support.programs import Program, file_of

# LiteRT's reference kernels crash on the first, and lack an operator of the second.
WITHOUT_AN_ORACLE = ("keyword_svdf_int8", "selfie_segmentation")


def both(script, *, preserve=False, **model):
    """What the script yields with our interpreter must be what it does with LiteRT's."""
    options = {"experimental_preserve_all_tensors": preserve, **model}
    ours, theirs = (
        list(script(module.Interpreter(experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF, **options)))
        for module in (acl, litert)
    )
    assert ours
    assert_same(ours, theirs)


def assert_same(ours, theirs, where="results"):
    assert type(ours) is type(theirs), where
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs), where
        for key, item in theirs.items():
            assert_same(ours[key], item, f"{where}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), where
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    elif isinstance(theirs, np.ndarray):
        assert ours.dtype == theirs.dtype, where
        assert_matches(ours, theirs, where)
    else:
        assert ours == theirs, where


def kind_of_error(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except (ValueError, RuntimeError) as error:
        return "ValueError" if isinstance(error, ValueError) else "RuntimeError"
    pytest.fail("it raised nothing")


def infer(interpreter, seed=0):
    rng = np.random.default_rng(seed)
    for details in interpreter.get_input_details():
        interpreter.set_tensor(details["index"], random_array(rng, tuple(details["shape"]), details["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def everyday_script(interpreter):
    count = len(interpreter.get_tensor_details())  # Allocating adds LiteRT's own scratch tensors.
    yield interpreter.get_tensor_details(), interpreter._get_ops_details()
    interpreter.allocate_tensors()
    yield interpreter.get_input_details(), interpreter.get_signature_list(), interpreter.num_subgraphs()
    yield [infer(interpreter, seed) for seed in range(3)]
    yield interpreter.get_output_details(), interpreter.get_tensor_details()[:count]
    interpreter.reset_all_variables()
    yield infer(interpreter)
    for key in interpreter.get_signature_list():
        runner = interpreter.get_signature_runner(key)
        yield runner(**{name: np.ones(x["shape"], x["dtype"]) for name, x in runner.get_input_details().items()})
        yield runner.get_input_details(), runner.get_output_details()


@pytest.mark.parametrize("path", data.files("models", "**/*.tflite"))
def test_a_script_gives_the_same_on_a_real_model(path):
    if path.stem in WITHOUT_AN_ORACLE:
        pytest.skip("LiteRT's reference kernels cannot run it")
    both(everyday_script, model_path=str(path))


@pytest.mark.parametrize("make", [programs.ring_buffer, programs.loop_until_large])
@pytest.mark.parametrize("preserve", [False, True])
def test_state_and_loops(make, preserve):
    def script(interpreter):
        interpreter.allocate_tensors()
        yield [infer(interpreter, seed) for seed in range(3)]
        interpreter.reset_all_variables()
        interpreter.allocate_tensors()
        yield infer(interpreter)

    both(script, model_content=file_of(make), preserve=preserve)


def small_network():
    program, weights = Program(), np.arange(-6, 6).reshape(3, 4)
    g = program.main
    x = g.input((-1, 4), "INT8", scale=0.5)
    y = g.op("FULLY_CONNECTED", x, g.constant(weights, np.int8, scale=0.1), -1, out=g.tensor((1, 3), "INT8", scale=2))
    g.outputs = [g.op("ARG_MAX", y, g.constant(1), out=g.tensor((1,), "INT64"), output_type=4), g.op("RELU", y)]
    g.sign("classify")
    return program.bytes


def test_resizing_views_and_inner_tensors():
    def script(interpreter):
        interpreter.resize_tensor_input(0, [5, 4], strict=True)
        yield interpreter.get_input_details(), interpreter.get_output_details()
        interpreter.allocate_tensors()
        yield infer(interpreter), interpreter.get_output_details()
        x, y = interpreter.tensor(0), interpreter.tensor(interpreter.get_output_details()[1]["index"])
        x()[1:] = 9
        interpreter.invoke()
        yield y().copy(), [interpreter.get_tensor(index) for index in range(3)]
        yield [interpreter.get_signature_runner()(x0=np.full((rows, 4), 7, np.int8)) for rows in (2, 1, 2)]

    for preserve in (True, False):
        both(script, model_content=small_network(), preserve=preserve)


def test_mistakes_raise_the_same_kinds_of_exception():
    x = np.zeros((1, 4), np.int8)

    def script(interpreter):
        yield kind_of_error(interpreter.invoke), kind_of_error(interpreter.set_tensor, 0, x)
        yield kind_of_error(interpreter.get_tensor, 0), interpreter.get_tensor(1)
        interpreter.allocate_tensors()
        yield [kind_of_error(interpreter.set_tensor, 0, wrong) for wrong in (x[0], x[:, :2], x / 1, x.tolist())]
        yield [kind_of_error(interpreter.get_tensor, *where) for where in ((-1,), (9999,), (0, 1))]
        yield kind_of_error(interpreter.get_signature_runner, "other"), kind_of_error(interpreter.get_tensor_details, 1)
        yield [kind_of_error(interpreter.resize_tensor_input, 0, size, strict=True) for size in ([1, 8], [4], [[1, 4]])]
        held = interpreter.tensor(0)()[0]
        yield kind_of_error(interpreter.invoke), kind_of_error(interpreter.allocate_tensors)
        del held
        interpreter.resize_tensor_input(0, [1, 5])
        yield kind_of_error(interpreter.invoke)
        yield kind_of_error(interpreter.get_signature_runner(), y=x)

    both(script, model_content=small_network())
    unknown = File([Case("Unheard", [Draw(0, np.float32).input((1, 2))], [result(np.float32)])]).bytes
    both(lambda interpreter: [kind_of_error(interpreter.allocate_tensors)], model_content=unknown)
    for options in ({}, {"model_path": "absent.tflite"}, {"model_content": b"not a model"}, {"num_threads": 0}):
        assert kind_of_error(acl.Interpreter, **options) == kind_of_error(litert.Interpreter, **options)
