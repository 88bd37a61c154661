"""Every public layer under JAX's transformations. Operands are small integers, so float sums are exact too."""

import re
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType

import acl_jax as acl

COLLECTIVES = re.compile(r"\b(all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)(?:-start)?\(")
NHWC = ("NHWC", "HWIO", "NHWC")
X_SHAPE = (4, 8, 8, 2)


def lax_conv(x, w, stride, groups=1):
    return lax.conv_general_dilated(x, w, stride, "SAME", None, None, NHWC, groups)


def lax_average(x, w):
    return lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4


# Each is (ours, the same in plain JAX, the shape of w).
LAYERS = {
    "conv2d": (partial(acl.conv2d, stride=2, padding="SAME"), partial(lax_conv, stride=(2, 2)), (2, 3, 2, 3)),
    "pointwise": (acl.conv2d, partial(lax_conv, stride=(1, 1)), (1, 1, 2, 3)),
    "depthwise": (
        partial(acl.depthwise_conv2d, stride=(2, 1), padding="SAME"),
        partial(lax_conv, stride=(2, 1), groups=2),
        (2, 2, 1, 4),
    ),
    "transpose": (
        partial(acl.conv2d_transpose, stride=2, padding="SAME"),
        lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME", transpose_kernel=True),
        (3, 2, 3, 2),
    ),
    "fully_connected": (acl.fully_connected, lambda x, w: x.reshape(len(x), -1) @ w, (128, 3)),
    "pool2d": (lambda x, w: acl.pool2d(x, "avg", 2), lax_average, (1,)),
}
each_layer = pytest.mark.parametrize("name", LAYERS)


@pytest.fixture(autouse=True)
def _on_four_cpu_devices():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def small(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-1, 2, shape).astype(dtype)


def operands(name, dtype=np.float32, stack=()):
    return small((*stack, *X_SHAPE), dtype), small((*stack, *LAYERS[name][2]), dtype, seed=1)


def quantized(name, stack=()):
    """(the layer on Tensors, x, w)."""
    x, w = (array * np.int8(50) for array in operands(name, np.int8, stack))
    options = {} if name == "pool2d" else {"out_quant": acl.Quantization(4.0, -3)}
    x, w = acl.Tensor(x, "NHWC", acl.Quantization(0.5, 2)), acl.Tensor(w, quant=acl.Quantization(0.125))
    return partial(LAYERS[name][0], **options), x.with_memory_padding(acl.PaddingSize(right=1), fill=99), w


def mesh_of(kind):
    return jax.make_mesh((4,), ("batch",), (kind,), devices=jax.devices("cpu"))


def squares(layer):
    return lambda x, w: (layer(x, w) ** 2).sum()


