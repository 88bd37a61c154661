import chex
import jax
import numpy as np
import pytest

import acl_jax as acl

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # It reads JAX's private names, so it trails its releases.
blocks = pytest.importorskip("bench.blocks")

SMALL = {"batch": 2, "size": 6, "channels": 4}


@pytest.mark.parametrize("build", [blocks.mobilenet, blocks.convnext, blocks.causal])
def test_losses_and_gradients_are_the_same_with_ours(build):
    loss, parameters, x = build(**SMALL)
    steps = [acl.accelerate(jax.value_and_grad(loss)), jax.value_and_grad(acl.accelerate(loss))]
    with jax.default_matmul_precision("highest"):
        expected = jax.jit(jax.value_and_grad(loss))(parameters, x)
        results = [jax.jit(step)(parameters, x) for step in steps]
        if build is not blocks.causal:
            hooked = build(**SMALL, convolve=acl.conv_general_dilated)
            results.append(jax.jit(jax.value_and_grad(hooked.loss))(hooked.parameters, x))
    # Sums of up to 72 float32 terms in another order, magnified by the normalisations.
    chex.assert_trees_all_close(expected, *results, rtol=1e-4, atol=1e-5)
    if jax.default_backend() == "cpu":
        assert {"native", "shifted_gradient"} <= {choice.method for choice in steps[0].explain(parameters, x)}


def test_an_nnx_module_may_be_read_but_not_changed():
    norm, x = nnx.BatchNorm(3, rngs=nnx.Rngs(0)), np.arange(6, dtype=np.float32).reshape(2, 3)
    fast = acl.accelerate(lambda module, x: module(x))
    with pytest.raises(acl.ValidationError, match=r"changed its argument args\[0\].*mean"):
        fast(norm, x)
    norm.eval()
    np.testing.assert_allclose(fast(norm, x), norm(x), rtol=1e-6)
