"""What the random cases of every operator leave out: MediaPipe's operators, slices that move, and real models."""

import struct
from dataclasses import replace
from itertools import product

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.tflite.reader import read
from acl_jax.tflite.writer import write
from tests.support import data, exports
from tests.support.litert import LiteRT, assert_matches
from tests.support.operator_cases import make_case
from tests.support.operator_draws import Draw
from tests.support.operator_files import SAMPLES, File, case, constant, result, variable


def test_a_transposed_convolution_with_bias_is_xnnpacks():
    file = File(make_case("Convolution2DTransposeBias", np.float32, seed) for seed in range(8))
    assert file.differences(file.run(), LiteRT(file.bytes, xnnpack=True)(*file.inputs())) == []


def pooled(x, options):
    """MediaPipe's pool, pixel by pixel."""
    padding, across, down, width, height, activation = struct.unpack_from("<6i", options)
    axes = list(zip(x.shape[1:3], (height, width), (down, across), strict=True))
    counts = [-(-size // step) if padding == 1 else (size - taps) // step + 1 for size, taps, step in axes]
    top, left = (max((n - 1) * step + taps - size, 0) // 2 for n, (size, taps, step) in zip(counts, axes, strict=True))
    best = np.full((len(x), *counts, x.shape[3]), -np.inf, np.float32)
    places = np.zeros_like(best)
    for (n, row, col, channel), (i, j) in product(np.ndindex(best.shape), np.ndindex(height, width)):
        y, z = row * down - top + i, col * across - left + j
        if 0 <= y < x.shape[1] and 0 <= z < x.shape[2] and x[n, y, z, channel] > best[n, row, col, channel]:
            best[n, row, col, channel], places[n, row, col, channel] = x[n, y, z, channel], i * width + j + 0.1
    return [best.clip(*[(-np.inf, np.inf), (0, np.inf), (-1, 1), (0, 6)][activation]), places]


def unpooled(x, places, options):
    _, across, down, width, height = struct.unpack_from("<5i", options)
    image = np.zeros(np.multiply(x.shape, (1, height, width, 1)), np.float32)
    for n, row, col, channel in np.ndindex(x.shape):
        i, j = divmod(int(places[n, row, col, channel]), width)
        image[n, row * down + i, col * across + j, channel] = x[n, row, col, channel]
    return [image]


@pytest.mark.parametrize(("name", "oracle"), [("MaxPoolingWithArgmax2D", pooled), ("MaxUnpooling2D", unpooled)])
def test_mediapipes_pools_are_numpy_loops(name, oracle):
    file = File(make_case(name, np.float32, seed) for seed in range(8))
    samples = [
        [y for each in file.cases for y in oracle(*(x.samples[i] for x in each.inputs), each.options)]
        for i in range(SAMPLES)
    ]
    assert file.differences(file.run(SAMPLES), list(map(np.concatenate, zip(*samples, strict=True)))) == []


def test_mediapipes_pools_are_saved(tmp_path):
    graph, inputs, names = exports.build(exports.MEDIAPIPE, "float32")
    acl.save(model := acl.Model(graph), tmp_path / "pools.tflite")
    for name, *results in zip(names, acl.load(tmp_path / "pools.tflite")(*inputs), model(*inputs), strict=True):
        assert_matches(*map(np.asarray, results), name)


def moving_slices(dtype):
    """As a converter writes x[:, i], x[:, i : i + 2, 1:], x[..., j - 6] and their like, for inputs i and j."""
    x = Draw(0, dtype).input((2, 5, 6))
    i, j = (variable(np.int32(values)) for values in ([0, 3, 1], [5, 0, 2]))
    cases = []

    def computed(code, *parts, **options):
        output = result(np.int32)
        cases.append(case(code, [constant(p) if isinstance(p, int) else p for p in parts], output, **options))
        return output

    def packed(*parts):
        return computed("PACK", *parts, values_count=len(parts))

    def cut(code, *bounds, **options):
        cases.append(case(code, [x, *bounds], result(x.dtype, x.quant), **options))

    after, back, ones = computed("ADD", i, 2), computed("ADD", -6, j), constant([1, 1, 1])
    cut("SLICE", packed(1, i, j), constant([-1, 2, 1]))
    cut("STRIDED_SLICE", packed(0, i), packed(0, after), constant([1, 1]), begin_mask=1, end_mask=1, shrink_axis_mask=2)
    cut("STRIDED_SLICE", packed(-1, i, 1), packed(9, after, 0), ones, end_mask=4)
    cut(
        "STRIDED_SLICE", packed(0, 0, back), packed(0, 0, j), ones, ellipsis_mask=1, new_axis_mask=2, shrink_axis_mask=4
    )
    cut("STRIDED_SLICE", packed(0, i, j), constant([2, 2, 1]), ones, offset=True)
    return cases


def test_a_slice_may_start_where_an_input_says():
    file = File(moving_slices(np.float32) + moving_slices(np.int8))
    assert file.differences(file.run(SAMPLES), LiteRT(file.bytes).each_sample(*file.inputs(SAMPLES))) == []


@pytest.mark.parametrize("code", ["SLICE", "STRIDED_SLICE"])
def test_a_slice_whose_size_an_input_says_is_refused(code):
    x, start = Draw(0, np.float32).input((1, 5)), variable(np.zeros((SAMPLES, 2), np.int32))
    others = [constant([1, -1])] if code == "SLICE" else [constant([1, 5]), constant([1, 1])]
    with pytest.raises(acl.UnsupportedError, match=f"{code} with a size that depends on the model's inputs"):
        File([case(code, [x, start, *others], result(np.float32))]).load()


def test_suppression_at_its_edges():
    """A box without area, boxes that coincide, thresholds of 0 and 1, and no box that is good enough."""
    boxes = np.float32([[0, 0, 1, 1], [1, 1, 0, 0], [0, 0, 1, 0.5], [2, 2, 2, 3], [5, 5, 6, 6]])
    inputs = [variable(np.stack([each] * SAMPLES)) for each in (boxes, np.float32([0.9, 0.8, 0.7, 0.6, 0.5]))]
    file = File(
        case(
            "NON_MAX_SUPPRESSION_V5",
            [*inputs, constant(6), *(constant(limit, np.float32) for limit in limits)],
            [result(np.int32), result(np.float32), result(np.int32)],
        )
        for limits in product((0, 0.5, 1), (0.1, 0.6, 0.9), (0, 0.5))
    )
    assert file.differences(file.run(), LiteRT(file.bytes)(*file.inputs())) == []


def test_a_spectrum_keeps_its_quiet_frequencies_and_has_a_gradient():
    g = acl.GraphBuilder()
    model = acl.Model(g.build(g.complex_abs(g.rfft2d(g.input(acl.TensorInfo((1, 1, 64), np.float32)), (1, 64)))))
    x = np.float32(np.cos(np.pi / 8 * np.arange(64)) + 1e-6 * np.random.default_rng(0).normal(size=(1, 1, 64)))
    np.testing.assert_allclose(model(x), np.abs(np.fft.rfft(x.astype(np.float64))), rtol=1e-6)
    # Only the loud frequency has a phase that float32 can tell.
    gradient = jax.grad(lambda x: model(x)[0, 0, 4])(x)
    np.testing.assert_allclose(gradient, x, atol=1e-5)


def test_yamnet_matches_in_every_tensor():
    path = data.path("models/more/yamnet.tflite")
    model, theirs = acl.load(path), LiteRT(path)
    waveform = np.float32(np.random.default_rng(0).normal(0, 0.1, 15600))
    theirs(waveform)
    for index, ours in model.activations(waveform).items():
        assert_matches(ours, theirs.tensor(index), f"tensor {index}")


def test_the_selfie_segmenter_matches_in_every_tensor():
    """XNNPACK alone has its custom operator, and shows only outputs. The reference kernels run all before that."""
    path = data.path("models/more/selfie_segmentation.tflite")
    record = read(path.read_bytes())
    *body, custom, last = record.operators
    image = np.random.default_rng(0).random((1, 256, 256, 3), np.float32)
    ours = acl.load(path).activations(image)
    reference = LiteRT(write(replace(record, operators=tuple(body), outputs=custom.inputs[:1])))
    reference(image)
    for (index,) in (operator.outputs for operator in body):
        assert_matches(ours[index], reference.tensor(index), f"tensor {index}")
    ends = custom.outputs + last.outputs
    for index, theirs in zip(ends, LiteRT(write(replace(record, outputs=ends)), xnnpack=True)(image), strict=True):
        np.testing.assert_allclose(ours[index], theirs, atol=1e-4 * max(np.abs(theirs).max(), 1), rtol=0)
