"""Plans, graphs and comparisons, the tables for notebooks, and what `show` refuses."""

import io
import subprocess
import sys
from html import escape
from pathlib import Path

import jax
import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.colors import to_hex

import acl_jax as acl
from acl_jax.viz import show
from acl_jax.workflows.comparison import Comparison, LayerDifference
from tests.support import data
from tests.support.figures import legend, words

QUANT = acl.Quantization(0.5, zero_point=3)
IMAGE = acl.TensorInfo((1, 6, 6, 4), np.int8, "NHWC", QUANT)
MARKUP = r"<b>$\bad{$&"


def weights(*shape):
    return acl.Tensor(np.ones(shape, np.int8), "HWIO"[-len(shape) :], acl.Quantization(0.5))


def difference(index, mismatches, max_abs, in_real_units=False):
    return LayerDifference(index, "conv2d", "output", 200, mismatches, max_abs, (0,), in_real_units)


def block(name="grouped"):
    g = acl.GraphBuilder()
    y = g.pad(g.input(IMAGE), ((0, 0), (1, 1), (1, 1), (0, 0)), name="ring")
    y = g.conv2d(y, weights(3, 3, 4, 4), out_quant=QUANT, name="dense")
    g.neg(g.dequantize(y), name="unread")
    y = g.conv2d(y, weights(1, 1, 2, 4), groups=2, out_quant=QUANT, name=name)
    return acl.Model(g.build(y), backends=["neon", "reference"])


@pytest.mark.parametrize(
    ("layer", "arguments", "options"),
    [
        (acl.conv2d, (IMAGE, weights(3, 3, 2, 4)), {"groups": 2, "method": "gemm"}),
        (acl.conv2d_transpose, (IMAGE, weights(3, 3, 2, 4)), {"stride": 2}),
        (acl.depthwise_conv2d, (IMAGE, weights(3, 3, 1, 4)), {"platform": "gpu", "out_quant": QUANT}),
        (
            acl.depthwise_conv2d,
            (np.ones((1, 4, 6, 6), np.int8), weights(3, 3, 1, 4)),
            {"layout": "NCHW", "method": "generic3x3"},
        ),
        (acl.fully_connected, (IMAGE, weights(144, 2), np.zeros(2, np.int32)), {}),
        (acl.pool2d, (IMAGE, "max", 2), {}),
    ],
)
def test_a_plan_lists_its_steps(layer, arguments, options):
    plan = acl.configure(layer, *arguments, **options)
    written = [text.get_text() for text in show(plan).axes[0].texts if text.get_text() != "→"]
    assert written[::2] == ["x", *plan.steps]
    assert written[-1].startswith(plan.output.summary())


def test_a_graph_is_coloured_by_backend():
    figure = show(block())
    before, after = figure.axes[0].collections
    assert len(before.get_paths()) == 5
    assert [legend(figure)[to_hex(colour)] for colour in after.get_facecolors()] == ["neon: 1", "reference: 1"]
    folded, (pad, convolution) = after.get_paths()[0].get_extents(), before.get_paths()[:2]
    assert (folded.y0, folded.y1) == (pad.get_extents().y0, convolution.get_extents().y1)
    assert {"0  pad: ring", "fold_pad_into_convolution", "remove_dead_node", "refused by neon"} <= set(words(figure))


def test_a_long_graph_is_drawn_around_one_operator():
    g = acl.GraphBuilder()
    y = g.input(acl.TensorInfo((1, 2), np.float32))
    for index in range(400):
        y = g.sin(y, name=f"n{index}")
    figure = show(acl.Model(g.build(y)), at=200)
    assert {"0  sin: n0", "200  sin: n200", "399  sin: n399"} <= set(words(figure))
    assert figure.get_figheight() < 30


def test_a_graph_without_nodes():
    g = acl.GraphBuilder()
    assert show(acl.Model(g.build(g.input(IMAGE)))).get_suptitle().endswith("after: 0")


