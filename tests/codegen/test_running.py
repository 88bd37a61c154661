"""Schedules, the threads that run them, and the call from JAX."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.codegen import schedule
from acl_jax.codegen.schedule import Buffer, Memory
from tests.support.kernel_networks import Network, blocks
from tests.support.oracles import random_array

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="these kernels are for a CPU")


@pytest.fixture(scope="module")
def network():
    """A graph, a batch, and what JAX's own code makes of it."""
    graph = blocks(np.int8)
    x = random_array(np.random.default_rng(0), (13, 45, 37, 3), np.int8)
    return graph, x, np.asarray(jax.jit(acl.Model(graph, backends=["reference"]))(x))


def count_calls(function, *arguments):
    return jax.jit(function).lower(*arguments).as_text().count("custom_call @acl_jax")


@pytest.mark.parametrize("threads", [1, 2, 5, 16])
def test_any_number_of_threads_shares_any_batch(network, threads):
    graph, x, expected = network
    model = acl.Model(graph, threads=threads)
    for samples in (0, 1, 2, 3, 10, 13):
        np.testing.assert_array_equal(model(x[:samples]), expected[:samples])
    np.testing.assert_array_equal(jax.jit(model)(x), expected)
    assert 1 + (threads > 1) <= model.compiled.program.segments[0].function.schedule(1).threads <= threads


def test_callers_at_once_get_their_own_answers(network):
    graph, x, expected = network
    models = [acl.Model(graph, threads=threads) for threads in (2, 7)]
    functions = [*models, *map(jax.jit, models)]

    def is_right(turn):
        part = slice(turn % 11, turn % 11 + 1 + turn % 3)
        return np.array_equal(functions[turn % 4](x[part]), expected[part])

    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(is_right, range(600)))


def test_a_model_is_one_call_under_transformations(network):
    graph, x, expected = network
    model = acl.Model(graph)
    ways = [
        model,
        lambda x: jax.vmap(model)(x[:, None])[:, 0],
        lambda x: jax.lax.map(model, x[:, None])[:, 0],
        lambda x: jax.jit(lambda model, x: model(x))(model, x),
    ]
    for way in ways:
        assert count_calls(way, x) == 1
        np.testing.assert_array_equal(jax.jit(way)(x), expected)
    assert "custom_call" not in jax.export.export(jax.jit(model))(x).mlir_module()


def test_an_operator_without_a_kernel_runs_in_jax_between_two_calls():
    net = Network(np.float32, (8, 8, 4))
    graph = net.g.build(net.conv(net.g.sin(net.conv(net.x, 3, 8)), 1, 4))
    model, plain = acl.Model(graph, optimize=False), acl.Model(graph, backends=["reference"])
    x = random_array(np.random.default_rng(0), (7, 8, 8, 4), np.float32)
    assert count_calls(model, x[:1]) == 2
    for function in (lambda model: model(x), lambda model: jax.grad(lambda x: (model(x) ** 2).sum())(x)):
        np.testing.assert_allclose(function(model), function(plain), atol=1e-4)  # Sums in another order.


@pytest.mark.parametrize("function", [acl.conv2d, acl.depthwise_conv2d, acl.conv2d_transpose])
def test_a_gradient_step_on_packed_weights_is_one_on_the_weights(function):
    """With 19 channels, a block steps back and packs some weights twice."""
    rng, shape = np.random.default_rng(0), (2, 2, 1 if function is acl.depthwise_conv2d else 19, 19)
    x, w, bias = (random_array(rng, size, np.float32) for size in ((2, 4, 4, 19), shape, 19))
    layer = acl.configure(function, x, w, bias, stride=2, method="native").prepare(w, bias)
    stepped = jax.tree.map(lambda a, b: a - b, layer, jax.grad(lambda layer: layer(x).mean())(layer))
    slopes = jax.grad(lambda *given: function(x, *given, stride=2, method="xla").mean(), (0, 1))(w, bias)
    expected = function(x, w - slopes[0], bias - slopes[1], stride=2, method="xla")
    np.testing.assert_allclose(stepped(x), expected, atol=1e-4)  # Sums in another order.


def test_leaves_of_another_shape_never_reach_a_kernel(network):
    graph, x, _ = network
    with pytest.raises(TypeError, match="a generated kernel takes"):
        jax.tree.map(lambda leaf: leaf[..., :1], acl.Model(graph))(x)


def test_buffers_that_are_alive_at_once_do_not_overlap():
    rng = np.random.default_rng(0)
    lives = {
        Buffer(Memory.ARENA, int(rng.integers(1, 999))): (at, at + rng.integers(6)) for at in rng.integers(40, size=90)
    }
    starts, size = schedule.place_in_arena([[b for b, life in lives.items() if phase in life] for phase in range(46)])
    for a, b in combinations(lives, 2):
        if lives[a][0] <= lives[b][1] and lives[b][0] <= lives[a][1]:
            assert starts[a] + a.size <= starts[b] or starts[b] + b.size <= starts[a]
    assert max(start + buffer.size for buffer, start in starts.items()) <= size < sum(b.size for b in lives) / 3
