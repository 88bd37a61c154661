"""Buffers, windows and taps: each cell against the numbers."""

from itertools import product

import jax.numpy as jnp
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.viz import show
from acl_jax.window import Horizontal, Rectangle, Static, ValidRegion, Window
from tests.support.figures import boxed, cells_marked, panel, texts, words

SLACK = acl.PaddingSize(top=1, right=3, bottom=2, left=1)


def test_a_buffer_has_its_values_and_zones():
    array = np.arange(24, dtype=np.int8).reshape(2, 3, 4)
    tensor = acl.Tensor(array).with_memory_padding(SLACK, fill=-1)
    axes = panel(show(tensor, border=acl.PaddingSize.all(1), at=1), "values of [1, :, :]")
    padded = np.pad(array[1], ((1, 2), (1, 3)), constant_values=-1)
    assert texts(axes) == {(y - 1, x - 1): str(value) for (y, x), value in np.ndenumerate(padded)}
    valid, ringed = set(product(range(3), range(4))), set(product(range(-1, 4), range(-1, 5)))
    assert cells_marked(axes, "valid region") == valid
    assert cells_marked(axes, "border") == ringed - valid
    assert cells_marked(axes, "memory padding") == texts(axes).keys() - ringed


def test_a_valid_region_counts_innermost_first():
    axes = show(acl.TensorInfo((3, 5), np.uint8), region=ValidRegion((2, 1), (3, 1))).axes[0]
    assert cells_marked(axes, "valid region") == {(1, 2), (1, 3), (1, 4)}
    assert len(cells_marked(axes, "undefined elements")) == 12


def test_a_large_buffer_keeps_its_edges():
    info = acl.TensorInfo((1, 3, 224, 224), np.float32, "NCHW").auto_padding()
    cells = texts(show(info, at=(0, 2)).axes[0])
    assert {(-4, -4), (-1, -1), (0, 0), (223, 223), (224, 224), (227, 259)} <= cells.keys()
    assert len(cells) < 500
    assert cells == {index: str(info.offset((0, 2, *index))) for index in cells}


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.float32(1234), ["1234"]),
        (np.array([True, False]), ["1", "0"]),
        (np.array([np.nan, -np.inf, 0.5], jnp.bfloat16), ["nan", "-inf", "0.5"]),
        (np.zeros((0, 2, 2), np.int8), []),
        (np.zeros((2, 0), np.int8), []),
    ],
)
def test_any_rank_and_type(array, expected):
    assert list(texts(show(acl.Tensor(array)).axes[0]).values()) == expected


def test_a_footprint_leaves_a_fixed_allocation():
    allocated = acl.TensorInfo((4, 10), np.float32, memory_padding=acl.PaddingSize.all(1), resizable=False)
    free = acl.TensorInfo((4, 10), np.float32)
    figure = show(Window((0, 16, 8), (0, 4, 1)), Rectangle(allocated, -1, -1, 12, 3), Horizontal(free, 0, 8), at=3)
    iterations, loads, stores = figure.axes
    assert texts(iterations) == {(y, 8 * x): str(2 * y + x) for y in range(4) for x in range(2)}
    assert boxed(iterations) == boxed(stores) == set(product([1], range(8, 16)))
    assert boxed(loads) == set(product(range(3), range(7, 19)))
    assert cells_marked(loads, "outside the allocation") == set(product(range(-1, 5), range(11, 19)))
    assert cells_marked(stores, "memory padding touched") == set(product(range(4), range(10, 16)))
    assert any("Insufficient Padding!" in line for line in words(figure))


@pytest.mark.parametrize("window", [Window(), Window((0, 0, 1)), Window((0, 0, 0)), Window((-1, 10**9, 3), (0, 9, 2))])
def test_any_window(window):
    figure = show(window, Static(None, 0, 0, 2, 2))
    assert figure.get_suptitle() == repr(window)
    assert bool(texts(figure.axes[0])) == bool(window.iterations)


@pytest.mark.parametrize(
    ("layout", "size", "channels"), [("NHWC", (5, 6), 2), ("NCHW", (5, 6), 2), ("NHWC", (40, 30), 9)]
)
def test_the_im2col_matrix_is_the_one_that_runs(layout, size, channels):
    image = np.random.default_rng(0).integers(-99, 99, (1, *size, channels), np.int8)
    x = acl.Tensor(acl.layout.convert(image, "NHWC", layout), layout, acl.Quantization(1.0, zero_point=100))
    w = acl.Tensor(np.ones((3, 2, channels, 1), np.int8), "HWIO", acl.Quantization(1.0))
    plan = acl.configure(acl.conv2d, x, w, stride=(2, 1), dilation=(1, 2), padding=((1, 0), (2, 1)), method="gemm")
    figure = show(plan, x, at=(1, 1))
    matrix, drawn = np.asarray(plan.trace(x, w)["im2col"])[0], panel(figure, "the im2col matrix")
    assert {(0, 0), (matrix.shape[0] - 1, matrix.shape[1] - 1)} <= texts(drawn).keys()
    assert texts(drawn) == {index: str(matrix[index]) for index in texts(drawn)}
    assert {row for row, _ in boxed(drawn)} == {size[1] + 2}
    pixels = panel(figure, "channel 1")
    assert cells_marked(pixels, "channel 1") == set(product((1, 2, 3), [1]))
    assert cells_marked(pixels, "padding: real zero") == set(product((1, 2, 3), [-1]))
    assert texts(pixels)[2, 1] == str(image[0, 2, 1, 1])


@pytest.mark.parametrize(
    ("size", "at", "expected"),
    [
        ((1, 1), (0, 0), {(0, 0): "4", (0, 1): "0 1 2\n3 5 6\n7 8"}),
        ((99, 50), (0, 49), {(0, 48): "3", (0, 49): "4", (0, 50): "5", (1, 48): "6", (1, 49): "7", (1, 50): "8"}),
    ],
)
def test_where_clamped_taps_land(size, at, expected):
    x = acl.TensorInfo((1, *size, 3), np.float32, memory_padding=acl.PaddingSize(top=2, left=1))
    plan = acl.configure(acl.depthwise_conv2d, x, np.ones((3, 3, 1, 3), np.float32), padding=1, method="clamped")
    axes = panel(show(plan, at=at), "where their offsets land")
    assert texts(axes) == {(size[0] - 1, size[1]): "0 1 2"} | expected
    assert cells_marked(axes, "tap outside: reads real zero") == {cell for cell in texts(axes) if cell[1] == size[1]}


def test_a_clipped_kernel():
    x, w = np.ones((1, 4, 4, 1), np.float32), np.ones((3, 3, 1, 1), np.float32)
    axes = panel(show(acl.configure(acl.conv2d, x, w, padding=1, method="direct"), at=(3, 0)), "the kernel")
    assert sorted(texts(axes)[cell] for cell in cells_marked(axes, "tap on a pixel")) == ["1", "2", "4", "5"]
