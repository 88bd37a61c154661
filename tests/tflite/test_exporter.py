"""Built graphs, saved and run by LiteRT."""

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.core.activation import _FUNCTIONS
from acl_jax.graph.kinds import OPS
from acl_jax.tflite.export import EXPORTS, recurrent
from acl_jax.tflite.reader import read
from tests.support.exports import (
    ACTIVATIONS,
    FAMILIES,
    LAYERS,
    MEDIAPIPE,
    ONLY_FLOAT,
    TYPED_FAMILIES,
    Maker,
    build,
    saved,
)
from tests.support.litert import LiteRT, assert_matches


def codes(case, dtype="float32"):
    return [operator.code for operator in read(saved(case, dtype)).operators]


def test_every_kind_has_a_case():
    tested = {node.kind for cases in (*FAMILIES.values(), MEDIAPIPE) for node in build(cases, "float32")[0].nodes}
    assert {name for name, op in OPS.items() if op.can_be_built} == tested | {*recurrent.EXPORTS}  # See test_recurrent.
    assert {function.name for function in ACTIVATIONS} | {"sqrt"} == set(_FUNCTIONS)


@pytest.mark.parametrize(("family", "dtype"), TYPED_FAMILIES)
def test_litert_gives_our_results(family, dtype, tmp_path):
    graph, inputs, names = build(FAMILIES[family], dtype)
    model, path = acl.Model(graph, backends=["reference"], optimize=False), tmp_path / "built.tflite"
    acl.save(model, path)
    reference = LiteRT(path)(*inputs)
    for name, ours, theirs in zip(names, model(*inputs), reference, strict=True):
        assert_matches(ours, theirs, name)

    # The default kernels round in their own ways, which moves a quantized result by a step at most.
    for name, default, theirs in zip(names, LiteRT(path, xnnpack=True)(*inputs), reference, strict=True):
        if name != "local_response_norm":  # LiteRT's two kernels for it have different windows.
            step = {"f": 1e-3, "b": 0}.get(theirs.dtype.kind, 1)
            np.testing.assert_allclose(default.astype(float), theirs.astype(float), rtol=0, atol=step, err_msg=name)

    def described(infos):
        return [(info.shape, info.dtype, info.quant, info.name) for info in infos]

    loaded = acl.load(path, backends=["reference"], optimize=False)
    assert described(loaded.inputs + loaded.outputs) == described(model.inputs + model.outputs)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_the_default_delegate_gives_the_bits_of_its_rounding(dtype, tmp_path):
    cases = {name: LAYERS[name] for name in ("conv same", "conv lopsided", "conv nchw", "depthwise", "dense")}
    graph, inputs, names = build(cases, dtype)
    model = acl.Model(graph, rounding="xnnpack")
    acl.save(model, tmp_path / "built.tflite")
    theirs = LiteRT(tmp_path / "built.tflite", xnnpack=True)(*inputs)
    for name, *results in zip(names, model(*inputs), theirs, strict=True):
        assert_matches(*results, name)


def residual_network(m, x):
    def conv(x, **options):
        return m.conv2d(x, m.w(4, 4, 3, 3, axis=0), padding=1, out_quant=m.q(), **options)

    y = m.add(conv(conv(x, activation="relu")), x, out_quant=m.q())
    return m.concatenate([m.pad(y, ((0, 0), (0, 1), (0, 0), (0, 0))), conv(y)], 1)


def test_an_nchw_network_is_transposed_only_at_its_ends():
    written = codes(lambda m: residual_network(m, m.nchw()), "int8")
    assert written[0] == written[-1] == "TRANSPOSE"
    assert written[1:-1] == ["CONV_2D", "CONV_2D", "ADD", "PAD", "CONV_2D", "CONCATENATION"]


def test_an_nchw_classifier_that_takes_nhwc_is_never_transposed():
    def classifier(m):
        features = residual_network(m, m.transpose(m.x(1, 6, 7, 4, layout="NHWC"), (0, 3, 1, 2)))
        return m.fully_connected(m.mean(features, (2, 3), keepdims=True), m.w(9, 2))

    assert "TRANSPOSE" not in codes(classifier)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (LAYERS["conv same"], ["CONV_2D"]),
        (lambda m: m.conv(padding=1), ["CONV_2D"]),
        (lambda m: m.conv(padding=((0, 1), (1, 1)), stride=2), ["CONV_2D"]),
        (lambda m: m.conv(padding=1, stride=2), ["PAD", "CONV_2D"]),
        (LAYERS["conv then relu"], ["CONV_2D"]),
        (lambda m: [y := m.conv(), m.activation(y, "relu")], ["CONV_2D", "RELU"]),
        (LAYERS["conv hard_swish"], ["CONV_2D", "HARD_SWISH"]),
        (LAYERS["up same"], ["TRANSPOSE_CONV"]),
        (ONLY_FLOAT["batch_norm after conv"], ["CONV_2D"]),
        (lambda m: [m.softmax(m.nhwc()), m.conv()][1], ["CONV_2D"]),
    ],
)
def test_no_operator_is_written_that_could_be_spared(case, expected):
    assert codes(case) == expected