def test_all_of_mobilenet_is_drawn():
    model = acl.load(data.path("models/mobilenet_v2_pytorch_int8.tflite"), backends=["cpu"])
    before, after = show(model).axes[0].collections
    assert (len(before.get_paths()), len(after.get_paths())) == (84, len(model.graph.nodes))


def test_a_comparison_has_a_bar_for_each_layer():
    layers = difference(0, 0, 0), difference(1, 2, 3), difference(4, 50, 0.25, True), difference(5, 1, np.inf, True)
    figure = show(Comparison(layers))
    heights = [[top for _, (_, top) in axes.collections[0].get_segments()] for axes in figure.axes]
    assert heights == [[0, 1, 25, 0.5], [0, 3, 0, 0], [0, 0, 0.25, 0.25]]
    assert "inf" in words(figure)
    meanings = [legend(figure)[to_hex(colour)] for colour in figure.axes[0].collections[0].get_colors()]
    assert meanings.index("the first difference") == 1
    assert show(Comparison(())).get_suptitle().startswith("No difference")


@pytest.mark.filterwarnings("error")  # matplotlib warns of characters that it cannot draw.
def test_names_stay_plain_text():
    assert f"4  conv2d: {MARKUP}" in words(show(block(MARKUP)))
    model = block(MARKUP + "\n卷" * 400 + MARKUP)
    with mpl.rc_context({"text.usetex": True}):
        figure = show(model)
    figure.savefig(io.BytesIO())
    assert max(len(text.get_text()) for text in figure.axes[0].texts) < 60
    assert escape(MARKUP) in model._repr_html_()
    assert "<b>" not in model._repr_html_()


def test_tables_for_notebooks():
    tensor = acl.Tensor(np.full((1, 224, 224, 3), 77, np.int8), "NHWC", QUANT)
    plan = acl.configure(acl.depthwise_conv2d, IMAGE, weights(3, 3, 1, 4), padding=1, method="clamped")
    report = Comparison(tuple(difference(index, index, 2) for index in range(1000)))
    expected = [
        (tensor, ["int8[1, 224, 224, 3]", "zero_point=3", "150,528 bytes", "77"]),
        (plan, ["fill_border, offsets, clamped", "bottom=1"]),
        (block(), ["reference", "grouped"]),
        (report, ["999 of the 1000", "17 of 200", "and 799 more"]),
        (Comparison(()), ["No difference"]),
    ]
    for thing, parts in expected:
        assert [part for part in parts if part not in thing._repr_html_()] == []
    assert len(tensor._repr_html_()) < 2000
    assert jax.eval_shape(lambda tensor: tensor, tensor)._repr_html_() is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: show(np.ones(3)), "got ndarray; wrap an array in acl.Tensor"),
        (lambda: show(IMAGE, colour="red"), "'colour'; with a TensorInfo it takes border, region, at"),
        (lambda: show(IMAGE, at=(0, 6)), r"at must be an index into the shape \(1, 6\)"),
        (lambda: show(IMAGE, border=1), "border must be a PaddingSize"),
        (lambda: show(IMAGE, region=(0, 0)), "region must be a ValidRegion"),
        (lambda: show(acl.window.Window(), IMAGE), "a pattern must be a Rectangle"),
        (lambda: show(acl.configure(acl.conv2d, IMAGE, weights(3, 3, 4, 1)), np.ones(3)), r"x must be int8\[1, 6"),
        (lambda: jax.jit(show)(acl.Tensor(np.ones(3))), "draw it outside jit"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(acl.ValidationError, match=message):
        call()


def test_matplotlib_is_needed_only_to_draw():
    script = """
import sys
import acl_jax as acl
show, window = acl.viz.show, acl.window.Window()
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None
try:
    show(window)
except ModuleNotFoundError as error:
    print(error)
del sys.modules["matplotlib"]
show(window)
assert not {"matplotlib.pyplot", "IPython"} & sys.modules.keys()
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (run.returncode, 'pip install ".[plot]"' in run.stdout) == (0, True), run.stderr
