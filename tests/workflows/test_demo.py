import jax
import numpy as np

import acl_jax as acl
from acl_jax.workflows.demo import MODEL_PATH, draw_digits
from scripts import train_demo_model
from tests.support.commands import acl_jax
from tests.support.litert import LiteRT


def test_the_bundled_model_is_small_and_reads_new_digits_in_litert():
    assert MODEL_PATH.stat().st_size < 200_000
    images, labels = draw_digits(200, seed=7)
    assert (LiteRT(MODEL_PATH).each_sample(images)[0].argmax(-1) == labels).mean() >= 0.98


def test_the_command_shows_answers_methods_and_times():
    outcome = acl_jax("demo")
    assert outcome.code == 0, outcome.err
    for phrase in ("4 (", "64 of 64 right", "conv2d", "lax, float32", "acl-jax run"):
        assert phrase in outcome.out
    if jax.default_backend() == "cpu":  # A GPU fuses the depthwise layers, and there lax has no int8 form.
        assert "depthwise_conv2d" in outcome.out
    assert ("the same bits" in outcome.out) == (jax.default_backend() == "cpu")


def test_the_training_script_builds_the_bundled_network():
    params = train_demo_model.initial_params(np.random.default_rng(0))
    built = train_demo_model.float_model(params, train_demo_model.real_digits(2, seed=0)[0])

    def outline(model):
        graph = model.compiled.source
        return [(node.kind, graph.tensors[node.outputs[0]].shape) for node in graph.nodes]

    assert outline(built) == outline(acl.load(MODEL_PATH))
