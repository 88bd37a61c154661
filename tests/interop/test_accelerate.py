import types

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import acl_jax as acl

# Small integers, so that results are equal whatever the order of the sums.
X = (np.arange(4 * 3 * 6) % 5 - 2).reshape(4, 3, 6).astype(np.float32)
W = (np.arange(3 * 2) % 3 - 1).reshape(3, 1, 2).astype(np.float32)
on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="floats stay on lax on a GPU")


def causal(x, w):
    return lax.conv_general_dilated(x, w, (1,), [(1, 0)], feature_group_count=3, precision="highest")


@jax.custom_jvp
def with_custom_jvp(x, w):
    return causal(x, w)


@jax.custom_vjp
def with_custom_vjp(x, w):
    return causal(x, w)


# Both rules give twice the true derivative, so it shows if one is dropped.
with_custom_jvp.defjvp(lambda primals, tangents: (causal(*primals), 2 * jax.jvp(causal, primals, tangents)[1]))
with_custom_vjp.defvjp(lambda x, w: (causal(x, w), (x, w)), lambda saved, ct: jax.vjp(causal, *saved)[1](2 * ct))


def in_shard_map(x, w):
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (jax.sharding.AxisType.Auto,))
    return jax.shard_map(causal, mesh=mesh, in_specs=(jax.P("batch"), jax.P()), out_specs=jax.P("batch"))(x, w)


CONTAINERS = {
    "jit": jax.jit(causal),
    "scan": lambda x, w: lax.scan(lambda h, _: (causal(h, w), None), x, length=2)[0],
    "cond": lambda x, w: lax.cond(x[0, 0, 0] < 0, causal, lambda x, w: x, x, w),
    "checkpoint": jax.checkpoint(causal),
    "vmap": lambda x, w: jax.vmap(causal, (0, None))(x[:, None], w)[:, 0],
    "shard_map": in_shard_map,
    "custom_jvp": with_custom_jvp,
    "custom_vjp": with_custom_vjp,
}


def convolutions_left(function):
    return jax.jit(function).trace(X, W).lower(lowering_platforms=("cpu",)).as_text().count("stablehlo.convolution")


@pytest.mark.parametrize("name", CONTAINERS)
def test_it_reaches_inside_with_grad_on_either_side(name):
    def loss(x, w):
        return (CONTAINERS[name](x, w) ** 2).sum()

    inside, outside = acl.accelerate(jax.value_and_grad(loss, (0, 1))), jax.value_and_grad(acl.accelerate(loss), (0, 1))
    expected = jax.jit(jax.value_and_grad(loss, (0, 1)))(X, W)
    chex.assert_trees_all_equal(expected, *jax.jit(lambda x, w: (inside(x, w), outside(x, w)))(X, W))
    assert convolutions_left(loss) > 0
    assert convolutions_left(acl.accelerate(loss)) == convolutions_left(inside) == 0
    if not name.startswith("custom"):  # A custom rule is traced only when it is differentiated.
        assert convolutions_left(outside) == 0


def test_it_reaches_a_while_loops_body_and_condition():
    def loop(x, w):
        more = lambda state: (state[0] < 2) & (causal(state[1], w).max() > -99)  # noqa: E731
        return lax.while_loop(more, lambda state: (state[0] + 1, causal(state[1], w)), (0, x))[1]

    np.testing.assert_array_equal(acl.accelerate(loop)(X, W), causal(causal(X, W), W))
    assert convolutions_left(acl.accelerate(loop)) == 0


def test_what_is_not_an_array_passes_through():
    class Layer:
        @acl.accelerate
        def apply(self, x, times, *, w, name):
            """Its own words."""
            for _ in range(times):
                x = causal(x, w)
            return {"y": x, "times": times, "name": name, "owner": self}

    layer = Layer()
    result = layer.apply(X, 2, w=W, name="twice")
    np.testing.assert_array_equal(result.pop("y"), causal(causal(X, W), W))
    assert result == {"times": 2, "name": "twice", "owner": layer}
    assert Layer.apply.__doc__ == "Its own words."


def test_a_second_call_compiles_nothing(caplog):
    fast = acl.accelerate(lambda x, w: causal(CONTAINERS["jit"](x, w), w))
    fast(X, W)
    with jax.log_compiles():
        fast(X, W)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("state", "change", "path"),
    [
        ({"total": X}, lambda state, y: state.update(total=y), r"args\[0\]\['total'\]"),
        ({"calls": 0}, lambda state, y: state.update(calls=1), r"args\[0\]\['calls'\]"),
        ([], lambda state, y: state.append(y), r"args\[0\]\[0\]"),
        (types.SimpleNamespace(last=None), lambda state, y: setattr(state, "last", y), "SimpleNamespace.last"),
    ],
)
def test_changing_an_argument_is_an_error_and_leaves_it_as_it_was(state, change, path):
    before = repr(state)
    with pytest.raises(acl.ValidationError, match=f"changed its argument {path}"):
        acl.accelerate(lambda state, x: change(state, causal(x, W)))(state, X)
    assert repr(state) == before


def test_writes_to_a_ref_are_kept():
    def store(ref, x):
        ref[...] = causal(x, W)

    ref = jax.new_ref(jnp.zeros_like(X))
    acl.accelerate(store)(ref, X)
    np.testing.assert_array_equal(ref[...], causal(X, W))


@on_cpu
def test_explain_gives_each_method_or_reason():
    def model(x, w):
        volume = causal(x, w).reshape(4, 3, 1, 2, 3)
        return lax.conv(volume, jnp.ones((1, 3, 1, 1, 2)), (1, 1, 1), "VALID").sum()

    forward = acl.accelerate(jax.jit(model)).explain(X, W)
    assert str(forward).splitlines() == [
        "float32[4, 3, 6] * float32[3, 1, 2] -> float32[4, 3, 6]: native",
        "float32[4, 3, 1, 2, 3] * float32[1, 3, 1, 1, 2] -> float32[4, 1, 1, 2, 2]: left to lax, as our float kernels "
        "are 1-D and 2-D, not 3-D",
    ]
    assert acl.accelerate(jax.grad(model, 1)).explain(X, W)[-1].method == "shifted_gradient"


def test_it_needs_a_function():
    with pytest.raises(acl.ValidationError, match="fn must be a function, got int"):
        acl.accelerate(3)