def test_the_signature_has_the_names_that_were_given(tmp_path):
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo((1, 2), np.float32, name="größe"))
    acl.save(acl.Model(g.build(g.neg(x, name="minus"), g.add(x, x, name="twice"))), tmp_path / "named.tflite")
    run = LiteRT(tmp_path / "named.tflite").interpreter.get_signature_runner("serving_default")
    results = run(größe=np.array([[1, 2]], np.float32))
    assert {name: value.tolist() for name, value in results.items()} == {"minus": [[-1, -2]], "twice": [[2, 4]]}


REFUSED = {
    "int32 accumulators": lambda m: m.conv2d(m.nhwc(), m.w(1, 1, 4, 2)),
    "must be symmetric": lambda m: m.conv2d(m.nhwc(), m.w(1, 1, 4, 2, axis=3, zero_point=3), out_quant=m.q()),
    "cannot change the quantization": lambda m: m.pool2d(m.nhwc(), "avg", 2, out_quant=m.q()),
    "centred on padding": lambda m: m.pool2d(m.nhwc(), "avg", 3, padding=2),
    "SOFTMAX needs out_quant": lambda m: m.softmax(m.nhwc(), out_quant=m.q()),
    "PAD takes 0 to 5 axes": lambda m: m.pad(m.x(1, 1, 1, 1, 1, 2), [(0, 1)] * 6),
    "scales below 1": lambda m: m.less(m.x(2, scale=2.0), m.x(2)),
    "ADD needs an output scale above": lambda m: m.add(m.x(2), m.x(2), out_quant=m.q(1e-9)),
    "no PACK for bool": lambda m: m.stack([m.less(m.x(2), m.x(2))] * 2),
    "empty": lambda m: m.slice(m.x(4), (2,), (2,)),
    "float16": lambda m: m.neg(m.given(np.ones(2, np.float16))),
}


def test_all_that_the_format_cannot_say_is_refused_at_once(tmp_path):
    model = acl.Model(build(REFUSED, "int8")[0], optimize=False)
    with pytest.raises(acl.UnsupportedError, match=r"^cannot save conv2d_0: ") as refusal:
        acl.save(model, tmp_path / "refused.tflite")
    assert [reason for reason in REFUSED if reason not in str(refusal.value)] == []
    assert not list(tmp_path.iterdir())


def test_a_type_that_the_format_lacks_is_refused(tmp_path):
    m = Maker("float32")
    model = acl.Model(m.build(m.cast(m.x(2), "bfloat16", name="narrow")))
    with pytest.raises(acl.UnsupportedError, match="cannot save narrow: a file has no type bfloat16"):
        acl.save(model, tmp_path / "refused.tflite")


def sliding_case(seed):
    """Any mix of window, stride and padding, so as to reach each way of saying it."""
    rng = np.random.default_rng(seed)
    kernel, stride, dilation = (rng.integers(1, high, 2).tolist() for high in (5, 4, 3))
    options = {"stride": stride, "padding": [rng.integers(0, (size + 1) // 2, 2).tolist() for size in kernel]}
    either = bool(rng.integers(2))
    return [
        lambda m: m.conv2d(m.x(1, 8, 7, 2), m.w(*kernel, 2, 1), dilation=dilation, out_quant=m.q(), **options),
        lambda m: m.up((*kernel, 1, 4), dilation=dilation, **options),
        lambda m: m.pool2d(m.nhwc(), "max", kernel, ceil_mode=either, **options),
        lambda m: m.pool2d(m.nchw(), "avg", kernel, exclude_padding=either, **options),
    ][seed % 4]


def test_random_windows_land_in_the_same_places(tmp_path):
    graph, inputs, seeds = build({f"seed {seed}": sliding_case(seed) for seed in range(32)}, "int8")
    model = acl.Model(graph, backends=["reference"], optimize=False)
    acl.save(model, tmp_path / "windows.tflite")
    for seed, *results in zip(seeds, model(*inputs), LiteRT(tmp_path / "windows.tflite")(*inputs), strict=True):
        assert_matches(*results, seed)


def test_a_line_in_the_table_is_enough_to_save_options_that_are_inputs(monkeypatch, tmp_path):
    monkeypatch.delitem(EXPORTS, "tile")
    g, x = acl.GraphBuilder(), np.arange(6, dtype=np.float32).reshape(1, 2, 3)
    acl.save(acl.Model(g.build(g.tile(g.input(acl.TensorInfo(x.shape, x.dtype)), (1, 3, 2)))), tmp_path / "tile.tflite")
    np.testing.assert_array_equal(*LiteRT(tmp_path / "tile.tflite")(x), np.tile(x, (1, 3, 2)), strict=True)
