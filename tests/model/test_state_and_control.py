"""Variables, branches, loops, composites and signatures, against LiteRT."""

import os
import pickle
import signal
import threading

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.workflows.dump import write_dump
from tests.support import programs
from tests.support.litert import LiteRT, assert_matches
from tests.support.programs import PROGRAMS, Program, file_of

STEPS, STREAMS = 4, 3
each_program = pytest.mark.parametrize("make", PROGRAMS)


def streams_for(model):
    """[steps, streams, ...]"""
    return np.random.default_rng(1).normal(size=(STEPS, STREAMS, *model.inputs[0].shape[1:])).astype(np.float32)


def listed(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


@each_program
def test_independent_streams_are_litert_s_step_by_step_and_under_scan(make):
    file = file_of(make)
    model, oracles = acl.load(file), [LiteRT(file) for _ in range(STREAMS)]
    xs, state = streams_for(model), model.initial_state(batch=STREAMS)
    _, scanned = jax.lax.scan(model.step, state, xs)
    for step, x in enumerate(xs):
        each = [oracle(x[stream, None]) for stream, oracle in enumerate(oracles)]
        state, outputs = model.step(state, x)
        for ours, ours_scanned, *theirs in zip(listed(outputs), listed(scanned), *each, strict=True):
            assert_matches(ours, np.concatenate(list(map(np.atleast_1d, theirs))))
            assert_matches(ours_scanned[step], np.asarray(ours))


@each_program
def test_every_tensor_of_a_stream_is_litert_s_and_can_be_dumped(make, tmp_path):
    model = acl.load(file_of(make))
    stream = streams_for(model)[:, 0]
    report = acl.compare(model, stream)
    assert (report.ok, report.not_compared) == (True, ())
    write_dump(model, [stream], tmp_path / "dump", "npy")
    assert acl.compare(model, stream, against=tmp_path / "dump", isolate=True).ok


@each_program
def test_a_saved_file_is_the_same_to_litert(make, tmp_path):
    file = file_of(make)
    model = pickle.loads(pickle.dumps(acl.load(file)))
    acl.save(model, tmp_path / "saved.tflite")
    saved, original = LiteRT(tmp_path / "saved.tflite"), LiteRT(file)
    for x in streams_for(model)[:, :1]:
        np.testing.assert_equal(saved(x), original(x))


def test_a_call_and_an_export_start_afresh():
    file = file_of(programs.ring_buffer)
    model = acl.load(file)
    x = streams_for(model)[0]
    expected = np.concatenate([LiteRT(file)(row[None])[0] for row in x])
    for call in (model, model, model.export(x).call):
        assert_matches(call(x)[0], expected)


def test_a_stream_longer_than_a_piece_is_compared_and_dumped_whole(monkeypatch, tmp_path):
    monkeypatch.setattr("acl_jax.workflows.entries._VALUES_A_PIECE", 250)
    file = file_of(programs.ring_buffer)
    model, oracle = acl.load(file), LiteRT(file)
    stream = np.random.default_rng(0).normal(size=(11, 4)).astype(np.float32)
    assert acl.compare(model, stream).ok
    assert acl.compare(model, stream, against="tflite_micro").ok
    manifest = write_dump(model, [stream], tmp_path, "npy")
    assert (manifest["steps"], {each["name"] for each in manifest["state"]}) == (11, {"ring", "count"})
    dumped = np.load(tmp_path / manifest["tensors"][str(manifest["outputs"][0])]["file"])
    assert_matches(dumped, oracle.each_sample(stream)[0])


def test_a_model_without_state_steps_too():
    model = acl.load(file_of(programs.composites))
    xs = streams_for(model)
    state, ys = jax.lax.scan(model.step, model.initial_state(), xs)
    assert state == ()
    assert_matches(ys[1], np.asarray(model(xs[1])))
    assert "composite" not in {node.kind for node in model.graph.nodes}


def test_a_wrong_state_is_named():
    model, x = acl.load(file_of(programs.ring_buffer)), np.zeros((2, 4), np.float32)
    with pytest.raises(acl.ValidationError, match=r"state\['ring'\] must be float32\[6, 4\].*batch=2"):
        model.step(model.initial_state(), x)
    with pytest.raises(acl.ValidationError, match="no array for 'ring'"):
        model.step({}, x)
    with pytest.raises(acl.ValidationError, match=r"must come from model\.initial_state"):
        model.step(x, x)


def two_signatures():
    program = Program()
    add, halve = program.main, program.subgraph()
    add.start(total=np.ones((1, 2), np.float32), unused=np.zeros(3, np.float32))
    add.outputs = [add.op("ADD", add.read(add.handle("total"), (1, 2)), add.input((1, 2)))]
    halve.outputs = [halve.op("MUL", halve.read(halve.handle("total"), (1, 2)), halve.input((1, 1)))]
    for subgraph, key in ((add, "add"), (halve, "scale")):
        subgraph.assign(subgraph.handle("total"), subgraph.outputs[0])
        subgraph.sign(key)
    return program.bytes


def test_signatures_share_their_variables():
    file = two_signatures()
    models, oracle = {key: acl.load(file, signature=key) for key in acl.load(file).signatures}, LiteRT(file).interpreter
    assert models["add"].signatures["scale"].inputs == {"x0": 0}
    state = models["add"].initial_state()
    for key, x in (("add", [[1, 2]]), ("scale", [[0.5]]), ("add", [[3, 4]])):
        state, y = models[key].step(state, np.float32(x))
        assert_matches(y, oracle.get_signature_runner(key)(x0=np.float32(x))["y0"])
    with pytest.raises(acl.ValidationError, match=r"signature must be one of \['add', 'scale'\], got 'reset'"):
        acl.load(file, signature="reset")


def test_a_stateful_model_can_be_cut_and_given_a_new_head():
    model = acl.load(file_of(programs.ring_buffer))
    g = acl.GraphBuilder()
    body = g.call(
        model.cut(next(n.name for n in model.compiled.source.nodes if n.kind == "sum")), g.input(model.inputs[0])
    )
    negated, xs = acl.Model(g.build(g.neg(body))), streams_for(model)[:, :1]
    (state,) = negated.initial_state()
    assert state.endswith("ring")
    _, (expected, _) = jax.lax.scan(model.step, model.initial_state(), xs)
    assert_matches(jax.lax.scan(negated.step, negated.initial_state(), xs)[1], -np.asarray(expected))


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_built_stream_is_saved_with_its_state(dtype, tmp_path):
    g, quant = acl.GraphBuilder(), acl.Quantization(0.5, 3) if dtype == np.int8 else None
    past = g.variable(acl.Tensor(np.arange(8, dtype=dtype).reshape(1, 2, 4), quant=quant), name="past")
    window = g.concatenate([past, g.input(acl.TensorInfo((1, 1, 4), dtype, quant=quant))], 1)
    g.assign(past, g.slice(window, (0, 1, 0), (1, 3, 4)))
    acl.save(model := acl.Model(g.build(g.mean(window, 1))), path := tmp_path / "stream.tflite")
    xs, oracle = np.random.default_rng(0).integers(-99, 99, (5, 1, 1, 4)).astype(dtype), LiteRT(path)
    expected = np.stack([oracle(x)[0] for x in xs])
    for each in (model, acl.load(path)):
        assert_matches(jax.lax.scan(each.step, each.initial_state(), xs)[1], expected)
    with pytest.raises(acl.ValidationError, match="value must be like the variable"):
        g.assign(past, window)


def test_a_float16_state_is_dequantized_only_once():
    def make(g):
        def widened(*shape, **fields):
            values = np.random.default_rng(0).normal(size=shape)
            return g.op("DEQUANTIZE", g.constant(values, np.float16), out=g.tensor(shape, **fields))

        operands = g.input((1, 4)), widened(3, 4), widened(3, 3), widened(3), widened(1, 3, is_variable=True)
        return [g.op("RNN", *operands, fused_activation_function=4)]

    model, oracle = acl.load(file_of(make)), LiteRT(file_of(make))
    xs = streams_for(model)[:, :1]
    assert_matches(jax.lax.scan(model.step, model.initial_state(), xs)[1][:, 0], oracle.each_sample(xs[:, 0])[0])


def endless(g):
    """Unless its input is negative."""
    return g.loop([g.input((1, 1))], lambda g, x: g.less(g.constant(0, np.float32), x), lambda g, x: [g.op("ABS", x)])


@pytest.mark.parametrize("use", ["__call__", "activations"])
def test_a_loop_that_never_ends_can_be_interrupted_and_used_again(use):
    call = getattr(acl.load(file_of(endless)), use)
    ending = jax.tree.leaves(call(np.float32([[-1]])))
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        call(np.float32([[1]]))
    np.testing.assert_equal(jax.device_get(jax.tree.leaves(call(np.float32([[-1]])))), jax.device_get(ending))


def test_a_loop_of_constants_is_not_run_by_loading():
    def make(g):
        (forever,) = g.loop([g.constant(0)], lambda g, x: g.less(x, g.constant(1)), lambda g, x: [g.op("ABS", x)])
        return [g.op("ADD", g.input((1,), "INT32"), forever)]

    assert "while_loop" in {node.kind for node in acl.load(file_of(make)).graph.nodes}


def calls_itself(g):
    return [g.op("STABLEHLO_COMPOSITE", g.input((1, 4)), decomposition_subgraph_index=0)]


def calls_nothing(g):
    return [g.op("STABLEHLO_COMPOSITE", g.input((1, 4)), decomposition_subgraph_index=7)]


def grows_with_its_input(g):
    def step(g, x):
        return [g.op("CONCATENATION", x, x, axis=1)]

    return g.loop([g.input((1, 4))], lambda g, x: g.less(g.total(x), g.constant(9, np.float32)), step)


def reads_an_array(g):
    return [g.read(g.input((1, 4)), (1, 4))]


def loops_on_a_number(g):
    return g.loop([g.input((1, 1))], lambda g, x: g.op("NEG", x), lambda g, x: [g.op("NEG", x)])


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (calls_itself, acl.ModelError, "more than 16 deep"),
        (calls_nothing, acl.ModelError, "subgraph 7, but the model has only 1"),
        (reads_an_array, acl.ModelError, "must be the handle of a variable"),
        (loops_on_a_number, acl.ModelError, "condition must be one bool"),
        (grows_with_its_input, acl.UnsupportedError, "WHILE whose shapes depend on .*\n.*fixed sizes"),
    ],
)
def test_what_cannot_run_is_named(make, kind, message):
    with pytest.raises(kind, match=message) as error:
        acl.load(file_of(make))
    assert error.type is kind