def item(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def mapped(layer, xs, ws):
    return [
        jax.vmap(layer, (0, None))(xs, item(ws, 0)),
        jax.vmap(layer, (None, 0))(item(xs, 0), ws),
        jax.vmap(layer)(xs, ws),
        lax.scan(lambda _, pair: (None, layer(*pair)), None, (xs, ws))[1],
    ]


@each_layer
def test_vmap_and_scan(name):
    ours, plain, _ = LAYERS[name]
    results = [jax.jit(partial(mapped, layer))(*operands(name, stack=(2,))) for layer in (ours, plain)]
    chex.assert_trees_all_equal(*results)


@each_layer
def test_vmap_and_scan_of_quantized_tensors(name):
    layer, xs, ws = quantized(name, stack=(2,))
    results = jax.jit(partial(mapped, layer))(xs, ws)
    for result, (x_index, w_index) in zip(results, [(1, 0), (0, 1), (1, 1), (1, 1)], strict=True):
        chex.assert_trees_all_equal(item(result, 1), layer(item(xs, x_index), item(ws, w_index)))


@each_layer
def test_first_and_second_derivatives(name):
    def derivatives(layer, x, w):
        gradient = jax.grad(squares(layer), (0, 1))
        direction = (x[::-1], w[::-1])
        forward_over_reverse = jax.jvp(gradient, (x, w), direction)
        reverse_over_reverse = jax.vjp(gradient, x, w)[1](direction)
        per_sample = jax.vmap(lambda sample: gradient(sample[None], w)[1])(x)
        return jax.jvp(layer, (x, w), direction), forward_over_reverse, reverse_over_reverse, per_sample

    chex.assert_trees_all_equal(*(jax.jit(partial(derivatives, layer))(*operands(name)) for layer in LAYERS[name][:2]))


@pytest.mark.parametrize("name", ["conv2d", "depthwise"])
def test_half_floats_round_once_and_so_do_their_gradients(name):
    def with_gradients(layer, dtype, x, w):
        result, pullback = jax.vjp(layer, x.astype(dtype), w.astype(dtype))
        return jax.tree.map(lambda array: array.astype(jnp.bfloat16), (result, pullback(jnp.full_like(result, 37))))

    x, w = (array * 101 + 20 for array in operands(name))  # Exact in bfloat16, and their sums only in float32.
    ours, plain, _ = LAYERS[name]
    result = jax.jit(partial(with_gradients, ours, jnp.bfloat16))(x, w)
    chex.assert_trees_all_equal(result, jax.jit(partial(with_gradients, plain, np.float32))(x, w))


@each_layer
@pytest.mark.parametrize("style", ["auto", "explicit", "shard_map"])
def test_a_sharded_batch_needs_collectives_only_to_sum_gradients(name, style):
    mesh = mesh_of(AxisType.Explicit if style == "explicit" else AxisType.Auto)
    integer_layer, *tensors = quantized(name)
    ours, plain, _ = LAYERS[name]
    specs = jax.P("batch"), jax.P()

    def sharded(layer):
        return jax.shard_map(layer, mesh=mesh, in_specs=specs, out_specs=specs[0]) if style == "shard_map" else layer

    def run(function, *arguments):
        arguments = [jax.device_put(a, jax.NamedSharding(mesh, s)) for a, s in zip(arguments, specs, strict=True)]
        with jax.set_mesh(mesh):
            compiled = jax.jit(function).lower(*arguments).compile()
            return compiled(*arguments), set(COLLECTIVES.findall(compiled.as_text()))

    both = lambda xs, ws: (sharded(ours)(xs[0], ws[0]), sharded(integer_layer)(xs[1], ws[1]))  # noqa: E731
    results, collectives = run(both, *zip(operands(name), tensors, strict=True))
    assert not collectives
    assert {leaf.addressable_shards[0].data.shape[0] for leaf in jax.tree.leaves(results)} == {1}
    chex.assert_trees_all_equal(results, (plain(*operands(name)), integer_layer(*tensors)))

    gradients, collectives = run(jax.grad(squares(sharded(ours)), (0, 1)), *operands(name))
    assert collectives <= {"all-reduce"}
    chex.assert_trees_all_equal(gradients, jax.jit(jax.grad(squares(plain), (0, 1)))(*operands(name)))


def test_weights_split_over_an_explicit_mesh():
    ours, plain, _ = LAYERS["depthwise"]
    x, w = operands("depthwise")
    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        split = jax.device_put(w, jax.P(None, None, None, "batch"))
        layer = ours(x, split)
        drop_in = acl.conv_general_dilated(x, split, (2, 1), "SAME", None, None, NHWC, 2, out_sharding=jax.P("batch"))
    assert jax.typeof(layer).sharding.spec == jax.P(None, None, None, "batch")
    assert jax.typeof(drop_in).sharding.spec == jax.P("batch", None, None, None)
    chex.assert_trees_all_equal(plain(x, w), layer, drop_in)


@each_layer
def test_export_for_any_batch_and_platform(name):
    ours, plain, _ = LAYERS[name]
    integer_layer, x_tensor, w_tensor = quantized(name)
    x, w = operands(name)

    def both(x, buffer):
        return ours(x, w), integer_layer(jax.tree.unflatten(jax.tree.structure(x_tensor), [buffer]), w_tensor).array

    batch = jax.export.symbolic_shape("batch")
    types = [jax.ShapeDtypeStruct((*batch, *array.shape[1:]), array.dtype) for array in (x, x_tensor.buffer)]
    exported = jax.export.export(jax.jit(both), platforms=["cpu", "cuda"])(*types)
    results = jax.export.deserialize(exported.serialize()).call(x, x_tensor.buffer)
    chex.assert_trees_all_equal(results, (plain(x, w), integer_layer(x_tensor, w_tensor).array))


@pytest.mark.parametrize(
    ("name", "method"), [("conv2d", "xla"), ("pointwise", "gemm"), ("depthwise", "shifted"), ("conv2d", "native")]
)
def test_auto_is_lowered_as_configure_says_on_each_platform(name, method, monkeypatch):
    monkeypatch.setenv("ACL_JAX_MAX_ISA", "" if method == "native" else "none")
    ours = LAYERS[name][0]
    function, options = (ours.func, ours.keywords) if isinstance(ours, partial) else (ours, {})
    x, w = operands(name, jnp.bfloat16)
    for platform, expected in (("cpu", method), ("cuda", "xla")):
        assert acl.configure(function, x, w, platform=platform, **options).method == expected
        text = jax.jit(lambda x, w: ours(x, w)).trace(x, w).lower(lowering_platforms=(platform,)).as_text()
        assert ("stablehlo.convolution" in text, "dot_general" in text) == (expected == "xla", expected == "gemm")
        assert ("custom_call @acl_jax" in text) == (expected == "native")
    assert re.search(r"stablehlo.convolution.*xbf16>\) -> tensor<\S*xbf16>", text)


@pytest.mark.parametrize("method", ["shifted", "native"])
def test_prepared_layers_are_arguments_and_results(method):
    _, plain, _ = LAYERS["depthwise"]
    xs, ws = operands("depthwise", stack=(2,))
    plan = acl.configure(
        acl.depthwise_conv2d, xs[0], ws[0], stride=(2, 1), padding="SAME", platform="cpu", method=method
    )
    layers = jax.jit(jax.vmap(plan.prepare))(ws)
    apply = lambda x, layer: layer(x)  # noqa: E731
    chex.assert_trees_all_equal(jax.jit(partial(mapped, apply))(xs, layers), jax.jit(partial(mapped, plain))(xs, ws))

    x, layer, expected = xs[0], item(layers, 0), plain(xs[0], ws[0])
    gradient = jax.jit(jax.grad(squares(apply), 1))(x, layer)
    slopes, structure = jax.tree.flatten(gradient)
    slopes[1:] = map(jnp.zeros_like, slopes[1:])  # The bias, which this layer does not have.
    as_weights = jax.tree.unflatten(structure, slopes)(x)
    np.testing.assert_array_equal(as_weights, plain(x, jax.grad(squares(plain), 1)(x, ws[0])))
    specs = {"in_specs": (jax.P("batch"), jax.P()), "out_specs": jax.P("batch")}
    sharded = jax.jit(jax.shard_map(apply, mesh=mesh_of(AxisType.Auto), **specs))
    np.testing.assert_array_equal(sharded(x, layer), expected)
    exported = jax.export.export(jax.jit(apply), platforms=["cpu"])(acl.Tensor(x), layer)
    np.testing.assert_array_equal(exported.call(acl.Tensor(x), layer).array, expected)
